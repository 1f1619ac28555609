//! The options that take one of a few words.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Declares an enum whose first variant is its default. `unknown` makes nats-server's error text from the
/// quoted word; `fold` is applied to a word before it is looked up.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident, unknown: $unknown:expr, $(fold: $fold:expr,)? {
        $($(#[$variant_doc:meta])* $variant:ident = $word:literal $(| $alias:literal)?,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub enum $name {
            #[default]
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// The word in JSON.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(self.as_str())
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let given = String::deserialize(deserializer)?;
                let word = given.as_str();
                $(let word: &str = &$fold(word);)?
                match word {
                    $($word $(| $alias)? => Ok(Self::$variant),)*
                    _ => Err(de::Error::custom($unknown(format!("{given:?}")))),
                }
            }
        }
    };
}

fn can_not_unmarshal(quoted: String) -> String {
    format!("can not unmarshal {quoted:?}")
}

words! {
    /// When a stream removes a message, apart from its limits.
    Retention, unknown: can_not_unmarshal, {
        /// Never.
        Limits = "limits",
        /// When every consumer that matches it has acknowledged it.
        Interest = "interest",
        /// When its one consumer has acknowledged it.
        WorkQueue = "workqueue",
    }
}

words! {
    /// What a full stream does with a publish.
    Discard, unknown: can_not_unmarshal, fold: str::to_ascii_lowercase, {
        /// Removes the oldest messages.
        Old = "old",
        /// Refuses it.
        New = "new",
    }
}

words! {
    /// Where a stream keeps its messages.
    Storage, unknown: can_not_unmarshal, {
        /// On disk.
        File = "file",
        /// In memory.
        Memory = "memory",
    }
}

words! {
    /// How stored messages are packed.
    Compression, unknown: |_| "unknown compression algorithm", {
        /// Not at all.
        None = "none",
        /// With S2.
        S2 = "s2",
    }
}

words! {
    /// What the acknowledgement of a publish waits for.
    PersistMode, unknown: can_not_unmarshal, {
        /// The disk.
        Default = "default" | "",
        /// Nothing.
        Async = "async",
    }
}

words! {
    /// Where a consumer starts.
    DeliverPolicy, unknown: can_not_unmarshal, {
        /// At the first message.
        All = "all" | "undefined",
        /// At the last message that matches.
        Last = "last",
        /// After the last message.
        New = "new",
        /// At `opt_start_seq`.
        ByStartSequence = "by_start_sequence",
        /// At `opt_start_time`.
        ByStartTime = "by_start_time",
        /// With the last message of each subject that matches.
        LastPerSubject = "last_per_subject",
    }
}

words! {
    /// What acknowledges a delivery.
    AckPolicy, unknown: can_not_unmarshal, {
        /// Sending it.
        None = "none",
        /// Its own ack, or that of a later message.
        All = "all",
        /// Its own ack.
        Explicit = "explicit",
        /// A flow control reply.
        FlowControl = "flow_control",
    }
}

words! {
    /// How fast a consumer delivers stored messages.
    ReplayPolicy, unknown: can_not_unmarshal, {
        /// As fast as it can.
        Instant = "instant",
        /// With the gaps that they were published with.
        Original = "original",
    }
}

words! {
    /// Which waiting pull a consumer serves.
    PriorityPolicy, unknown: |word| format!("unknown priority policy: {word}"), {
        /// Each in turn.
        None = "none",
        /// Those whose threshold of pending messages is reached.
        Overflow = "overflow",
        /// Those of one client.
        PinnedClient = "pinned_client",
        /// Those with the lowest `priority`.
        Prioritized = "prioritized",
    }
}

words! {
    /// What a request to create a consumer may do.
    ConsumerAction, unknown: |word| format!("unknown consumer action: {word}"), {
        /// Either.
        CreateOrUpdate = "",
        /// Create one, or find an identical one.
        Create = "create",
        /// Change one that exists.
        Update = "update",
    }
}

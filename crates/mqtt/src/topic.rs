//! Topics as subjects.
//!
//! Each level is a token. As in nats-server, an empty level is `/` and a dot is `//`. That leaves a single
//! slash inside a token unused, so it starts the escape for what a subject cannot hold: `/20` is a space.

use gannet_subject::short_hash;

use crate::stores::Store;

/// A limit that keeps the work for one topic small. Mosquitto's is 200.
const MOST_LEVELS: usize = 2048;
/// What the filter of a shared subscription starts with.
pub(crate) const SHARE: &str = "$share/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error("it is empty")]
    Empty,
    #[error("only a subscription may have + or #")]
    Wildcard,
    #[error("+ and # must be whole levels, and # the last")]
    MisplacedWildcard,
    #[error("it has more than {MOST_LEVELS} levels")]
    TooDeep,
    #[error("a shared subscription is $share/GROUP/FILTER, with no wildcard in the group")]
    BadShare,
}

fn needs_escape(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x7f
}

fn push_level(level: &[u8], subject: &mut Vec<u8>) {
    match level {
        b"" => subject.push(b'/'),
        b"*" => subject.extend_from_slice(b"/2A"),
        b">" => subject.extend_from_slice(b"/3E"),
        _ => level.iter().for_each(|&byte| match byte {
            b'.' => subject.extend_from_slice(b"//"),
            _ if needs_escape(byte) => subject.extend_from_slice(format!("/{byte:02X}").as_bytes()),
            _ => subject.push(byte),
        }),
    }
}

/// Replaces the content of `subject` with the topic's subject.
#[inline]
pub fn to_subject(topic: &str, subject: &mut Vec<u8>) -> Result<(), TopicError> {
    let topic = topic.as_bytes();
    subject.clear();
    let (mut is_plain, mut previous) = (topic.len() <= MOST_LEVELS, b'/');
    subject.extend(topic.iter().map(|&byte| {
        is_plain &= byte > b' '
            && !matches!(byte, b'.' | b'+' | b'#' | b'*' | b'>' | 0x7f)
            && (byte, previous) != (b'/', b'/');
        previous = byte;
        if byte == b'/' { b'.' } else { byte }
    }));
    if is_plain && previous != b'/' {
        return Ok(());
    }
    if topic.iter().any(|byte| b"+#".contains(byte)) {
        return Err(TopicError::Wildcard);
    }
    convert(topic, subject)
}

/// A wildcard in it is a whole level.
fn convert(topic: &[u8], subject: &mut Vec<u8>) -> Result<(), TopicError> {
    subject.clear();
    for (count, level) in topic.split(|&byte| byte == b'/').enumerate() {
        match level {
            _ if count == MOST_LEVELS => return Err(TopicError::TooDeep),
            b"+" => subject.push(b'*'),
            b"#" => subject.push(b'>'),
            _ => push_level(level, subject),
        }
        subject.push(b'.');
    }
    subject.pop();
    if topic.is_empty() { Err(TopicError::Empty) } else { Ok(()) }
}

/// Replaces the content of `topic` with the subject's topic. False if no client could be sent that.
#[inline]
pub fn to_topic(subject: &[u8], topic: &mut Vec<u8>) -> bool {
    topic.clear();
    let mut is_plain = true;
    topic.extend(subject.iter().map(|&byte| {
        is_plain &= byte != b'/' && (1..0x80).contains(&byte);
        if byte == b'.' { b'/' } else { byte }
    }));
    if !is_plain {
        topic.clear();
        for token in gannet_subject::tokens(subject) {
            push_token(token, topic);
            topic.push(b'/');
        }
        topic.pop();
    }
    !topic.is_empty() && (is_plain || (str::from_utf8(topic).is_ok() && !topic.contains(&0)))
}

fn push_token(mut token: &[u8], topic: &mut Vec<u8>) {
    if let b"/2A" | b"/3E" = token {
        return topic.push(if token == b"/2A" { b'*' } else { b'>' });
    }
    let escaped = |digits: &[u8]| {
        let byte = u8::from_str_radix(str::from_utf8(digits.get(..2)?).ok()?, 16).ok()?;
        needs_escape(byte).then_some(byte)
    };
    while let Some((&byte, rest)) = token.split_first() {
        let (plain, taken) = match byte {
            b'/' if rest.starts_with(b"/") => (Some(b'.'), 1),
            // nats-server drops any other slash.
            b'/' => escaped(rest).map_or((None, 0), |byte| (Some(byte), 2)),
            _ => (Some(byte), 0),
        };
        topic.extend(plain);
        token = &rest[taken..];
    }
}

/// The topic filter that one of nats-server's subscriptions was made from.
pub(crate) fn filter_of_subject(subject: &str) -> String {
    let level = |token: &str| match token {
        "*" => "+".into(),
        ">" => "#".into(),
        _ => {
            let mut level = Vec::new();
            push_token(token.as_bytes(), &mut level);
            String::from_utf8_lossy(&level).into_owned()
        }
    };
    subject.split('.').map(level).collect::<Vec<_>>().join("/")
}

/// A topic filter, as subjects.
#[derive(Clone, Debug)]
pub struct Filter {
    subject: String,
    /// The name of a shared subscription's consumer and queue group.
    pub share: Option<String>,
}

impl Filter {
    pub fn new(text: &str) -> Result<Self, TopicError> {
        let (share, filter) = match text.strip_prefix(SHARE).map(|rest| rest.split_once('/')) {
            None => (None, text),
            Some(Some((group, filter))) if !group.is_empty() && !group.contains(['+', '#']) => {
                (Some(format!("shared_{}", short_hash(text))), filter)
            }
            Some(_) => return Err(TopicError::BadShare),
        };
        let is_sound = |(place, level): (usize, &str)| {
            level == "+" || (level == "#" && place == 0) || !level.contains(['+', '#'])
        };
        if !filter.rsplit('/').enumerate().all(is_sound) {
            return Err(TopicError::MisplacedWildcard);
        }
        let mut subject = Vec::new();
        convert(filter.as_bytes(), &mut subject)?;
        Ok(Self { subject: String::from_utf8_lossy(&subject).into_owned(), share })
    }

    /// `a/#` matches `a` too, and so takes two. No subject matches both.
    pub fn subjects(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.subject).chain(self.subject.strip_suffix(".>"))
    }

    /// Its subjects in one of the streams.
    pub(crate) fn subjects_in(&self, store: Store) -> Vec<String> {
        self.subjects().map(|subject| [store.prefix(), subject].concat()).collect()
    }

    /// A wildcard at the start does not match a topic that starts with `$`.
    pub fn skips_dollars(&self) -> bool {
        self.subject == ">" || self.subject == "*" || self.subject.starts_with("*.")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn subject_of(topic: &str) -> Vec<u8> {
        let mut subject = Vec::new();
        to_subject(topic, &mut subject).unwrap();
        subject
    }

    #[test]
    fn topics_map_as_in_nats_server_and_the_others_are_escaped() {
        let pairs = [
            ("a/b", "a.b"),
            ("/a", "/.a"),
            ("a/", "a./"),
            ("a//b", "a./.b"),
            ("/", "/./"),
            ("a.b", "a//b"),
            ("a*/>b", "a*.>b"),
            ("living room/\t", "living/20room./09"),
            ("*/>", "/2A./3E"),
            (".20", "//20"),
        ];
        for (topic, subject) in pairs {
            assert_eq!(String::from_utf8(subject_of(topic)).unwrap(), subject);
        }
    }

    #[test]
    fn wildcards_must_be_whole_levels() {
        for bad in ["", "a+", "a/#/b", "#a", "$share/g", "$share//a", "$share/+/a", "$share/g/"] {
            assert!(Filter::new(bad).is_err(), "{bad}");
        }
    }

    fn matches_by_the_specification(filter: &[&str], topic: &[&str]) -> bool {
        match (filter, topic) {
            (["#"], _) | ([], []) => true,
            ([wanted, filter @ ..], [level, topic @ ..]) => {
                (*wanted == "+" || wanted == level) && matches_by_the_specification(filter, topic)
            }
            _ => false,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn every_topic_has_a_subject_of_its_own(topic in "[a2A0/. *>\t\x7fé]{1,10}") {
            let (subject, mut back) = (subject_of(&topic), Vec::new());
            prop_assert!(gannet_subject::is_valid_subject(&subject));
            prop_assert!(to_topic(&subject, &mut back));
            prop_assert_eq!(back, topic.as_bytes());
        }

        #[test]
        fn a_filter_matches_what_the_specification_says(
            text in "([a*> ]?/|\\+/){0,3}[a*+#]",
            topic in "([a*> ]?/){0,3}[a*]",
        ) {
            let (filter, subject) = (Filter::new(&text).unwrap(), subject_of(&topic));
            let found = filter.subjects().filter(|each| gannet_subject::matches(each.as_bytes(), &subject)).count();
            let [wanted, levels] = [&text, &topic].map(|text| text.split('/').collect::<Vec<_>>());
            prop_assert_eq!(found, usize::from(matches_by_the_specification(&wanted, &levels)));
            prop_assert_eq!(filter_of_subject(&filter.subject), text);
        }
    }
}

//! The table of errors and warnings that have no number, and are known by their words.

mod clients;
mod gateways;
mod leaves;
mod links;
mod mqtt;
mod peers;
mod security;
mod server;
mod storage;

/// One protocol error, status or log line.
#[derive(Debug, PartialEq, Eq)]
pub struct Notice {
    /// Its name in metrics, and for `gannet explain`.
    pub id: &'static str,
    /// Words that are in it every time, on the wire or in the log. Any of them tells it.
    pub texts: &'static [&'static str],
    pub cause: &'static str,
    pub fix: &'static str,
    /// A healthy server has it too.
    pub is_routine: bool,
    /// Its line repeats what was on the wire, which may be a payload or a secret.
    pub(crate) quotes_input: bool,
}

const fn notice(
    id: &'static str,
    texts: &'static [&'static str],
    cause: &'static str,
    fix: &'static str,
) -> Notice {
    Notice { id, texts, cause, fix, is_routine: false, quotes_input: false }
}

impl Notice {
    const fn routine(self) -> Self {
        Self { is_routine: true, ..self }
    }

    const fn quoting(self) -> Self {
        Self { quotes_input: true, ..self }
    }
}

/// Who gives a notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Client,
    Mqtt,
    /// What the next three have in common.
    Link,
    Route,
    Leaf,
    Gateway,
    Status,
    JetStream,
    Storage,
    Cluster,
    Security,
    Server,
}

impl Topic {
    pub const ALL: [Self; 12] = [
        Self::Client,
        Self::Mqtt,
        Self::Link,
        Self::Route,
        Self::Leaf,
        Self::Gateway,
        Self::Status,
        Self::JetStream,
        Self::Storage,
        Self::Cluster,
        Self::Security,
        Self::Server,
    ];

    pub fn notices(self) -> &'static [Notice] {
        self.parts().2
    }

    /// One word, for labels.
    pub fn name(self) -> &'static str {
        self.parts().0
    }

    pub(crate) fn title(self) -> &'static str {
        self.parts().1
    }

    fn parts(self) -> (&'static str, &'static str, &'static [Notice]) {
        match self {
            Self::Client => ("client", "Client connections", clients::CONNECTIONS),
            Self::Mqtt => ("mqtt", "MQTT", mqtt::MQTT),
            Self::Link => ("link", "All links between servers", links::LINKS),
            Self::Route => ("route", "Routes", peers::ROUTES),
            Self::Leaf => ("leaf", "Leaf nodes", leaves::LEAVES),
            Self::Gateway => ("gateway", "Gateways", gateways::GATEWAYS),
            Self::Status => ("status", "Statuses of requests, pulls and direct gets", clients::STATUSES),
            Self::JetStream => ("jetstream", "JetStream's warnings", storage::JETSTREAM),
            Self::Storage => ("storage", "Storage", storage::STORAGE),
            Self::Cluster => ("cluster", "Replication", peers::REPLICATION),
            Self::Security => ("security", "Certificates, accounts and operators", security::SECURITY),
            Self::Server => ("server", "The server", server::SERVER),
        }
    }

    /// The line, or its notice's cause if it repeats what was on the wire.
    pub fn without_input(self, line: &str) -> &str {
        self.recognize(line).filter(|notice| notice.quotes_input).map_or(line, |notice| notice.cause)
    }

    /// The notice that a line is. The earliest words decide, since a client's own text comes later.
    pub fn recognize(self, line: &str) -> Option<&'static Notice> {
        let shared = matches!(self, Self::Route | Self::Leaf | Self::Gateway).then_some(links::LINKS);
        let notices = self.notices().iter().chain(shared.unwrap_or_default());
        let texts = notices.flat_map(|notice| notice.texts.iter().map(move |text| (notice, text)));
        let found =
            texts.filter_map(|(notice, text)| Some((line.find(text)?, usize::MAX - text.len(), notice)));
        found.min_by_key(|&(place, shortness, _)| (place, shortness)).map(|(.., notice)| notice)
    }
}

//! The command line, in the syntax of Go's `flag` package: any flag takes one dash or two, and a
//! boolean takes its value only after `=`.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gannet_config::{Draft, Options, RouteUrl, SyslogUrl, Verify, port_number};

type Outcome<T = ()> = Result<T, String>;
type Apply<T> = fn(&mut T, &Given) -> Outcome;
type Text = &'static str;

/// What a flag acts on.
#[derive(Clone, Copy)]
enum Effect {
    /// Decides what the program does.
    Command(Apply<CommandLine>),
    /// Overrides the configuration file.
    Setting(Apply<Draft>),
}

struct Flag {
    /// Spellings, separated by spaces.
    names: Text,
    /// Empty for a boolean.
    value_name: Text,
    help: Text,
    effect: Effect,
}

const fn command(names: Text, value_name: Text, help: Text, apply: Apply<CommandLine>) -> Flag {
    Flag { names, value_name, help, effect: Effect::Command(apply) }
}

const fn setting(names: Text, value_name: Text, help: Text, apply: Apply<Draft>) -> Flag {
    Flag { names, value_name, help, effect: Effect::Setting(apply) }
}

const FLAGS: &[Flag] = &[
    command("c config", "FILE", "Configuration file; flags override it", |c, g| set(&mut c.config, g.path())),
    command("t", "", "Check the configuration and exit", |c, g| set(&mut c.check, g.bool()?)),
    setting("a addr net", "HOST", "Address to listen on (0.0.0.0)", host),
    setting("p port", "PORT", "Client port (4222; -1 picks a free one)", |d, g| {
        set(&mut d.options.port, g.port()?.unwrap_or(Options::default().port))
    }),
    setting("n name server_name", "NAME", "Server name (its id)", |d, g| {
        set(&mut d.options.server_name, g.text()?)
    }),
    setting("client_advertise", "HOST[:PORT]", "Address that clients are told", |d, g| {
        set(&mut d.options.client_advertise, g.text()?)
    }),
    setting("m http_port", "PORT", "HTTP monitoring port", |d, g| set(&mut d.http_port, g.port()?)),
    setting("ms https_port", "PORT", "HTTPS monitoring port", |d, g| set(&mut d.tls.https_port, g.port()?)),
    setting("js jetstream", "", "Enable JetStream", |d, g| set(&mut d.jetstream_enabled, g.bool()?)),
    setting("sd store_dir", "DIR", "JetStream's folder (nats in the temp folder)", |d, g| {
        set(&mut d.store_dir, g.path())
    }),
    setting(
        "cluster cluster_listen",
        "URL",
        "Listen for routes at nats://[user:password@]host:port",
        cluster,
    ),
    setting("routes", "URL,...", "Servers of the cluster to connect to", routes),
    setting("cluster_name", "NAME", "The cluster's name (one that its servers agree on)", |d, g| {
        set(&mut d.cluster.options.name, g.text()?)
    }),
    setting("cluster_advertise", "HOST[:PORT]", "Address that the cluster's servers are told", |d, g| {
        set(&mut d.cluster.advertise, g.text()?)
    }),
    setting("no_advertise", "", "Do not tell clients of the cluster's servers", |d, g| {
        set(&mut d.cluster.options.no_advertise, g.bool()?)
    }),
    setting("connect_retries", "COUNT", "How often to dial a discovered server again (0)", |d, g| {
        set(&mut d.cluster.options.connect_retries, g.limit()?.unwrap_or(0))
    }),
    setting("user", "NAME", "User that clients must give", |d, g| {
        set(&mut d.login.name, g.text()?.unwrap_or_default())
    }),
    setting("pass", "PASSWORD", "That user's password", |d, g| {
        set(&mut d.login.password, g.text()?.unwrap_or_default())
    }),
    setting("auth", "TOKEN", "Token that clients must give", |d, g| {
        set(&mut d.options.authorization.token, g.text()?)
    }),
    setting("tls", "", "Require TLS of clients", |d, g| set(&mut d.tls.is_on, Some(g.bool()?))),
    setting("tlscert", "FILE", "The server's certificate and its chain (PEM)", |d, g| {
        set(&mut d.tls.cert_file, g.path())
    }),
    setting("tlskey", "FILE", "That certificate's private key (PEM)", |d, g| {
        set(&mut d.tls.key_file, g.path())
    }),
    setting("tlsverify", "", "Require a certificate of clients (or =optional)", tls_verify),
    setting("tlscacert", "FILE", "Authorities that vouch for clients (PEM)", |d, g| {
        set(&mut d.tls.ca_file, g.path())
    }),
    setting("l log", "FILE", "Log to a file instead of standard error", |d, g| {
        set(&mut d.options.log.file, g.path())
    }),
    setting("log_size_limit", "BYTES", "Rotate the log file at this size", |d, g| {
        set(&mut d.options.log.size_limit, g.limit()?)
    }),
    setting("s syslog", "", "Log to this machine's syslog", |d, g| set(&mut d.options.log.syslog, g.bool()?)),
    setting("r remote_syslog", "URL", "Log to a syslog at udp://, tcp:// or unix://", |d, g| {
        let parse = |url: String| SyslogUrl::parse(&url).ok_or_else(|| g.invalid(SyslogUrl::FORM));
        set(&mut d.options.log.remote_syslog, g.text()?.map(parse).transpose()?)
    }),
    setting("T logtime", "", "Date and time in log lines (true)", |d, g| {
        set(&mut d.options.log.time, g.bool()?)
    }),
    setting("logtime_utc", "", "That time in UTC", |d, g| set(&mut d.options.log.utc, g.bool()?)),
    setting("D debug", "", "Log debug lines", debug),
    setting("V trace", "", "Trace the protocol", trace),
    setting("VV", "", "Trace the system account too", trace_verbose),
    setting("DV", "", "-D and -V", |d, g| debug(d, g).and(trace(d, g))),
    setting("DVV", "", "-D and -VV", |d, g| debug(d, g).and(trace_verbose(d, g))),
    setting("max_traced_msg_len", "BYTES", "Most of a payload that a trace shows", |d, g| {
        set(&mut d.options.log.max_traced_msg_len, g.limit()?)
    }),
    setting("P pid", "FILE", "Write the process id to this file", |d, g| {
        set(&mut d.options.pid_file, g.path())
    }),
    setting("ports_file_dir", "DIR", "Write <program>_<pid>.ports here", |d, g| {
        set(&mut d.options.ports_file_dir, g.path())
    }),
    command("check", "", "After import: report what is there, and write nothing", |c, g| {
        set(&mut c.import.is_check, g.bool()?)
    }),
    command("skip-damaged", "", "After import: leave out what is damaged or unknown", |c, g| {
        set(&mut c.import.consent.skip_damaged, g.bool()?)
    }),
    command("from-cluster", "", "After import: take a clustered server's store as a lone one's", |c, g| {
        set(&mut c.import.consent.from_cluster, g.bool()?)
    }),
    command("sl signal", "NAME[=PID]", "Signal a server: quit, term, stop, ldm, reopen, reload", |c, g| {
        set(&mut c.signal, g.text()?)
    }),
    command("v version", "", "Print the nats-server version that this stands in for", |c, g| {
        set(&mut c.version, g.bool()?)
    }),
    command("help_tls", "", "Print the tls block, and the algorithms that it may list", |c, g| {
        set(&mut c.help_tls, g.bool()?)
    }),
    command("h help", "", "Print this text", |c, g| set(&mut c.help, g.bool()?)),
];

/// nats-server's other flags.
const FLAGS_NOT_BUILT: &str = "profile test_reload";

fn set<T>(slot: &mut T, value: T) -> Outcome {
    *slot = value;
    Ok(())
}

fn host(draft: &mut Draft, given: &Given) -> Outcome {
    set(&mut draft.options.host, given.text()?.unwrap_or(Options::default().host))
}

fn cluster(draft: &mut Draft, given: &Given) -> Outcome {
    let is_taken = given.text::<String>()?.is_none_or(|url| draft.cluster.listen_at(&url));
    if is_taken { Ok(()) } else { Err(given.not_a_url()) }
}

fn routes(draft: &mut Draft, given: &Given) -> Outcome {
    let list: String = given.text()?.unwrap_or_default();
    let urls: Option<_> = list.split(',').filter(|url| !url.trim().is_empty()).map(RouteUrl::parse).collect();
    set(&mut draft.cluster.options.routes, urls.ok_or_else(|| given.not_a_url())?)
}

fn tls_verify(draft: &mut Draft, given: &Given) -> Outcome {
    let verify = match given.bool() {
        Ok(true) => Verify::Required,
        Ok(false) => Verify::Off,
        Err(_) if given.value.eq_ignore_ascii_case("optional") => Verify::Optional,
        Err(_) => return Err(given.invalid("it must be true, false or optional")),
    };
    set(&mut draft.tls.verify, Some(verify))
}

fn debug(draft: &mut Draft, given: &Given) -> Outcome {
    set(&mut draft.options.log.debug, given.bool()?)
}

fn trace(draft: &mut Draft, given: &Given) -> Outcome {
    set(&mut draft.options.log.trace, given.bool()?)
}

fn trace_verbose(draft: &mut Draft, given: &Given) -> Outcome {
    trace(draft, given)?;
    set(&mut draft.options.log.trace_verbose, given.bool()?)
}

fn lists(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

/// A flag as the user gave it.
struct Given {
    name: String,
    value: OsString,
}

impl Given {
    fn invalid(&self, wanted: &str) -> String {
        format!("invalid value {:?} for flag -{}: {wanted}", self.value, self.name)
    }

    /// It does not repeat the value, which may hold a password.
    fn not_a_url(&self) -> String {
        format!("flag -{} must be {}", self.name, RouteUrl::FORM)
    }

    fn bool(&self) -> Outcome<bool> {
        match self.value.as_bytes() {
            b"1" | b"t" | b"T" | b"true" | b"TRUE" | b"True" => Ok(true),
            b"0" | b"f" | b"F" | b"false" | b"FALSE" | b"False" => Ok(false),
            _ => Err(self.invalid("it must be true or false")),
        }
    }

    /// `None` if empty. The error does not repeat the value, which may be a password.
    fn text<T: From<String>>(&self) -> Outcome<Option<T>> {
        let text =
            self.value.to_str().ok_or_else(|| format!("the value of flag -{} is not UTF-8", self.name))?;
        Ok((!text.is_empty()).then(|| text.to_owned().into()))
    }

    fn path(&self) -> Option<PathBuf> {
        (!self.value.is_empty()).then(|| self.value.clone().into())
    }

    fn integer(&self) -> Outcome<i64> {
        let number = self.value.to_str().and_then(|text| text.parse().ok());
        number.ok_or_else(|| self.invalid("it must be a whole number, without a unit"))
    }

    fn port(&self) -> Outcome<Option<u16>> {
        port_number(self.integer()?).map_err(|problem| self.invalid(&problem))
    }

    /// `None` unless above zero.
    fn limit<T: TryFrom<i64>>(&self) -> Outcome<Option<T>> {
        Ok(Some(self.integer()?).filter(|limit| *limit > 0).and_then(|limit| limit.try_into().ok()))
    }
}

/// What the user asked for.
#[derive(Default)]
pub(super) struct CommandLine {
    pub help: bool,
    pub help_tls: bool,
    pub version: bool,
    pub check: bool,
    pub import: super::import::Request,
    pub signal: Option<String>,
    pub config: Option<PathBuf>,
    overrides: Vec<(Apply<Draft>, Given)>,
}

impl CommandLine {
    pub fn parse(mut args: impl Iterator<Item = OsString>) -> Outcome<Self> {
        let mut line = Self::default();
        while let Some(arg) = args.next() {
            match arg.as_bytes() {
                b"--" => {}
                [b'-', b'-', flag @ ..] | [b'-', flag @ ..] => line.flag(flag, &mut args)?,
                word if word.eq_ignore_ascii_case(b"help") => line.help = true,
                word if word.eq_ignore_ascii_case(b"version") => line.version = true,
                b"import" => line.import.is_wanted = true,
                _ => {
                    let advice =
                        "a configuration file needs -c, and a boolean is switched off by -flag=false";
                    return Err(format!("unrecognized command: {arg:?}; {advice}"));
                }
            }
        }
        line.import.check_flags(line.check)?;
        // So that a bad value is reported as a flag's, and before any file is read.
        line.apply(&mut Draft::default())?;
        Ok(line)
    }

    fn flag(&mut self, text: &[u8], args: &mut impl Iterator<Item = OsString>) -> Outcome {
        let mut parts = text.splitn(2, |&byte| byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
        let attached = parts.next().map(|value| OsStr::from_bytes(value).to_owned());
        let Some(Flag { value_name, effect, .. }) = FLAGS.iter().find(|flag| lists(flag.names, &name)) else {
            return unlisted(Given { name, value: attached.unwrap_or_default() });
        };
        let value =
            attached.or_else(|| if value_name.is_empty() { Some("true".into()) } else { args.next() });
        let value = value.ok_or_else(|| format!("flag needs an argument: -{name} {value_name}"))?;
        let given = Given { name, value };
        match *effect {
            Effect::Command(apply) => apply(self, &given)?,
            Effect::Setting(apply) => self.overrides.push((apply, given)),
        }
        Ok(())
    }

    /// Puts the flags' settings over the file's.
    pub fn apply(&self, draft: &mut Draft) -> Outcome {
        if self.overrides.iter().any(|(_, given)| given.name == "auth" && !given.value.is_empty()) {
            // The token takes the place of the file's single user, as in nats-server.
            draft.login = Default::default();
        }
        self.overrides.iter().try_for_each(|(apply, given)| apply(draft, given))
    }
}

fn unlisted(given: Given) -> Outcome {
    let name = given.name.escape_debug();
    if lists(FLAGS_NOT_BUILT, &given.name) {
        return Err(format!("flag -{name} is not built yet in gannet; remove it to run without it"));
    }
    let names = FLAGS.iter().flat_map(|flag| flag.names.split(' '));
    let nearest = names.min_by_key(|known| strsim::osa_distance(known, &given.name)).unwrap_or_default();
    Err(format!("flag provided but not defined: -{name}; the nearest is -{nearest}, and -h lists them all"))
}

/// The text of `-h`.
pub(super) fn help(program: &str) -> String {
    let mut text = format!(
        "gannet {}: {}\n\nUsage: {program} [flags]\n       {program} import [flags]   Import nats-server's store and exit\n       \
         {program} doctor URL|DIR   Say what is wrong with a server or a store, and what to do\n       \
         {program} explain ERROR    Give an error's cause and fix\n\n",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_DESCRIPTION")
    );
    for Flag { names, value_name, help, .. } in FLAGS {
        let dashed = |name: &str| {
            format!("{}{name}", if name.len() > 2 && name != name.to_uppercase() { "--" } else { "-" })
        };
        let usage = format!("{} {value_name}", names.split(' ').map(dashed).collect::<Vec<_>>().join(", "));
        let _ = writeln!(text, "  {usage:32} {help}");
    }
    text + "\nAny flag takes one dash or two. Switch a boolean off with -flag=false.\n"
}

/// The text of `--help_tls`.
pub(super) fn tls_help() -> String {
    let suites: Vec<_> = gannet_tls::cipher_suite_names().collect();
    let curves: Vec<_> = gannet_tls::curve_names().collect();
    format!(
        "TLS is set by --tlscert, --tlskey, --tlscacert and --tlsverify, or in the configuration:

    tls {{
        cert_file: \"server.pem\"    # with its chain
        key_file:  \"server.key\"
        ca_file:   \"ca.pem\"        # who vouches for clients
        verify:    true            # clients must show a certificate
        timeout:   2
    }}

Available cipher suites include (cipher_suites governs those of TLS 1.2):
    {}

Available curve preferences include:
    {}
",
        suites.join("\n    "),
        curves.join("\n    ")
    )
}

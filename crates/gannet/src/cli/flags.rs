//! The command line, in the syntax of Go's `flag` package: any flag takes one dash or two, and a
//! boolean takes its value only after `=`.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gannet_config::{Draft, port_number};

type Outcome<T = ()> = Result<T, String>;

/// What a flag acts on.
#[derive(Clone, Copy)]
enum Effect {
    /// Decides what the program does.
    Command(fn(&mut CommandLine, &Given) -> Outcome),
    /// Overrides the configuration file.
    Setting(fn(&mut Draft, &Given) -> Outcome),
}

use Effect::{Command, Setting};

/// Spellings separated by spaces, the value's name (empty for a boolean), the help text and the effect.
struct Flag(&'static str, &'static str, &'static str, Effect);

#[rustfmt::skip]
const FLAGS: &[Flag] = &[
    Flag("c config", "FILE", "Configuration file; flags override it", Command(|c, g| set(&mut c.config, g.path()))),
    Flag("t", "", "Check the configuration and exit", Command(|c, g| set(&mut c.check, g.bool()?))),
    Flag("a addr net", "HOST", "Address to listen on (0.0.0.0)", Setting(host)),
    Flag("p port", "PORT", "Client port (4222; -1 picks a free one)", Setting(|d, g| set(&mut d.options.port, g.port()?.unwrap_or(gannet_config::Options::default().port)))),
    Flag("n name server_name", "NAME", "Server name (its id)", Setting(|d, g| set(&mut d.options.server_name, g.text()?))),
    Flag("client_advertise", "HOST[:PORT]", "Address that clients are told", Setting(|d, g| set(&mut d.options.client_advertise, g.text()?))),
    Flag("m http_port", "PORT", "HTTP monitoring port", Setting(|d, g| set(&mut d.http_port, g.port()?))),
    Flag("js jetstream", "", "Enable JetStream", Setting(|d, g| set(&mut d.jetstream_enabled, g.bool()?))),
    Flag("sd store_dir", "DIR", "JetStream's folder (nats in the temp folder)", Setting(|d, g| set(&mut d.store_dir, g.path()))),
    Flag("user", "NAME", "User that clients must give", Setting(|d, g| set(&mut d.login.name, g.text()?.unwrap_or_default()))),
    Flag("pass", "PASSWORD", "That user's password", Setting(|d, g| set(&mut d.login.password, g.text()?.unwrap_or_default()))),
    Flag("auth", "TOKEN", "Token that clients must give", Setting(|d, g| set(&mut d.options.authorization.token, g.text()?))),
    Flag("l log", "FILE", "Log to a file instead of standard error", Setting(|d, g| set(&mut d.options.log.file, g.path()))),
    Flag("log_size_limit", "BYTES", "Rotate the log file at this size", Setting(|d, g| set(&mut d.options.log.size_limit, g.limit()?))),
    Flag("T logtime", "", "Date and time in log lines (true)", Setting(|d, g| set(&mut d.options.log.time, g.bool()?))),
    Flag("logtime_utc", "", "That time in UTC", Setting(|d, g| set(&mut d.options.log.utc, g.bool()?))),
    Flag("D debug", "", "Log debug lines", Setting(debug)),
    Flag("V trace", "", "Trace the protocol", Setting(trace)),
    Flag("VV", "", "Trace the system account too", Setting(trace_verbose)),
    Flag("DV", "", "-D and -V", Setting(|d, g| debug(d, g).and(trace(d, g)))),
    Flag("DVV", "", "-D and -VV", Setting(|d, g| debug(d, g).and(trace_verbose(d, g)))),
    Flag("max_traced_msg_len", "BYTES", "Most of a payload that a trace shows", Setting(|d, g| set(&mut d.options.log.max_traced_msg_len, g.limit()?))),
    Flag("P pid", "FILE", "Write the process id to this file", Setting(|d, g| set(&mut d.options.pid_file, g.path()))),
    Flag("ports_file_dir", "DIR", "Write <program>_<pid>.ports here", Setting(|d, g| set(&mut d.options.ports_file_dir, g.path()))),
    Flag("sl signal", "NAME[=PID]", "Signal a server: quit, term, stop, ldm, reopen, reload", Command(|c, g| set(&mut c.signal, g.text()?))),
    Flag("v version", "", "Print the nats-server version that this stands in for", Command(|c, g| set(&mut c.version, g.bool()?))),
    Flag("h help", "", "Print this text", Command(|c, g| set(&mut c.help, g.bool()?))),
];

/// nats-server's other flags. `=false` asks for nothing, and so passes on the booleans.
const SWITCHES_NOT_BUILT: &str = "s syslog tls tlsverify no_advertise help_tls";
const FLAGS_NOT_BUILT: &str = "ms https_port profile r remote_syslog tlscert tlskey tlscacert cluster \
    cluster_listen cluster_name routes cluster_advertise connect_retries test_reload";

fn set<T>(slot: &mut T, value: T) -> Outcome {
    *slot = value;
    Ok(())
}

fn host(draft: &mut Draft, given: &Given) -> Outcome {
    set(&mut draft.options.host, given.text()?.unwrap_or(gannet_config::Options::default().host))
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

type Override = (fn(&mut Draft, &Given) -> Outcome, Given);

/// What the user asked for.
#[derive(Default)]
pub(super) struct CommandLine {
    pub help: bool,
    pub version: bool,
    pub check: bool,
    pub signal: Option<String>,
    pub config: Option<PathBuf>,
    overrides: Vec<Override>,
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
                _ => {
                    let advice =
                        "a configuration file needs -c, and a boolean is switched off by -flag=false";
                    return Err(format!("unrecognized command: {arg:?}; {advice}"));
                }
            }
        }
        // So that a bad value is reported as a flag's, and before any file is read.
        line.apply(&mut Draft::default())?;
        Ok(line)
    }

    fn flag(&mut self, text: &[u8], args: &mut impl Iterator<Item = OsString>) -> Outcome {
        let mut parts = text.splitn(2, |&byte| byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
        let attached = parts.next().map(|value| OsStr::from_bytes(value).to_owned());
        let Some(Flag(_, value_name, _, effect)) = FLAGS.iter().find(|flag| lists(flag.0, &name)) else {
            return unlisted(Given { name, value: attached.unwrap_or_default() });
        };
        let value =
            attached.or_else(|| if value_name.is_empty() { Some("true".into()) } else { args.next() });
        let value = value.ok_or_else(|| format!("flag needs an argument: -{name} {value_name}"))?;
        let given = Given { name, value };
        match *effect {
            Command(apply) => apply(self, &given)?,
            Setting(apply) => self.overrides.push((apply, given)),
        }
        Ok(())
    }

    /// Puts the flags' settings over the file's.
    pub fn apply(&self, draft: &mut Draft) -> Outcome {
        self.overrides.iter().try_for_each(|(apply, given)| apply(draft, given))
    }
}

fn unlisted(given: Given) -> Outcome {
    let name = given.name.escape_debug();
    let is_switch = lists(SWITCHES_NOT_BUILT, &given.name);
    if is_switch && given.bool() == Ok(false) {
        return Ok(());
    }
    if is_switch || lists(FLAGS_NOT_BUILT, &given.name) {
        return Err(format!("flag -{name} is not built yet in gannet; remove it to run without it"));
    }
    let names = FLAGS.iter().flat_map(|flag| flag.0.split(' '));
    let nearest = names.min_by_key(|known| strsim::osa_distance(known, &given.name)).unwrap_or_default();
    Err(format!("flag provided but not defined: -{name}; the nearest is -{nearest}, and -h lists them all"))
}

/// The text of `-h`.
pub(super) fn help(program: &str) -> String {
    let mut text = format!(
        "gannet {}: {}\n\nUsage: {program} [flags]\n\n",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_DESCRIPTION")
    );
    for Flag(names, value_name, help, _) in FLAGS {
        let dashed =
            |name: &str| format!("{}{name}", if name.len() > 3 || name == "pid" { "--" } else { "-" });
        let usage = format!("{} {value_name}", names.split(' ').map(dashed).collect::<Vec<_>>().join(", "));
        let _ = writeln!(text, "  {usage:32} {help}");
    }
    text + "\nAny flag takes one dash or two. Switch a boolean off with -flag=false.\n"
}

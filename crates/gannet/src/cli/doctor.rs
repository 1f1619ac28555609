//! `gannet doctor`: the findings of a running server, or of a stopped store.

use std::ffi::OsString;
use std::io::{stderr, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use gannet_config::{Draft, Options, TlsOptions, parse_duration};
use gannet_jetstream::checkup::{Stopped, examine_store};
use gannet_monitor::{Report, Severity, judge_store};
use gannet_tls::Tls;
use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

use super::say;

const USAGE: &str =
    "Usage: gannet doctor URL       A running server, by its monitoring port: http://localhost:8222
       gannet doctor DIR       A stopped server's store_dir, which is only read
       gannet doctor -c FILE   The store of this configuration, with its key; or its server, if that runs

  --json              Print the report as JSON
  --all               Also list routine refusals, such as a stream that was not found
  --window DURATION   How far back to look, and how long a consumer must be stuck (5m)
  --tlsca FILE        The authority of an https URL (the system's)

Exit status: 0 without findings, 1 for a warning, 2 for something critical, 3 if nothing could be examined.
";

/// As for Nagios and its kin.
const UNKNOWN: u8 = 3;
const PATIENCE: Duration = Duration::from_secs(15);
const MOST_WARNINGS: usize = 1000;

#[derive(Default)]
struct Request {
    target: Option<OsString>,
    config: Option<PathBuf>,
    authority: Option<PathBuf>,
    window: Option<Duration>,
    as_json: bool,
    with_notes: bool,
    wants_help: bool,
}

pub(super) fn run(args: &[OsString]) -> ExitCode {
    let outcome = Request::parse(args).and_then(|request| {
        if request.wants_help {
            return Ok((USAGE.to_owned(), None));
        }
        let mut report = request.examine()?;
        report.findings.retain(|finding| request.with_notes || finding.severity > Severity::Note);
        let json = || serde_json::to_string_pretty(&report).expect("plain data") + "\n";
        Ok((if request.as_json { json() } else { report.to_string() }, report.gravest()))
    });
    let (text, gravest) = match outcome {
        Ok(outcome) => outcome,
        Err(error) => {
            say(stderr(), &format!("gannet doctor: {}\n", error.trim_end()));
            return ExitCode::from(UNKNOWN);
        }
    };
    say(stdout(), &text);
    ExitCode::from(match gravest {
        None | Some(Severity::Note) => 0,
        Some(Severity::Warning) => 1,
        Some(Severity::Critical) => 2,
    })
}

impl Request {
    fn parse(args: &[OsString]) -> Result<Self, String> {
        let (mut request, mut args) = (Self::default(), args.iter());
        while let Some(arg) = args.next() {
            let Some(flag) = arg.to_str().filter(|text| text.starts_with('-')) else {
                match request.target.replace(arg.clone()) {
                    None => continue,
                    Some(first) => {
                        return Err(format!("it takes one URL or folder, and got {first:?} and {arg:?}"));
                    }
                }
            };
            let (name, attached) =
                flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
            let mut value = || {
                attached
                    .map(OsString::from)
                    .or_else(|| args.next().cloned())
                    .ok_or(format!("{name} needs a value"))
            };
            match (name.trim_start_matches('-'), attached) {
                ("json", None) => request.as_json = true,
                ("all", None) => request.with_notes = true,
                ("h" | "help", None) => request.wants_help = true,
                ("c" | "config", _) => request.config = Some(value()?.into()),
                ("sd" | "store_dir", _) => request.target = Some(value()?),
                ("tlsca", _) => request.authority = Some(value()?.into()),
                ("window", _) => {
                    let window = value()?.to_str().and_then(parse_duration);
                    request.window = Some(window.ok_or("--window must be a duration, such as 30s or 1h")?);
                }
                _ => return Err(format!("it has no flag {flag:?}\n\n{USAGE}")),
            }
        }
        Ok(request)
    }

    fn examine(&self) -> Result<Report, String> {
        if let Some(url) = self.target.as_deref().and_then(as_url) {
            return self.ask(&url);
        }
        let mut draft = match (&self.config, &self.target) {
            (Some(file), _) => Draft::from_file(file).map_err(|error| error.to_string())?,
            (None, Some(_)) => Draft::default(),
            (None, None) => return Err(format!("what is to be examined?\n\n{USAGE}")),
        };
        if let Some(folder) = &self.target {
            if Path::new(folder).is_file() {
                return Err(format!("{folder:?} is a file; give a configuration with -c"));
            }
            (draft.store_dir, draft.jetstream_enabled) = (Some(folder.into()), true);
        }
        let options = draft.finish().map_err(|error| error.to_string())?;
        if let Some(jetstream) = &options.jetstream {
            log::set_logger(&WARNINGS).map_err(|error| error.to_string())?;
            log::set_max_level(LevelFilter::Warn);
            let store = examine_store(jetstream);
            if !matches!(store, Stopped::InUse) || options.monitor.is_none() {
                return judge_store(&jetstream.store_dir, store, std::mem::take(&mut WARNINGS.0.lock()));
            }
        }
        self.ask(&monitoring_url(&options)?)
    }

    fn ask(&self, url: &str) -> Result<Report, String> {
        let tls = TlsOptions { ca_file: self.authority.clone(), ..TlsOptions::default() };
        let agent = Tls::load(&tls)?.http_agent(PATIENCE);
        let window = self.window.map_or(String::new(), |window| format!("{}ms", window.as_millis()));
        let route = format!("{}/doctor?all={}&window={window}", url.trim_end_matches('/'), self.with_notes);
        // A monitoring port has no login, and so is never one that a proxy for the web should reach.
        let request = agent.get(route).config().proxy(None).build();
        let body = request.call().and_then(|mut response| response.body_mut().read_to_vec());
        let advice = "give the URL of a gannet's monitoring port (-m or http_port), with its http_base_path";
        let body = body.map_err(|error| format!("no report from {url}: {error}; {advice}"))?;
        serde_json::from_slice(&body).map_err(|_| format!("what {url} answers is no report; {advice}"))
    }
}

/// `host:port` and `host:port/path` are one too, unless a folder has that name. So is the console's address.
fn as_url(target: &std::ffi::OsStr) -> Option<String> {
    let text = target.to_str()?;
    let authority = text.split('/').next()?;
    let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let url = match text.contains("://") {
        true => text.to_owned(),
        false => (has_port && !Path::new(text).exists()).then(|| format!("http://{text}"))?,
    };
    let page = url.split('#').next()?.trim_end_matches('/');
    let is_base = |base: &&str| !base.ends_with('/');
    Some(page.strip_suffix("/console").filter(is_base).unwrap_or(page).to_owned())
}

fn monitoring_url(options: &Options) -> Result<String, String> {
    let listener = options.monitor.as_ref().filter(|listener| listener.port != 0);
    let listener = listener.ok_or("the configuration has no fixed monitoring port; give the server's URL")?;
    let host = match &*listener.host {
        "" | "0.0.0.0" | "::" => "localhost",
        host => host,
    };
    let scheme = if options.tls.https { "https" } else { "http" };
    Ok(format!(
        "{scheme}://{}/{}",
        crate::listen::host_port(host, listener.port),
        listener.base_path.trim_matches('/')
    ))
}

/// What the rehearsal of a start logs.
static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));

struct Warnings(Mutex<Vec<String>>);

impl Log for Warnings {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, record: &Record) {
        let mut lines = self.0.lock();
        if lines.len() < MOST_WARNINGS {
            lines.push(record.args().to_string());
        }
    }

    fn flush(&self) {}
}

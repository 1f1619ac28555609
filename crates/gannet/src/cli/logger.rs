//! Log lines in nats-server's shape: `[pid] date time [INF] text`.

mod syslog;

use std::fmt::{self, Write as _};
use std::io::{Write as _, stderr};

use gannet_config::LogOptions;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::{Mutex, RwLock};

use super::log_file::LogFile;
use crate::Error;
use syslog::Syslog;

pub(super) struct Logger(RwLock<Sink>);

/// Where lines go, and their shape.
pub(super) struct Sink {
    pid: u32,
    /// `None` when lines have no time.
    zone: Option<TimeZone>,
    /// `-V` does not imply `-D`, though the `log` crate's levels would have it so.
    debug: bool,
    trace: bool,
    outlet: Outlet,
}

enum Outlet {
    Stderr,
    File(Mutex<LogFile>),
    Syslog(Syslog),
}

#[derive(Clone, Copy)]
enum Severity {
    Fatal,
    Error,
    Warning,
    Info,
    Debug,
    Trace,
}

impl Logger {
    /// Makes this the process's logger.
    pub fn install(sink: Sink) -> Result<&'static Self, Error> {
        log::set_max_level(sink.level());
        let logger = Box::leak(Box::new(Self(sink.into())));
        log::set_logger(logger).map_err(Error::new)?;
        Ok(logger)
    }

    pub fn switch_to(&self, sink: Sink) {
        log::set_max_level(sink.level());
        *self.0.write() = sink;
    }

    /// Says why the server ends, on standard error too: that is where its starter is looking.
    pub fn fatal(&self, error: &Error) {
        self.write_to_both(Severity::Fatal, error);
    }

    fn write_to_both(&self, severity: Severity, text: impl fmt::Display) {
        let sink = self.0.read();
        sink.write(severity, &text);
        if !matches!(sink.outlet, Outlet::Stderr) {
            to_stderr(&sink.line(severity, &text));
        }
    }

    /// Opens the log file again, after another program has moved it.
    pub fn reopen(&self) {
        let outcome = match &self.0.read().outlet {
            Outlet::File(file) => Some(file.lock().reopen()),
            Outlet::Stderr | Outlet::Syslog(_) => None,
        };
        match outcome {
            None => log::info!("File log re-open ignored, not a file logger"),
            Some(Ok(())) => log::info!("File log re-opened"),
            Some(Err(error)) => {
                let text = format!("Unable to re-open the log file, so it stays as it was: {error}");
                self.write_to_both(Severity::Error, text)
            }
        }
    }
}

impl Sink {
    pub fn open(options: &LogOptions) -> Result<Self, Error> {
        let outlet = if let Some(path) = &options.file {
            let file = LogFile::open(path, options.size_limit, options.max_files)
                .map_err(|error| Error::new(format!("error opening log file {path:?}: {error}")))?;
            Outlet::File(file.into())
        } else if options.syslog || options.remote_syslog.is_some() {
            Outlet::Syslog(Syslog::open(options.remote_syslog.as_ref())?)
        } else {
            Outlet::Stderr
        };
        Ok(Self {
            pid: std::process::id(),
            zone: options.time.then(|| if options.utc { TimeZone::UTC } else { TimeZone::system() }),
            debug: options.debug,
            trace: options.trace,
            outlet,
        })
    }

    fn level(&self) -> LevelFilter {
        match self {
            Self { trace: true, .. } => LevelFilter::Trace,
            Self { debug: true, .. } => LevelFilter::Debug,
            _ => LevelFilter::Info,
        }
    }

    fn line(&self, severity: Severity, text: impl fmt::Display) -> String {
        let label = match severity {
            Severity::Fatal => "FTL",
            Severity::Error => "ERR",
            Severity::Warning => "WRN",
            Severity::Info => "INF",
            Severity::Debug => "DBG",
            Severity::Trace => "TRC",
        };
        let mut line = format!("[{}] ", self.pid);
        if let Some(zone) = &self.zone {
            let _ = write!(line, "{} ", zone.to_datetime(Timestamp::now()).strftime("%Y/%m/%d %H:%M:%S%.6f"));
        }
        let _ = write!(OneLine(&mut line), "[{label}] {text}");
        line + "\n"
    }

    fn write(&self, severity: Severity, text: impl fmt::Display) {
        match &self.outlet {
            Outlet::Stderr => to_stderr(&self.line(severity, text)),
            Outlet::File(file) => self.write_to_file(&self.line(severity, text), &mut file.lock()),
            Outlet::Syslog(syslog) => {
                let mut line = String::new();
                let _ = write!(OneLine(&mut line), "{text}");
                syslog.write(severity, &line);
            }
        }
    }

    fn write_to_file(&self, line: &str, file: &mut LogFile) {
        let mut append = |line: &str| file.append(line).unwrap_or_else(|_| to_stderr(line));
        append(line);
        let note = match file.rotate_if_full() {
            Ok(None) => return,
            Ok(Some(backup)) => {
                self.line(Severity::Info, format_args!("Rotated log, backup saved as {backup:?}"))
            }
            Err(error) => {
                let note = self
                    .line(Severity::Error, format_args!("Unable to rotate the log, will try again: {error}"));
                // The file may have gone with its folder.
                to_stderr(&note);
                note
            }
        };
        file.append(&note).unwrap_or_else(|_| to_stderr(&note));
    }
}

/// A log that cannot be written must not stop the server.
fn to_stderr(line: &str) {
    let _ = stderr().write_all(line.as_bytes());
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        let level = metadata.level();
        (level != Level::Debug || self.0.read().debug)
            && (level <= Level::Warn || metadata.target().starts_with("gannet"))
    }

    fn log(&self, record: &Record) {
        let severity = match record.level() {
            Level::Error => Severity::Error,
            Level::Warn => Severity::Warning,
            Level::Info => Severity::Info,
            Level::Debug => Severity::Debug,
            Level::Trace => Severity::Trace,
        };
        if self.enabled(record.metadata()) {
            self.0.read().write(severity, record.args());
        }
    }

    fn flush(&self) {
        if let Outlet::Syslog(syslog) = &self.0.read().outlet {
            syslog.flush();
        }
    }
}

/// Escapes what would let a client's text forge a line or steer a terminal.
struct OneLine<'a>(&'a mut String);

impl fmt::Write for OneLine<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for c in text.chars() {
            // Besides controls: Unicode's line separators and changes of writing direction.
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                self.0.extend(c.escape_default());
            } else {
                self.0.push(c);
            }
        }
        Ok(())
    }
}

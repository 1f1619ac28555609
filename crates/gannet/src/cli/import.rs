//! `gannet import`: nats-server's store is imported or checked, and no client is served.

use std::io::stdout;
use std::process::ExitCode;

use gannet_config::{Draft, LogOptions};
use gannet_jetstream::import::{self, Consent, Verdict};

use super::logger::{Logger, Sink};
use super::say;
use crate::Error;

/// What the command line says of an import.
#[derive(Default)]
pub(super) struct Request {
    pub is_wanted: bool,
    pub is_check: bool,
    pub consent: Consent,
}

impl Request {
    /// So that no unit file can give these for every start.
    pub fn check_flags(&self, checks_config: bool) -> Result<(), String> {
        let Consent { skip_damaged, from_cluster } = self.consent;
        if !self.is_wanted && (self.is_check || skip_damaged || from_cluster) {
            return Err("--check, --skip-damaged and --from-cluster belong to the command `import`; \
                        -t checks a configuration"
                .to_owned());
        } else if self.is_wanted && checks_config {
            return Err("-t does not go with `import`; `import --check` changes nothing".to_owned());
        }
        Ok(())
    }

    pub fn execute(&self, mut draft: Draft) -> Result<ExitCode, Error> {
        // `-sd` alone says enough.
        draft.jetstream_enabled = true;
        let options = draft.finish().map_err(Error::new)?;
        let jetstream = options.jetstream.as_ref().expect("JetStream was enabled");
        if matches!(jetstream.store_dir.try_exists(), Ok(false)) {
            let folder = &jetstream.store_dir;
            return Err(Error::new(format!(
                "there is no folder {folder:?}; give nats-server's store_dir, with -sd or -c"
            )));
        }
        if self.is_check {
            let report = import::check(&options, jetstream, self.consent);
            say(stdout(), &report.to_string());
            return Ok(status(report.verdict()));
        }
        // Whoever runs this is watching the terminal, and not the server's log.
        let log = LogOptions { file: None, syslog: false, remote_syslog: None, ..options.log.clone() };
        let logger = Logger::install(Sink::open(&log)?)?;
        match import::run(&options, jetstream, self.consent) {
            Ok(true) => {}
            Ok(false) => log::info!("There is nothing to import in {:?}", jetstream.store_dir),
            Err(error) => {
                logger.fatal(&Error::new(format_args!("The import has stopped: {error}")));
                return Ok(status(error.verdict()));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// 1 and 2 also stand for a bad configuration and a bad command line.
fn status(verdict: Verdict) -> ExitCode {
    ExitCode::from(match verdict {
        Verdict::Ready => 0,
        Verdict::Failed => 1,
        Verdict::Unreadable => 3,
        Verdict::NoSpace => 4,
        Verdict::Undecided => 5,
    })
}

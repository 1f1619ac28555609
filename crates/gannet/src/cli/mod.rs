//! The `gannet` command: flags, the log, signals and the process's limits.

mod doctor;
mod explain;
mod flags;
mod import;
mod log_file;
mod logger;
mod signals;

use std::io::{Write, stderr, stdout};
use std::process::ExitCode;

use gannet_config::{Draft, Options};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::process_files::program_name;
use crate::{Error, Server};
use flags::CommandLine;
use logger::{Logger, Sink};
use signals::Signals;

/// The status that Go programs give for a bad command line.
const USAGE_ERROR: u8 = 2;

/// The binary's `main`. Not part of the stable API.
pub fn run() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    match &words[..] {
        [command, args @ ..] if command == "doctor" => return doctor::run(args),
        [command, args @ ..] if command == "explain" => return explain::run(args),
        _ => {}
    }
    let program = program_name().to_string_lossy().into_owned();
    let (error, status) = match CommandLine::parse(words.into_iter()) {
        Ok(line) => match execute(&line, &program) {
            Ok(status) => return status,
            Err(error) => (error, ExitCode::FAILURE),
        },
        Err(error) => (Error::new(error), ExitCode::from(USAGE_ERROR)),
    };
    say(stderr(), &format!("{program}: {error}\n"));
    status
}

/// Unlike `print!`, this does not panic when the reader has gone.
fn say(mut output: impl Write, text: &str) {
    let _ = output.write_all(text.as_bytes());
}

fn execute(line: &CommandLine, program: &str) -> Result<ExitCode, Error> {
    if line.version {
        say(stdout(), &format!("nats-server: v{}\n", gannet_router::NATS_VERSION));
    } else if line.help {
        say(stdout(), &flags::help(program));
    } else if line.help_tls {
        say(stdout(), &flags::tls_help());
    } else if let Some(request) = &line.signal {
        signals::send(request, program)?;
    } else if line.import.is_wanted {
        return line.import.execute(load(line)?);
    } else if line.check {
        check(line, program)?;
    } else {
        let draft = load(line)?;
        if !draft.warnings.is_empty() {
            say(stderr(), &format!("{}\n", draft.warnings));
        }
        return serve(line, draft.finish().map_err(Error::new)?);
    }
    Ok(ExitCode::SUCCESS)
}

fn load(line: &CommandLine) -> Result<Draft, Error> {
    let from_file = line.config.as_deref().map(Draft::from_file).transpose().map_err(Error::new)?;
    let mut draft = from_file.unwrap_or_default();
    line.apply(&mut draft).map_err(Error::new)?;
    Ok(draft)
}

/// As in nats-server, a warning fails the check, though the server would start.
fn check(line: &CommandLine, program: &str) -> Result<(), Error> {
    let missing = || Error::new("must specify [-c, --config] option to check configuration file syntax");
    let path = line.config.as_ref().ok_or_else(missing)?.display();
    let draft = load(line)?;
    let warnings = draft.warnings.clone();
    let options = draft.finish().map_err(Error::new)?;
    gannet_tls::Keyring::check(&options).map_err(Error::new)?;
    let digest = options.config_digest;
    if !warnings.is_empty() {
        return Err(Error::new(warnings));
    }
    say(stderr(), &format!("{program}: configuration file {path} is valid ({digest})\n"));
    Ok(())
}

/// Reads the file again, with the same flags over it.
async fn reload(line: &CommandLine, server: &mut Server, logger: &Logger) -> Result<(), Error> {
    if line.config.is_none() {
        return Err(Error::new("can only reload config when a file is provided using -c or --config"));
    }
    let draft = load(line)?;
    let warnings = draft.warnings.clone();
    let options = draft.finish().map_err(Error::new)?;
    let (sink, digest) = (Sink::open(&options.log)?, options.config_digest.clone());
    server.reload(options).await?;
    logger.switch_to(sink);
    if !warnings.is_empty() {
        log::warn!("{warnings}");
    }
    log::info!("Reloaded server configuration ({digest})");
    Ok(())
}

fn serve(line: &CommandLine, options: Options) -> Result<ExitCode, Error> {
    let logger = Logger::install(Sink::open(&options.log)?)?;
    raise_open_files_limit();
    keep_freed_memory();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_name("gannet-net")
        .on_thread_park(gannet_router::linger_for_an_answer)
        .build();
    let runtime = runtime.map_err(|error| Error::new(format!("cannot start threads: {error}")))?;
    let outcome = runtime.block_on(async {
        // First, so that no signal finds a server that is ready but would die of it.
        let mut signals = Signals::listen()?;
        let (reloads, requests) = tokio::sync::mpsc::channel(1);
        if let Some(server) = signals.unless_stopped(Server::start_with(options, Some(reloads)), logger).await
        {
            signals.run(server?, requests, logger, async |server| reload(line, server, logger).await).await;
        }
        Ok(())
    });
    runtime.shutdown_background();
    let outcome = outcome.inspect_err(|error: &Error| logger.fatal(error));
    log::logger().flush();
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// glibc gives the heap's free end back once it is twice the largest block that was ever freed (mallopt(3)).
/// Batches come and go in larger sums than that, and would be faulted in anew each time.
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
}

/// Each client is a descriptor, and the usual soft limit is 1024. Go programs raise it too.
fn raise_open_files_limit() {
    /// What macOS grants when the hard limit is infinite.
    const OPEN_MAX: u64 = 10240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(OPEN_MAX);
    if let Some(current) = current.filter(|current| *current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        log::warn!("Cannot raise the limit on open files from {current} to {wanted}: {error}");
    }
}

//! A server as a child process, in a folder of its own.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::wait::poll;
use crate::{Dial, HttpResponse, RawClient, http_get};

const OVERRIDE_VARIABLE: &str = "GANNET_TEST_SERVER";
const CONFIG_FILE: &str = "server.conf";
const LOG_FILE: &str = "output.log";

/// The binary under test: the one that `GANNET_TEST_SERVER` names, or else `default`.
pub fn binary(default: impl Into<PathBuf>) -> PathBuf {
    override_path().map_or_else(|| default.into(), PathBuf::from)
}

/// Whether `GANNET_TEST_SERVER` has put another server in gannet's place.
pub fn is_overridden() -> bool {
    override_path().is_some()
}

fn override_path() -> Option<OsString> {
    std::env::var_os(OVERRIDE_VARIABLE).filter(|path| !path.is_empty())
}

/// How to start a [`Server`]. It always listens on 127.0.0.1, on a free port.
#[derive(Clone)]
pub struct Builder {
    binary: PathBuf,
    config: Option<String>,
    files: Vec<(String, Vec<u8>)>,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    jetstream: bool,
    store: Option<PathBuf>,
    monitoring: bool,
    port: Option<u16>,
}

impl Builder {
    /// Starts from exactly this binary, whatever `GANNET_TEST_SERVER` says.
    pub fn exactly(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            config: None,
            files: Vec::new(),
            args: Vec::new(),
            env: Vec::new(),
            jetstream: false,
            store: None,
            monitoring: false,
            port: None,
        }
    }

    /// The text of the configuration file. `{dir}` stands for the server's folder.
    pub fn config(mut self, text: impl Into<String>) -> Self {
        self.config = Some(text.into());
        self
    }

    pub(crate) fn config_text(&self) -> &str {
        self.config.as_deref().unwrap_or_default()
    }

    /// Puts a file beside the configuration.
    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), content.into()));
        self
    }

    /// Adds flags. The server's folder is its working directory.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable for the server.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Passes `-js -sd` with [`Server::store_dir`], so the configuration must not name a `store_dir`.
    pub fn jetstream(mut self) -> Self {
        self.jetstream = true;
        self
    }

    /// Like [`Builder::jetstream`], on a store that lies elsewhere.
    pub fn jetstream_in(mut self, store: impl Into<PathBuf>) -> Self {
        self.store = Some(store.into());
        self.jetstream()
    }

    /// Opens the monitoring port, on a free one.
    pub fn monitoring(mut self) -> Self {
        self.monitoring = true;
        self
    }

    /// Takes this client port instead of any free one.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// Starts the server and waits until it listens.
    #[track_caller]
    pub fn start(self) -> Server {
        let mut server = self.spawn();
        server.wait_until_listening();
        server
    }

    /// Starts a server that is expected to end by itself, and gives its status and output.
    #[track_caller]
    pub fn run_to_exit(self) -> (ExitStatus, String) {
        let mut server = self.spawn();
        (server.wait_for_exit(), server.log())
    }

    fn spawn(self) -> Server {
        let dir = tempfile::Builder::new().prefix("gannet-test-").tempdir().expect("a temporary folder");
        for (name, content) in &self.files {
            fs::write(dir.path().join(name), content).expect("writing a file for the server");
        }
        if let Some(text) = &self.config {
            write_config(dir.path(), text);
        }
        let child = self.launch(dir.path(), self.port);
        Server {
            recipe: self,
            dir,
            child,
            port: 0,
            monitor_port: None,
            route_port: None,
            websocket_port: None,
            log_start: 0,
        }
    }

    fn store_dir(&self, dir: &Path) -> PathBuf {
        self.store.clone().unwrap_or_else(|| dir.join("store"))
    }

    fn launch(&self, dir: &Path, port: Option<u16>) -> Child {
        let log = File::options().create(true).append(true).open(dir.join(LOG_FILE)).expect("the log file");
        let port = port.map_or_else(|| "-1".to_owned(), |port| port.to_string());
        let mut command = Command::new(&self.binary);
        command.args(["-a", "127.0.0.1", "-p", &port, "--ports_file_dir"]).arg(dir);
        if self.config.is_some() {
            command.arg("-c").arg(dir.join(CONFIG_FILE));
        }
        if self.jetstream {
            command.args(["-js", "-sd"]).arg(self.store_dir(dir));
        }
        if self.monitoring {
            command.args(["-m", "-1"]);
        }
        command
            .args(&self.args)
            .envs(self.env.iter().cloned())
            .current_dir(dir)
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("the log file"))
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", self.binary.display()))
    }
}

fn write_config(dir: &Path, text: &str) {
    let text = text.replace("{dir}", &dir.to_string_lossy());
    fs::write(dir.join(CONFIG_FILE), text).expect("writing the configuration");
}

/// A running server. Dropping it kills the process and removes its folder; a failing test prints its log.
pub struct Server {
    recipe: Builder,
    dir: TempDir,
    child: Child,
    port: u16,
    monitor_port: Option<u16>,
    route_port: Option<u16>,
    websocket_port: Option<u16>,
    /// Where the output of the present process begins in the log file.
    log_start: usize,
}

impl Server {
    /// Describes a server run from [`binary`]`(default_binary)`.
    pub fn builder(default_binary: impl Into<PathBuf>) -> Builder {
        Builder::exactly(binary(default_binary))
    }

    /// The client port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The address for clients.
    pub fn addr(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// `nats://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("nats://{}", self.addr())
    }

    /// The monitoring address. A restart may change it.
    #[track_caller]
    pub fn monitor_addr(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.monitor_port.expect("the server has no monitoring port")).into()
    }

    /// The address for routes.
    #[track_caller]
    pub fn route_addr(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.route_port.expect("the server is in no cluster")).into()
    }

    /// Fetches a monitoring route, such as `/varz`.
    #[track_caller]
    pub fn get(&self, path: &str) -> HttpResponse {
        http_get(self.monitor_addr(), path)
    }

    /// A raw client that has logged in without credentials. See [`RawClient::connect`].
    #[track_caller]
    pub fn client(&self) -> RawClient {
        RawClient::connect(self.addr())
    }

    /// The address that the `mqtt` block's listener has got.
    #[track_caller]
    pub fn mqtt_addr(&self) -> SocketAddr {
        let line = self.wait_for_log("Listening for MQTT clients on ");
        line.rsplit('/').next().and_then(|addr| addr.parse().ok()).expect("an address")
    }

    /// The address that the `websocket` block's listener has got.
    #[track_caller]
    pub fn websocket_addr(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.websocket_port.expect("the server has no WebSocket port")).into()
    }

    /// The way in by WebSocket, for NATS and MQTT clients.
    #[track_caller]
    pub fn websocket(&self) -> Dial {
        Dial::from(self.websocket_addr()).websocket()
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The server's own folder, which is its working directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The folder given to `-sd`.
    pub fn store_dir(&self) -> PathBuf {
        self.recipe.store_dir(self.dir())
    }

    /// Replaces the configuration file, for the next reload or start.
    pub fn set_config(&mut self, text: &str) {
        write_config(self.dir(), text);
        self.recipe.config = Some(text.to_owned());
    }

    /// Standard output and error since the last start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.whole_log()[self.log_start..]).into_owned()
    }

    /// Waits for a whole line of [`Server::log`] that contains `text`, and gives it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        let find = || {
            let log = self.log();
            let line = log.split_inclusive('\n').find(|line| line.ends_with('\n') && line.contains(text))?;
            Some(line.trim_end().to_owned())
        };
        poll(find).unwrap_or_else(|| panic!("the log never said {text:?}"))
    }

    /// Whether the process still runs.
    pub fn is_running(&mut self) -> bool {
        self.exit_status().is_none()
    }

    /// Sends a signal to the running process.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once reaped, the id may be another process's.
        assert!(self.is_running(), "the server has already ended");
        kill_process(Pid::from_child(&self.child), signal).expect("sending a signal");
    }

    /// Ends the process with SIGKILL, and waits for it.
    pub fn kill(&mut self) {
        // Both fail only when the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Stops the server cleanly with SIGINT, and gives its exit status.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::INT);
        self.wait_for_exit()
    }

    /// Waits for the process to end.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        poll(|| self.exit_status()).expect("the server did not end")
    }

    /// Starts again on the same store and port, after a clean stop if it still runs.
    #[track_caller]
    pub fn restart(&mut self) {
        if self.is_running() {
            self.stop();
        }
        // The port is from the ephemeral range, so another test's socket may hold it for a moment.
        poll(|| std::net::TcpListener::bind(self.addr()).ok()).expect("the server's port stays taken");
        self.relaunch(Some(self.port));
    }

    /// Like [`Server::restart`] but on any free port, which no test running beside this one can take.
    #[track_caller]
    pub fn restart_on_new_port(&mut self) {
        if self.is_running() {
            self.stop();
        }
        self.relaunch(None);
    }

    #[track_caller]
    fn relaunch(&mut self, port: Option<u16>) {
        self.log_start = self.whole_log().len();
        self.child = self.recipe.launch(self.dir.path(), port);
        self.wait_until_listening();
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("asking for the server's status")
    }

    fn whole_log(&self) -> Vec<u8> {
        fs::read(self.dir().join(LOG_FILE)).unwrap_or_default()
    }

    #[track_caller]
    fn wait_until_listening(&mut self) {
        let outcome = poll(|| match self.exit_status() {
            Some(status) => Some(Err(status)),
            None => self.ports_file().map(Ok),
        });
        let ports = match outcome.expect("the server wrote no ports file") {
            Ok(ports) => ports,
            Err(status) => panic!("the server ended while starting: {status}"),
        };
        let port = |kind: &str| ports[kind][0].as_str()?.rsplit(':').next()?.parse().ok();
        self.port = port("nats").expect("a client port in the ports file");
        self.monitor_port = port("monitoring");
        self.route_port = port("cluster");
        self.websocket_port = port("websocket");
    }

    fn ports_file(&self) -> Option<Value> {
        let ending = format!("_{}.ports", self.pid());
        let mut entries = fs::read_dir(self.dir()).ok()?.flatten();
        let entry = entries.find(|entry| entry.file_name().to_string_lossy().ends_with(&ending))?;
        serde_json::from_slice(&fs::read(entry.path()).ok()?).ok()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        const LINES_SHOWN: usize = 60;
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
            eprintln!("--- the end of the log of {} ---\n{tail}", self.recipe.binary.display());
        }
    }
}

//! Runs the binary in a directory of its own, with none of the machine's environment.

use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use super::{Caller, eventually, patiently};

/// The working directory of a gateway, with its `outrigger.toml` and its `data`.
#[derive(Clone)]
pub struct Home {
    directory: Arc<TempDir>,
    upstream: String,
}

/// A command that has ended.
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Home {
    pub fn new(upstream: &str, settings: &str) -> Self {
        let home = Self { directory: Arc::new(TempDir::new().unwrap()), upstream: upstream.into() };
        home.configure(settings);
        home
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Replaces a file at a stroke.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path("draft"), content).unwrap();
        std::fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    pub fn configure(&self, settings: &str) {
        let retry = if settings.contains("[retry]") { "" } else { "[retry]\nbase_delay = '1ms'" };
        let upstream = format!("[upstreams.main]\ndefault = true\nurl = '{}'", self.upstream);
        self.write("outrigger.toml", format!("{upstream}\n{settings}\n{retry}\n"));
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.program(env!("CARGO_BIN_EXE_outrigger"), arguments)
    }

    pub fn command_with_descriptors(&self, most: usize) -> Command {
        self.program(
            "/bin/sh",
            &["-c", &format!("ulimit -n {most} && exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_outrigger")],
        )
    }

    fn program(&self, path: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(path);
        command.args(arguments).current_dir(self.directory.path()).kill_on_drop(true);
        command.env_clear().env("OUTRIGGER_DATA_DIR", self.path("data")).env("OUTRIGGER_LISTEN", "127.0.0.1:0");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command(arguments).spawn().unwrap()).await
    }

    pub async fn serve(&self, environment: &[(&str, &str)]) -> Gateway {
        self.launch(self.command(&[]).envs(environment.iter().copied())).await
    }

    /// Returns once `command` is listening.
    pub async fn launch(&self, command: &mut Command) -> Gateway {
        let mut child = command.args(["--log-format", "json", "--log-level", "info"]).spawn().unwrap();
        let (mut lines, mut log) = (BufReader::new(child.stderr.take().unwrap()).lines(), String::new());
        let address = loop {
            let line = patiently("the gateway to start", lines.next_line()).await.unwrap();
            let line = line.unwrap_or_else(|| panic!("the gateway did not start: {log}"));
            log += &format!("{line}\n");
            if let Some(url) = serde_json::from_str::<Value>(&line).unwrap_or_default()["base_url"].as_str() {
                break url.trim_start_matches("http://").trim_end_matches("/v1").parse().unwrap();
            }
        };
        let log = Arc::new(Mutex::new(log));
        let shared = log.clone();
        let reader = tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                shared.lock().push_str(&(line + "\n"));
            }
        });
        Gateway { caller: Caller { address }, child, log, reader, home: self.clone() }
    }
}

impl Ran {
    pub async fn of(child: Child) -> Self {
        let output = patiently("the command to end", child.wait_with_output()).await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap().try_into().unwrap()).unwrap(), signal).unwrap();
}

/// Killed when dropped.
pub struct Gateway {
    caller: Caller,
    child: Child,
    log: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
    pub home: Home,
}

impl std::ops::Deref for Gateway {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}

impl Gateway {
    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub async fn until_logged(&self, text: &str) {
        eventually(&format!("{text:?} in the log"), async || self.log.lock().contains(text)).await;
    }

    pub fn signal(&self, kind: Signal) {
        signal(&self.child, kind);
    }

    /// Waits for the process to end, and for the rest of its log.
    pub async fn exit(&mut self) -> ExitStatus {
        patiently("the gateway to exit", &mut self.reader).await.unwrap();
        self.child.wait().await.unwrap()
    }

    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.exit().await.success());
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        *self = self.home.serve(&[]).await;
    }

    /// The ledger's row for an agent, client or model.
    pub async fn usage(&self, by: &str, name: &str) -> Value {
        let report = self.get(&format!("/admin/usage?by={by}")).await.ok().json();
        super::items(&report["rows"]).find(|row| row[by] == name).cloned().unwrap_or_default()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("the gateway's log ends:\n{}", &log[log.ceil_char_boundary(log.len().saturating_sub(3000))..]);
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

//! A server run as a child process, which cannot outlive the gateway.
//!
//! The child joins a process group led by a small shell, the watchdog, that reads a pipe from the gateway. However
//! the gateway ends, the pipe closes and the watchdog ends the group, with whatever a wrapper such as `npx` started.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::transport::async_rw::AsyncRwTransport;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::DuplexStream;
use tokio::process::Command;
use tokio::time::timeout;

use super::{stderr, wire};
use crate::mcp::fault::{Fault, MAX_MESSAGE_BYTES};
use crate::mcp::secrets::Secrets;

const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";
const INHERITED: [&str; 10] = ["HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];
/// How long a child gets to exit once its input is closed, and again after SIGTERM.
const EXIT_GRACE: Duration = Duration::from_secs(1);

pub type Pipes = AsyncRwTransport<RoleClient, DuplexStream, DuplexStream>;

pub struct Child {
    process: tokio::process::Child,
    /// Not reaped until the group has exited, so that the group's id cannot be reused.
    watchdog: tokio::process::Child,
    group: Pid,
}

impl Child {
    pub fn spawn(
        server: &str,
        line: &[String],
        env: &BTreeMap<String, String>,
        cwd: Option<&Path>,
        secrets: Secrets,
    ) -> Result<(Self, Pipes), Fault> {
        let cannot = |what: String| Fault::Unavailable(format!("could not be started: {what}"));
        let (program, arguments) = line.split_first().ok_or_else(|| cannot("its `command` is empty".into()))?;
        if cwd.is_some_and(|cwd| !cwd.is_dir()) {
            return Err(cannot("its `cwd` is not a directory".into()));
        }
        let (watchdog, group) = watchdog().map_err(|error| cannot(format!("`/bin/sh`, which guards it: {error}")))?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(basics()).envs(env).process_group(group.as_raw_pid());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        if let Some(cwd) = cwd {
            command.current_dir(cwd);
        }
        let shown = program.split_whitespace().next().unwrap_or_default();
        let mut process =
            command.spawn().map_err(|error| cannot(format!("`{shown}`: {error}; check its `command`")))?;
        let (Some(input), Some(output), Some(errors)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err(cannot("its pipes did not open".into()));
        };
        tokio::spawn(stderr::log(server.into(), errors, secrets));
        let pipes = AsyncRwTransport::new(wire::from_child(output), wire::to_child(input))
            .with_max_line_length(MAX_MESSAGE_BYTES);
        Ok((Self { process, watchdog, group }, pipes))
    }

    pub async fn exited(&mut self) {
        let _ = self.process.wait().await;
    }

    /// Kills the whole group; close the child's stdin first. Returns the exit status if it exited without a signal from
    /// us.
    pub async fn stop(mut self) -> Option<ExitStatus> {
        let status = timeout(EXIT_GRACE, self.process.wait()).await.ok().and_then(Result::ok);
        if status.is_none() {
            let _ = kill_process_group(self.group, Signal::TERM);
            let _ = timeout(EXIT_GRACE, self.process.wait()).await;
        }
        let _ = kill_process_group(self.group, Signal::KILL);
        let _ = self.process.kill().await;
        let _ = self.watchdog.wait().await;
        status
    }
}

fn watchdog() -> std::io::Result<(tokio::process::Child, Pid)> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", WATCHDOG]).env_clear().envs(basics()).process_group(0);
    let watchdog = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let group = watchdog.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    Ok((watchdog, group.ok_or_else(|| std::io::Error::other("it has no process id"))?))
}

fn basics() -> impl Iterator<Item = (std::ffi::OsString, std::ffi::OsString)> {
    std::env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(|name| INHERITED.contains(&name) || name.starts_with("LC_")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a script with a pipe on descriptor 3. The pipe closes only when every process that inherited it has exited.
    fn holding_a_pipe(script: &str) -> (Child, Pipes, tokio::task::JoinHandle<String>, tempfile::TempDir) {
        let home = tempfile::tempdir().unwrap();
        let pipe = home.path().join("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let line = ["sh", "-c", &format!("exec 3>pipe; {script}")].map(String::from);
        let env = [("GIVEN".into(), "yes".into())].into();
        let (child, pipes) = Child::spawn("test", &line, &env, Some(home.path()), Secrets::default()).unwrap();
        let opened = std::fs::File::open(pipe).unwrap();
        (child, pipes, tokio::task::spawn_blocking(|| std::io::read_to_string(opened).unwrap()), home)
    }

    const STUBBORN: &str = "trap '' TERM; sleep 60 & sleep 60";

    #[tokio::test]
    async fn a_child_gets_the_basics_and_what_it_is_given() {
        let (child, _pipes, written, _home) = holding_a_pipe("env >&3");
        let written = written.await.unwrap();
        let set_by_the_shell = ["PWD", "OLDPWD", "SHLVL", "_"];
        let names = written.lines().filter_map(|line| Some(line.split_once('=')?.0));
        let names = names.filter(|name| !INHERITED.contains(name) && !set_by_the_shell.contains(name));
        assert_eq!(names.filter(|name| !name.starts_with("LC_")).collect::<Vec<_>>(), ["GIVEN"]);
        assert!(written.contains(&format!("PATH={}\n", std::env::var("PATH").unwrap())));
        assert!(child.stop().await.unwrap().success());
    }

    #[tokio::test]
    async fn stopping_ends_grandchildren_that_ignore_signals() {
        let (child, _pipes, written, _home) = holding_a_pipe(STUBBORN);
        assert_eq!(child.stop().await, None);
        timeout(Duration::from_secs(30), written).await.unwrap().unwrap();
    }

    #[tokio::test]
    async fn the_watchdog_ends_the_group_when_its_pipe_closes() {
        let (mut child, _pipes, written, _home) = holding_a_pipe(STUBBORN);
        drop(child.watchdog.stdin.take());
        timeout(Duration::from_secs(30), written).await.unwrap().unwrap();
    }
}

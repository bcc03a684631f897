//! A child process with a log file.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::sync::watch;

use super::logs;
use super::wait::{START_TIMEOUT, wait_until};

/// A handle. The process runs until it is ended, or its lab is dropped.
#[derive(Clone)]
pub struct Process {
    name: String,
    pid: u32,
    log: PathBuf,
    exit: watch::Receiver<Option<ExitStatus>>,
}

impl Process {
    pub(super) fn spawn(name: &str, command: Command, log: PathBuf) -> Result<Self> {
        let output = File::options().create(true).append(true).open(&log)?;
        let mut child = tokio::process::Command::from(command)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        let pid = child.id().expect("nothing has waited for the child yet");
        let (exited, exit) = watch::channel(None);
        tokio::spawn(async move { exited.send_replace(child.wait().await.ok()) });
        Ok(Self {
            name: name.into(),
            pid,
            log,
            exit,
        })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Its standard output and error, after those of earlier processes of the same name.
    pub fn log(&self) -> String {
        logs::read(&self.log)
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        *self.exit.borrow()
    }

    /// Does nothing to a process that has ended.
    pub fn signal(&self, signal: Signal) {
        if self.exit_status().is_none() {
            let _ = kill(Pid::from_raw(self.pid as i32), signal);
        }
    }

    /// Stops it from running, with its ports and connections left open.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    pub async fn wait(&self) -> ExitStatus {
        let mut exit = self.exit.clone();
        let status = exit
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|status| *status);
        status.expect("a child can be waited for")
    }

    /// Sends SIGTERM and waits.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait().await
    }

    /// Sends SIGKILL and waits.
    pub async fn kill(&self) -> ExitStatus {
        self.signal(Signal::SIGKILL);
        self.wait().await
    }

    /// Waits for `ready`, and fails at once if the process ends first.
    pub async fn wait_until_ready(&self, ready: impl AsyncFnMut() -> bool) -> Result<()> {
        let what = format!("{} to be ready", self.name);
        tokio::select! {
            outcome = wait_until(&what, START_TIMEOUT, ready) => outcome,
            status = self.wait() => bail!("{} ended with {status}:\n{}", self.name, logs::tail(&self.log, 15)),
        }
    }
}

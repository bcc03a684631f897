//! The process that holds `CAP_NET_ADMIN`, and the agent's handle to it.
//!
//! They exchange lines of JSON over its standard input and output. Its first line is the result of
//! its probe. It takes one kind of request, and finds the sockets anew by its own rule, so that it
//! cannot be handed an arbitrary one.

use std::io::{self, BufRead, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Stdio;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, anyhow, ensure};
use rustix::thread::{CapabilitySet, capabilities};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::find::KubeletConnections;
use super::{privilege, sock_diag};

pub const COMMAND: &str = "reconnect-helper";
/// Below the heartbeat's shortest gap between reconnects. It limits a faulty agent.
const MIN_REQUEST_GAP: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: u64 = 64 << 10;
/// The first listing may have to load a kernel module.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

type Answer = Result<(), String>;

pub struct Helper {
    process: Child,
    requests: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    has_probed: bool,
}

/// Starts the helper with `CAP_NET_ADMIN`, or says why not, and drops the agent's capabilities.
/// Fails only if they cannot be dropped.
pub fn hand_over_capability() -> anyhow::Result<Result<Helper, String>> {
    let held = capabilities(None).context("cannot read the capabilities")?;
    let helper = match held.permitted.contains(CapabilitySet::NET_ADMIN) {
        true => Helper::start().map_err(|error| format!("cannot start the helper: {error}")),
        false => Err("the agent was started without CAP_NET_ADMIN".into()),
    };
    privilege::keep_only(CapabilitySet::empty()).context("cannot drop the capabilities")?;
    Ok(helper)
}

impl Helper {
    fn start() -> io::Result<Self> {
        let mut process = Command::new(env::current_exe()?)
            .arg(COMMAND)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self {
            requests: process.stdin.take().expect("it is piped"),
            answers: BufReader::new(process.stdout.take().expect("it is piped")).lines(),
            process,
            has_probed: false,
        })
    }

    pub(super) async fn probed(&mut self) -> anyhow::Result<()> {
        match std::mem::replace(&mut self.has_probed, true) {
            true => Ok(()),
            false => self.answer().await,
        }
    }

    pub(super) async fn close(&mut self, connections: &KubeletConnections) -> anyhow::Result<()> {
        let line = serde_json::to_string(connections)? + "\n";
        let sent = self.requests.write_all(line.as_bytes()).await;
        sent.context("cannot reach the helper")?;
        self.answer().await
    }

    /// Waits for the process to exit, and returns a message that says so.
    pub(super) async fn ended(&mut self) -> String {
        let status = self.process.wait().await;
        let how = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        format!("the helper has ended ({how}); restart the agent")
    }

    async fn answer(&mut self) -> anyhow::Result<()> {
        let line = tokio::time::timeout(ANSWER_TIMEOUT, self.answers.next_line()).await;
        // Kill it on a timeout: a late answer would be matched with the next request.
        let line = line.inspect_err(|_| drop(self.process.start_kill())).ok();
        let line = line.transpose()?.flatten();
        let answer: Answer = serde_json::from_str(&line.context("the helper does not answer")?)?;
        answer.map_err(|why| anyhow!(why))
    }
}

/// The helper's own side. It ends with the agent, when its input closes.
pub fn run() -> anyhow::Result<()> {
    rustix::thread::set_name(c"holdfast-helper")?;
    let confined = privilege::keep_only(CapabilitySet::NET_ADMIN);
    let probed = (confined.context("the helper did not get CAP_NET_ADMIN")).and_then(|()| probe());
    answer(&probed)?;
    let mut line = String::new();
    while probed.is_ok() && (io::stdin().lock().take(MAX_REQUEST_BYTES)).read_line(&mut line)? > 0 {
        answer(&close(serde_json::from_str(&line)?))?;
        line.clear();
        thread::sleep(MIN_REQUEST_GAP);
    }
    Ok(())
}

fn answer(result: &anyhow::Result<()>) -> anyhow::Result<()> {
    let answer: Answer = result.as_ref().copied().map_err(|why| format!("{why:#}"));
    let line = serde_json::to_string(&answer)?;
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn close(request: KubeletConnections) -> anyhow::Result<()> {
    let (_, mut dialled) = sock_diag::dialled_by_kubelet(request.kubelet)?;
    dialled.retain(|it| request.peers.contains(&it.socket.peer));
    ensure!(!dialled.is_empty(), "the connection had ended already");
    dialled.iter().try_for_each(sock_diag::destroy)
}

/// Closes a loopback connection of its own, since many kernels are built without the means.
fn probe() -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot probe")?;
    let stream = TcpStream::connect(listener.local_addr()?).context("cannot probe")?;
    let ends = (stream.local_addr()?, stream.peer_addr()?);
    let own = sock_diag::connections(|it| (it.local, it.peer) == ends)?;
    own.iter().try_for_each(sock_diag::destroy)?;
    let was_closed = stream.take_error()?.is_some();
    ensure!(was_closed, "the kernel did not close the probe's socket");
    Ok(())
}

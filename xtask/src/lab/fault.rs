//! `cargo xtask lab fault`, and the running lab's side of it.
//!
//! They meet on a Unix socket beside the lab's kubeconfig, with one JSON value each way.

use std::collections::BTreeMap;
use std::env;
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use holdfast_common::time::Span;
use holdfast_tests::heartbeat::{Ailment, ServerFault};
use holdfast_tests::lab::Lab;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

const SOCKET: &str = "faults.sock";

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
pub enum Kind {
    /// The server still takes connections and answers pings, but nothing that needs etcd
    LosesEtcd,
    /// The server's connections stay open, and nothing comes of them
    GoesSilent,
}

#[derive(clap::Subcommand, Serialize, Deserialize)]
pub enum Command {
    /// Start a fault, in place of any that those servers have
    Start {
        kind: Kind,
        /// The servers' letters
        #[arg(default_value = "A")]
        servers: Vec<char>,
        /// When the balancer stops sending them new connections
        #[arg(long, value_name = "TIME", default_value = "10s")]
        drop_after: Span,
        /// The balancer never notices
        #[arg(long, conflicts_with = "drop_after")]
        never_drop: bool,
    },
    /// End every fault
    End,
    /// Show the faults that are in force
    List,
}

type Answer = Result<Vec<String>, String>;

pub fn send(command: &Command) -> Result<()> {
    const ADVICE: &str = "start `cargo xtask lab`, and export the KUBECONFIG that it prints";
    let kubeconfig = PathBuf::from(env::var_os("KUBECONFIG").context(ADVICE)?);
    let mut lab = UnixStream::connect(kubeconfig.with_file_name(SOCKET))
        .with_context(|| format!("KUBECONFIG is not that of a running lab; {ADVICE}"))?;
    lab.write_all(&serde_json::to_vec(command)?)?;
    lab.shutdown(Shutdown::Write)?;
    let faults = serde_json::from_reader::<_, Answer>(lab)?.map_err(|why| anyhow!(why))?;
    match faults.is_empty() {
        true => println!("No fault is in force."),
        false => println!("{}", faults.join("\n")),
    }
    Ok(())
}

pub fn listen(lab: &Lab) -> Result<UnixListener> {
    Ok(UnixListener::bind(lab.directory().join(SOCKET))?)
}

pub async fn serve(listener: UnixListener, lab: &Lab) -> Result<()> {
    let mut faults = BTreeMap::new();
    loop {
        let (mut user, _) = listener.accept().await?;
        let mut request = Vec::new();
        // A user who has left must not end the lab.
        let _ = user.read_to_end(&mut request).await;
        let command = serde_json::from_slice(&request).map_err(anyhow::Error::from);
        let answer: Answer = match command.and_then(|it| carry_out(it, lab, &mut faults)) {
            Ok(()) => Ok(faults.values().map(ToString::to_string).collect()),
            Err(error) => Err(error.to_string()),
        };
        let _ = user.write_all(&serde_json::to_vec(&answer)?).await;
    }
}

fn carry_out(command: Command, lab: &Lab, faults: &mut BTreeMap<char, ServerFault>) -> Result<()> {
    match command {
        Command::Start {
            kind,
            servers,
            drop_after,
            never_drop,
        } => {
            let ailment = match kind {
                Kind::LosesEtcd => Ailment::LosesEtcd,
                Kind::GoesSilent => Ailment::GoesSilent,
            };
            let find = |name: &char| {
                let mut all = lab.servers().into_iter();
                all.find(|it| it.name().eq_ignore_ascii_case(name))
                    .with_context(|| format!("the lab has no server {name:?}"))
            };
            for server in servers.iter().map(find).collect::<Result<Vec<_>>>()? {
                // The old one restores the server when it is dropped, so it goes first.
                faults.remove(&server.name());
                let dropped_after = (!never_drop).then_some(drop_after.0);
                let fault = ServerFault::start(lab, server.clone(), ailment, dropped_after);
                faults.insert(server.name(), fault);
            }
        }
        Command::End => faults.clear(),
        Command::List => {}
    }
    Ok(())
}

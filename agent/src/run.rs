//! `holdfast run`: starts the heartbeat, and then everything around it.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::api::{Connections, CredentialSource, object_name, routed_client};
use crate::config::Settings;
use crate::status::{Metrics, Sources};
use crate::store::Store;
use crate::{clock, cluster, drain, heartbeat, logging, status};

/// Enough that a drain's parallel calls do not each cost a handshake.
const IDLE_CONNECTIONS: usize = 4;

/// Where the agent runs, and with what. `holdfast doctor` takes the same.
#[derive(Debug, clap::Args)]
pub struct Place {
    /// The config file, which is reloaded while running [default: built-in settings]
    #[arg(long, value_name = "FILE", env = "HOLDFAST_CONFIG")]
    pub config: Option<PathBuf>,
    /// The node to look after [default: the host name, as the kubelet takes it]
    #[arg(long, value_name = "NAME", env = "NODE_NAME", value_parser = object_name)]
    pub node_name: Option<String>,
    /// Holdfast's own namespace [default: the pod's, or the kubeconfig's]
    #[arg(long, value_name = "NAME", env = "POD_NAMESPACE", value_parser = object_name)]
    pub namespace: Option<String>,
    /// How to reach the cluster [default: the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Where to keep what a restart must not lose
    #[arg(
        long,
        value_name = "DIR",
        env = "HOLDFAST_STATE_DIR",
        default_value = "/var/lib/holdfast"
    )]
    pub state_dir: PathBuf,
}

impl Place {
    pub fn node_name(&self) -> anyhow::Result<String> {
        if let Some(name) = &self.node_name {
            return Ok(name.clone());
        }
        let host = nix::unistd::gethostname()?.to_string_lossy().to_lowercase();
        object_name(&host)
            .map_err(anyhow::Error::msg)
            .with_context(|| format!("the host name {host:?} is no node name; pass --node-name"))
    }
}

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    /// Serve the status routes on this address too, unless the config sets metrics.listen
    #[arg(long, value_name = "IP", env = "HOLDFAST_METRICS_IP")]
    metrics_ip: Option<IpAddr>,
    /// The port for --metrics-ip
    #[arg(
        long,
        value_name = "PORT",
        env = "HOLDFAST_METRICS_PORT",
        default_value_t = 9848
    )]
    metrics_port: u16,
    #[command(flatten)]
    logging: logging::Args,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    #[cfg(target_env = "gnu")]
    keep_large_blocks_off_the_heap();
    logging::start(&args.logging);
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    // Nothing needs saving on the way out: each change is stored as it happens.
    tokio::select! {
        failed = work(args) => failed,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// Once a large block has been freed, glibc takes the next from the heap and clears it. sled's
/// sparse page tables would then cost 8 MiB whenever the store has been reopened.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
fn keep_large_blocks_off_the_heap() {
    // SAFETY: it takes two integers, and no other thread runs yet.
    unsafe { nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 128 << 10) };
}

async fn work(args: Args) -> anyhow::Result<()> {
    let started_at = clock::uptime();
    let node_name = args.place.node_name()?;
    let boot_id = clock::boot_id().context("cannot read the boot id")?;
    let credentials = CredentialSource::load(args.place.kubeconfig)?;
    let namespace = args
        .place
        .namespace
        .unwrap_or_else(|| credentials.current().namespace.clone());
    let store = Store::open(args.place.state_dir);
    let settings = Settings::load(args.place.config, &store).await?;

    let config = settings.subscribe().borrow().clone();
    let second = config.metrics.listen.or(args
        .metrics_ip
        .map(|ip| SocketAddr::new(ip, args.metrics_port)));
    let mut listeners = vec![listen("status.listen", config.status.listen).await?];
    if let Some(address) = second {
        listeners.push(listen("metrics.listen", address).await?);
    }

    let (heartbeat, notices) = heartbeat::start(
        &node_name,
        boot_id.clone(),
        credentials.clone(),
        settings.subscribe(),
    )?;
    tracing::info!(node = node_name, version = env!("CARGO_PKG_VERSION"), status = %listeners[0].local_addr()?, "started");

    let connections = Connections::new(credentials.clone(), settings.subscribe(), IDLE_CONNECTIONS);
    let client = routed_client(connections, heartbeat.route.clone(), &namespace);
    let (node, drain_status) = (watch::Sender::new(None), watch::Sender::new(None));
    tokio::spawn(heartbeat.clone().keep_memory(store.clone()));
    tokio::spawn(heartbeat::pass_on_notices(
        notices,
        heartbeat.clone(),
        client.clone(),
        node_name.clone(),
    ));
    tokio::spawn(credentials.clone().follow());
    tokio::spawn(settings.clone().follow(store.clone()));
    tokio::spawn(cluster::follow_api_servers(
        client.clone(),
        heartbeat.clone(),
        settings.subscribe(),
    ));
    tokio::spawn(cluster::follow_node(
        client.clone(),
        node_name.clone(),
        heartbeat.clone(),
        settings.clone(),
        node.clone(),
    ));
    tokio::spawn(cluster::survey_regularly(client.clone(), heartbeat.clone()));

    let sources = Arc::new(Sources {
        node_name: node_name.clone(),
        started_at,
        heartbeat: heartbeat.clone(),
        drain: drain_status.subscribe(),
        settings: settings.clone(),
        store: store.clone(),
        credentials,
        metrics: Metrics::install()?,
    });
    for listener in listeners {
        tokio::spawn(status::serve(listener, sources.clone()));
    }
    tokio::spawn(keep_draining(move || drain::Context {
        client: client.clone(),
        node_name: node_name.clone(),
        namespace: namespace.clone(),
        boot_id: boot_id.clone(),
        config: settings.subscribe(),
        node: node.subscribe(),
        store: store.clone(),
        status: drain_status.clone(),
    }));

    heartbeat.ended().await;
    bail!("the heartbeat's thread has ended")
}

async fn listen(key: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; free that port, or change {key}"))
}

/// A panic in the drain must not take the heartbeat with it. The journal lets the drain resume.
async fn keep_draining(context: impl Fn() -> drain::Context) {
    while tokio::spawn(drain::run(context())).await.is_err() {
        tracing::error!("the drain panicked, and starts again shortly");
        tokio::time::sleep(Duration::from_secs(30)).await;
    }
}

//! `holdfast run`: starts the heartbeat, and then everything around it.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use holdfast_common::drain::DrainStatus;
use holdfast_common::heartbeat::Notice;
use holdfast_common::time::BootId;
use k8s_openapi::api::core::v1::Node;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, mpsc, watch};

use crate::api::{CredentialSource, object_name};
use crate::config::Settings;
use crate::status::{Metrics, Sources};
use crate::store::Store;
use crate::tasks::Tasks;
use crate::{clock, cluster, config_events, drain, heartbeat, logging, reconnect, status};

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
    // Each thread has capabilities of its own, so this comes before the first is started.
    let helper = reconnect::hand_over_capability()?;
    logging::start(&args.logging);
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    // Nothing needs saving on the way out: each change is stored as it happens.
    let ended = tokio::select! {
        failed = work(args, helper) => failed,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    logging::finish().await;
    ended
}

/// Once a large block has been freed, glibc takes the next from the heap and clears it. sled's
/// sparse page tables would then cost 8 MiB whenever the store has been reopened.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
fn keep_large_blocks_off_the_heap() {
    // SAFETY: it takes two integers, and no other thread runs yet.
    unsafe { nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 128 << 10) };
}

async fn work(args: Args, helper: Result<reconnect::Helper, String>) -> anyhow::Result<()> {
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
    let metrics_address = config.metrics.listen.or(args
        .metrics_ip
        .map(|ip| SocketAddr::new(ip, args.metrics_port)));
    // Unlike the metrics port, this one must be ours: the probes would get another's answers.
    let address = config.status.listen;
    let listener = TcpListener::bind(address).await.with_context(|| {
        format!("cannot listen on {address}; free that port, or change status.listen")
    })?;

    let (heartbeat, notices) = heartbeat::start(
        &node_name,
        boot_id.clone(),
        credentials.clone(),
        settings.subscribe(),
    )?;
    tracing::info!(node = node_name, version = env!("CARGO_PKG_VERSION"), status = %listener.local_addr()?, "started");

    let drain_status = watch::Sender::new(None);
    let sources = Arc::new(Sources {
        node_name: node_name.clone(),
        started_at,
        heartbeat: heartbeat.clone(),
        drain: drain_status.subscribe(),
        settings: settings.clone(),
        store: store.clone(),
        credentials: credentials.clone(),
        metrics: Metrics::install()?,
    });
    let shared = Shared {
        node_name,
        namespace,
        boot_id,
        job_client: heartbeat.job_client(),
        credentials,
        settings,
        store,
        heartbeat: heartbeat.clone(),
        notices: Arc::new(Mutex::new(notices)),
        helper: Arc::new(Mutex::new(helper)),
        node: watch::Sender::new(None),
        drain_status,
        sources,
        listener: Arc::new(listener),
    };
    let _tasks = start_tasks(shared, metrics_address);

    heartbeat.ended().await;
    bail!("the heartbeat's thread has ended")
}

/// What the tasks share, and what outlives a panic in any of them.
#[derive(Clone)]
struct Shared {
    node_name: String,
    namespace: String,
    boot_id: BootId,
    job_client: kube::Client,
    credentials: CredentialSource,
    settings: Settings,
    store: Store,
    heartbeat: heartbeat::Handle,
    notices: Arc<Mutex<mpsc::Receiver<Notice>>>,
    helper: Arc<Mutex<Result<reconnect::Helper, String>>>,
    node: watch::Sender<Option<Arc<Node>>>,
    drain_status: watch::Sender<Option<DrainStatus>>,
    sources: Arc<Sources>,
    listener: Arc<TcpListener>,
}

fn start_tasks(shared: Shared, metrics_address: Option<SocketAddr>) -> Tasks<Shared> {
    let mut tasks = Tasks::new(shared);
    tasks.keep_running("memory", |it| it.heartbeat.keep_memory(it.store));
    tasks.keep_running("notices", pass_on_notices);
    tasks.keep_running("credentials", |it| it.credentials.follow());
    tasks.keep_running("config", |it| it.settings.follow(it.store));
    tasks.keep_running("config events", |it| {
        config_events::report_refusals(it.settings.refusal(), it.heartbeat, it.store, it.node_name)
    });
    tasks.keep_running("dns", |it| {
        let seed = it.credentials.current().seed.clone();
        cluster::resolve_names(seed, it.heartbeat, it.settings.subscribe())
    });
    tasks.keep_running("discovery", |it| {
        cluster::follow_api_servers(it.job_client, it.heartbeat, it.settings.subscribe())
    });
    tasks.keep_running("node watch", |it| {
        cluster::follow_node(
            it.job_client,
            it.node_name,
            it.heartbeat,
            it.settings,
            it.node,
        )
    });
    tasks.keep_running("reconnect", async |it| {
        let (mut helper, config) = (it.helper.lock().await, it.settings.subscribe());
        reconnect::serve(&mut helper, it.heartbeat, it.credentials, config).await;
    });
    tasks.keep_running("survey", |it| {
        cluster::survey_regularly(it.job_client, it.heartbeat)
    });
    tasks.keep_running("status port", async |it| {
        status::serve_on(&it.listener, it.sources).await;
    });
    if let Some(address) = metrics_address {
        tasks.keep_running("metrics port", move |it| {
            status::serve_once_free(address, it.sources)
        });
    }
    // After a panic, the drain resumes from its journal.
    tasks.keep_running("drain", |it| {
        drain::run(drain::Context {
            client: it.heartbeat.client(&it.namespace),
            node_name: it.node_name,
            namespace: it.namespace,
            boot_id: it.boot_id,
            config: it.settings.subscribe(),
            node: it.node.subscribe(),
            store: it.store,
            status: it.drain_status,
        })
    });
    tasks
}

/// Relays the notices, since a panic would drop the heartbeat's only queue with its reader.
async fn pass_on_notices(shared: Shared) {
    let (relay, relayed) = mpsc::channel(1);
    let forward = async move {
        let mut notices = shared.notices.lock().await;
        while let Some(notice) = notices.recv().await
            && relay.send(notice).await.is_ok()
        {}
    };
    tokio::join!(
        forward,
        heartbeat::pass_on_notices(
            relayed,
            shared.heartbeat,
            shared.job_client,
            shared.node_name
        )
    );
}

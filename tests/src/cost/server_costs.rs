//! The processor time that a real API server spends on each thing that an agent asks of it.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdfast_common::heartbeat::RENEWAL_ANNOTATION;
use holdfast_sim::{EVENT_COST, HANDSHAKE_COST, PING_COST, READ_COST, WATCH_COST, WRITE_COST};
use http::Method;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::Patch;
use rustls::HandshakeKind;
use rustls::client::Resumption;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::stand_in::StandInKubelet;
use super::usage::Usage;
use super::wire::{Connection, Dialler};
use crate::agent::{HOLDFAST, lab_of};
use crate::lab::{Ca, Identity, Lab, Process, Timers};

const NODE: &str = "node";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
/// Flow control puts this header on the reply to every request that it has seen.
const FLOW_SCHEMA: &str = "x-kubernetes-pf-flowschema-uid";
const TIMES: u32 = 1000;
const IDLE: Duration = Duration::from_secs(5);
/// How much cheaper than here anything may be in the simulator. It is counted in writes, so that
/// the speed of the machine drops out.
const MAX_KINDNESS: f64 = 1.5;
/// In writes. The smallest costs are differences between larger ones, and no more exact than this.
const NOISE: f64 = 0.05;

/// Milliseconds of processor time for one of each.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerCosts {
    full_handshake: f64,
    resumed_handshake: f64,
    abandoned_handshake: f64,
    write: f64,
    read: f64,
    /// With its first event, and its end.
    watch: f64,
    watch_event: f64,
    /// What each other server spends on a write, to keep its cache.
    write_elsewhere: f64,
    probe: f64,
    probe_skips_flow_control: bool,
    probe_works_without_etcd: bool,
}

/// Charges a server's processor time to an operation, less what the server uses when idle.
struct Meter {
    server: Process,
    idle_share: f64,
}

impl Meter {
    async fn new(server: Process) -> Result<Self> {
        // The server is still busy with its own start.
        sleep(IDLE).await;
        let (began, before) = (Instant::now(), Usage::of(&server)?.cpu);
        sleep(IDLE).await;
        let idle_share = (Usage::of(&server)?.cpu - before).div_duration_f64(began.elapsed());
        Ok(Self { server, idle_share })
    }

    async fn millis(&self, mut operation: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
        let (began, before) = (Instant::now(), Usage::of(&self.server)?.cpu);
        for _ in 0..TIMES {
            operation().await?;
        }
        let used = (Usage::of(&self.server)?.cpu - before).as_secs_f64();
        let idle = self.idle_share * began.elapsed().as_secs_f64();
        Ok((used - idle) * 1000.0 / f64::from(TIMES))
    }
}

impl ServerCosts {
    pub async fn measure() -> Result<Self> {
        let lab = &lab_of(1, Timers::DEFAULT).await?;
        // It registers the Node and its Lease. Nothing else may write them after that.
        drop(StandInKubelet::start(lab, NODE, 1.0).await?);
        let (server, ca) = (lab.server(0), lab.ca_pem(Ca::First));
        let fresh = Dialler::new(server.address(), &ca, Resumption::disabled())?;
        let resuming = Dialler::new(server.address(), &ca, Resumption::default())?;
        resuming.handshake().await?;
        let identity = Identity::new(HOLDFAST, HOLDFAST).on_node(NODE);
        let token = lab.token(&identity).await?;
        let meter = Meter::new(server.process()).await?;

        let handshakes = async |dialler: &Dialler, wanted| {
            let one = async || {
                let kind = dialler.handshake().await?;
                ensure!(kind == Some(wanted), "the handshake was {kind:?}");
                Ok(())
            };
            meter.millis(one).await
        };
        let full_handshake = handshakes(&fresh, HandshakeKind::Full).await?;
        let resumed_handshake = handshakes(&resuming, HandshakeKind::Resumed).await?;
        let abandoned_handshake = meter
            .millis(async || fresh.abandon_handshake().await)
            .await?;

        let agent = &fresh.connect(Some(&token)).await?;
        let lease = &format!("{LEASES}/{NODE}");
        let get = async || agent.call(Method::GET, lease, String::new()).await;
        let first = get().await?;
        ensure!(
            first.headers().contains_key(FLOW_SCHEMA),
            "a read has no {FLOW_SCHEMA}"
        );
        let mut last = serde_json::from_slice(first.body())?;
        let write = meter.millis(async || renew(agent, &mut last).await).await?;
        let read = meter.millis(async || get().await.map(drop)).await?;
        let watch = meter
            .millis(async || open_watch(agent).await.map(drop))
            .await?;

        let write_elsewhere = meter.millis(async || renew_elsewhere(lab).await).await?;
        let mut events = open_watch(agent).await?;
        let watched = async || {
            renew_elsewhere(lab).await?;
            next_event(&mut events).await
        };
        let watch_event = meter.millis(watched).await? - write_elsewhere;

        // No token and one connection: a 401 or a GOAWAY fails the measurement.
        let anonymous = fresh.connect(None).await?;
        let options = async || anonymous.call(Method::OPTIONS, "*", String::new()).await;
        let probe = meter.millis(async || options().await.map(drop)).await?;
        let probe_skips_flow_control = !options().await?.headers().contains_key(FLOW_SCHEMA);
        server.etcd_link().stall();
        ensure!(
            timeout(IDLE, get()).await.is_err(),
            "a read works without etcd"
        );
        let probe_works_without_etcd = matches!(timeout(IDLE, options()).await, Ok(Ok(_)));

        Ok(Self {
            full_handshake,
            resumed_handshake,
            abandoned_handshake,
            write,
            read,
            watch,
            watch_event,
            write_elsewhere,
            probe,
            probe_skips_flow_control,
            probe_works_without_etcd,
        })
    }

    pub fn meets_its_targets(&self) -> Result<()> {
        for (what, real, simulated) in self.rows() {
            let Some(simulated) = simulated else { continue };
            let (real, simulated) = (real / self.write, simulated.div_duration_f64(WRITE_COST));
            ensure!(
                real <= simulated * MAX_KINDNESS + NOISE,
                "{what} costs {real:.2} writes, but only {simulated:.2} in the simulator"
            );
        }
        ensure!(
            self.probe_skips_flow_control,
            "OPTIONS * passes through flow control"
        );
        ensure!(self.probe_works_without_etcd, "OPTIONS * needs etcd");
        Ok(())
    }

    /// Each cost here, and in the simulator.
    #[rustfmt::skip]
    fn rows(&self) -> [(&'static str, f64, Option<Duration>); 9] {
        [
            ("a full handshake", self.full_handshake, Some(HANDSHAKE_COST)),
            ("a resumed handshake", self.resumed_handshake, Some(HANDSHAKE_COST)),
            ("an abandoned handshake", self.abandoned_handshake, Some(HANDSHAKE_COST)),
            ("a Lease write", self.write, Some(WRITE_COST)),
            ("a Lease read", self.read, Some(READ_COST)),
            ("opening and closing a Lease watch", self.watch, Some(WATCH_COST)),
            ("one watch event", self.watch_event, Some(EVENT_COST)),
            ("a write through another server", self.write_elsewhere, None),
            ("OPTIONS *", self.probe, Some(PING_COST)),
        ]
    }
}

/// A patch of the agent's shape, which the chart's admission policy checks.
async fn renew(agent: &Connection, last: &mut Value) -> Result<()> {
    let now = MicroTime(Timestamp::now());
    let renewal = json!({ "renewTime": now, "kubeletRenewTime": now }).to_string();
    let patch = json!({
        "metadata": {
            "resourceVersion": last["metadata"]["resourceVersion"],
            "annotations": { RENEWAL_ANNOTATION: renewal },
        },
        "spec": { "renewTime": now },
    });
    let path = format!("{LEASES}/{NODE}?fieldManager=holdfast");
    let reply = agent.call(Method::PATCH, &path, patch.to_string()).await?;
    *last = serde_json::from_slice(reply.body())?;
    Ok(())
}

async fn renew_elsewhere(lab: &Lab) -> Result<()> {
    let patch = Patch::Merge(json!({ "spec": { "renewTime": MicroTime(Timestamp::now()) } }));
    Api::<Lease>::namespaced(lab.client(), "kube-node-lease")
        .patch(NODE, &Default::default(), &patch)
        .await?;
    Ok(())
}

/// Returns after the event that gives the Lease as it is.
async fn open_watch(agent: &Connection) -> Result<Incoming> {
    let path = format!("{LEASES}?watch=1&resourceVersion=0&fieldSelector=metadata.name%3D{NODE}");
    let reply = agent.send(Method::GET, &path, String::new()).await?;
    ensure!(
        reply.status().is_success(),
        "the watch got {}",
        reply.status()
    );
    let mut events = reply.into_body();
    next_event(&mut events).await?;
    Ok(events)
}

async fn next_event(events: &mut Incoming) -> Result<()> {
    loop {
        let frame = events.frame().await.context("the watch ended")??;
        if frame.data_ref().is_some_and(|data| data.ends_with(b"\n")) {
            return Ok(());
        }
    }
}

impl fmt::Display for ServerCosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:<38}{:>8}{:>11}",
            "processor time, in ms", "lab", "simulator"
        )?;
        for (what, real, simulated) in self.rows() {
            let millis = |cost: Duration| format!("{:.2}", cost.as_secs_f64() * 1000.0);
            let simulated = simulated.map_or("-".into(), millis);
            writeln!(f, "{what:<38}{real:>8.2}{simulated:>11}")?;
        }
        write!(
            f,
            "OPTIONS * succeeded {TIMES} times on one connection, with no credentials.\n\
             It skips flow control: {}. It works without etcd: {}.",
            self.probe_skips_flow_control, self.probe_works_without_etcd
        )
    }
}

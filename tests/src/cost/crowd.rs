//! Two hundred real agents on one control plane, beside stand-in kubelets.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holdfast_common::config::{Auto, Config, HeartbeatConfig, PlainHttpUrl};
use holdfast_common::time::{Seconds, Span};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::Serialize;
use tokio::time::sleep;

use super::stand_in::StandInKubelet;
use super::usage::Requests;
use crate::agent::{Agent, lab_of};
use crate::heartbeat::Fault;
use crate::lab::{Lab, Timers};

/// Two cores barely carry 200 nodes, so the last run shows what more headroom changes.
const RUNS: [(usize, Setting); 4] = [
    (200, Setting::KubeletAlone),
    (200, Setting::Default),
    (200, Setting::WriteFree),
    (100, Setting::Default),
];
const SETTLE: Duration = Duration::from_secs(25);
const CALM: Duration = Duration::from_secs(60);
const WRITE_FREE_SECONDS: u64 = 37;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Setting {
    KubeletAlone,
    Default,
    WriteFree,
}

#[derive(Serialize)]
pub struct Crowd(Vec<Run>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    nodes: usize,
    setting: Setting,
    /// In calm, per node and minute, as is the next.
    requests: f64,
    etcd_writes: f64,
    rolling_restart: Damage,
    stall_seconds: u64,
    stall: Damage,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Damage {
    longest_silence_seconds: Seconds,
    /// Silent for longer than the grace period, whether or not the controller caught it.
    past_grace: usize,
    not_ready: usize,
}

impl Crowd {
    pub async fn measure() -> Result<Self> {
        // Each connection takes two descriptors in each of the lab's links.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let mut runs = Vec::new();
        for (nodes, setting) in RUNS {
            println!("{nodes} nodes: {setting}");
            runs.push(Run::measure(nodes, setting).await?);
        }
        Ok(Self(runs))
    }

    pub fn meets_its_targets(&self) -> Result<()> {
        for run in &self.0 {
            let lost = run.rolling_restart.not_ready + run.stall.not_ready;
            ensure!(
                lost == 0 || run.setting == Setting::KubeletAlone,
                "{}: {lost} nodes went NotReady",
                run.setting
            );
        }
        Ok(())
    }
}

fn node_name(index: usize) -> String {
    format!("node-{index}")
}

impl Run {
    async fn measure(nodes: usize, setting: Setting) -> Result<Self> {
        let lab = &lab_of(3, Timers::DEFAULT).await?;
        let starting = stream::iter(0..nodes).map(|index| start_node(lab, index, setting));
        let _kubelets: Vec<_> = starting.buffer_unordered(4).try_collect().await?;
        sleep(SETTLE).await;

        let totals = async || {
            let requests = Requests::to(lab).await?;
            let writes = lab.etcd().revision().await? as f64;
            anyhow::Ok((requests.by_kubelets + requests.by_agents, writes))
        };
        let before = totals().await?;
        let began = Instant::now();
        sleep(CALM).await;
        let after = totals().await?;
        let node_minutes = nodes as f64 * began.elapsed().as_secs_f64() / 60.0;

        let began = Instant::now();
        for server in lab.servers() {
            server.restart().await?;
        }
        let rolling_restart = Damage::since(began, lab, nodes).await;

        // The write-free setting promises no more than this.
        let seconds = match setting {
            Setting::WriteFree => WRITE_FREE_SECONDS,
            _ => 41,
        };
        let began = Instant::now();
        Fault::AllServersLoseEtcd { seconds }.inflict(lab).await;
        Ok(Self {
            nodes,
            setting,
            requests: (after.0 - before.0) / node_minutes,
            etcd_writes: (after.1 - before.1) / node_minutes,
            rolling_restart,
            stall_seconds: seconds,
            stall: Damage::since(began, lab, nodes).await,
        })
    }
}

async fn start_node(lab: &Lab, index: usize, setting: Setting) -> Result<StandInKubelet> {
    let name = node_name(index);
    let phase = fastrand::Rng::with_seed(index as u64).f64();
    let kubelet = StandInKubelet::start(lab, &name, phase).await?;
    let mut config = Config::default();
    config.heartbeat.kubelet_health_url =
        PlainHttpUrl(format!("http://{}/healthz", kubelet.healthz).parse()?);
    if setting == Setting::WriteFree {
        config.heartbeat.ride_through = Auto::Fixed(Span::from_secs(WRITE_FREE_SECONDS));
    }
    if setting != Setting::KubeletAlone {
        Agent::start(lab, &name, lab.service().address(), config).await?;
    }
    Ok(kubelet)
}

impl Damage {
    /// Waits for the aftermath first.
    async fn since(began: Instant, lab: &Lab, nodes: usize) -> Self {
        sleep(SETTLE).await;
        let (observer, nodes) = (lab.observer(), || (0..nodes).map(node_name));
        let silences = nodes().map(|node| observer.longest_silence(&node, began));
        Self {
            longest_silence_seconds: silences.clone().max().unwrap_or_default().into(),
            past_grace: silences
                .filter(|it| *it > HeartbeatConfig::USUAL_GRACE)
                .count(),
            not_ready: nodes()
                .filter_map(|node| observer.not_ready_at(&node, began))
                .count(),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::KubeletAlone => "kubelets alone",
            Self::Default => "Holdfast, default",
            Self::WriteFree => "Holdfast, write-free",
        })
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let silence = self.longest_silence_seconds.0;
        write!(
            f,
            "{silence:.1} s silent, {} past the grace period, {} NotReady",
            self.past_grace, self.not_ready
        )
    }
}

impl fmt::Display for Crowd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|run| {
            writeln!(
                f,
                "{} nodes: {}\n  \
                 in calm, per node and minute: {:.1} requests, {:.1} etcd writes\n  \
                 rolling restart: {}\n  \
                 stall of {} s: {}",
                run.nodes,
                run.setting,
                run.requests,
                run.etcd_writes,
                run.rolling_restart,
                run.stall_seconds,
                run.stall
            )
        })
    }
}

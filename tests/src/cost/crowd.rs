//! Two hundred real agents on one control plane, beside stand-in kubelets.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};
use std::{fmt, iter};

use anyhow::{Context, Result, ensure};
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

/// Longer than a kubelet's period, so that the last node has renewed.
const WARM_UP: Duration = Duration::from_secs(12);
const CALM: Duration = Duration::from_secs(30);
const AFTERMATH: Duration = Duration::from_secs(25);
const STALL_SECONDS: u64 = 41;
/// The write-free setting promises no more than this.
const WRITE_FREE_SECONDS: u64 = 37;
/// A write-free agent does not shorten the silence in a stall, so its run and its control measure
/// the same quantity twice. They may differ by as much as the servers may be late to recover.
const WRITE_FREE_TOLERANCE: Seconds = Seconds(1.0);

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
    /// Counted in a setting's first run only.
    calm: Option<Load>,
    rolling_restart: Damage,
    stall_seconds: u64,
    stall: Damage,
}

/// Per node and minute.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Load {
    requests: f64,
    etcd_writes: f64,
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
    pub const NODES: NonZeroUsize = NonZeroUsize::new(200).unwrap();
    pub const RUNS: NonZeroUsize = NonZeroUsize::new(3).unwrap();

    pub async fn measure() -> Result<Self> {
        Self::measure_with(Self::NODES, Self::RUNS).await
    }

    /// Runs each of Holdfast's settings `runs` times, and kubelets alone once through each stall.
    /// Every run has a new lab, since a stall puts all kubelets in the same phase.
    pub async fn measure_with(nodes: NonZeroUsize, runs: NonZeroUsize) -> Result<Self> {
        // Each connection takes two descriptors in each of the lab's links.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let mut done = Vec::<Run>::new();
        for (setting, stall_seconds) in [
            (Setting::Default, STALL_SECONDS),
            (Setting::WriteFree, WRITE_FREE_SECONDS),
        ] {
            for setting in
                iter::once(Setting::KubeletAlone).chain(iter::repeat_n(setting, runs.get()))
            {
                let is_first = done.iter().all(|run| run.setting != setting);
                let began = Instant::now();
                let run = Run::measure(nodes.get(), setting, stall_seconds, is_first).await?;
                println!("{run}  measured in {:.0?}\n", began.elapsed());
                done.push(run);
            }
        }
        Ok(Self(done))
    }

    /// Names every miss of every run with Holdfast.
    pub fn meets_its_targets(&self) -> Result<()> {
        let (controls, runs): (Vec<_>, Vec<_>) =
            (self.0.iter()).partition(|run| run.setting == Setting::KubeletAlone);
        let mut misses = Vec::new();
        for run in runs {
            let control = (controls.iter())
                .find(|control| control.stall_seconds == run.stall_seconds)
                .context("no run of kubelets alone had the same stall")?;
            misses.extend(
                run.misses(control)
                    .map(|miss| format!("{}: {miss}", run.setting)),
            );
        }
        ensure!(misses.is_empty(), "{}", misses.join("\n"));
        Ok(())
    }
}

fn node_name(index: usize) -> String {
    format!("node-{index}")
}

impl Run {
    async fn measure(
        nodes: usize,
        setting: Setting,
        stall_seconds: u64,
        with_calm: bool,
    ) -> Result<Self> {
        let lab = &lab_of(3, Timers::DEFAULT).await?;
        let starting = stream::iter(0..nodes).map(|index| start_node(lab, index, setting));
        let started: Vec<_> = starting.buffer_unordered(4).try_collect().await?;
        sleep(WARM_UP).await;
        let calm = match with_calm {
            true => Some(Load::in_calm(lab, nodes).await?),
            false => None,
        };

        let began = Instant::now();
        for server in lab.servers() {
            server.restart().await?;
        }
        let rolling_restart = Damage::since(began, lab, nodes).await;

        let began = Instant::now();
        let seconds = stall_seconds;
        Fault::AllServersLoseEtcd { seconds }.inflict(lab).await;
        let stall = Damage::since(began, lab, nodes).await;

        for agent in started.iter().filter_map(|(_, agent)| agent.as_ref()) {
            let exit = agent.process.exit_status();
            ensure!(
                exit.is_none(),
                "the agent of {} ended: {exit:?}",
                agent.node
            );
        }
        Ok(Self {
            nodes,
            setting,
            calm,
            rolling_restart,
            stall_seconds,
            stall,
        })
    }

    fn longest_silence(&self) -> f64 {
        let restart = self.rolling_restart.longest_silence_seconds.0;
        restart.max(self.stall.longest_silence_seconds.0)
    }

    fn misses(&self, control: &Self) -> impl Iterator<Item = String> {
        let past_grace = self.rolling_restart.past_grace + self.stall.past_grace;
        let not_ready = self.rolling_restart.not_ready + self.stall.not_ready;
        let (silence, alone) = (self.longest_silence(), control.longest_silence());
        let tolerance = match self.setting {
            Setting::WriteFree => WRITE_FREE_TOLERANCE.0,
            _ => 0.0,
        };
        [
            (past_grace > 0)
                .then(|| format!("{past_grace} nodes were silent past the grace period")),
            (not_ready > 0).then(|| format!("{not_ready} nodes went NotReady")),
            (silence > alone + tolerance)
                .then(|| format!("silent for {silence:.1} s, against {alone:.1} s alone")),
        ]
        .into_iter()
        .flatten()
    }
}

impl Load {
    async fn in_calm(lab: &Lab, nodes: usize) -> Result<Self> {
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
        Ok(Self {
            requests: (after.0 - before.0) / node_minutes,
            etcd_writes: (after.1 - before.1) / node_minutes,
        })
    }
}

async fn start_node(
    lab: &Lab,
    index: usize,
    setting: Setting,
) -> Result<(StandInKubelet, Option<Agent>)> {
    let name = node_name(index);
    let phase = fastrand::Rng::with_seed(index as u64).f64();
    let kubelet = StandInKubelet::start(lab, &name, phase).await?;
    let mut config = Config::default();
    config.heartbeat.kubelet_health_url =
        PlainHttpUrl(format!("http://{}/healthz", kubelet.healthz).parse()?);
    if setting == Setting::WriteFree {
        config.heartbeat.ride_through = Auto::Fixed(Span::from_secs(WRITE_FREE_SECONDS));
    }
    if setting == Setting::KubeletAlone {
        return Ok((kubelet, None));
    }
    let agent = Agent::start(lab, &name, lab.service().address(), config).await?;
    Ok((kubelet, Some(agent)))
}

impl Damage {
    /// Waits for the aftermath first.
    async fn since(began: Instant, lab: &Lab, nodes: usize) -> Self {
        sleep(AFTERMATH).await;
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

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} nodes: {}", self.nodes, self.setting)?;
        if let Some(calm) = &self.calm {
            writeln!(
                f,
                "  in calm, per node and minute: {:.1} requests, {:.1} etcd writes",
                calm.requests, calm.etcd_writes
            )?;
        }
        writeln!(f, "  rolling restart: {}", self.rolling_restart)?;
        writeln!(f, "  stall of {} s: {}", self.stall_seconds, self.stall)
    }
}

impl fmt::Display for Crowd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|run| run.fmt(f))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(setting: Setting, stall_seconds: u64, silence: f64, not_ready: usize) -> Run {
        let damage = |silence, not_ready| Damage {
            longest_silence_seconds: Seconds(silence),
            past_grace: usize::from(silence > 50.0),
            not_ready,
        };
        Run {
            nodes: Crowd::NODES.get(),
            setting,
            calm: None,
            rolling_restart: damage(10.0, 0),
            stall_seconds,
            stall: damage(silence, not_ready),
        }
    }

    fn verdict(last: Run) -> Result<(), String> {
        let crowd = Crowd(vec![
            run(Setting::KubeletAlone, 41, 52.0, 3),
            run(Setting::KubeletAlone, 37, 47.5, 0),
            run(Setting::Default, 41, 48.0, 0),
            last,
        ]);
        crowd.meets_its_targets().map_err(|miss| miss.to_string())
    }

    #[test]
    fn one_bad_run_fails_the_benchmark() {
        assert_eq!(verdict(run(Setting::WriteFree, 37, 48.4, 0)), Ok(()));
        for (bad, miss) in [
            (run(Setting::Default, 41, 50.1, 0), "past the grace period"),
            (run(Setting::Default, 41, 48.0, 1), "NotReady"),
            (run(Setting::Default, 37, 47.6, 0), "against 47.5 s alone"),
            (run(Setting::WriteFree, 37, 48.6, 0), "against 47.5 s alone"),
        ] {
            crate::says!(verdict(bad).unwrap_err(), miss);
        }
    }
}

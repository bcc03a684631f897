//! Drains the same StatefulSet in several ways, side by side, and holds Holdfast to its targets.

use std::fmt;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use holdfast_common::config::DrainConfig;
use holdfast_common::time::Seconds;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Pool, Storage, Weather, Workload, limited, start_lab};
use crate::lab::Lab;
use crate::programs::Program;

const RUNS: usize = 3;
const BETWEEN_STARTS: Duration = Duration::from_secs(8);
pub const PODS: usize = 24;
pub const QUOTA: usize = 5;
pub const LATENCY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Method {
    Kubectl,
    /// Holdfast with `parallelEvictionLimit: 1`.
    Serial,
    /// Holdfast at its defaults.
    Holdfast,
    /// Holdfast with `parallelEvictionLimit: 12`.
    OverQuota,
    /// The yardstick: it knows the quota, and keeps exactly that many pods on their way.
    BestWindow,
}

impl Method {
    /// The two slow ones come first.
    pub const ALL: [Self; 5] = [
        Self::Kubectl,
        Self::Serial,
        Self::Holdfast,
        Self::OverQuota,
        Self::BestWindow,
    ];

    fn config(self) -> Option<DrainConfig> {
        match self {
            Self::Kubectl | Self::BestWindow => None,
            Self::Serial => Some(limited(1)),
            Self::Holdfast => Some(DrainConfig::default()),
            Self::OverQuota => Some(limited(12)),
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Kubectl => "kubectl drain",
            Self::Serial => "Holdfast, limit 1",
            Self::Holdfast => "Holdfast, defaults",
            Self::OverQuota => "Holdfast, limit 12",
            Self::BestWindow => "best fixed window",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub method: Method,
    /// From the start of the command until all pods run again.
    pub total_seconds: Seconds,
    pub mean_downtime_seconds: Seconds,
    pub worst_downtime_seconds: Seconds,
    pub refused_calls: u32,
    /// Disks that the node still had when the command returned.
    pub left_attached: u32,
}

impl Figures {
    pub const HEADING: &str =
        "method               all running   mean down   worst down   refused calls   left attached";
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:<20} {:>9.1} s {:>9.1} s {:>10.1} s {:>15} {:>15}",
            self.method,
            self.total_seconds.0,
            self.mean_downtime_seconds.0,
            self.worst_downtime_seconds.0,
            self.refused_calls,
            self.left_attached
        )
    }
}

/// A node full of volume pods, ready to be drained by one method.
pub struct Contestant<'a> {
    method: Method,
    pub pool: Pool<'a>,
}

impl<'a> Contestant<'a> {
    pub async fn prepare(lab: &'a Lab, name: &str, method: Method) -> Result<Self> {
        let pool = Pool::start(lab, name, &[Workload::new("db", PODS, Storage::Disk)]).await?;
        if let Some(config) = method.config() {
            pool.start_agent(config).await?;
        }
        pool.cloud.set(Weather {
            quota: QUOTA,
            ..Weather::taking(LATENCY)
        });
        Ok(Self { method, pool })
    }

    pub async fn run(&self) -> Result<Figures> {
        let pool = &self.pool;
        self.measure(async {
            match self.method {
                Method::Kubectl => {
                    let mut command = pool.lab.tool(Program::Kubectl)?;
                    command.args(["drain", pool.node()]);
                    let kubectl = pool.lab.spawn(&pool.name, command)?;
                    pool.expect_exit(&kubectl, 0).await.map(drop)
                }
                Method::BestWindow => self.evict_by_the_quota().await,
                _ => pool.drain(&[], 0).await.map(drop),
            }
        })
        .await
    }

    pub async fn measure(&self, command: impl Future<Output = Result<()>>) -> Result<Figures> {
        let began = Instant::now();
        command.await?;
        let attached = self.pool.record().attached;
        let left = attached.iter().filter(|(_, node)| node == self.pool.node());
        let record = self.pool.wait_until_replaced(PODS).await?;
        let downtimes = record.departures.iter().filter_map(|one| one.downtime());
        let last = record.departures.iter().filter_map(|one| one.replaced_at);
        Ok(Figures {
            method: self.method,
            total_seconds: (last.max().context("no pod moved")? - began).into(),
            mean_downtime_seconds: (downtimes.clone().sum::<Duration>() / PODS as u32).into(),
            worst_downtime_seconds: downtimes.max().unwrap_or_default().into(),
            refused_calls: record.refused_calls,
            left_attached: left.count() as u32,
        })
    }

    async fn evict_by_the_quota(&self) -> Result<()> {
        let pool = &self.pool;
        let pods = Api::<Pod>::namespaced(pool.lab.client(), &pool.name);
        let cordon = json!({ "spec": { "unschedulable": true } });
        pool.patch_node(pool.node(), cordon).await?;
        stream::iter(pool.record().running.into_keys())
            .map(Ok)
            .try_for_each_concurrent(QUOTA, async |pod| {
                pods.evict(&pod, &Default::default()).await?;
                let what = "the pod to run on the spare node";
                pool.wait_for(what, |record| record.running.get(&pod) == Some(&pool.spare))
                    .await
                    .map(drop)
            })
            .await
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub aim: String,
    pub measured: f64,
    pub met: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// Each figure's median over the runs, for each method.
    pub medians: Vec<Figures>,
    pub runs: Vec<Figures>,
    pub targets: Vec<Target>,
}

/// Starts a lab of its own, so call it in a sandbox.
pub async fn run() -> Result<Report> {
    let lab = start_lab(&[]).await?;
    let mut figures = Vec::new();
    for run in 0..RUNS {
        let mut contestants = Vec::new();
        for method in Method::ALL {
            let name = format!("{method:?}{run}").to_lowercase();
            contestants.push(Contestant::prepare(&lab, &name, method).await?);
        }
        // The quick ones take turns while the slow ones run, so that they do not compete for the CPU.
        let (slow, quick) = contestants.split_at(2);
        let in_turn = stream::iter(quick).then(async |contestant| {
            tokio::time::sleep(BETWEEN_STARTS).await;
            contestant.run().await
        });
        let (slow, quick) = tokio::try_join!(
            try_join_all(slow.iter().map(Contestant::run)),
            in_turn.try_collect::<Vec<_>>()
        )?;
        figures.extend(slow.into_iter().chain(quick));
    }
    Ok(Report::of(figures))
}

impl Report {
    fn of(runs: Vec<Figures>) -> Self {
        let sorted = |method, figure: fn(&Figures) -> f64| {
            let of_method = runs.iter().filter(|run| run.method == method);
            let mut values: Vec<_> = of_method.map(figure).collect();
            values.sort_by(f64::total_cmp);
            values
        };
        let median = |method, figure| {
            let values = sorted(method, figure);
            values[values.len() / 2]
        };
        let highest = |method, figure| sorted(method, figure).pop().unwrap_or(f64::NAN);
        let total: fn(&Figures) -> f64 = |run| run.total_seconds.0;
        let worst: fn(&Figures) -> f64 = |run| run.worst_downtime_seconds.0;
        let refused: fn(&Figures) -> f64 = |run| run.refused_calls.into();
        let medians = Method::ALL.map(|method| Figures {
            method,
            total_seconds: Seconds(median(method, total)),
            mean_downtime_seconds: Seconds(median(method, |run| run.mean_downtime_seconds.0)),
            worst_downtime_seconds: Seconds(median(method, worst)),
            refused_calls: median(method, refused) as u32,
            left_attached: median(method, |run| run.left_attached.into()) as u32,
        });

        let ratio = |one, other| median(one, total) / median(other, total);
        let target = |aim: &str, measured, is_met: fn(f64) -> bool| Target {
            aim: aim.into(),
            measured,
            met: is_met(measured),
        };
        let targets = vec![
            target(
                "defaults: at least 3.5 times as fast as limit 1",
                ratio(Method::Serial, Method::Holdfast),
                |ratio| ratio >= 3.5,
            ),
            target(
                "defaults: at least twice as fast as kubectl drain",
                ratio(Method::Kubectl, Method::Holdfast),
                |ratio| ratio >= 2.0,
            ),
            target(
                "defaults: no refused call in any run",
                highest(Method::Holdfast, refused),
                |calls| calls == 0.0,
            ),
            target(
                "defaults: no pod in any run down over 1.5 times the mean at limit 1",
                highest(Method::Holdfast, worst)
                    / median(Method::Serial, |run| run.mean_downtime_seconds.0),
                |ratio| ratio <= 1.5,
            ),
            target(
                "limit 12: at most 1.5 times as long as the best fixed window",
                ratio(Method::OverQuota, Method::BestWindow),
                |ratio| ratio <= 1.5,
            ),
            target(
                "limit 12: no pod in any run down for 20 s",
                highest(Method::OverQuota, worst),
                |seconds| seconds < 20.0,
            ),
        ];
        Self {
            medians: medians.into(),
            runs,
            targets,
        }
    }

    pub fn meets_its_targets(&self) -> Result<()> {
        let missed = self.targets.iter().filter(|target| !target.met).count();
        ensure!(missed == 0, "{missed} targets are missed");
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{PODS} one-volume pods; a stand-in cloud runs {QUOTA} operations at once, {LATENCY:?} each. \
             Medians of {} runs.\n\n{}",
            RUNS,
            Figures::HEADING
        )?;
        self.medians
            .iter()
            .try_for_each(|row| writeln!(f, "{row}"))?;
        writeln!(
            f,
            "The cloud allows {:?} at best. If the best fixed window is far slower, the machine was short of CPU.",
            LATENCY * 2 * PODS as u32 / QUOTA as u32
        )?;
        self.targets.iter().try_for_each(|target| {
            let verdict = if target.met { "met" } else { "MISSED" };
            write!(f, "\n{verdict:<6} {}: {:.2}", target.aim, target.measured)
        })
    }
}

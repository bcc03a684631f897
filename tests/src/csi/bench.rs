//! Drains pods from a real kubelet, by kubectl and by Holdfast, and times each leg of a move.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdfast_common::time::Seconds;
use holdfast_sim::cloud::{CloudConfig, Preset};
use serde::{Deserialize, Serialize};
use tokio::time::sleep_until;

use super::cluster::DiskCluster;
use super::timeline::Milestone;
use super::writers::Writers;
use crate::deploy::Image;
use crate::drain::bench::{Method, PODS};

const CLOUDS: [Preset; 2] = [Preset::Roomy, Preset::Serial];
const SPARES: &[&str] = &["spare-1", "spare-2"];

/// A kubelet reports its volumes every 10 s, plus up to 4%.
const REPORT_PERIOD: Duration = Duration::from_millis(10_200);
/// Each drain starts this long after a report, or luck would decide up to 10 s of its figures.
/// The first disks are then unmounted about halfway to the next.
const PHASE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Leg {
    pub from: Milestone,
    pub to: Milestone,
    /// Negative if `to` came first.
    pub mean_seconds: Seconds,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub cloud: String,
    pub method: Method,
    /// From the start of the command until all pods run again.
    pub total_seconds: Seconds,
    pub mean_downtime_seconds: Seconds,
    pub worst_downtime_seconds: Seconds,
    /// Disks that the node still had when the command returned.
    pub left_attached: usize,
    /// They add up to the mean downtime.
    pub legs: Vec<Leg>,
    /// The mean time for which an attached disk waited for the new node's `volumesInUse`.
    /// It is part of the leg to the mount.
    pub awaiting_report_seconds: Seconds,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub pods: usize,
    pub runs: Vec<Figures>,
}

/// Starts a lab of its own, so call it in a sandbox. It fails if a disk is mounted where it must not be.
pub async fn run(image: &Image) -> Result<Report> {
    let drivers = CLOUDS.map(|cloud| cloud.config().driver);
    let cluster = DiskCluster::start(image, SPARES, &drivers).await?;
    let mut runs = Vec::new();
    for cloud in CLOUDS {
        for method in [Method::Kubectl, Method::Holdfast] {
            runs.push(measure(&cluster, cloud, method).await?);
        }
    }
    let violations = cluster.disks.violations();
    ensure!(violations.is_empty(), "{violations:?}");
    Ok(Report { pods: PODS, runs })
}

async fn measure(cluster: &DiskCluster, cloud: Preset, method: Method) -> Result<Figures> {
    let writers = Writers {
        name: format!("{cloud}-{method:?}").to_lowercase(),
        replicas: PODS,
        driver: cloud.config().driver,
    };
    cluster.deploy(&writers).await?;
    cluster.cloud.configure(cloud.config());
    let mut start = cluster.last_report().context("no volume is in use")? + PHASE;
    while start < Instant::now() {
        start += REPORT_PERIOD;
    }
    sleep_until(start.into()).await;

    if method == Method::Kubectl {
        let drain = ["drain", DiskCluster::HOME, "--ignore-daemonsets"];
        cluster.lab().kubectl(drain).await?;
    } else {
        cluster.drain().await?;
    }
    let left_attached = cluster.disks.attached(DiskCluster::HOME).len();
    let moves = Moves(cluster.moves(&writers).await?);

    cluster.cloud.configure(CloudConfig::default());
    cluster.remove(&writers).await?;

    let downtimes = moves.between(Milestone::Evicted, Milestone::Running)?;
    let last = moves.0.iter().map(|it| it[&Milestone::Running]).max();
    let awaiting_report = moves.between(Milestone::Attached, Milestone::ReportedInUse)?;
    Ok(Figures {
        cloud: cloud.to_string(),
        method,
        total_seconds: (last.context("no pod moved")? - start).into(),
        mean_downtime_seconds: mean(downtimes.iter().copied()),
        worst_downtime_seconds: to_the_millisecond(downtimes.into_iter().fold(0.0, f64::max)),
        left_attached,
        legs: moves.legs()?,
        awaiting_report_seconds: mean(awaiting_report.iter().map(|it| it.max(0.0))),
    })
}

struct Moves(Vec<BTreeMap<Milestone, Instant>>);

impl Moves {
    fn legs(&self) -> Result<Vec<Leg>> {
        let leg = |&[from, to]: &[Milestone; 2]| {
            let mean_seconds = mean(self.between(from, to)?.into_iter());
            Ok(Leg {
                from,
                to,
                mean_seconds,
            })
        };
        Milestone::SEQUENCE.array_windows().map(leg).collect()
    }

    /// In seconds, for each move.
    fn between(&self, from: Milestone, to: Milestone) -> Result<Vec<f64>> {
        let seconds = self.0.iter().map(|passed| {
            let at =
                |it| (passed.get(&it).copied()).with_context(|| format!("a move lacks `{it}`"));
            let (from, to) = (at(from)?, at(to)?);
            // One of the two saturates at zero.
            Ok(to.duration_since(from).as_secs_f64() - from.duration_since(to).as_secs_f64())
        });
        seconds.collect()
    }
}

fn mean(seconds: impl ExactSizeIterator<Item = f64>) -> Seconds {
    let count = seconds.len() as f64;
    to_the_millisecond(seconds.sum::<f64>() / count)
}

fn to_the_millisecond(seconds: f64) -> Seconds {
    Seconds((seconds * 1e3).round() / 1e3)
}

impl Report {
    fn row(
        &self,
        f: &mut fmt::Formatter<'_>,
        label: &str,
        cell: impl Fn(&Figures) -> String,
    ) -> fmt::Result {
        write!(f, "\n{label:<42}")?;
        (self.runs.iter()).try_for_each(|run| write!(f, "{:>20}", cell(run)))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |seconds: Seconds| format!("{:.1} s", seconds.0);
        writeln!(
            f,
            "{} one-volume pods under real kubelets; the attacher and the cloud are stand-ins. One run each.",
            self.pods
        )?;
        self.row(f, "", |it| it.cloud.clone())?;
        self.row(f, "", |it| it.method.to_string())?;
        self.row(f, "all running", |it| show(it.total_seconds))?;
        self.row(f, "left attached", |it| it.left_attached.to_string())?;
        self.row(f, "worst down", |it| show(it.worst_downtime_seconds))?;
        self.row(f, "mean down", |it| show(it.mean_downtime_seconds))?;
        let legs = self.runs.first().into_iter().flat_map(|it| &it.legs);
        for (index, Leg { from, to, .. }) in legs.enumerate() {
            let label = format!("  {from} -> {to}");
            self.row(f, &label, |it| show(it.legs[index].mean_seconds))?;
            if *to == Milestone::Mounted {
                let label = "    of that, until reported in use";
                self.row(f, label, |it| show(it.awaiting_report_seconds))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Passes the milestones of [`Milestone::SEQUENCE`] at these seconds.
    fn passing(seconds: [u64; 10]) -> BTreeMap<Milestone, Instant> {
        let start = Instant::now();
        let times = seconds.map(|it| start + Duration::from_secs(it));
        Milestone::SEQUENCE.into_iter().zip(times).collect()
    }

    #[test]
    fn a_leg_is_a_mean_and_is_negative_if_its_end_comes_first() -> Result<()> {
        let moves = Moves(vec![
            passing([0, 3, 1, 8, 8, 11, 12, 15, 16, 18]),
            passing([0, 2, 3, 4, 5, 8, 8, 11, 14, 15]),
        ]);
        let legs: Vec<_> = moves.legs()?.iter().map(|it| it.mean_seconds.0).collect();
        assert_eq!(legs, [2.5, -0.5, 4.0, 0.5, 3.0, 0.5, 3.0, 2.0, 1.5]);
        Ok(())
    }

    #[test]
    fn a_move_that_lacks_a_milestone_gives_no_figures() {
        let mut passed = passing([0; 10]);
        passed.remove(&Milestone::Detached);
        let error = Moves(vec![passed]).legs().unwrap_err();
        assert_eq!(error.to_string(), "a move lacks `detached`");
    }
}

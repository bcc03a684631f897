//! Compares Holdfast with kubectl and the floor, over seeds and over the clouds' parameters.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use super::{Bound, Case, Figures, Trial};
use crate::cloud::{Preset, Queueing};
use crate::drain::Violation;
use crate::{millis, secs};

/// How many values of `status.slots.allowed` a row shows.
const HISTORY_SHOWN: usize = 10;

/// Variations of a cloud, one parameter at a time. Each is there under the driver's own name and
/// an unknown one, with the kubelet's delays and without. They keep the bounds of the cloud itself,
/// which not all of them can reach.
pub fn grid(cloud: Preset) -> Vec<Trial> {
    let mut bases = vec![Trial::on(cloud), Trial::on_unknown(cloud)];
    bases.dedup_by(|one, other| one.case.cloud == other.case.cloud);
    let delayed = |it: &Trial| it.with("kubelet", |case| case.kubelet_delays = true);
    bases.extend(bases.iter().map(delayed).collect::<Vec<_>>());
    bases.iter().flat_map(|it| variations(cloud, it)).collect()
}

fn variations(cloud: Preset, base: &Trial) -> Vec<Trial> {
    let mut trials = vec![base.clone()];
    let mut add = |name: String, change: &dyn Fn(&mut Case)| trials.push(base.with(name, change));
    for call in [millis(500), secs(7), secs(20)] {
        add(format!("call={call:?}"), &|it| {
            it.cloud = it.cloud.clone().taking(call)
        });
    }
    add("detach=8s".into(), &|it| it.cloud.detach_takes = secs(8));
    for pods in [8, 50, 100] {
        add(format!("pods={pods}"), &|it| it.pods = pods);
    }
    for noise in [0.0, 0.8] {
        add(format!("noise={noise}"), &|it| it.cloud.noise = noise);
    }
    for workers in [3, 10, 100] {
        if workers != base.case.cloud.workers {
            add(format!("workers={workers}"), &|it| {
                it.cloud.workers = workers
            });
        }
    }
    add("grace=10s".into(), &|it| it.grace = secs(10));
    add("spares=1".into(), &|it| it.spare_nodes = 1);
    add("nodes=3".into(), &|it| it.draining_nodes = 3);
    for quota in [1, 2, 8].into_iter().filter(|_| cloud == Preset::Quota) {
        add(format!("quota={quota}"), &|it| it.cloud.quota = quota);
    }
    let buckets: &[_] = match cloud {
        Preset::Roomy => &[(5, millis(200)), (10, secs(1))],
        Preset::Crowded => &[(1, secs(1)), (1, secs(5)), (10, millis(2500))],
        Preset::Batching => &[(12, secs(15)), (2, secs(15))],
        Preset::Quota | Preset::Serial => &[],
    };
    for &(size, refill) in buckets {
        add(format!("bucket={size}/{refill:?}"), &|it| {
            if let Queueing::Buckets(bucket) | Queueing::Batches { bucket, .. } =
                &mut it.cloud.queueing
            {
                (bucket.size, bucket.refill) = (size, refill);
            }
        });
    }
    trials
}

/// One trial over some seeds. It prints as a row under [`Self::HEADING`].
#[derive(Clone, Debug)]
pub struct Comparison {
    pub trial: Trial,
    /// Medians, but the worst downtime is that of all runs.
    pub holdfast: Figures,
    pub kubectl: Figures,
    /// The values of `status.slots.allowed` on the first node in the first run.
    allowed: Vec<u32>,
    has_shrunk: bool,
}

impl Comparison {
    pub const HEADING: &str = "                                         \
        ------------- Holdfast -------------   -- kubectl --   ------ ratios -----\n\
        case                                     \
        \x20 time   down  worst refused timeout     time   down     time   down  floor  slots allowed";

    pub fn of(trial: Trial, seeds: Range<u64>) -> Result<Self, Violation> {
        let (mut holdfast, mut kubectl, mut histories) = (Vec::new(), Vec::new(), Vec::new());
        for seed in seeds {
            let run = trial.case.holdfast(seed, false)?;
            for node in 0..trial.case.draining_nodes as usize {
                histories.push(Vec::from_iter(run.allowed(node).iter().map(|it| it.1)));
            }
            holdfast.push(run.figures);
            kubectl.push(trial.case.kubectl(seed, false)?.figures);
        }
        Ok(Self {
            trial,
            holdfast: typical(&holdfast),
            kubectl: typical(&kubectl),
            has_shrunk: !histories.iter().all(|it| it.is_sorted()),
            allowed: histories.into_iter().next().unwrap_or_default(),
        })
    }

    /// The time and the mean downtime over kubectl's, and the time over the floor.
    pub fn ratios(&self) -> [f64; 3] {
        let (ours, theirs) = (self.holdfast, self.kubectl);
        [
            ours.total.div_duration_f64(theirs.total),
            (ours.mean_downtime).div_duration_f64(theirs.mean_downtime),
            ours.total.div_duration_f64(self.trial.case.floor()),
        ]
    }

    pub fn misses(&self) -> Vec<Bound> {
        let [time, downtime, floor] = self.ratios();
        let is_kept = |bound: &Bound| match *bound {
            Bound::Time(most) => time <= most,
            Bound::Downtime(most) => downtime <= most,
            Bound::Floor(most) => floor <= most,
            Bound::WorstDowntime(limit) => self.holdfast.worst_downtime < limit,
            Bound::NeverShrinks => !self.has_shrunk,
        };
        let bounds = self.trial.bounds.iter().copied();
        bounds.filter(|it| !is_kept(it)).collect()
    }
}

fn typical(runs: &[Figures]) -> Figures {
    fn median<T: Ord + Copy + Default>(runs: &[Figures], figure: fn(&Figures) -> T) -> T {
        let mut values: Vec<_> = runs.iter().map(figure).collect();
        values.sort();
        values.get(values.len() / 2).copied().unwrap_or_default()
    }
    Figures {
        total: median(runs, |it| it.total),
        mean_downtime: median(runs, |it| it.mean_downtime),
        worst_downtime: (runs.iter().map(|it| it.worst_downtime).max()).unwrap_or_default(),
        refused_calls: median(runs, |it| it.refused_calls),
        timed_out_calls: median(runs, |it| it.timed_out_calls),
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ours, theirs) = (self.holdfast, self.kubectl);
        let (seconds, [time, downtime, floor]) = (|it: Duration| it.as_secs_f64(), self.ratios());
        write!(
            f,
            "{:<40}{:7.1}{:7.1}{:7.1}{:8}{:8}  {:7.1}{:7.1}  {time:7.2}{downtime:7.2}{floor:7.2} ",
            self.trial.name,
            seconds(ours.total),
            seconds(ours.mean_downtime),
            seconds(ours.worst_downtime),
            ours.refused_calls,
            ours.timed_out_calls,
            seconds(theirs.total),
            seconds(theirs.mean_downtime),
        )?;
        let mut shown = self.allowed.iter().take(HISTORY_SHOWN);
        shown.try_for_each(|allowed| write!(f, " {allowed}"))?;
        if self.allowed.len() > HISTORY_SHOWN {
            write!(f, " ...")?;
        }
        (self.misses().iter()).try_for_each(|bound| write!(f, "  MISS {bound}"))
    }
}

/// Prints the geometric mean and the highest of each ratio.
pub struct Summary<'a>(pub &'a [Comparison]);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.0;
        let kept = rows.iter().filter(|it| it.misses().is_empty()).count();
        write!(f, "{kept} of {} within bounds", rows.len())?;
        for (at, name) in ["time", "down", "floor"].into_iter().enumerate() {
            let ratios = rows.iter().map(|it| it.ratios()[at]);
            let mean = (ratios.clone().map(f64::ln).sum::<f64>() / rows.len() as f64).exp();
            let highest = ratios.fold(0.0, f64::max);
            write!(f, "; {name} {mean:.2}, up to {highest:.2}")?;
        }
        Ok(())
    }
}

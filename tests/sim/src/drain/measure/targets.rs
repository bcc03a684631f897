//! The cases in which Holdfast has to keep a bound.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use super::Case;
use crate::cloud::{CloudConfig, Preset};
use crate::secs;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    /// The time until all run again is at most this many times kubectl's.
    Time(f64),
    /// The mean downtime is at most this many times kubectl's.
    Downtime(f64),
    /// The time until all run again is at most this many times the floor.
    Floor(f64),
    /// No pod is down for this long, in any run.
    WorstDowntime(Duration),
    /// `status.slots.allowed` falls in no run.
    NeverShrinks,
}

/// A case, and what Holdfast should reach in it.
#[derive(Clone, Debug)]
pub struct Trial {
    pub name: String,
    pub case: Case,
    pub bounds: Vec<Bound>,
}

impl Trial {
    pub(super) fn on(cloud: Preset) -> Self {
        use Bound::*;
        Self {
            name: cloud.to_string().to_lowercase(),
            case: Case::on(cloud),
            bounds: match cloud {
                Preset::Roomy | Preset::Batching => vec![Time(1.5), Downtime(1.2)],
                Preset::Serial | Preset::Crowded => vec![Time(1.1), Downtime(0.4)],
                Preset::Quota => vec![Floor(1.65), WorstDowntime(secs(10))],
            },
        }
    }

    /// Under a name that Holdfast does not know, it has to find out that the cloud has room.
    pub(super) fn on_unknown(cloud: Preset) -> Self {
        let mut trial = Self::on(cloud).with("unknown", |it| {
            it.cloud.driver = CloudConfig::UNKNOWN_DRIVER.into()
        });
        if matches!(cloud, Preset::Roomy | Preset::Batching) {
            trial.bounds = vec![Bound::Time(2.5), Bound::Downtime(1.2)];
        }
        trial
    }

    pub(super) fn with(&self, name: impl fmt::Display, change: impl FnOnce(&mut Case)) -> Self {
        let mut trial = self.clone();
        trial.name += &format!(",{name}");
        change(&mut trial.case);
        trial
    }

    fn within(self, bounds: &[Bound]) -> Self {
        Self {
            bounds: bounds.into(),
            ..self
        }
    }
}

pub fn targets() -> Vec<Trial> {
    use Preset::*;
    let (quota, unknown_roomy) = (Trial::on(Quota), Trial::on_unknown(Roomy));
    let mut trials = Vec::from(Preset::ALL.map(Trial::on));
    trials.extend([
        unknown_roomy.clone(),
        Trial::on_unknown(Serial),
        Trial::on(Crowded).with("nodes=5", |it| it.draining_nodes = 5),
        // With the attacher's ten workers, the quota would never be reached.
        (quota.with("quota=20,pods=250", |it| {
            (it.cloud.quota, it.cloud.workers, it.pods) = (20, 100, 250)
        }))
        .within(&[Bound::Floor(1.3)]),
        // A ceiling: the probe's fourth volume is refused until the other three have arrived, and
        // then waits out the back-offs of both its detach and its attach.
        (quota.with("quota=3,limit=12", |it| {
            it.cloud.quota = 3;
            it.config.parallel_eviction_limit = const { NonZeroU32::new(12).unwrap() };
        }))
        .within(&[Bound::Floor(1.65), Bound::WorstDowntime(secs(19))]),
        // Chance alone can refuse one pod's calls until it is down for 10 s.
        (quota.with("refuses=10", |it| it.cloud.refuses_one_in = Some(10)))
            .within(&[Bound::Floor(1.65)]),
    ]);
    let mut with_room = [Trial::on(Roomy), unknown_roomy, Trial::on(Batching)];
    (with_room.iter_mut()).for_each(|it| it.bounds.push(Bound::NeverShrinks));
    for trial in with_room.into_iter().chain([Trial::on(Serial)]) {
        trials.push(trial.with("slow-pod=60s", |it| it.slow_pod = Some(secs(60))));
        trials.push(trial.with("noise=0.5", |it| it.cloud.noise = 0.5));
    }
    trials
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(ratio) => write!(f, "time>{ratio}"),
            Self::Downtime(ratio) => write!(f, "down>{ratio}"),
            Self::Floor(ratio) => write!(f, "floor>{ratio}"),
            Self::WorstDowntime(limit) => write!(f, "worst>={limit:?}"),
            Self::NeverShrinks => write!(f, "shrinks"),
        }
    }
}

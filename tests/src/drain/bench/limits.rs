//! Limits that the user has set, on a plain cloud with a quota.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::contestant::{Entry, LATENCY, PODS, QUOTA};
use super::figures::{Figures, Method, Target};
use super::round::Runs;
use crate::drain::limited;

/// Here [`Method::Holdfast`] has `parallelEvictionLimit: 4`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Each figure's median over the runs, for each method.
    pub medians: Vec<Figures>,
    pub runs: Vec<Figures>,
    pub targets: Vec<Target>,
}

impl Report {
    pub(super) const NAME: &str = "limits";

    pub(super) fn entries() -> [Entry; 5] {
        Method::ALL.map(|method| {
            let mut entry =
                Entry::plain(&format!("{}-{method:?}", Self::NAME).to_lowercase(), method);
            if method == Method::Holdfast {
                entry.config = Some(limited(4));
            }
            entry
        })
    }

    pub(super) fn of(runs: &Runs) -> Self {
        let own = Self::entries()
            .into_iter()
            .flat_map(|entry| &runs[&entry.name]);
        let runs: Vec<_> = own.map(|run| run.figures.clone()).collect();
        let median = |method| Figures::median(method, &runs).expect("each method has run");
        let highest = |method, figure: fn(&Figures) -> f64| {
            let of_method = runs.iter().filter(|run| run.method == method);
            of_method.map(figure).fold(f64::NAN, f64::max)
        };
        let worst: fn(&Figures) -> f64 = |run| run.worst_downtime_seconds.0;
        let refused: fn(&Figures) -> f64 = |run| run.refused_calls.into();
        let ratio = |one, other| median(one).total_seconds.0 / median(other).total_seconds.0;
        let targets = vec![
            Target::new(
                "limit 4: at least 3.5 times as fast as limit 1",
                ratio(Method::Serial, Method::Holdfast),
                |ratio| ratio >= 3.5,
            ),
            Target::new(
                "limit 4: at least twice as fast as kubectl drain",
                ratio(Method::Kubectl, Method::Holdfast),
                |ratio| ratio >= 2.0,
            ),
            Target::new(
                "limit 4: no refused call in any run",
                highest(Method::Holdfast, refused),
                |calls| calls == 0.0,
            ),
            Target::new(
                "limit 4: no pod in any run down over 1.5 times the mean at limit 1",
                highest(Method::Holdfast, worst) / median(Method::Serial).mean_downtime_seconds.0,
                |ratio| ratio <= 1.5,
            ),
            Target::new(
                "limit 12: at most 1.5 times as long as the best fixed window",
                ratio(Method::OverQuota, Method::BestWindow),
                |ratio| ratio <= 1.5,
            ),
            Target::new(
                "limit 12: no pod in any run down for 20 s",
                highest(Method::OverQuota, worst),
                |seconds| seconds < 20.0,
            ),
        ];
        Self {
            medians: Method::ALL.map(median).into(),
            runs,
            targets,
        }
    }

    pub fn meets_its_targets(&self) -> Result<()> {
        Target::expect_all(self.targets.iter())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{PODS} one-volume pods; a stand-in cloud runs {QUOTA} operations at once, {LATENCY:?} each. \
             Medians of {} runs.\n\n{}",
            self.runs.len() / Method::ALL.len(),
            Figures::HEADING
        )?;
        self.medians.iter().try_for_each(|row| match row.method {
            Method::Holdfast => writeln!(f, "{}", row.row("Holdfast, limit 4")),
            _ => writeln!(f, "{row}"),
        })?;
        writeln!(
            f,
            "The cloud allows {:?} at best. If the best fixed window is far slower, the machine was short of CPU.",
            LATENCY * 2 * PODS as u32 / QUOTA as u32
        )?;
        self.targets
            .iter()
            .try_for_each(|target| write!(f, "\n{target}"))
    }
}

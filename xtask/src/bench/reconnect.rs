//! What nodes still do while their kubelets' API server is bad, each fault in a lab of its own.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use holdfast_tests::deploy::Image;
use holdfast_tests::heartbeat::{Ailment, Freeing, FreeingResult};
use serde::Serialize;

use super::Report;

const PROTECTED: [&str; 3] = ["holdfast-1", "holdfast-2", "holdfast-3"];
/// Longer than `maxCover` and the grace period together.
const LENGTH: Duration = Duration::from_secs(185);
const DROPPED_AFTER: Duration = Duration::from_secs(10);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Runs {
    dropped: Vec<FreeingResult>,
    never_dropped: Vec<FreeingResult>,
}

pub async fn run(report: &Report, image: &Image) -> Result<()> {
    let measure = async |dropped_after| {
        let mut results = Vec::new();
        for ailment in [Ailment::LosesEtcd, Ailment::GoesSilent] {
            let trial = Freeing::start(&PROTECTED, image).await?;
            results.push(trial.run(ailment, dropped_after, LENGTH, |_, _| {}).await?);
        }
        anyhow::Ok(results)
    };
    let runs = Runs {
        dropped: measure(Some(DROPPED_AFTER)).await?,
        never_dropped: measure(None).await?,
    };
    report.record(&runs)?;
    (runs.dropped.iter()).try_for_each(FreeingResult::meets_its_targets)?;
    let mut all = runs.dropped.iter().chain(&runs.never_dropped);
    all.try_for_each(FreeingResult::shows_working_nodes)
}

impl fmt::Display for Runs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut all = self.dropped.iter().chain(&self.never_dropped);
        all.try_for_each(|result| writeln!(f, "{result}"))
    }
}

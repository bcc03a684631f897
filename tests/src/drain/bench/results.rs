//! All that the benchmark prints and stores.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::cases::Case;
use super::figures::{Figures, Method, Target};
use super::limits::Report;
use super::round::Runs;

/// Holdfast at its defaults, on one cloud and workload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CaseReport {
    pub name: String,
    pub pods: usize,
    /// Each figure's median over the runs, for each method.
    pub medians: Vec<Figures>,
    pub runs: Vec<Figures>,
    /// For each of Holdfast's runs, each value of `slots.allowed` on the first node.
    pub windows: Vec<Vec<u32>>,
    pub targets: Vec<Target>,
}

impl CaseReport {
    pub(super) fn of(case: &Case, runs: &Runs) -> Self {
        let of_method = |method: &Method| &runs[&case.entry(*method).name];
        let windows = of_method(&Method::Holdfast).iter();
        let windows: Vec<_> = windows.map(|run| run.window.clone()).collect();
        let runs = case.methods.iter().flat_map(of_method);
        let runs: Vec<_> = runs.map(|run| run.figures.clone()).collect();
        let medians = case.methods.iter();
        let medians: Vec<_> = medians
            .filter_map(|method| Figures::median(*method, &runs))
            .collect();
        Self {
            name: case.name.into(),
            pods: case.pods(),
            targets: case.judge(&medians, &windows),
            medians,
            runs,
            windows,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Results {
    /// Empty if it was not run.
    #[serde(flatten)]
    pub limits: Report,
    #[serde(default)]
    pub cases: Vec<CaseReport>,
}

impl Results {
    fn targets_of_cases(&self) -> impl Iterator<Item = &Target> {
        self.cases.iter().flat_map(|case| &case.targets)
    }

    pub fn meets_its_targets(&self) -> Result<()> {
        Target::expect_all(self.limits.targets.iter().chain(self.targets_of_cases()))
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.limits.runs.is_empty() {
            writeln!(f, "{}\n", self.limits)?;
        }
        let Some(first) = self.cases.first() else {
            return Ok(());
        };
        writeln!(
            f,
            "One-volume pods leave for two other nodes. The kubelets and clouds are stand-ins. \
             Medians of {} runs.\n\ncase            pods   {}",
            first.windows.len(),
            Figures::HEADING
        )?;
        for case in &self.cases {
            for row in &case.medians {
                writeln!(f, "{:<15} {:>4}   {row}", case.name, case.pods)?;
            }
        }
        self.targets_of_cases()
            .try_for_each(|target| write!(f, "\n{target}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn results_without_cases_open_and_keep_their_fields() -> Result<()> {
        let figures = json!([{
            "method": "overQuota",
            "totalSeconds": 28.5,
            "meanDowntimeSeconds": 5.5,
            "worstDowntimeSeconds": 18.5,
            "refusedCalls": 7,
            "leftAttached": 0,
        }]);
        let targets = json!([{ "aim": "quick", "measured": 1.5, "met": true }]);
        let mut stored = json!({ "medians": figures, "runs": figures, "targets": targets });
        let mut results: Results = serde_json::from_value(stored.clone())?;
        stored["cases"] = json!([]);
        assert_eq!(serde_json::to_value(&results)?, stored);
        results.meets_its_targets()?;

        results.cases.push(CaseReport {
            targets: vec![Target::new("quicker", 1.5, |_| false)],
            ..CaseReport::default()
        });
        assert!(results.meets_its_targets().is_err());
        Ok(())
    }
}

//! Simulated fleets through an outage of all API servers.

use std::fmt;

use anyhow::{Result, ensure};
use holdfast_sim::fleet::{Case, FleetResult, Outage};
use holdfast_sim::sweep::Sweep;
use serde::Serialize;

use super::{Report, chart};

/// The largest cluster that gets the default pace.
const SWEEP_NODES: u32 = 1000;

#[derive(Serialize)]
struct Fleets {
    runs: Vec<FleetResult>,
    sweep: Sweep,
}

pub fn run(report: &Report) -> Result<()> {
    let cases = Case::at_size(5000).chain(Case::at_size(SWEEP_NODES));
    let fleets = Fleets {
        runs: (cases
            .chain([Case::OVERLOADED_SERVERS, Case::STARVED_SERVERS])
            .map(Case::run))
        .collect(),
        sweep: Sweep::run(SWEEP_NODES, Outage::EtcdStalls, (33..=57).step_by(2)),
    };
    report.record(&fleets)?;
    report.write("nodes-lost.svg", chart::nodes_lost(&fleets.sweep))?;

    let mut misses = fleets.sweep.misses();
    for run in &fleets.runs {
        let unexpected = run.unexpected_misses().into_iter();
        misses.extend(unexpected.map(|miss| format!("{}: {miss}", run.case)));
    }
    ensure!(misses.is_empty(), "missed:\n{}", misses.join("\n"));
    Ok(())
}

impl fmt::Display for Fleets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runs.iter().try_for_each(|run| writeln!(f, "{run}"))?;
        write!(f, "{}", self.sweep)
    }
}

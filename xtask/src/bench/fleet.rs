//! Simulated fleets through outages, each paired with kubelets alone.

use std::fmt;

use anyhow::{Result, ensure};
use holdfast_sim::failover::Failover;
use holdfast_sim::fleet::{Case, FleetResult, Outage};
use holdfast_sim::moving::{Move, MoveResult};
use holdfast_sim::sweep::Sweep;
use serde::Serialize;

use super::{Report, chart};

/// The largest cluster that gets the default pace.
const SWEEP_NODES: u32 = 1000;
const GRID_NODES: [u32; 3] = [200, 1000, 5000];
const FAILOVER_NODES: [u32; 6] = [3, 12, 50, 200, 1000, 5000];

#[derive(Serialize)]
struct Fleets {
    runs: Vec<FleetResult>,
    failovers: Vec<Failover>,
    moves: Vec<MoveResult>,
    sweep: Sweep,
}

pub fn run(report: &Report) -> Result<()> {
    let cases = GRID_NODES.into_iter().flat_map(Case::grid);
    let fleets = Fleets {
        runs: (cases.chain([Case::OVERLOADED_SERVERS]).map(Case::run)).collect(),
        failovers: (FAILOVER_NODES.map(|nodes| Failover::run(nodes, nodes))).into(),
        moves: (GRID_NODES
            .into_iter()
            .flat_map(Move::at_size)
            .map(Move::run))
        .collect(),
        sweep: Sweep::run(SWEEP_NODES, Outage::EtcdStalls, (33..=57).step_by(2)),
    };
    report.record(&fleets)?;
    report.write("nodes-lost.svg", chart::nodes_lost(&fleets.sweep))?;

    let mut new = fleets.sweep.misses();
    for failover in &fleets.failovers {
        let misses = failover.misses().into_iter();
        new.extend(
            misses.map(|miss| format!("{} nodes, one server fails: {miss}", failover.nodes)),
        );
    }
    for result in &fleets.moves {
        let misses = result.unexpected_misses().into_iter();
        new.extend(misses.map(|miss| format!("{}: {miss}", result.case)));
    }
    for run in &fleets.runs {
        let unexpected = run.unexpected_misses().into_iter();
        new.extend(unexpected.map(|miss| format!("{}: {miss}", run.case)));
    }
    ensure!(
        new.is_empty(),
        "missed, or over its ceiling:\n{}",
        new.join("\n")
    );
    let known = fleets
        .runs
        .iter()
        .filter(|run| !run.misses().is_empty())
        .count();
    ensure!(
        known == 0,
        "{known} of {} fleets missed a target, each under its ceiling",
        fleets.runs.len()
    );
    Ok(())
}

impl fmt::Display for Fleets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runs.iter().try_for_each(|run| writeln!(f, "{run}"))?;
        (self.failovers.iter()).try_for_each(|failover| write!(f, "{failover}"))?;
        (self.moves.iter()).try_for_each(|result| write!(f, "\n{result}"))?;
        write!(f, "\n{}", self.sweep)
    }
}

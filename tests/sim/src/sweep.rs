//! The share of nodes that go NotReady, by the length of an outage of all servers.

use std::fmt;

use holdfast_common::config::{Auto, HeartbeatConfig};
use holdfast_common::time::Span;
use serde::{Deserialize, Serialize};

use crate::fleet::{Case, Outage};
use crate::scenario::SETTLED;
use crate::{Scenario, secs};

const DEFAULT_RIDE_THROUGH: u64 = 43;
const WRITE_FREE_RIDE_THROUGH: u64 = 37;
/// The controller looks at all nodes at once, every 5 s. So the runs start evenly over that time.
const RUNS: u32 = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sweep {
    pub nodes: u32,
    pub outage: Outage,
    pub points: Vec<Point>,
}

/// Each share is from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    pub seconds: u64,
    pub kubelets_alone: f64,
    pub write_free: f64,
    pub default: f64,
}

impl Sweep {
    pub fn run(nodes: u32, outage: Outage, lengths: impl IntoIterator<Item = u64>) -> Self {
        let point = |seconds| {
            let case = Case {
                seconds,
                ..Case::longest_promised(nodes, outage)
            };
            Point {
                seconds,
                kubelets_alone: share_lost(case, None),
                write_free: share_lost(case, Some(WRITE_FREE_RIDE_THROUGH)),
                default: share_lost(case, Some(DEFAULT_RIDE_THROUGH)),
            }
        };
        Self {
            nodes,
            outage,
            points: lengths.into_iter().map(point).collect(),
        }
    }

    /// The outages within `rideThrough` that cost a node.
    pub fn misses(&self) -> Vec<String> {
        let paces = self.points.iter().flat_map(|point| {
            [
                (point.seconds, WRITE_FREE_RIDE_THROUGH, point.write_free),
                (point.seconds, DEFAULT_RIDE_THROUGH, point.default),
            ]
        });
        paces
            .filter(|(seconds, promised, lost)| seconds <= promised && *lost > 0.0)
            .map(|(seconds, promised, lost)| {
                let percent = lost * 100.0;
                format!("rideThrough {promised}s lost {percent:.2}% of the nodes in {seconds} s")
            })
            .collect()
    }
}

fn share_lost(case: Case, ride_through: Option<u64>) -> f64 {
    let agent = ride_through.map(|seconds| HeartbeatConfig {
        ride_through: Auto::Fixed(Span::from_secs(seconds)),
        ..HeartbeatConfig::default()
    });
    let lost_in = |run| {
        let scenario = Scenario {
            agent: agent.clone(),
            ..case.scenario(SETTLED + secs(5) * run / RUNS)
        };
        let journals = scenario.run();
        journals.iter().filter(|it| it.went_not_ready()).count()
    };
    (0..RUNS).map(lost_in).sum::<usize>() as f64 / f64::from(case.nodes * RUNS)
}

impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Share of {} nodes lost when {}", self.nodes, self.outage)?;
        writeln!(f, "  outage  kubelets alone  write-free  default")?;
        for point in &self.points {
            writeln!(
                f,
                "{:>6} s{:>15.1}%{:>11.1}%{:>8.1}%",
                point.seconds,
                point.kubelets_alone * 100.0,
                point.write_free * 100.0,
                point.default * 100.0
            )?;
        }
        let misses = self.misses();
        (misses.iter()).try_for_each(|miss| writeln!(f, "  missed: {miss}"))
    }
}

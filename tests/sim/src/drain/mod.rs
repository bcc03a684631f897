//! A deterministic simulator: the shipped drain state machine against models of all around it.
//!
//! A seed decides the workloads, the limits, the faults and every delay, so it replays exactly.

mod api;
mod cluster;
mod driver;
#[cfg(test)]
mod field_cases;
mod flights;
mod judge;
mod scenario;
#[cfg(test)]
mod tests;
mod timeline;

use std::fmt;
use std::time::Duration;

use holdfast_common::drain::DrainStatus;
use holdfast_common::time::{Span, Uptime};

use self::cluster::Cluster;
use self::driver::{Agent, Step, World};
pub use self::judge::Invariant;
use self::judge::{Judge, Trace};
use self::scenario::{Fault, Scenario};
use self::timeline::{Happening, Timeline};

/// These expose a machine that never rests.
const MOST_STEPS: usize = 1_000_000;
const LONGEST_RUN: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub seed: u64,
    pub at: Uptime,
    pub invariant: Invariant,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            seed,
            invariant,
            detail,
            ..
        } = self;
        let at = Span::rounded(self.at.since(Uptime::ZERO));
        write!(
            f,
            "drain seed {seed} breaks {invariant:?} at {at}: {detail}"
        )
    }
}

impl std::error::Error for Violation {}

/// Runs the scenario of this seed until every agent has answered and come to rest.
pub fn run_seed(seed: u64) -> Result<(), Violation> {
    run(&Scenario::random(seed)).map(drop)
}

struct Simulation<'a> {
    world: World<'a>,
    agents: Vec<Agent>,
}

fn run(scenario: &Scenario) -> Result<Trace, Violation> {
    let mut simulation = Simulation::new(scenario);
    let mut steps = 0..MOST_STEPS;
    while simulation.world.judge.broken.is_none() && !simulation.is_over() {
        let World {
            time,
            judge,
            cluster,
        } = &mut simulation.world;
        match time.advance() {
            Some(next) if steps.next().is_some() && time.now < Uptime::ZERO + LONGEST_RUN => {
                simulation.take(next)
            }
            _ => judge.require(Invariant::Ends, false, || {
                format!("the nodes are left as {:?}", cluster.nodes)
            }),
        }
    }
    let World { judge, time, .. } = simulation.world;
    match judge.broken {
        None => Ok(judge.trace),
        Some((invariant, detail)) => Err(Violation {
            seed: scenario.seed,
            at: time.now,
            invariant,
            detail,
        }),
    }
}

impl<'a> Simulation<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let mut time = Timeline::new(scenario.seed);
        for window in &scenario.faults {
            time.at(window.from, Happening::FaultBegins(window.fault));
            time.at(window.until, Happening::FaultEnds(window.fault));
        }
        let mut simulation = Self {
            world: World {
                cluster: Cluster::new(scenario),
                judge: Judge::default(),
                time,
            },
            agents: (0..scenario.nodes).map(Agent::new).collect(),
        };
        for node in 0..scenario.nodes {
            simulation.request(node);
            simulation.world.time.at(
                Uptime::ZERO,
                Happening::Agent {
                    node,
                    step: Step::Start,
                },
            );
        }
        simulation
    }

    fn request(&mut self, node: usize) {
        let request = self.world.cluster.next_number().to_string();
        self.world
            .cluster
            .change_node(node, |view| view.request = Some(request));
    }

    fn take(&mut self, happening: Happening) {
        let world = &mut self.world;
        let (revision, now) = (world.cluster.revision, world.time.now);
        match happening {
            Happening::Cluster(step) => {
                world.judge.flights.follow(&world.cluster, now);
                world.cluster.take(step, &mut world.time);
                world.judge.flights.follow(&world.cluster, now);
            }
            Happening::Agent { node, step } => self.agents[node].take(step, world),
            Happening::FaultBegins(Fault::Crash { node, loses_store }) => {
                self.agents[node].crash(loses_store, world)
            }
            Happening::FaultEnds(Fault::Crash { node, .. }) => {
                self.agents[node].take(Step::Start, world)
            }
            Happening::FaultBegins(Fault::Cancel { node }) => {
                world.judge.request_ended(world.cluster.scenario, node, now);
                world.cluster.change_node(node, |view| view.request = None);
            }
            Happening::FaultEnds(Fault::Cancel { node } | Fault::Rerun { node }) => {
                self.request(node)
            }
            Happening::FaultBegins(_) | Happening::FaultEnds(_) => {}
        }
        let World { cluster, time, .. } = &mut self.world;
        if cluster.revision != revision {
            self.agents.iter_mut().for_each(|agent| agent.nudge(time));
        }
    }

    fn is_over(&self) -> bool {
        let World { cluster, time, .. } = &self.world;
        let is_answered = |node: usize| {
            let view = &cluster.nodes[node];
            let status = view
                .status
                .as_deref()
                .and_then(DrainStatus::from_annotation);
            status.is_some_and(|it| it.phase.is_final() && Some(it.request) == view.request)
        };
        self.agents.iter().all(Agent::is_idle)
            && time.now >= cluster.scenario.calm()
            && (0..self.agents.len()).all(is_answered)
    }
}

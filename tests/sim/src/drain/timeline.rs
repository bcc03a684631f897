//! The simulated clock, and what is due on it.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use holdfast_common::time::Uptime;

use super::scenario::{Fault, between};
use super::{cluster, driver};

#[derive(Debug)]
pub enum Happening {
    Cluster(cluster::Step),
    Agent { node: usize, step: driver::Step },
    FaultBegins(Fault),
    FaultEnds(Fault),
}

pub struct Timeline {
    pub now: Uptime,
    /// The run's only source of chance.
    pub rng: Rng,
    due: BTreeMap<(Uptime, u64), Happening>,
    added: u64,
}

impl Timeline {
    pub fn new(seed: u64) -> Self {
        Self {
            now: Uptime::ZERO,
            rng: Rng::with_seed(!seed),
            due: BTreeMap::new(),
            added: 0,
        }
    }

    pub fn at(&mut self, time: Uptime, happening: Happening) {
        self.added += 1;
        self.due.insert((time, self.added), happening);
    }

    pub fn after(&mut self, wait: Duration, happening: Happening) {
        self.at(self.now + wait, happening);
    }

    /// A random time of at most `seconds`.
    pub fn up_to(&mut self, seconds: f64) -> Duration {
        between(0.001, seconds, &mut self.rng)
    }

    /// Jumps to the next happening.
    pub fn advance(&mut self) -> Option<Happening> {
        let ((time, _), happening) = self.due.pop_first()?;
        self.now = self.now.max(time);
        Some(happening)
    }
}

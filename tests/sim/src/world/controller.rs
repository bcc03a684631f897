//! The node controller. No fault touches it: a restart would give every node a new grace period.

use std::time::Duration;

use super::World;
use super::queue::Step;
use crate::journal::Entry;
use crate::{Time, between, millis, secs};

pub const PERIOD: Duration = secs(5);

#[derive(Default)]
pub struct Health {
    /// The version whose `renewTime` it saved. Only a later time counts as a renewal.
    counted: usize,
    counted_at: Time,
    is_not_ready: bool,
}

impl World<'_> {
    pub(super) fn controller_pass(&mut self) {
        for node in 0..self.nodes.len() {
            let newest = self.newest_version(node);
            let super::Node {
                health, journal, ..
            } = &mut self.nodes[node];
            if journal.writes[newest].renew_time > journal.writes[health.counted].renew_time {
                (health.counted, health.counted_at) = (newest, self.now);
            }
            if self.now > health.counted_at + self.scenario.grace && !health.is_not_ready {
                health.is_not_ready = true;
                let counted = health.counted;
                self.record(node, Entry::NotReady { counted });
            }
        }
        let pass_takes = between(millis(1), millis(10), &mut self.rng);
        self.after(PERIOD + pass_takes, Step::ControllerPass);
    }

    /// No renewal makes a node Ready again. A kubelet that gets through does, by posting its status.
    pub(super) fn post_status(&mut self, node: usize) {
        if self.nodes[node].health.is_not_ready {
            self.nodes[node].health = Health {
                counted: self.newest_version(node),
                counted_at: self.now,
                is_not_ready: false,
            };
            self.record(node, Entry::Ready);
        }
    }
}

//! The scheduled steps, ordered by time and then by insertion.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use holdfast_common::client::ConnectionId;

use super::network::CallId;
use crate::Time;

/// The numbers are indices of faults and of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    FaultBegins(usize),
    FaultEnds(usize),
    ControllerPass,
    Advance(CallId),
    QueuedTooLong(CallId),
    KubeletTimer(usize),
    AgentStarts(usize),
    AgentTimer(usize),
    StoreLoaded(usize),
    HealthChecked(usize),
    /// Whether it is a dry run.
    HelperActs(usize, bool),
    NodeWatchDelivers(usize),
    WatchDelivers(usize, ConnectionId),
}

#[derive(Default)]
pub struct StepQueue {
    steps: BinaryHeap<Reverse<(Time, u64, Step)>>,
    added: u64,
}

impl StepQueue {
    /// Steps cannot be removed. A caller that reschedules keeps the returned time, and ignores a
    /// step that fires at another.
    pub fn add(&mut self, at: Time, step: Step) -> Option<Time> {
        self.added += 1;
        self.steps.push(Reverse((at, self.added, step)));
        Some(at)
    }

    pub fn next(&mut self) -> Option<(Time, Step)> {
        self.steps.pop().map(|Reverse((at, _, step))| (at, step))
    }
}

//! What happened in a pool, as the stand-ins saw it. Nothing in it rests on Holdfast's own word.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use holdfast_common::drain::{DrainPhase, DrainStatus};

use super::weather::Operation;

#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The PersistentVolumes that the cloud attaches.
    pub disks: BTreeSet<String>,
    /// Pairs of volume and node.
    pub attached: BTreeSet<(String, String)>,
    pub finished: Vec<Finished>,
    pub refused_calls: u32,
    /// Calls that the attacher gave up on, while the cloud carried on.
    pub timed_out_calls: u32,
    /// The node of each running pod.
    pub running: BTreeMap<String, String>,
    pub departures: Vec<Departure>,
    /// Each value that `holdfast/drain-status` has had.
    pub answers: Vec<Answer>,
}

/// An operation that the cloud has carried out.
#[derive(Clone, Debug)]
pub struct Finished {
    pub operation: Operation,
    pub volume: String,
    pub at: Instant,
}

/// A pod that was told to stop.
#[derive(Clone, Debug)]
pub struct Departure {
    pub pod: String,
    pub node: String,
    pub volumes: Vec<String>,
    pub grace_period: Duration,
    pub at: Instant,
    /// When a pod of the same name was running again.
    pub replaced_at: Option<Instant>,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub node: String,
    pub status: DrainStatus,
    /// The volumes on the node at that moment.
    pub attached: Vec<String>,
}

impl Departure {
    pub fn downtime(&self) -> Option<Duration> {
        Some(self.replaced_at? - self.at)
    }
}

impl Record {
    /// In the order of leaving.
    pub fn departed(&self) -> Vec<&str> {
        self.departures.iter().map(|one| &*one.pod).collect()
    }

    /// # Panics
    /// If no pod of this name has left.
    pub fn departure(&self, pod: &str) -> &Departure {
        let found = self.departures.iter().find(|one| one.pod == pod);
        found.unwrap_or_else(|| panic!("{pod} is not among {:?}", self.departed()))
    }

    /// When the cloud first finished `operation` on `volume`, from `since` on.
    pub fn finished_at(
        &self,
        operation: Operation,
        volume: &str,
        since: Instant,
    ) -> Option<Instant> {
        self.finished
            .iter()
            .find(|one| one.operation == operation && one.volume == volume && one.at >= since)
            .map(|one| one.at)
    }

    /// For each departure, how many volumes were then between their eviction and their next node.
    /// One that never got there counts until it had detached.
    pub fn in_flight(&self) -> Vec<usize> {
        let is_moving = |volume: &str, since, now| {
            let attached = self.finished_at(Operation::Attach, volume, since);
            let end = attached.or(self.finished_at(Operation::Detach, volume, since));
            since <= now && end.is_none_or(|end| now < end)
        };
        let count = |now| {
            let moving = self.departures.iter().flat_map(|one| {
                let volumes = one.volumes.iter();
                volumes.filter(move |volume| is_moving(volume, one.at, now))
            });
            moving.collect::<BTreeSet<_>>().len()
        };
        self.departures.iter().map(|one| count(one.at)).collect()
    }

    pub fn most_in_flight(&self) -> usize {
        self.in_flight().into_iter().max().unwrap_or(0)
    }

    /// Each value that `slots.allowed` has had in the status of `node`, while it drained.
    pub fn window(&self, node: &str) -> Vec<u32> {
        let draining = self.answers.iter().filter(|answer| {
            let phase = answer.status.phase;
            answer.node == node && matches!(phase, DrainPhase::Draining | DrainPhase::Verifying)
        });
        let mut window: Vec<_> = draining.map(|answer| answer.status.slots.allowed).collect();
        window.dedup();
        window
    }

    /// The volumes that `node` had when its agent first said `Done`, if it has.
    pub fn attached_when_done(&self, node: &str) -> Option<&[String]> {
        self.answers
            .iter()
            .find(|answer| answer.node == node && answer.status.phase == DrainPhase::Done)
            .map(|answer| answer.attached.as_slice())
    }
}

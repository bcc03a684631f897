//! Who may take a turn, and how long others may be kept from one. The rules about time and order
//! bind only agents whose calls no fault delays.

use std::time::Duration;

use holdfast_common::drain::{DrainPhase, LeaseKind};
use holdfast_common::time::Uptime;

use super::flights::Excuse;
use super::{Invariant, Judge, TIME_TO_LEARN};
use crate::drain::cluster::{Cluster, Lease, request_on};
use crate::drain::coverage::Occurrence;
use crate::drain::scenario::Fault;
use crate::drain::timeline::Timeline;

/// How much later than after `slotTimeout` a turn may change hands: the waiters poll.
const HANDOVER: Duration = Duration::from_secs(15);

fn is_live(lease: &Lease, cluster: &Cluster, now: Uptime) -> bool {
    now < lease.written + cluster.config.slot_timeout.0
}

impl Judge {
    /// The node holds a Lease that did not exist, or that was `earlier` another's.
    pub fn acquired(
        &mut self,
        cluster: &Cluster,
        node: usize,
        kind: LeaseKind,
        earlier: Option<Lease>,
        time: &mut Timeline,
    ) {
        time.note_if(kind == LeaseKind::Wait, Occurrence::WaitLease);
        if let Some(earlier) = earlier.filter(|_| kind != LeaseKind::Wait) {
            time.note_if(kind == LeaseKind::Turn, Occurrence::TurnTakenOver);
            self.taken_over(&earlier, time);
        }
        if kind != LeaseKind::Turn {
            return;
        }
        self.trace.turns_taken.push((node, time.now));
        self.turn_free_since = None;
        let turns = cluster.leases_of(LeaseKind::Turn);
        let taken = turns.filter(|it| is_live(it, cluster, time.now)).count();
        let limit = self.binding_limit(cluster, node, time, |it| it.max_draining_nodes);
        let came_first = |other: &usize| {
            let since = self.in_line_since(cluster, *other, time);
            since.is_some_and(|since| since + TIME_TO_LEARN < self.records[node].last_out_of_line)
        };
        let ahead: Vec<_> = (0..self.records.len()).filter(came_first).collect();
        let holds = ahead.is_empty() || taken + ahead.len() <= limit;
        self.verdict.require(Invariant::TurnsInOrder, holds, || {
            format!("node{node} took a turn before the nodes {ahead:?}")
        });
    }

    /// A holder that was silent for long loses its place, but not because the API was away.
    fn taken_over(&mut self, lease: &Lease, time: &Timeline) {
        let (silence, duration) = (time.now.since(lease.written), lease.view.duration);
        let seconds = (0..silence.as_secs()).map(|n| lease.written + Duration::from_secs(n));
        let is_away = |fault| matches!(fault, Fault::Outage { node: None, .. });
        let with_api = seconds
            .filter(|&at| !time.faults_at(at).any(is_away))
            .count() as u64;
        if silence < duration || with_api < duration.as_secs() / 2 {
            return;
        }
        let record = &mut self.records[lease.holder];
        record.was_taken_over = true;
        self.flights.excuse(Excuse {
            node: lease.holder,
            sent_by: time.now,
            from: time.now,
            covers_node_limit: record.has_lost_journal,
        });
    }

    pub fn released(&mut self, cluster: &Cluster, lease: &Lease, time: &mut Timeline) {
        if lease.view.id.kind == LeaseKind::Turn {
            let stuck_if_sent_by = time.now - cluster.config.slot_timeout.0;
            self.flights.turn_released(lease.holder, stuck_if_sent_by);
            let status = cluster.nodes[lease.holder].status.as_ref();
            time.note_if(status.is_some_and(|it| it.blocked), Occurrence::TurnGivenUp);
        }
    }

    /// Since when the node has been waiting for its first turn, and able to take it.
    fn in_line_since(&self, cluster: &Cluster, node: usize, time: &Timeline) -> Option<Uptime> {
        let since = self.records[node]
            .waiting_since
            .filter(|_| is_waiting(cluster, node))?;
        Some(since.max(self.responsive_since(node, time)?))
    }

    pub(super) fn check_turns(&mut self, cluster: &Cluster, time: &Timeline) {
        let (now, trigger, nodes) = (time.now, cluster.scenario.trigger, 0..self.records.len());
        for (node, record) in self.records.iter_mut().enumerate() {
            let object = &cluster.nodes[node];
            record.waiting_since =
                is_waiting(cluster, node).then(|| record.waiting_since.unwrap_or(now));
            let has_place = cluster.held_by(node, LeaseKind::Wait) > 0;
            let has_ended = object.phase(trigger).is_some_and(DrainPhase::is_final);
            let needs_none = has_ended || request_on(&object.view, trigger).is_none();
            if !has_place && (needs_none || cluster.held_by(node, LeaseKind::Turn) > 0) {
                record.last_out_of_line = now;
            }
        }
        let waiters = nodes
            .clone()
            .filter_map(|node| Some((self.in_line_since(cluster, node, time)?, node)));
        let first = waiters.min();
        self.check_free_turn(cluster, first, time);
        nodes.for_each(|node| self.check_yields(cluster, node, first.is_some(), time));
    }

    /// `first` is the node that has waited longest, and since when.
    fn check_free_turn(
        &mut self,
        cluster: &Cluster,
        first: Option<(Uptime, usize)>,
        time: &Timeline,
    ) {
        let (now, config) = (time.now, &cluster.config);
        let is_silent = |lease: &Lease| {
            let holder = &self.records[lease.holder];
            let is_forgotten =
                holder.has_lost_journal && Some(lease.written) < holder.running_since;
            is_forgotten || self.responsive_since(lease.holder, time).is_none()
        };
        // A waiter cannot know that a Lease is silent before it has watched it for `slotTimeout`.
        // The first in line keeps its place when it restarts, and has to watch anew.
        let head = (cluster.leases_of(LeaseKind::Wait))
            .find_map(|it| self.responsive_since(it.holder, time));
        let watching_since = first.map(|(since, _)| since).max(head);
        let watched = watching_since.is_some_and(|since| since + config.slot_timeout.0 <= now);
        let silent_waiters = cluster
            .leases_of(LeaseKind::Wait)
            .filter(|it| is_silent(it));
        let claims = cluster.leases_of(LeaseKind::Turn).chain(silent_waiters);
        let claims = claims
            .filter(|it| !watched || is_live(it, cluster, now))
            .count();
        let is_free = first.is_some() && claims < config.max_draining_nodes.get() as usize;
        self.turn_free_since = is_free.then(|| self.turn_free_since.unwrap_or(now));
        let holds = self
            .turn_free_since
            .is_none_or(|since| now < since + HANDOVER);
        self.verdict.require(Invariant::FreeTurnIsTaken, holds, || {
            format!(
                "node{} does not take a turn that is free",
                first.unwrap_or_default().1
            )
        });
    }

    fn check_yields(
        &mut self,
        cluster: &Cluster,
        node: usize,
        another_waits: bool,
        time: &Timeline,
    ) {
        let phase = cluster.nodes[node].phase(cluster.scenario.trigger);
        let is_in_the_way = another_waits
            && cluster.held_by(node, LeaseKind::Turn) > 0
            && self.responsive_since(node, time).is_some()
            && matches!(phase, Some(DrainPhase::Draining | DrainPhase::Verifying))
            && !lacks_cluster_slots(cluster, node)
            && !(self.records[node].requires_since.is_some() && lacks_room(cluster, node))
            && !self.obstacles(cluster, node, time).is_empty();
        let since = &mut self.records[node].in_the_way_since;
        *since = is_in_the_way.then(|| since.unwrap_or(time.now));
        let Some(since) = *since else {
            return;
        };
        // A move that is slow or throttled may get its whole time first.
        let config = &cluster.config;
        let patience = super::longest_move(config) + config.slot_timeout.0 + HANDOVER;
        let pods = cluster.all_pods().filter(|it| it.node == Some(node));
        // An attach that was asked for too early is backing off when a late detach ends. It still
        // gets its whole time from then.
        let late_detaches = pods.clone().filter_map(|pod| {
            let disk = &cluster.volumes.disks[pod.volume?];
            let (asked, detached) = (disk.attach.asked?, disk.detach.ended?);
            let was_early = disk.detach.asked? < asked && asked < detached;
            was_early.then(|| detached - config.detach_timeout.0)
        });
        let last_move = pods
            .filter_map(|it| it.gone.or(it.evicted))
            .chain(late_detaches)
            .fold(since, Uptime::max);
        self.verdict.require(
            Invariant::BlockedNodeYields,
            time.now < last_move + patience,
            || format!("node{node} can move nothing, and keeps its turn"),
        );
    }
}

fn is_waiting(cluster: &Cluster, node: usize) -> bool {
    cluster.nodes[node].phase(cluster.scenario.trigger) == Some(DrainPhase::Waiting)
        && cluster.held_by(node, LeaseKind::Turn) == 0
}

/// Such a node keeps its turn: the next one could move no volume either.
fn lacks_cluster_slots(cluster: &Cluster, node: usize) -> bool {
    let limit = cluster.config.cluster_eviction_limit.get() as usize;
    let mut leaving = cluster
        .on_node(node)
        .filter(|it| cluster.must_leave(it) && !it.pod.terminating);
    cluster.leases_of(LeaseKind::Slot).count() >= limit && leaving.any(|it| it.volume.is_some())
}

/// So does one whose required replacements fit on no node: the next would only add to them.
fn lacks_room(cluster: &Cluster, node: usize) -> bool {
    let mut unplaced = cluster
        .pods
        .values()
        .filter(|it| it.pod.unschedulable.is_some());
    unplaced.any(|new| {
        let mut left = cluster
            .all_pods()
            .filter(|it| it.node == Some(node) && it.pod.terminating);
        left.any(|it| it.app == new.app)
    })
}

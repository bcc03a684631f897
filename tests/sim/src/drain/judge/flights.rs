//! Which volumes are really on their way, whatever the agents believe.

use std::collections::BTreeSet;
use std::time::Duration;

use holdfast_common::time::Uptime;

use crate::drain::cluster::{Cluster, PodState};
use crate::drain::scenario::{PERMANENT, Quirk, Storage};
use crate::drain::timeline::Place;

/// An agent learns of a cloud error up to two polls late.
const POLLING: Duration = Duration::from_secs(10);

struct Flight {
    from: Place,
    /// When its eviction was sent.
    sent: Uptime,
    detached: Option<Uptime>,
    /// It goes on for as long as its replacement has no node.
    requires_replacement: bool,
    /// It has met a finalizer, or an error that no retry mends.
    was_stuck: bool,
    /// It was stuck, and its node gave up its turn.
    needs_no_turn: bool,
}

/// One of the cases in which the manual says that a move no longer counts against a limit.
pub struct Excuse {
    pub node: usize,
    /// It covers the evictions that were sent up to this time.
    pub sent_by: Uptime,
    pub from: Uptime,
    pub covers_node_limit: bool,
}

#[derive(Default)]
pub struct Flights {
    open: Vec<Flight>,
    excuses: Vec<Excuse>,
}

impl Flights {
    pub fn begin(&mut self, from: Place, sent: Uptime, requires_replacement: bool) {
        self.open.retain(|flight| flight.from.0 != from.0);
        self.open.push(Flight {
            from,
            sent,
            detached: None,
            requires_replacement,
            was_stuck: false,
            needs_no_turn: false,
        });
    }

    pub fn excuse(&mut self, excuse: Excuse) {
        self.excuses.push(excuse);
    }

    fn of_node_mut(&mut self, node: usize) -> impl Iterator<Item = &mut Flight> {
        self.open.iter_mut().filter(move |it| it.from.1 == node)
    }

    pub fn stop_requiring(&mut self, node: usize) {
        self.of_node_mut(node)
            .for_each(|it| it.requires_replacement = false);
    }

    /// The node gave up its turn. Any move that began by `stuck_if_sent_by` counts as stuck.
    pub fn turn_released(&mut self, node: usize, stuck_if_sent_by: Uptime) {
        self.of_node_mut(node)
            .for_each(|it| it.needs_no_turn |= it.was_stuck || it.sent <= stuck_if_sent_by);
    }

    /// Forgets those that have ended. Call it before and after each change in the cluster.
    pub fn follow(&mut self, cluster: &Cluster, now: Uptime) {
        self.open.retain_mut(|flight| flight.goes_on(cluster, now));
    }

    fn counted(&self, now: Uptime, for_node_limit: bool) -> impl Iterator<Item = &Flight> {
        self.open.iter().filter(move |flight| {
            !self.excuses.iter().any(|excuse| {
                (excuse.covers_node_limit || !for_node_limit)
                    && excuse.node == flight.from.1
                    && flight.sent <= excuse.sent_by
                    && excuse.from <= now
            })
        })
    }

    pub fn of_node(&self, node: usize, now: Uptime) -> usize {
        self.counted(now, true)
            .filter(|it| it.from.1 == node)
            .count()
    }

    pub fn in_cluster(&self, now: Uptime) -> usize {
        self.counted(now, false).count()
    }

    pub fn nodes_needing_a_turn(&self, now: Uptime) -> usize {
        let flights = self.counted(now, false).filter(|it| !it.needs_no_turn);
        flights.map(|it| it.from.1).collect::<BTreeSet<_>>().len()
    }
}

impl Flight {
    fn goes_on(&mut self, cluster: &Cluster, now: Uptime) -> bool {
        let (volume, node) = self.from;
        let attachments = &cluster.volumes.attachments;
        let app = &cluster.scenario.apps[cluster.volumes.disks[volume].app];
        let mut anywhere = attachments
            .range((volume, 0)..(volume + 1, 0))
            .map(|(_, it)| it);
        let mut errors = anywhere.clone().filter_map(|it| it.error.as_ref());
        self.was_stuck |= app.has(Quirk::Finalizer) || errors.any(|it| it.message == PERMANENT);
        let is_user = |it: &&PodState| it.volume == Some(volume) && !it.pod.is_finished();
        if self.detached.is_none()
            && cluster
                .on_node(node)
                .filter(is_user)
                .any(|it| it.pod.terminating)
        {
            return true;
        }
        if cluster.is_used(self.from) {
            return false;
        }
        if attachments.contains_key(&self.from) {
            return true;
        }
        if app.storage == Storage::Ephemeral
            || app.kind.is_daemon()
            || anywhere.clone().any(|it| it.attached)
        {
            return false;
        }
        let waited = now.since(*self.detached.get_or_insert(now));
        let mut users = cluster.pods.values().filter(is_user).peekable();
        let lacks_node = users.peek().is_some() && users.all(|it| it.pod.unschedulable.is_some());
        waited + POLLING < cluster.config.reattach_timeout.0
            || anywhere.any(|it| !it.is_deleted())
            || (self.requires_replacement && lacks_node)
    }
}

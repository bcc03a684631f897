//! Which volumes are really on their way, whatever the agents believe.

use std::collections::BTreeSet;
use std::time::Duration;

use holdfast_common::time::Uptime;

use super::cluster::{Cluster, Member, Place};
use super::scenario::Storage;

/// An agent learns of a cloud error up to two polls late.
const POLLING: Duration = Duration::from_secs(10);

struct Flight {
    from: Place,
    /// When its eviction was sent.
    sent: Uptime,
    detached: Option<Uptime>,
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
    pub excuses: Vec<Excuse>,
}

impl Flights {
    pub fn begin(&mut self, volume: usize, node: usize, sent: Uptime) {
        self.open.retain(|flight| flight.from.0 != volume);
        self.open.push(Flight {
            from: (volume, node),
            sent,
            detached: None,
        });
    }

    /// Forgets those that have ended. Call it before and after each change in the cluster.
    pub fn follow(&mut self, cluster: &Cluster, now: Uptime) {
        self.open.retain_mut(|flight| flight.goes_on(cluster, now));
    }

    fn counted(&self, now: Uptime, for_node_limit: bool) -> impl Iterator<Item = usize> {
        let is_excused = move |flight: &Flight| {
            self.excuses.iter().any(|excuse| {
                (excuse.covers_node_limit || !for_node_limit)
                    && excuse.node == flight.from.1
                    && flight.sent <= excuse.sent_by
                    && excuse.from <= now
            })
        };
        let counted = self.open.iter().filter(move |flight| !is_excused(flight));
        counted.map(|flight| flight.from.1)
    }

    pub fn of_node(&self, node: usize, now: Uptime) -> usize {
        self.counted(now, true).filter(|from| *from == node).count()
    }

    pub fn in_cluster(&self, now: Uptime) -> usize {
        self.counted(now, false).count()
    }

    pub fn nodes(&self, now: Uptime) -> usize {
        self.counted(now, false).collect::<BTreeSet<_>>().len()
    }
}

impl Flight {
    fn goes_on(&mut self, cluster: &Cluster, now: Uptime) -> bool {
        let (volume, node) = self.from;
        let is_stopping = |it: &Member| it.volume == Some(volume) && it.pod.terminating;
        if self.detached.is_none() && cluster.on_node(node).any(is_stopping) {
            return true;
        }
        if cluster.is_used(self.from) {
            return false;
        }
        if cluster.links.contains_key(&self.from) {
            return true;
        }
        let storage = cluster.scenario.apps[cluster.disks[volume].app].storage;
        let mut elsewhere = cluster.links.iter().filter(|(place, _)| place.0 == volume);
        if storage == Storage::Ephemeral || elsewhere.clone().any(|(_, link)| link.attached) {
            return false;
        }
        let waited = now.since(*self.detached.get_or_insert(now));
        waited + POLLING < cluster.scenario.config.reattach_timeout.0
            || elsewhere.any(|(_, link)| link.error.is_some() && !link.is_deleted())
    }
}

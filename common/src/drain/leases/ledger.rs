//! What this node knows of the Leases: who holds them, and which have expired.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::lease::{LeaseId, LeaseKind, LeaseView, LeaseWrite};
use crate::drain::agenda::Stopwatch;
use crate::drain::transfer::Scene;
use crate::time::Uptime;

pub struct Known {
    pub view: LeaseView,
    unchanged: Stopwatch,
    /// When this node sent the latest write of it that succeeded.
    pub confirmed: Option<Uptime>,
}

#[derive(Default)]
pub struct Ledger(BTreeMap<LeaseId, Known>);

impl Ledger {
    fn of_kind(&self, kind: LeaseKind) -> impl Iterator<Item = &Known> {
        self.0.values().filter(move |one| one.view.id.kind == kind)
    }

    pub fn held<'a>(&'a self, kind: LeaseKind, node: &'a str) -> impl Iterator<Item = &'a Known> {
        self.of_kind(kind)
            .filter(move |one| one.view.holder == node)
    }

    pub fn names(&self, node: &str) -> bool {
        self.0.values().any(|one| one.view.holder == node)
    }

    /// Those that no other node can take over for a while yet.
    pub fn safely_held(&self, kind: LeaseKind, scene: Scene<'_>, now: Uptime) -> u32 {
        let is_safe = |one: &&Known| {
            one.confirmed
                .is_some_and(|at| now < at + one.view.duration / 2)
        };
        (self.held(kind, scene.node).filter(is_safe).count() as u32).min(kind.limit(scene.config))
    }

    pub fn other_holders(&self, kind: LeaseKind, node: &str) -> Vec<String> {
        let holders = self.of_kind(kind).map(|one| one.view.holder.clone());
        let mut holders: Vec<_> = holders.filter(|holder| holder != node).collect();
        holders.sort();
        holders.dedup();
        holders
    }

    /// Up to `wanted` Leases that this node may take, each with the version to replace.
    pub fn free(
        &self,
        kind: LeaseKind,
        scene: Scene<'_>,
        wanted: u32,
        rng: &mut Rng,
    ) -> Vec<(LeaseId, Option<String>)> {
        let is_taken = |one: &Known| {
            one.view.holder == scene.node || one.unchanged.elapsed < one.view.duration
        };
        // Holders are counted too, as some may have numbers above a limit that was lowered.
        let taken = self.of_kind(kind).filter(|one| is_taken(one)).count() as u32;
        let limit = kind.limit(scene.config);
        // Starting at a random number keeps nodes that start together from colliding.
        let start = rng.u32(..limit);
        let ids = (start..limit)
            .chain(0..start)
            .map(|index| LeaseId { kind, index });
        ids.filter(|id| !self.0.get(id).is_some_and(is_taken))
            .take(limit.saturating_sub(taken).min(wanted) as usize)
            .map(|id| (id, self.0.get(&id).map(|known| known.view.version.clone())))
            .collect()
    }

    pub fn wrote(&mut self, write: LeaseWrite, version: String, node: &str, sent: Uptime) {
        let view = LeaseView {
            id: write.id,
            version,
            holder: node.into(),
            duration: write.duration,
            throttled: write.throttled,
        };
        let known = Known {
            view,
            unchanged: Stopwatch::default(),
            confirmed: Some(sent),
        };
        self.0.insert(write.id, known);
    }

    pub fn released(&mut self, id: LeaseId) {
        self.0.remove(&id);
    }

    /// It may no longer be this node's.
    pub fn doubt(&mut self, id: LeaseId) {
        self.0.entry(id).and_modify(|known| known.confirmed = None);
    }

    /// If this node cannot reach the Leases, their holders may not either: start watching anew.
    pub fn lose_sight(&mut self) {
        for known in self.0.values_mut() {
            known.unchanged = Stopwatch::default();
        }
    }

    /// Takes a list. Returns whether another node was throttled since the one before.
    pub fn see(&mut self, views: Vec<LeaseView>, now: Uptime, node: &str) -> bool {
        let before = std::mem::take(&mut self.0);
        let is_news = |signal| {
            before
                .values()
                .all(|one| one.view.throttled != Some(signal))
        };
        let mut throttled = false;
        for view in views {
            let own = view.holder == node;
            throttled |= !own && view.throttled.is_some_and(is_news);
            let earlier = before.get(&view.id);
            let same = earlier.filter(|earlier| earlier.view.version == view.version);
            let mut unchanged = same.map(|same| same.unchanged).unwrap_or_default();
            unchanged.look(now, view.duration / 6);
            let confirmed = earlier
                .and_then(|earlier| earlier.confirmed)
                .filter(|_| own);
            self.0.insert(
                view.id,
                Known {
                    view,
                    unchanged,
                    confirmed,
                },
            );
        }
        throttled
    }
}

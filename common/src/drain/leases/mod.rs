//! Turns to drain and slots to move a volume, shared among nodes as numbered Leases.
//!
//! A Lease exists only while it is held. Another node may take it over after having watched it
//! stay unchanged for its duration; no clock is compared with another's.

mod lease;
mod ledger;

use std::time::Duration;

pub use self::lease::{
    LEASE_LABEL, LeaseId, LeaseKind, LeaseView, LeaseWrite, THROTTLED_ANNOTATION,
};
use self::ledger::Ledger;
use super::agenda::{Agenda, Errand};
use super::call::{Answer, Call};
use super::transfer::Scene;
use crate::k8s::ApiError;
use crate::time::Uptime;

const SHORTEST_POLL: Duration = Duration::from_millis(500);
const SLOT_POLL: Duration = Duration::from_secs(2);
/// A whole fleet can be waiting for a turn.
const LONGEST_TURN_POLL: Duration = Duration::from_secs(30);
/// How long a refusal is news to the other nodes.
const SIGNAL_LIFE: Duration = Duration::from_secs(10);

enum Change {
    Write(LeaseWrite),
    Release { id: LeaseId, version: String },
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Wanted {
    pub turns: u32,
    pub slots: u32,
}

/// Lists and writes take turns, so that no list is older than a write whose reply came before it.
#[derive(Default)]
pub struct Leases {
    pub ledger: Ledger,
    listing: Errand,
    changes: Vec<(Change, Errand)>,
    /// Backs off when changes fail.
    pace: Errand,
    /// `None` if the Leases must be listed before the next change.
    listed_at: Option<Uptime>,
    /// This node may hold a Lease that it does not know of.
    unsure: bool,
    short_since: Option<Uptime>,
    signal: Option<(u32, Uptime)>,
}

impl Leases {
    /// For an agent whose earlier run may have left Leases.
    pub fn resumed() -> Self {
        Self {
            unsure: true,
            ..Self::default()
        }
    }

    /// How many slots are in this node's name, once the Leases have been listed.
    pub fn slots_found(&self, node: &str) -> Option<u32> {
        self.listed_at
            .map(|_| self.ledger.held(LeaseKind::Slot, node).count() as u32)
    }

    pub fn holds_nothing(&self, node: &str) -> bool {
        !self.unsure && self.changes.is_empty() && !self.ledger.names(node)
    }

    /// Tells the other nodes that the cloud has refused a call.
    pub fn signal_throttling(&mut self, agenda: &mut Agenda) {
        self.signal = Some((agenda.rng.u32(..), agenda.now));
    }

    /// Takes a reply. Returns whether another node was throttled since the last look.
    pub fn collect(&mut self, agenda: &mut Agenda, node: &str) -> bool {
        let mut changes = self.changes.iter_mut().enumerate();
        if let Some((index, result)) =
            changes.find_map(|(i, (_, errand))| Some((i, errand.reply(agenda)?)))
        {
            let (change, errand) = self.changes.swap_remove(index);
            self.settle(agenda, node, change, errand.sent, result);
        }
        match self.listing.reply(agenda) {
            Some(Ok(Answer::Leases(views))) => {
                self.listed_at = Some(agenda.now);
                self.unsure = false;
                self.ledger.see(views, agenda.now, node)
            }
            Some(_) => {
                self.ledger.lose_sight();
                false
            }
            None => false,
        }
    }

    fn settle(
        &mut self,
        agenda: &mut Agenda,
        node: &str,
        change: Change,
        sent: Uptime,
        result: Result<Answer, ApiError>,
    ) {
        match (change, result) {
            (Change::Write(write), Ok(Answer::Version(version))) => {
                self.ledger.wrote(write, version, node, sent);
                if self.listed_at.is_some() {
                    self.pace = Errand::default();
                }
            }
            (Change::Release { id, .. }, Ok(_)) => self.ledger.released(id),
            (Change::Write(LeaseWrite { id, .. }) | Change::Release { id, .. }, result) => {
                let failure = result.err().unwrap_or_default();
                if !failure.lost_a_race() {
                    self.ledger.lose_sight();
                } else {
                    self.ledger.doubt(id);
                }
                if self.listed_at.take().is_some() {
                    self.pace.back_off(agenda, &failure);
                }
                self.unsure = true;
            }
        }
    }

    /// Takes, renews and releases Leases until this node holds what is `wanted`.
    pub fn pursue(&mut self, agenda: &mut Agenda, scene: Scene<'_>, wanted: Wanted) {
        if wanted == Wanted::default() && self.holds_nothing(scene.node) {
            *self = Self::default();
            return;
        }
        if !self.changes.is_empty() || self.listing.is_out(agenda) || !self.pace.is_free(agenda) {
            return;
        }
        if let Some(listed_at) = self.listed_at {
            let mut changes = Vec::new();
            let short_of_turn =
                self.plan(agenda, scene, LeaseKind::Turn, wanted.turns, &mut changes);
            let short_of_slots =
                self.plan(agenda, scene, LeaseKind::Slot, wanted.slots, &mut changes);
            let short = short_of_turn || short_of_slots;
            self.short_since = short.then(|| self.short_since.unwrap_or(agenda.now));
            if !changes.is_empty() {
                return changes
                    .into_iter()
                    .for_each(|change| self.send(agenda, change));
            }
            let longest = if wanted.slots > 0 {
                SLOT_POLL
            } else {
                LONGEST_TURN_POLL
            };
            let interval = match self.short_since {
                Some(since) => (listed_at.since(since) / 10).clamp(SHORTEST_POLL, longest),
                // To hear of throttling on other nodes.
                None if wanted.slots > 0 => SLOT_POLL,
                None => return,
            };
            if !agenda.due(listed_at + interval) {
                return;
            }
        }
        if self.listing.is_free(agenda) {
            self.listing.send(agenda, Call::ListLeases);
        }
    }

    fn send(&mut self, agenda: &mut Agenda, change: Change) {
        let call = match &change {
            Change::Write(write) => Call::WriteLease(write.clone()),
            Change::Release { id, version } => {
                // It can vanish at any time from now on, even if the reply is a failure.
                self.ledger.doubt(*id);
                Call::DeleteLease {
                    lease: *id,
                    version: version.clone(),
                }
            }
        };
        let mut errand = Errand::default();
        errand.send(agenda, call);
        self.changes.push((change, errand));
    }

    /// Adds the changes that are due for one kind. Returns whether too few Leases are free.
    fn plan(
        &self,
        agenda: &mut Agenda,
        scene: Scene<'_>,
        kind: LeaseKind,
        wanted: u32,
        changes: &mut Vec<Change>,
    ) -> bool {
        let duration = scene.config.slot_timeout.0;
        let signal = self.signal.filter(|(_, at)| agenda.now < *at + SIGNAL_LIFE);
        let throttled = signal
            .map(|(signal, _)| signal)
            .filter(|_| kind == LeaseKind::Slot);
        let write = |id, version| {
            Change::Write(LeaseWrite {
                id,
                version,
                duration,
                throttled,
            })
        };

        let mut held = 0;
        for known in self.ledger.held(kind, scene.node) {
            held += 1;
            let LeaseView { id, version, .. } = &known.view;
            let has_news = held == 1 && throttled.is_some() && known.view.throttled != throttled;
            let renew_at = known
                .confirmed
                .map_or(Uptime::ZERO, |at| at + known.view.duration / 3);
            if held > wanted {
                changes.push(Change::Release {
                    id: *id,
                    version: version.clone(),
                });
            } else if has_news || agenda.due(renew_at) {
                changes.push(write(*id, Some(version.clone())));
            }
        }
        let missing = wanted.saturating_sub(held);
        if missing == 0 {
            return false;
        }

        let free = self.ledger.free(kind, scene, missing, &mut agenda.rng);
        let is_short = free.len() < missing as usize;
        changes.extend(free.into_iter().map(|(id, version)| write(id, version)));
        is_short
    }
}

//! Turns to drain and slots to move a volume, shared among nodes as numbered Leases.
//!
//! A Lease exists only while it is held. Another node may take it over after having watched it
//! stay unchanged for its duration; no clock is compared with another's.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::agenda::{Agenda, Errand, Stopwatch};
use super::call::{Answer, Call, Failure};
use super::transfer::Scene;
use crate::config::DrainConfig;
use crate::time::Uptime;

/// On every Lease of the drain, with the value `turn` or `slot`.
pub const LEASE_LABEL: &str = "holdfast/drain-lease";
/// On a slot whose holder is being throttled by the cloud: a number that changes with each refusal.
pub const THROTTLED_ANNOTATION: &str = "holdfast/throttled";

const SHORTEST_POLL: Duration = Duration::from_millis(500);
const SLOT_POLL: Duration = Duration::from_secs(2);
/// A whole fleet can be waiting for a turn.
const LONGEST_TURN_POLL: Duration = Duration::from_secs(30);
/// How long a refusal is news to the other nodes.
const SIGNAL_LIFE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeaseKind {
    Turn,
    Slot,
}

impl LeaseKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Turn => "turn",
            Self::Slot => "slot",
        }
    }

    fn limit(self, config: &DrainConfig) -> u32 {
        match self {
            Self::Turn => config.max_draining_nodes.get(),
            Self::Slot => config.cluster_eviction_limit.get(),
        }
    }
}

/// Prints and parses as the Lease's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaseId {
    pub kind: LeaseKind,
    pub index: u32,
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "holdfast-{}-{}", self.kind.as_str(), self.index)
    }
}

impl FromStr for LeaseId {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let index = name
            .rsplit('-')
            .next()
            .and_then(|index| index.parse().ok())
            .ok_or(())?;
        let ids = [LeaseKind::Turn, LeaseKind::Slot].map(|kind| Self { kind, index });
        ids.into_iter().find(|id| id.to_string() == name).ok_or(())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeaseView {
    pub id: LeaseId,
    pub version: String,
    pub holder: String,
    pub duration: Duration,
    pub throttled: Option<u32>,
}

/// Makes this node the holder.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaseWrite {
    pub id: LeaseId,
    /// The version to replace, or `None` to create the Lease.
    pub version: Option<String>,
    pub duration: Duration,
    pub throttled: Option<u32>,
}

struct Known {
    view: LeaseView,
    unchanged: Stopwatch,
    /// When this node sent the latest write of it that succeeded.
    confirmed: Option<Uptime>,
}

impl Known {
    fn is_expired(&self) -> bool {
        self.unchanged.elapsed >= self.view.duration
    }
}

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
    known: BTreeMap<LeaseId, Known>,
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

    fn held<'a>(&'a self, kind: LeaseKind, node: &'a str) -> impl Iterator<Item = &'a Known> {
        self.known
            .values()
            .filter(move |one| one.view.id.kind == kind && one.view.holder == node)
    }

    /// Those that no other node can take over for a while yet.
    pub fn safely_held(&self, kind: LeaseKind, scene: Scene<'_>, now: Uptime) -> u32 {
        let is_safe = |one: &&Known| {
            one.confirmed
                .is_some_and(|at| now < at + one.view.duration / 2)
        };
        (self.held(kind, scene.node).filter(is_safe).count() as u32).min(kind.limit(scene.config))
    }

    /// Slots in this node's name that this run of the agent never wrote.
    pub fn inherited_slots(&self, node: &str) -> u32 {
        self.held(LeaseKind::Slot, node)
            .filter(|one| one.confirmed.is_none())
            .count() as u32
    }

    pub fn other_holders(&self, kind: LeaseKind, node: &str) -> Vec<String> {
        let views = self.known.values().map(|one| &one.view);
        let others = views.filter(|view| view.id.kind == kind && view.holder != node);
        let mut holders: Vec<_> = others.map(|view| view.holder.clone()).collect();
        holders.sort();
        holders.dedup();
        holders
    }

    pub fn holds_nothing(&self, node: &str) -> bool {
        !self.unsure
            && self.changes.is_empty()
            && self.known.values().all(|one| one.view.holder != node)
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
            Some(Ok(Answer::Leases(views))) => self.see(views, agenda.now, node),
            Some(_) => {
                self.lose_sight();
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
        result: Result<Answer, Failure>,
    ) {
        match (change, result) {
            (Change::Write(write), Ok(Answer::Version(version))) => {
                let LeaseWrite {
                    id,
                    duration,
                    throttled,
                    ..
                } = write;
                let view = LeaseView {
                    id,
                    version,
                    holder: node.into(),
                    duration,
                    throttled,
                };
                let known = Known {
                    view,
                    unchanged: Stopwatch::default(),
                    confirmed: Some(sent),
                };
                self.known.insert(id, known);
                if self.listed_at.is_some() {
                    self.pace = Errand::default();
                }
            }
            (Change::Release { id, .. }, Ok(_)) => _ = self.known.remove(&id),
            (Change::Write(LeaseWrite { id, .. }) | Change::Release { id, .. }, result) => {
                let failure = result.err().unwrap_or_default();
                if !failure.lost_a_race() {
                    self.lose_sight();
                } else if let Some(known) = self.known.get_mut(&id) {
                    known.confirmed = None;
                }
                if self.listed_at.take().is_some() {
                    self.pace.back_off(agenda, &failure);
                }
                self.unsure = true;
            }
        }
    }

    /// If this node cannot reach the Leases, their holders may not either: start watching anew.
    fn lose_sight(&mut self) {
        self.known
            .values_mut()
            .for_each(|one| one.unchanged = Stopwatch::default());
    }

    fn see(&mut self, views: Vec<LeaseView>, now: Uptime, node: &str) -> bool {
        let mut before = std::mem::take(&mut self.known);
        let heard: Vec<u32> = before
            .values()
            .filter_map(|one| one.view.throttled)
            .collect();
        let mut throttled = false;
        for view in views {
            let own = view.holder == node;
            throttled |= !own
                && view
                    .throttled
                    .is_some_and(|signal| !heard.contains(&signal));
            let earlier = before.remove(&view.id);
            let same = earlier
                .as_ref()
                .filter(|earlier| earlier.view.version == view.version);
            let mut unchanged = same.map(|same| same.unchanged).unwrap_or_default();
            unchanged.look(now, view.duration / 6);
            let confirmed = earlier
                .and_then(|earlier| earlier.confirmed)
                .filter(|_| own);
            self.known.insert(
                view.id,
                Known {
                    view,
                    unchanged,
                    confirmed,
                },
            );
        }
        self.listed_at = Some(now);
        self.unsure = false;
        throttled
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
                self.known
                    .entry(*id)
                    .and_modify(|known| known.confirmed = None);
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
        let write = |id, known: Option<&Known>| {
            let version = known.map(|known| known.view.version.clone());
            Change::Write(LeaseWrite {
                id,
                version,
                duration,
                throttled,
            })
        };

        let mut held = 0;
        for known in self.held(kind, scene.node) {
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
                changes.push(write(*id, Some(known)));
            }
        }
        let missing = wanted.saturating_sub(held);
        if missing == 0 {
            return false;
        }

        // Holders are counted too, as some may have numbers above a limit that was lowered.
        let limit = kind.limit(scene.config);
        let is_taken = |one: &Known| one.view.holder == scene.node || !one.is_expired();
        let taken = self
            .known
            .values()
            .filter(|one| one.view.id.kind == kind && is_taken(one));
        let available = limit.saturating_sub(taken.count() as u32).min(missing);
        // Starting at a random number keeps nodes that start together from colliding.
        let start = agenda.rng.u32(..limit);
        let ids = (start..limit)
            .chain(0..start)
            .map(|index| LeaseId { kind, index });
        let free = ids.filter(|id| !self.known.get(id).is_some_and(is_taken));
        changes.extend(
            free.take(available as usize)
                .map(|id| write(id, self.known.get(&id))),
        );
        available < missing
    }
}

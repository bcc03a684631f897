//! Follows the replacement of each pod that leaves, until it has a node or, if required, is Ready.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use super::leaving_pod::LeavingPod;
use super::replacement::{Progress, Replacement, State};
use super::search::Search;
use crate::drain::api::PendingPod;
use crate::drain::calls::{Context, poll_interval};
use crate::drain::journal::ReplacementRecord;
use crate::drain::protocol::{Answer, Call};
use crate::k8s::{Pod, Uid};
use crate::time::Uptime;

/// A controller that wants another pod has created it by then.
const TIME_TO_CREATE: Duration = Duration::from_secs(1);
/// A controller replaces a pod, and the scheduler judges that, within this time.
const TIME_TO_REPLACE: Duration = Duration::from_secs(3);
/// Keeps the polls of pods that are starting under 20 a second.
const PER_READ: Duration = Duration::from_millis(50);

/// How a replacement is looked up next.
#[derive(Clone, Copy, PartialEq)]
enum Lookup {
    ByName,
    ByList,
}

#[derive(Default)]
pub struct Replacements {
    /// They must be Ready before the drain is `Done`.
    pub are_required: bool,
    /// By the UID of the pod that left.
    entries: BTreeMap<Uid, Replacement>,
    /// By namespace.
    searches: BTreeMap<String, Search>,
    newly_moved: u32,
}

impl Replacements {
    pub fn resumed(records: Vec<ReplacementRecord>, now: Uptime) -> Self {
        let entries = records.into_iter();
        let entries = entries.filter_map(|record| Replacement::resumed(record, now));
        Self {
            entries: entries.map(|it| (it.of.uid.clone(), it)).collect(),
            ..Self::default()
        }
    }

    pub fn records(&self) -> Vec<ReplacementRecord> {
        let open = self.entries.values();
        let open = open.filter(|it| it.progress != Progress::Moved || !it.is_settled());
        open.map(Replacement::record).collect()
    }

    /// Call it in every step from the pod's deletion until its move ends.
    pub(super) fn expect(&mut self, context: &mut Context, pod: &LeavingPod, is_gone: bool) {
        let now = context.now();
        if !self.entries.contains_key(&pod.uid) {
            let Some(mut new) = Replacement::expected(pod, now) else {
                return;
            };
            // The pods of one controller are interchangeable, and so are their replacements.
            let siblings = self
                .entries
                .values()
                .filter(|it| it.owner.uid == new.owner.uid);
            new.owner.since = siblings.fold(new.owner.since, |since, it| since.min(it.owner.since));
            self.entries.insert(pod.uid.clone(), new);
        }
        let entry = self.entries.get_mut(&pod.uid);
        if let Some(it) = entry.filter(|it| is_gone && it.progress == Progress::Stopping) {
            it.progress = Progress::Transferring;
            it.polled_since = now;
            it.read.delay(context, poll_interval(Duration::ZERO));
        }
    }

    pub(super) fn of(&mut self, pod: &Uid) -> Option<&mut Replacement> {
        self.entries.get_mut(pod)
    }

    pub(super) fn handle_move_end(&mut self, pod: &LeavingPod) {
        match self.entries.get_mut(&pod.uid) {
            Some(it) if it.has_left() => {}
            Some(it) if pod.may_be_counted => it.progress = Progress::Moved,
            Some(it) => it.progress = Progress::Pending,
            None => self.newly_moved += u32::from(!pod.may_be_counted),
        }
    }

    /// For moves that are no longer followed.
    pub fn forget_moves(&mut self, is_forgotten: impl Fn(&Uid) -> bool) {
        self.entries
            .retain(|uid, it| it.has_left() || !is_forgotten(uid));
    }

    /// Looks again, and soon, for those that have no node.
    pub fn refresh(&mut self, context: &mut Context) {
        self.searches.clear();
        for it in self.entries.values_mut() {
            it.polled_since = context.now();
            it.read.delay(context, Duration::ZERO);
            if matches!(it.state, State::Missing(_) | State::GivenUp) && !self.are_required {
                it.state = State::Unknown;
            }
        }
        self.advance(context);
    }

    fn lookup(it: &Replacement, are_required: bool) -> Option<Lookup> {
        let is_counted = it.progress == Progress::Moved;
        let needs_node = !is_counted && it.node().is_none();
        if !it.is_stale && (it.is_settled() || !(needs_node || are_required)) {
            return None;
        }
        match it.pod() {
            Some(pod) if it.is_stale || pod.node.is_some() => Some(Lookup::ByName),
            None if it.owner.keeps_names => {
                (it.progress != Progress::Stopping).then_some(Lookup::ByName)
            }
            _ => Some(Lookup::ByList),
        }
    }

    pub fn handle_reply(&mut self, context: &mut Context) {
        let (now, are_required) = (context.now(), self.are_required);
        let mut missing = self.handle_read(context);
        if context.has_reply() && !self.searches.is_empty() {
            let known = self.entries.values().flat_map(|it| {
                [Some(&it.of.uid), it.pod().map(|pod| &pod.uid)]
                    .into_iter()
                    .flatten()
            });
            let taken: BTreeSet<Uid> = known.cloned().collect();
            let mut listed = by_namespace(&mut self.entries, are_required);
            for (namespace, search) in &mut self.searches {
                let wanted = listed.entry(namespace.clone()).or_default();
                missing.extend(search.handle_reply(context, wanted, &taken));
            }
        }
        for uid in missing {
            // An `OrderedReady` StatefulSet creates a pod only when those before it are Ready.
            let owner = &self.entries[&uid].owner;
            let mut siblings = self.entries.values().filter(|it| it.owner.uid == owner.uid);
            let is_held_up =
                are_required && siblings.any(|it| it.pod().is_some() && !it.is_settled());
            if let Some(it) = self.entries.get_mut(&uid) {
                it.handle_missing(now, !is_held_up);
            }
        }
    }

    /// Returns the pod whose replacement is missing, if the reply says so.
    fn handle_read(&mut self, context: &mut Context) -> Vec<Uid> {
        let now = context.now();
        let mut entries = self.entries.values_mut();
        let reply =
            entries.find_map(|it| Some((it.read.handle_reply(context)?, it.of.uid.clone())));
        let Some((Ok(Answer::Pods(pods)), uid)) = reply else {
            return Vec::new();
        };
        let entries = self.entries.values();
        let starting = entries.filter(|it| it.node().is_some() && !it.is_settled());
        let spacing = PER_READ
            * if self.are_required {
                starting.count() as u32
            } else {
                0
            };
        let Some(it) = self.entries.get_mut(&uid) else {
            return Vec::new();
        };
        let interval = poll_interval(now.since(it.polled_since));
        it.read.delay(context, interval.max(spacing));
        let is_live = |pod: &Pod| pod.uid != uid && !pod.terminating;
        let is_leaving_again = pods.iter().any(|pod| pod.uid != uid && pod.terminating);
        match pods.into_iter().find(is_live) {
            Some(pod) => it.handle_found(pod, now),
            // The next one cannot be created before this one is gone.
            None if it.owner.keeps_names && is_leaving_again => it.handle_missing(now, false),
            None if it.owner.keeps_names => return vec![uid],
            None => (it.state, it.is_stale) = (State::Unknown, false),
        }
        Vec::new()
    }

    /// Counts those that have moved, and sends the lookups that are due.
    pub fn advance(&mut self, context: &mut Context) {
        for it in self.entries.values_mut() {
            let has_left = it.has_left();
            let timeout = context.config.reattach_timeout;
            if it.node() == Some(&context.node) && has_left {
                // It has not moved. If it leaves again, it is counted then.
                (it.state, it.progress) = (State::NotExpected, Progress::Moved);
            } else if has_left && it.may_be_scaled_away() && it.has_been_missing_for(TIME_TO_CREATE)
            {
                // It has not moved, and is not pending either.
                (it.state, it.progress) = (State::NotExpected, Progress::Moved);
            } else if self.are_required && it.has_been_missing_for(timeout.0) {
                it.state = State::GivenUp;
                context.warn(format!("{}: after {timeout}, {}", it.of.name, it.reason()));
            }
            let needs_no_node = it.is_settled() && !matches!(it.state, State::GivenUp);
            if it.progress == Progress::Pending && (it.node().is_some() || needs_no_node) {
                (it.progress, it.is_stale) = (Progress::Moved, false);
                self.newly_moved += 1;
            }
            if Self::lookup(it, self.are_required) == Some(Lookup::ByName) {
                let name = it.pod().map_or(&it.of.name, |pod| &pod.name).clone();
                it.read.try_send(context, || Call::ReadPod(name));
            }
        }
        for (namespace, wanted) in by_namespace(&mut self.entries, self.are_required) {
            let search = self.searches.entry(namespace).or_default();
            search.send(context, &wanted);
        }
    }

    /// How many pods have moved since the last call.
    pub fn take_moved(&mut self) -> u32 {
        mem::take(&mut self.newly_moved)
    }

    /// Returns true once the drain may end. `since` is when its last move ended.
    pub fn wait_for_outcome(&self, context: &mut Context, since: Uptime) -> bool {
        if self.are_required {
            return self.entries.values().all(Replacement::is_settled);
        }
        self.pending_entries().all(|it| match it.state {
            State::Unknown => false,
            State::Missing(_) if it.may_be_scaled_away() => false,
            _ => it.is_unschedulable() || context.wait_until(since + TIME_TO_REPLACE),
        })
    }

    fn pending_entries(&self) -> impl Iterator<Item = &Replacement> {
        let entries = self.entries.values();
        entries.filter(|it| it.progress == Progress::Pending)
    }

    pub fn has_pending(&self) -> bool {
        self.pending_entries().next().is_some()
    }

    pub fn pending(&self) -> Vec<PendingPod> {
        sorted(self.pending_entries())
    }

    /// Those that a drain which requires them waits for, after their moves.
    fn awaited_entries(&self) -> impl Iterator<Item = &Replacement> {
        self.entries
            .values()
            .filter(|it| self.are_required && it.has_left() && !it.is_settled())
    }

    pub fn awaited(&self) -> Vec<PendingPod> {
        sorted(self.awaited_entries())
    }

    /// A required replacement has no node, or is long in getting Ready.
    pub fn is_blocked(&self, context: &Context) -> bool {
        let timeout = context.config.reattach_timeout.0;
        (self.awaited_entries())
            .any(|it| it.is_unschedulable() || it.polled_since + timeout <= context.now())
    }

    /// A required replacement waits for a node, so that draining another would only add more.
    pub fn lacks_capacity(&self) -> bool {
        self.are_required && self.entries.values().any(Replacement::is_unschedulable)
    }
}

/// Those that are looked up by a list.
fn by_namespace(
    entries: &mut BTreeMap<Uid, Replacement>,
    are_required: bool,
) -> BTreeMap<String, Vec<&mut Replacement>> {
    let mut listed = BTreeMap::<_, Vec<_>>::new();
    for it in entries.values_mut() {
        if Replacements::lookup(it, are_required) == Some(Lookup::ByList) {
            let namespace = it.of.name.namespace.clone();
            listed.entry(namespace).or_default().push(it);
        }
    }
    listed
}

fn sorted<'a>(entries: impl Iterator<Item = &'a Replacement>) -> Vec<PendingPod> {
    let mut pods: Vec<_> = entries.map(Replacement::status).collect();
    pods.sort_by(|one, other| one.pod.cmp(&other.pod));
    pods
}

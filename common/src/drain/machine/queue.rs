//! Decides which of the waiting pods may go next.

use std::collections::BTreeSet;
use std::time::Duration;

use super::open_waves::OpenWaves;
use super::refusals::{Refusals, Refused};
use crate::drain::api::{PodPhase, PodStatus};
use crate::drain::calls::{Context, RetryingCall};
use crate::drain::limits::Room;
use crate::drain::moves::Moves;
use crate::drain::plan::{Budgets, Group, Inventory, Originals, Plan};
use crate::drain::protocol::{Answer, Call};
use crate::drain::wave::Wave;
use crate::k8s::{Budget, Mount, Pod, Uid, budget_obstacle};
use crate::time::Uptime;

/// Pods that must go together are sent only on a reading of their budgets as fresh as this.
const FRESH_BUDGETS: Duration = Duration::from_millis(500);

const RETURNED: &str = "it to be moved by hand: it replaced an evicted pod in spite of the cordon";

/// A group's pods that are not on their way yet.
pub type Waiting<'a> = (&'a Group, Vec<&'a Pod>);

pub fn waiting<'a>(plan: &'a Plan, inventory: &'a Inventory, moves: &Moves) -> Vec<Waiting<'a>> {
    let moving = moves.iter().flat_map(|it| it.pods());
    let moving: BTreeSet<&Uid> = moving.map(|pod| &pod.uid).collect();
    let groups = plan.groups.iter().filter_map(|group| {
        let waiting = group.pods.iter().filter(|uid| !moving.contains(uid));
        let pods: Vec<_> = waiting.filter_map(|uid| inventory.pod(uid)).collect();
        (!pods.is_empty()).then_some((group, pods))
    });
    groups.collect()
}

/// What the groups that could go are short of.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// One could go, or has just been let go.
    pub turn: bool,
    /// One of those is not merely sent again to a budget or a webhook that has refused it.
    pub is_unblocked: bool,
    /// Moves that lack nothing but a slot of the cluster's.
    pub cluster_slots: u32,
}

#[derive(Default)]
pub struct Admitted<'a> {
    pub groups: Vec<(Wave, Vec<&'a Pod>)>,
    pub demand: Demand,
    /// Groups that wait for room on this node.
    pub backlog: u32,
}

/// The one list of the node's pods from etcd, which shows those that a lagging cache hides.
#[derive(Default)]
enum Scan {
    #[default]
    Unneeded,
    Needed(RetryingCall),
    Done,
}

#[derive(Default)]
pub struct Queue {
    pub originals: Originals,
    pub refusals: Refusals,
    waves: OpenWaves,
    budgets: Budgets,
    scan: Scan,
}

impl Queue {
    pub fn new(originals: Originals) -> Self {
        Self {
            originals,
            ..Self::default()
        }
    }

    pub fn advance_lookups(&mut self, context: &mut Context, inventory: &mut Inventory) {
        self.budgets.handle_reply(context);
        if let Scan::Needed(call) = &mut self.scan
            && let Some(Answer::Pods(pods)) = call.fetch(context, || Call::ScanPods)
        {
            inventory.add_missing(pods);
            self.scan = Scan::Done;
        }
    }

    /// Without a turn, only pods that somebody else is deleting are admitted.
    pub fn admit<'a>(
        &mut self,
        context: &mut Context,
        plan: &'a Plan,
        inventory: &'a Inventory,
        moves: &Moves,
        has_turn: bool,
        mut room: Room,
    ) -> Admitted<'a> {
        let now = context.now();
        let waiting = waiting(plan, inventory, moves);
        self.open_waves(context, &waiting, moves);
        // An earlier request may have begun these.
        let undecided = moves.iter().filter(|it| it.has_open_eviction());
        for pod in undecided.flat_map(|it| it.pods().filter_map(|pod| inventory.pod(&pod.uid))) {
            self.originals.handle_eviction(pod, inventory);
        }
        // The namespace of each eviction whose effect on budgets is open, and if it is of a group.
        let mut open: Vec<(&str, bool)> = (moves.iter().filter(|it| it.has_open_eviction()))
            .flat_map(|it| {
                it.pods()
                    .map(|pod| (&*pod.name.namespace, it.pods().count() > 1))
            })
            .collect();
        let mut polled = BTreeSet::new();
        let mut admitted = Admitted::default();

        for (group, pods) in waiting {
            // Somebody else is deleting these. Their volumes move all the same.
            let deleted: Vec<_> = pods.iter().copied().filter(|pod| pod.terminating).collect();
            if !deleted.is_empty() {
                if group.takes_slot {
                    room.take(drivers_of(&pods, inventory));
                }
                admitted.groups.push((group.wave, deleted));
                // The rest of the group follows in the next step.
                context.wait_until(now + Duration::from_millis(1));
                continue;
            }
            let is_held = pods.iter().any(|pod| self.hold(pod, now).is_some());
            if is_held || self.waves.ahead_of(group.wave).is_some() {
                let lapses = pods.iter().filter_map(|pod| pod.wishes.protected_until);
                lapses.for_each(|lapse| _ = context.wait_until(lapse));
                continue;
            }

            let namespace = pods[0].name.namespace.as_str();
            let needs_budgets = self.needs_budgets(&pods);
            if needs_budgets {
                polled.insert(namespace);
            }
            // What was read of a budget holds only while no other eviction spends it.
            let competes = |&(other, is_group): &(&str, bool)| {
                other == namespace && (needs_budgets || is_group)
            };
            let mut volumes = pods.iter().flat_map(|pod| inventory.volumes(pod));
            let is_full = group.takes_slot
                && (room.on_node == 0 || volumes.any(|(_, it)| room.for_driver(&it.driver) == 0));
            admitted.backlog += u32::from(is_full);
            if open.iter().any(competes) || !self.wait_for_retry(context, &pods) || is_full {
                continue;
            }
            admitted.demand.turn = true;
            let is_unblocked = |pod: &&Pod| self.obstacle(pod, &pods, now).is_none();
            admitted.demand.is_unblocked |= pods.iter().all(is_unblocked);
            if !has_turn || !self.wait_for_scan(context, group, &pods) {
                continue;
            }
            if group.takes_slot {
                let read_at = self.budgets.of(namespace).and_then(|it| it.read_at);
                let is_fresh =
                    pods.len() == 1 || read_at.is_some_and(|at| now < at + FRESH_BUDGETS);
                let has_slot = room.in_cluster > 0;
                room.take(drivers_of(&pods, inventory));
                if !has_slot || !is_fresh {
                    admitted.demand.cluster_slots += 1;
                    continue;
                }
            }
            (pods.iter()).for_each(|pod| self.originals.handle_eviction(pod, inventory));
            open.push((namespace, pods.len() > 1));
            admitted.groups.push((group.wave, pods));
        }
        let has_open_eviction = |namespace: &str| open.iter().any(|(it, _)| *it == namespace);
        self.budgets.poll(context, &polled, has_open_eviction);
        admitted
    }

    fn open_waves(&mut self, context: &mut Context, waiting: &[Waiting<'_>], moves: &Moves) {
        let now = context.now();
        let waiting = waiting.iter().map(|(group, pods)| {
            let is_blocked = |pod: &&Pod| {
                let is_overload =
                    self.refusals.of(&pod.uid).is_some() && !self.refusals.blocks(&pod.uid);
                !is_overload && self.obstacle(pod, pods, now).is_some()
            };
            (group.wave, pods.iter().any(is_blocked))
        });
        let moving = moves.iter().map(|it| {
            let is_resent =
                !it.is_under_way() && it.pods().all(|pod| self.refusals.blocks(&pod.uid));
            (it.wave, it.is_stuck() || is_resent)
        });
        let groups: Vec<_> = waiting.chain(moving).collect();
        self.waves.update(context, groups.into_iter());
    }

    fn hold(&self, pod: &Pod, now: Uptime) -> Option<&'static str> {
        let has_returned = self.originals.is_replacement(pod);
        pod.hold(now).or(has_returned.then_some(RETURNED))
    }

    /// A lone pod's first eviction needs no prediction: the API server's answer is as quick.
    fn needs_budgets(&self, pods: &[&Pod]) -> bool {
        pods.len() > 1 || (self.refusals.of(&pods[0].uid)).is_some_and(Refused::is_by_budget)
    }

    /// Returns true if earlier refusals and the budgets let an eviction of `pods` be sent now.
    fn wait_for_retry(&self, context: &mut Context, pods: &[&Pod]) -> bool {
        let refused = || pods.iter().filter_map(|pod| self.refusals.of(&pod.uid));
        let reading = self.budgets.of(&pods[0].name.namespace);
        let budgets = reading.and_then(|it| it.read_at.and(Some(it.budgets.as_slice())));
        let is_allowed = !self.needs_budgets(pods)
            || budgets.is_some_and(|budgets| budget_obstacle(pods, budgets).is_none());
        // A group is sent against its budget only if that is sure to refuse every pod of it.
        let refuses_all =
            |it: &Budget| it.never_allows() && pods.iter().all(|pod| it.is_spent_by(pod));
        let may_resend = pods.len() == 1 || budgets.is_some_and(|it| it.iter().any(refuses_all));
        (is_allowed || (may_resend && refused().all(|it| context.wait_until(it.resend_at))))
            && refused().all(|it| context.wait_until(it.retry_at))
    }

    /// Returns true if no pod that the watch has yet to show can be taken for a replacement of
    /// `pods` later, or has to go together with them.
    fn wait_for_scan(&mut self, context: &mut Context, group: &Group, pods: &[&Pod]) -> bool {
        let is_needed = pods.iter().any(|pod| {
            self.originals.needs_every_sibling(pod) || (group.takes_slot && may_share_volume(pod))
        });
        if is_needed && matches!(self.scan, Scan::Unneeded) {
            let mut call = RetryingCall::slow();
            call.try_send(context, || Call::ScanPods);
            self.scan = Scan::Needed(call);
        }
        !is_needed || matches!(self.scan, Scan::Done)
    }

    /// What holds `pod` back that may not pass by itself. `group` has the pods that go with it.
    fn obstacle(&self, pod: &Pod, group: &[&Pod], now: Uptime) -> Option<String> {
        if let Some(hold) = self.hold(pod, now) {
            return Some(hold.into());
        }
        if let Some(held) = group.iter().find(|other| self.hold(other, now).is_some()) {
            return Some(format!("{}, which shares its volume", held.name));
        }
        let reading = self.budgets.of(&pod.name.namespace);
        let reading = reading.filter(|_| self.needs_budgets(group));
        let predicted = reading.and_then(|it| budget_obstacle(group, &it.budgets));
        predicted.or_else(|| {
            // Once the budgets allow it, an earlier refusal of theirs no longer counts.
            let is_allowed = reading.is_some_and(|it| it.read_at.is_some());
            let refused = self.refusals.of(&pod.uid)?;
            let has_passed = match refused.is_by_budget() {
                true => is_allowed,
                false => !self.refusals.blocks(&pod.uid),
            };
            let counts = now < refused.retry_at || !has_passed;
            counts.then(|| refused.refusal.waiting_for.clone())
        })
    }

    /// `otherwise` is what a pod of an open wave waits for if nothing holds it back.
    pub fn statuses(
        &self,
        waiting: &[Waiting<'_>],
        now: Uptime,
        otherwise: &str,
    ) -> Vec<PodStatus> {
        let status = |group: &Group, pods: &[&Pod], pod: &Pod| {
            // Before the first admission, only the first wave is open.
            let first = waiting.first().map(|(first, _)| first.wave);
            let ahead = match self.waves.is_empty() {
                true => first.filter(|first| *first != group.wave),
                false => self.waves.ahead_of(group.wave),
            };
            let (phase, waiting_for) = match (ahead, self.obstacle(pod, pods, now)) {
                (Some(wave), _) => (PodPhase::Queued, format!("the wave of {wave}")),
                (None, Some(obstacle)) => (PodPhase::Blocked, obstacle),
                (None, None) => (PodPhase::Queued, otherwise.into()),
            };
            PodStatus::new(&pod.name, phase, waiting_for, phase == PodPhase::Blocked)
        };
        (waiting.iter())
            .flat_map(|(group, pods)| pods.iter().map(|pod| status(group, pods, pod)))
            .collect()
    }
}

fn drivers_of<'a>(pods: &[&'a Pod], inventory: &'a Inventory) -> BTreeSet<&'a str> {
    let volumes = pods.iter().flat_map(|pod| inventory.volumes(pod));
    volumes.map(|(_, volume)| volume.driver.as_str()).collect()
}

/// A claim from a StatefulSet's template has the name of its one pod.
fn may_share_volume(pod: &Pod) -> bool {
    pod.mounts.iter().any(|mount| match mount {
        Mount::Claim(claim) => !claim.ends_with(&pod.name.name),
        Mount::Ephemeral(_) => false,
        Mount::Disk(_) => true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drain::api::Options;
    use crate::drain::limits::{Admission, Load};
    use crate::drain::tests::rig::pod;
    use crate::k8s::Volume;

    #[test]
    fn a_driver_without_room_holds_back_no_pod_of_another() {
        let with_disk = |driver: &str, ordinal| {
            let name = format!("{driver}-{ordinal}");
            let volume = Volume {
                driver: driver.into(),
                handle: name.clone(),
                ..Volume::default()
            };
            Pod {
                mounts: vec![Mount::Disk(volume)],
                ..pod("StatefulSet", &name)
            }
        };
        let mut inventory = Inventory::default();
        let pods = (0..6).flat_map(|it| [with_disk("a", it), with_disk("b", it)]);
        inventory.replace(pods.collect());
        let plan = Plan::new(&inventory, &Options::default(), "holdfast");
        let context = &mut Context::new("here", Default::default(), 1);
        let mut room = Admission::default().room(context, &Load::default());
        room.in_cluster = 100;
        room.take(["a"]);
        let mut queue = Queue {
            scan: Scan::Done,
            ..Queue::default()
        };
        let admitted = queue.admit(context, &plan, &inventory, &Moves::default(), true, room);
        let names = admitted.groups.iter().map(|(_, pods)| &pods[0].name.name);
        assert!(names.eq(["a-0", "a-1", "a-2", "b-0", "b-1", "b-2", "b-3"]));
    }
}

//! Decides which of the waiting pods may go next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::agenda::{Agenda, Errand};
use super::budget::{Budget, budget_obstacle};
use super::call::{Answer, Call};
use super::departure::{Refusal, RefusalKind};
use super::inventory::Inventory;
use super::moves::Moves;
use super::originals::Originals;
use super::plan::{Group, Plan, Wave};
use super::pod::{Pod, Uid};
use super::status::{PodPhase, PodStatus};
use super::transfer::poll_interval;
use crate::client::retry_after;
use crate::retry::Backoff;
use crate::time::Uptime;

const SHORTEST_BUDGET_POLL: Duration = Duration::from_millis(500);
/// Pods that must go together are sent only on a reading of their budgets as fresh as this.
const FRESH_BUDGETS: Duration = Duration::from_millis(500);

const RETURNED: &str = "it to be moved by hand: it replaced an evicted pod in spite of the cordon";

struct Refused {
    refusal: Refusal,
    retry_at: Uptime,
    backoff: Backoff,
}

/// Follows one namespace's budgets: one list, however many pods they hold back.
struct BudgetWatch {
    since: Uptime,
    budgets: Vec<Budget>,
    /// `None` if an eviction may have spent them since.
    read_at: Option<Uptime>,
    errand: Errand,
}

/// Everything that waits, and everything that moves.
#[derive(Clone, Copy)]
pub struct Lineup<'a> {
    pub plan: &'a Plan,
    pub inventory: &'a Inventory,
    pub moves: &'a Moves,
}

impl<'a> Lineup<'a> {
    fn current_wave(self) -> Option<Wave> {
        let waiting = self.plan.groups.first().map(|group| group.wave);
        waiting.into_iter().chain(self.moves.earliest_wave()).min()
    }

    /// Each group that has pods which are not on their way yet, with those pods.
    fn waiting(self) -> impl Iterator<Item = (&'a Group, Vec<&'a Pod>)> {
        let moving: BTreeSet<&Uid> = self.moves.pods().collect();
        self.plan.groups.iter().filter_map(move |group| {
            let waiting = group.pods.iter().filter(|uid| !moving.contains(uid));
            let pods: Vec<_> = waiting.filter_map(|uid| self.inventory.pod(uid)).collect();
            (!pods.is_empty()).then_some((group, pods))
        })
    }
}

/// How many more volume moves may start.
#[derive(Clone, Copy)]
pub struct Room {
    pub on_node: u32,
    pub in_cluster: u32,
}

#[derive(Default)]
pub struct Admitted<'a> {
    pub groups: Vec<(Wave, Vec<&'a Pod>)>,
    /// Moves that lack nothing but a slot of the cluster's.
    pub short_of_slots: u32,
}

#[derive(Default)]
pub struct Queue {
    pub originals: Originals,
    refused: BTreeMap<Uid, Refused>,
    budgets: BTreeMap<String, BudgetWatch>,
}

impl Queue {
    pub fn refused(&mut self, agenda: &mut Agenda, pod: Uid, refusal: Refusal) {
        let fresh = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
        let mut backoff = self
            .refused
            .remove(&pod)
            .map_or(fresh, |earlier| earlier.backoff);
        let asked = retry_after(refusal.retry_after, &mut agenda.rng);
        let retry_at = agenda.now + backoff.next_wait(&mut agenda.rng).max(asked);
        self.refused.insert(
            pod,
            Refused {
                refusal,
                retry_at,
                backoff,
            },
        );
    }

    pub fn admit<'a>(
        &mut self,
        agenda: &mut Agenda,
        lineup: Lineup<'a>,
        mut room: Room,
    ) -> Admitted<'a> {
        let now = agenda.now;
        let wave = lineup.current_wave();
        let mut open_evictions: Vec<(&str, bool)> = lineup.moves.open_evictions().collect();
        let mut watched = BTreeSet::new();
        let mut admitted = Admitted::default();
        self.collect_budgets(agenda);

        for (group, pods) in lineup.waiting() {
            // Somebody else is deleting these. Their volumes move all the same.
            let leaving: Vec<_> = pods.iter().copied().filter(|pod| pod.terminating).collect();
            if !leaving.is_empty() {
                admitted.groups.push((group.wave, leaving));
                room.on_node = room.on_node.saturating_sub(group.takes_slot.into());
                room.in_cluster = room.in_cluster.saturating_sub(group.takes_slot.into());
                // The rest of the group follows in the next step.
                agenda.due(now + Duration::from_millis(1));
                continue;
            }
            if Some(group.wave) != wave || pods.iter().any(|pod| self.hold(pod, now).is_some()) {
                let lapses = pods.iter().filter_map(|pod| pod.wishes.protected_until);
                lapses.for_each(|lapse| _ = agenda.due(lapse));
                continue;
            }

            let namespace = pods[0].name.namespace.as_str();
            let together = pods.len() > 1;
            let consults_budgets = self.consults_budgets(&pods);
            if consults_budgets {
                watched.insert(namespace);
            }
            // What was read of a budget holds only while no other eviction spends it.
            let contested = |&(other, has_company): &(&str, bool)| {
                other == namespace && (consults_budgets || has_company)
            };
            let watch = self.budgets.get(namespace);
            let read_at = watch
                .filter(|watch| {
                    consults_budgets && budget_obstacle(&pods, &watch.budgets).is_none()
                })
                .and_then(|watch| watch.read_at);
            let mut retries = pods.iter().filter_map(|pod| self.refused.get(&pod.uid));
            if open_evictions.iter().any(contested)
                || (consults_budgets && read_at.is_none())
                || !retries.all(|refused| agenda.due(refused.retry_at))
            {
                continue;
            }

            if group.takes_slot {
                if room.on_node == 0 {
                    continue;
                }
                room.on_node -= 1;
                let fresh = !together || read_at.is_some_and(|at| now < at + FRESH_BUDGETS);
                let has_slot = room.in_cluster > 0;
                room.in_cluster = room.in_cluster.saturating_sub(1);
                if !has_slot || !fresh {
                    admitted.short_of_slots += 1;
                    continue;
                }
            }
            pods.iter()
                .for_each(|pod| self.originals.note(pod, lineup.inventory));
            open_evictions.push((namespace, together));
            admitted.groups.push((group.wave, pods));
        }
        self.follow_budgets(agenda, &watched, &open_evictions);
        admitted
    }

    fn hold(&self, pod: &Pod, now: Uptime) -> Option<&'static str> {
        pod.hold(now)
            .or(self.originals.is_replacement(pod).then_some(RETURNED))
    }

    /// A lone pod's first eviction needs no forecast: the API server's answer is as quick.
    fn consults_budgets(&self, pods: &[&Pod]) -> bool {
        let kind = self
            .refused
            .get(&pods[0].uid)
            .map(|refused| refused.refusal.kind);
        pods.len() > 1
            || matches!(
                kind,
                Some(RefusalKind::Budget | RefusalKind::OverlappingBudgets)
            )
    }

    fn collect_budgets(&mut self, agenda: &mut Agenda) {
        for watch in self.budgets.values_mut() {
            if let Some(Ok(Answer::Budgets(budgets))) = watch.errand.reply(agenda) {
                watch.budgets = budgets;
                watch.read_at = Some(agenda.now);
                let interval = poll_interval(agenda.now.since(watch.since));
                watch
                    .errand
                    .rest(agenda, interval.max(SHORTEST_BUDGET_POLL));
            }
        }
    }

    fn follow_budgets(
        &mut self,
        agenda: &mut Agenda,
        namespaces: &BTreeSet<&str>,
        open_evictions: &[(&str, bool)],
    ) {
        self.budgets
            .retain(|namespace, _| namespaces.contains(namespace.as_str()));
        for &namespace in namespaces {
            let watch = self
                .budgets
                .entry(namespace.into())
                .or_insert_with(|| BudgetWatch {
                    since: agenda.now,
                    budgets: Vec::new(),
                    read_at: None,
                    errand: Errand::default(),
                });
            if open_evictions.iter().any(|(other, _)| *other == namespace) {
                watch.since = agenda.now;
                watch.read_at = None;
                watch.errand = Errand::default();
            } else if watch.errand.is_ready(agenda) {
                watch.errand.send(
                    agenda,
                    Call::ListBudgets {
                        namespace: namespace.into(),
                    },
                );
            }
        }
    }

    /// `otherwise` is what a pod of the current wave waits for if nothing holds it back.
    pub fn statuses(&self, lineup: Lineup<'_>, now: Uptime, otherwise: &str) -> Vec<PodStatus> {
        let wave = lineup.current_wave();
        let mut statuses = Vec::new();
        for (group, pods) in lineup.waiting() {
            let watch = self.budgets.get(&pods[0].name.namespace);
            let budget = watch
                .filter(|_| self.consults_budgets(&pods))
                .and_then(|watch| budget_obstacle(&pods, &watch.budgets));
            let held_mate = pods.iter().find(|pod| self.hold(pod, now).is_some());
            for pod in &pods {
                // Once the budgets allow it, an earlier refusal of theirs is history.
                let forecast = watch.is_some_and(|watch| watch.read_at.is_some());
                let refused = self.refused.get(&pod.uid).filter(|refused| {
                    now < refused.retry_at || !(forecast && self.consults_budgets(&[pod]))
                });
                let obstacle = (self.hold(pod, now).map(str::to_owned))
                    .or_else(|| {
                        held_mate.map(|mate| format!("{}, which shares its volume", mate.name))
                    })
                    .or_else(|| budget.clone())
                    .or_else(|| refused.map(|refused| refused.refusal.waiting_for.clone()));
                statuses.push(match (obstacle, wave) {
                    (_, Some(wave)) if wave != group.wave => {
                        let waiting_for = format!("the wave of {wave}");
                        PodStatus::new(&pod.name, PodPhase::Queued, waiting_for, false)
                    }
                    (Some(obstacle), _) => {
                        PodStatus::new(&pod.name, PodPhase::Blocked, obstacle, true)
                    }
                    (None, _) => PodStatus::new(&pod.name, PodPhase::Queued, otherwise, false),
                });
            }
        }
        statuses
    }
}

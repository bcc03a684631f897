//! Puts the machine's state into words, and decides when the Node hears of it.

use std::time::Duration;

use super::Drain;
use crate::drain::call::{Action, Notice};
use crate::drain::job::Job;
use crate::drain::leases::LeaseKind;
use crate::drain::plan::Stay;
use crate::drain::queue::Lineup;
use crate::drain::status::{DrainPhase, DrainStatus, PodPhase, PodStatus, Slots, listed};
use crate::time::{Span, Uptime};

const SHORTEST_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_INTERVAL: Duration = Duration::from_secs(30);
/// A budget holds pods back for a moment in every healthy drain.
const BLOCKED_FOR_LONG: Duration = Duration::from_secs(30);

/// The annotation changes at once with the phase, and otherwise the more rarely the older the drain.
#[derive(Default)]
pub struct Publisher {
    first: Option<Uptime>,
    next: Uptime,
    phase: DrainPhase,
    text: Option<String>,
    /// Since when the drain has been blocked with this many pods moved.
    blocked: Option<(u32, Uptime)>,
    told_of_block: bool,
    /// The annotation already says that other nodes have the turns.
    settled_in_line: bool,
    /// How many of this step's actions were searched for warnings.
    actions_read: usize,
}

impl Drain {
    /// `None` on an idle node.
    pub fn status(&self) -> Option<DrainStatus> {
        if let Some(outcome) = self.job.as_ref().and_then(|job| job.outcome.as_ref()) {
            return Some(outcome.clone());
        }
        if self.job.is_none() && self.moves.is_empty() {
            return None;
        }
        let now = self.agenda.now;
        let limit = self.config.parallel_eviction_limit.get();
        let pods = self.pod_statuses();
        let job = self.job.as_ref();
        let check = job.and_then(|job| job.check.as_ref());
        let blocked = pods.iter().any(|pod| pod.blocked)
            || self.agenda.troubles().next().is_some()
            || check.is_some_and(|check| check.is_stuck(now, self.config.detach_timeout.0));
        Some(DrainStatus {
            request: job.map(|job| job.request.id.clone()).unwrap_or_default(),
            phase: job.map_or(DrainPhase::Cancelled, Job::phase),
            message: self.message(&pods, |pod| pod.blocked),
            blocked,
            moved: job.map_or(0, |job| job.moved),
            remaining: pods.len() as u32,
            staying: job.map_or(0, |job| job.plan.staying.len() as u32),
            slots: Slots {
                held: self.slots_held(),
                allowed: self.window.size(limit),
                limit,
            },
            pods,
            warnings: job.map(|job| job.warnings.clone()).unwrap_or_default(),
            minutes: job
                .and_then(|job| job.started)
                .map_or(0, |at| now.since(at).as_secs() / 60),
            ..DrainStatus::default()
        })
    }

    fn pod_statuses(&self) -> Vec<PodStatus> {
        let mut pods: Vec<_> = self.moves.statuses().collect();
        if let (Some(job), Some(inventory)) = (&self.job, &self.inventory) {
            let lineup = Lineup {
                plan: &job.plan,
                inventory,
                moves: &self.moves,
            };
            let otherwise = if job.cordoned_at.is_some() {
                "a slot"
            } else {
                "the node's turn"
            };
            pods.extend(job.queue.statuses(lineup, self.agenda.now, otherwise));
        }
        pods
    }

    /// What holds the drain up: whoever has a resource, never those who queue for it.
    pub(super) fn blockers(&self) -> String {
        self.message(&self.pod_statuses(), |pod| pod.phase != PodPhase::Queued)
    }

    /// Spells out what the `detailed` pods wait for, and only names other holders of slots.
    fn message(&self, pods: &[PodStatus], detailed: impl Fn(&PodStatus) -> bool) -> String {
        let mut parts: Vec<_> = self.agenda.troubles().collect();
        let job = self.job.as_ref();
        if job.is_some_and(|job| !job.was_planned()) {
            parts.push("reading the node's pods".into());
        } else if self.safely_held(LeaseKind::Turn) == 0 {
            parts.push(self.held_by("a turn among maxDrainingNodes", LeaseKind::Turn));
        } else if self.short_of_slots > 0 {
            parts.push(self.held_by("a slot of clusterEvictionLimit", LeaseKind::Slot));
        }
        let (detailed, others): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| detailed(pod));
        parts.extend(
            detailed
                .iter()
                .map(|pod| format!("{} waits for {}", pod.pod, pod.waiting_for)),
        );
        let holders = others
            .iter()
            .filter(|pod| pod.holds_slot)
            .map(|pod| pod.pod.clone());
        let holders: Vec<_> = holders.collect();
        if !holders.is_empty() {
            parts.push(format!("slots held by {}", listed(&holders, ", ")));
        }
        if self.forgotten_slots() > 0 {
            parts.push("slots held by moves that were lost with the journal".into());
        }
        let pause = self.window.paused_until.since(self.agenda.now);
        if !pause.is_zero() {
            parts.push(format!("sparing the cloud for {}", Span::rounded(pause)));
        }
        let check = job.and_then(|job| job.check.as_ref());
        let awaited = check.into_iter().flat_map(|check| check.waiting_for());
        parts.extend(awaited.map(|awaited| format!("waiting for {awaited}")));
        if parts.is_empty() {
            let evicting = others.iter().any(|pod| pod.phase != PodPhase::Queued);
            let fallback = if evicting {
                "waiting for pods to stop"
            } else if self.node.view.unschedulable {
                "preparing the next evictions"
            } else {
                "cordoning the node"
            };
            return fallback.into();
        }
        listed(&parts, "; ")
    }

    fn held_by(&self, what: &str, kind: LeaseKind) -> String {
        match self
            .leases
            .ledger
            .other_holders(kind, &self.name)
            .as_slice()
        {
            [] => format!("taking {what}"),
            holders => format!("waiting for {what}, held by {}", listed(holders, ", ")),
        }
    }

    pub(super) fn summary(&self) -> String {
        let Some(job) = &self.job else {
            return String::new();
        };
        let staying = &job.plan.staying;
        let by_choice = staying
            .iter()
            .filter(|(_, why)| matches!(why, Stay::Skipped | Stay::NotSelected));
        let summary = format!("{} moved, {} staying", job.moved, staying.len());
        match by_choice.count() {
            0 => summary,
            count => format!("{summary}, of which {count} skipped or not selected"),
        }
    }

    pub(super) fn note_warnings(&mut self) {
        let unread = self.agenda.actions.iter().skip(self.publisher.actions_read);
        for action in unread {
            if let (Action::Notice(Notice::Warning(warning)), Some(job)) = (action, &mut self.job) {
                job.warn(warning);
            }
        }
        self.publisher.actions_read = self.agenda.actions.len();
    }

    pub(super) fn publish(&mut self) {
        self.note_warnings();
        self.publisher.actions_read = 0;
        match &self.job {
            // With the drain switched off, the agent has no right to its Node.
            None if !self.config.enabled => return,
            None => {}
            Some(job) => {
                let now = self.agenda.now;
                let first = *self.publisher.first.get_or_insert(now);
                let is_news = job.phase() != self.publisher.phase;
                let active = job.is_active();
                // Most drains get their turn at once, which spares the write that says "Waiting".
                let next = self.publisher.next.max(first + SHORTEST_INTERVAL / 2);
                if is_news || (active && self.agenda.due(next)) {
                    let interval = now.since(first) / 30;
                    self.publisher.next = now + interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
                    self.redraft();
                    if active {
                        self.agenda.due(self.publisher.next);
                    }
                }
                if self.publisher.text.is_none() {
                    return;
                }
            }
        }
        let cordon = self.wanted_cordon();
        self.node
            .pursue(&mut self.agenda, cordon, self.publisher.text.as_deref());
    }

    fn redraft(&mut self) {
        let Some(mut status) = self.status() else {
            return;
        };
        let (publisher, now) = (&mut self.publisher, self.agenda.now);
        let earlier = publisher
            .blocked
            .filter(|(moved, _)| *moved == status.moved);
        publisher.blocked = status
            .blocked
            .then(|| earlier.unwrap_or((status.moved, now)));
        let for_long = publisher
            .blocked
            .is_some_and(|(_, since)| since + BLOCKED_FOR_LONG <= now);
        if for_long && !publisher.told_of_block {
            self.agenda.notify(Notice::Blocked(status.message.clone()));
        }
        publisher.told_of_block = for_long;

        // A fleet that waits for turns must not rewrite its Nodes whenever a turn changes hands.
        if status.phase == DrainPhase::Waiting && !status.blocked {
            if publisher.settled_in_line {
                return;
            }
            publisher.settled_in_line = !self
                .leases
                .ledger
                .other_holders(LeaseKind::Turn, &self.name)
                .is_empty();
            status.pods.clear();
        } else {
            publisher.settled_in_line = false;
        }
        publisher.phase = status.phase;
        publisher.text = Some(status.to_annotation());
    }
}

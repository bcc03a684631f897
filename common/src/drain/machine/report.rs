//! Puts the machine's state into words. Nothing here changes it.

use std::time::Duration;

use super::phase::Phase;
use super::queue::waiting;
use super::run::DrainRun;
use super::workload::Workload;
use crate::drain::api::{
    DrainPhase, DrainStatus, Keepalive, LeaseKind, PendingPod, PodPhase, PodStatus, listed,
};
use crate::drain::calls::Context;
use crate::drain::plan::Stay;
use crate::text::clipped;
use crate::time::{Span, Uptime};

const MIN_KEEPALIVE: Duration = Duration::from_secs(5);
/// Each keepalive is a write to the Node, and a whole fleet can be waiting for a turn.
const MAX_KEEPALIVE: Duration = Duration::from_secs(120);

pub struct Report<'a> {
    pub context: &'a Context,
    pub run: Option<&'a DrainRun>,
    pub workload: &'a Workload,
}

impl Report<'_> {
    /// `None` on an idle node.
    pub fn status(&self) -> Option<DrainStatus> {
        let Self {
            context,
            run,
            workload,
        } = *self;
        if let Some(outcome) = run.and_then(DrainRun::outcome) {
            return Some(outcome.clone());
        }
        if run.is_none() && workload.moves.is_empty() {
            return None;
        }
        let pods = self.pods();
        let pending_pods = workload.replacements.pending();
        let started = run.and_then(|run| run.started);
        Some(DrainStatus {
            request: run.map(|run| run.request.id.clone()).unwrap_or_default(),
            phase: run.map_or(DrainPhase::Cancelled, DrainRun::reported_phase),
            message: self.message(&pods, |pod| pod.blocked),
            blocked: pods.iter().any(|pod| pod.blocked) || self.is_blocked(),
            moved: run.map_or(0, |run| run.moved),
            pending: pending_pods.len() as u32,
            remaining: pods.len() as u32,
            staying: run.map_or(0, |run| run.plan.staying.len() as u32),
            slots: workload.slots(context),
            drivers: workload.admission.explain(context),
            pods,
            pending_pods,
            warnings: context.warnings.clone(),
            minutes: started.map_or(0, |at| context.now().since(at).as_secs() / 60),
            keepalive: self.keepalive(),
        })
    }

    pub fn keepalive(&self) -> Option<Keepalive> {
        let run = self.run.filter(|run| run.is_active())?;
        let half_timeout = run.timeout(self.context).map(|timeout| timeout.0 / 2);
        let interval = half_timeout.unwrap_or(MAX_KEEPALIVE);
        let seconds = interval.clamp(MIN_KEEPALIVE, MAX_KEEPALIVE).as_secs();
        Some(Keepalive {
            count: self.context.now().since(Uptime::ZERO).as_secs() / seconds,
            seconds: seconds as u32,
        })
    }

    /// By something other than a pod on the node.
    fn is_blocked(&self) -> bool {
        let Self {
            context,
            run,
            workload,
        } = *self;
        context.failing().next().is_some()
            || workload.replacements.is_blocked(context)
            || run.is_some_and(|run| run.activity.is_starved(context))
            || run.is_some_and(
                |run| matches!(&run.phase, Phase::Verifying(it) if it.is_stuck(context)),
            )
    }

    fn pods(&self) -> Vec<PodStatus> {
        let Self {
            context,
            run,
            workload,
        } = *self;
        let mut pods: Vec<_> = workload.moves.statuses().collect();
        if let (Some(run), Some(inventory)) = (run, &workload.inventory) {
            run.queue.refusals.mark_resent(&workload.moves, &mut pods);
            let has_turn = run.phase.has_cordoned() && workload.admission.has_turn(context);
            let otherwise = if has_turn {
                "a slot"
            } else {
                "the node's turn"
            };
            let waiting = waiting(&run.plan, inventory, &workload.moves);
            pods.extend(run.queue.statuses(&waiting, context.now(), otherwise));
        }
        pods
    }

    /// What holds the drain up: whoever has a resource, or else those who queue for it.
    pub fn blockers(&self) -> String {
        let (pods, admission) = (self.pods(), &self.workload.admission);
        let is_active = |pod: &PodStatus| pod.phase != PodPhase::Queued;
        let holders = admission.other_holders(self.context, LeaseKind::Slot);
        let is_free = holders.is_empty() && !pods.iter().any(is_active);
        self.message(&pods, |pod| is_free || is_active(pod))
    }

    /// Spells out what the `detailed` pods wait for, and only names other holders of slots.
    fn message(&self, pods: &[PodStatus], detailed: impl Fn(&PodStatus) -> bool) -> String {
        let Self {
            context,
            run,
            workload,
        } = *self;
        let mut parts: Vec<_> = context.failing().map(ToString::to_string).collect();
        parts.extend(run.and_then(|run| self.awaited_lease(run)));
        let (detailed, others): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| detailed(pod));
        let waits = |pod: &&PodStatus| format!("{} waits for {}", pod.pod, pod.waiting_for);
        parts.extend(detailed.iter().map(waits));
        let holders = others.iter().filter(|pod| pod.holds_slot);
        let holders: Vec<_> = holders.map(|pod| pod.pod.clone()).collect();
        if !holders.is_empty() {
            parts.push(format!("slots held by {}", listed(&holders, ", ")));
        }
        if workload.admission.forgotten_slots(context) > 0 {
            parts.push("slots held by moves that were lost with the journal".into());
        }
        let pause = Span::rounded(workload.admission.pause(context));
        if !workload.admission.pause(context).is_zero() {
            parts.push(format!("paused: the cloud is throttling (for {pause})"));
        }
        let awaited = workload.replacements.awaited();
        if !awaited.is_empty() {
            parts.push(format!(
                "waiting for the replacements of {}",
                by_reason(&awaited)
            ));
        }
        let phase = run.map(|run| &run.phase);
        if let Some(Phase::Verifying(check)) = phase {
            let awaited = check.waiting_for().into_iter();
            parts.extend(awaited.map(|awaited| format!("waiting for {awaited}")));
        }
        if !parts.is_empty() {
            return listed(&parts, "; ");
        }
        match phase {
            _ if others.iter().any(|pod| pod.phase != PodPhase::Queued) => {
                "waiting for pods to stop"
            }
            Some(Phase::Cordoning) => "cordoning the node",
            Some(Phase::AwaitingReplacements { .. }) => "looking up the replacements",
            _ => "preparing the next evictions",
        }
        .into()
    }

    fn awaited_lease(&self, run: &DrainRun) -> Option<String> {
        let admission = &self.workload.admission;
        let needs_turn = run.demand.turn || run.phase.is_before_evictions();
        let (what, kind) = if !run.is_planned() {
            return Some("reading the node's pods".into());
        } else if needs_turn && !admission.has_turn(self.context) {
            ("a turn among maxDrainingNodes", LeaseKind::Turn)
        } else if run.demand.cluster_slots > 0 {
            ("a slot of clusterEvictionLimit", LeaseKind::Slot)
        } else {
            return None;
        };
        Some(
            match admission.other_holders(self.context, kind).as_slice() {
                [] => format!("taking {what}"),
                holders => format!("waiting for {what}, held by {}", listed(holders, ", ")),
            },
        )
    }

    /// The message of `Done`.
    pub fn summary(&self, run: &DrainRun, still_attached: &[String]) -> String {
        let staying = &run.plan.staying;
        let mut summary = format!("{} moved, {} staying", run.moved, staying.len());
        let by_choice = staying.iter();
        let by_choice =
            by_choice.filter(|(_, why)| matches!(why, Stay::Skipped | Stay::NotSelected));
        if let count @ 1.. = by_choice.count() {
            summary += &format!(", of which {count} skipped or not selected");
        }
        let overdue = self.workload.inventory.iter().flat_map(|inventory| {
            let pods = inventory
                .pods()
                .filter(|pod| inventory.is_overdue(&pod.uid));
            pods.map(|pod| pod.name.to_string())
        });
        let mut overdue: Vec<_> = overdue.collect();
        if !overdue.is_empty() {
            overdue.sort();
            summary += &format!("; still terminating: {}", listed(&overdue, ", "));
        }
        let pending = self.workload.replacements.pending();
        if !pending.is_empty() {
            summary += &format!("; {} pending: {}", pending.len(), by_reason(&pending));
        }
        if !still_attached.is_empty() {
            summary += &format!("; still attached: {}", listed(still_attached, ", "));
        }
        summary
    }
}

/// Names the pods, and gives each reason once.
fn by_reason(pods: &[PendingPod]) -> String {
    let mut reasons: Vec<(&str, Vec<String>)> = Vec::new();
    for PendingPod { pod, reason } in pods {
        match reasons.iter_mut().find(|(known, _)| known == reason) {
            Some((_, pods)) => pods.push(pod.clone()),
            None => reasons.push((reason, vec![pod.clone()])),
        }
    }
    let parts = reasons.iter();
    let parts = parts.map(|(reason, pods)| format!("{} ({reason})", listed(pods, ", ")));
    clipped(&listed(&parts.collect::<Vec<_>>(), ", "), 700)
}

//! One request, from its arrival to its outcome.

use std::mem;
use std::time::Duration;

use jiff::Timestamp;

use super::activity::Activity;
use super::final_check::FinalCheck;
use super::phase::{Outcome, Phase};
use super::queue::{Demand, Queue};
use super::workload::Workload;
use crate::drain::api::{
    CordonChange, DrainPhase, DrainStatus, NodeView, Options, Request, listed,
};
use crate::drain::calls::Context;
use crate::drain::journal::RunRecord;
use crate::drain::moves::{LeavingPod, Move, Permission};
use crate::drain::plan::{Inventory, Originals, Plan};
use crate::drain::protocol::Notice;
use crate::k8s::Pod;
use crate::time::{Span, Uptime};

/// Time for the scheduler to see the cordon, so that it sends no replacement back.
const CORDON_SETTLES: Duration = Duration::from_millis(300);
/// Rights that were just granted have reached every API server by then.
const MAX_FORBIDDEN: Duration = Duration::from_secs(30);

pub struct DrainRun {
    pub request: Request,
    pub phase: Phase,
    created: Uptime,
    /// When the timeout began to run: at the node's first turn, plus the time in line since.
    pub started: Option<Uptime>,
    /// The latest step, if the node gave up its turn and lacks nothing but the next one.
    in_line_at: Option<Uptime>,
    pub moved: u32,
    /// It began with the count of an earlier run, whose pods a lagging cache can still show.
    continues_a_count: bool,
    /// The run only checks an earlier `Done`, until it finds a pod that has to leave.
    pub was_done: bool,
    /// Tells the present cordon from a later one.
    cordoned_at: Option<Timestamp>,
    pub plan: Plan,
    /// The inventory's revision that the plan was made from.
    planned: Option<u64>,
    pub queue: Queue,
    pub demand: Demand,
    pub activity: Activity,
}

impl DrainRun {
    /// `earlier` is the progress of a drain that this one continues.
    pub fn new(request: Request, earlier: RunRecord, now: Uptime) -> Self {
        let is_same = earlier.request == request.id;
        let was_done = is_same && earlier.was_done;
        let started = earlier
            .started
            .filter(|_| is_same)
            .or(was_done.then_some(now));
        let phase = match (started, earlier.cordoned) {
            (Some(_), true) => Phase::Evicting {
                not_before: now + CORDON_SETTLES,
            },
            (_, cordoned) => Phase::Waiting { cordoned },
        };
        Self {
            request,
            phase,
            created: now,
            started,
            in_line_at: None,
            moved: earlier.moved,
            continues_a_count: earlier.moved > 0,
            was_done,
            cordoned_at: None,
            plan: Plan::default(),
            planned: None,
            queue: Queue::new(Originals(earlier.originals)),
            demand: Demand::default(),
            activity: Activity::default(),
        }
    }

    /// A run that checks whether `done` still holds.
    pub fn recheck(request: Request, done: &DrainStatus, now: Uptime) -> Self {
        let earlier = RunRecord {
            request: request.id.clone(),
            cordoned: true,
            moved: done.moved,
            was_done: true,
            ..RunRecord::default()
        };
        Self::new(request, earlier, now)
    }

    pub fn record(&self) -> RunRecord {
        RunRecord {
            request: self.request.id.clone(),
            started: self.started,
            cordoned: self.phase.has_cordoned(),
            moved: self.moved,
            originals: self.queue.originals.0.clone(),
            was_done: self.was_done,
        }
    }

    pub fn outcome(&self) -> Option<&DrainStatus> {
        match &self.phase {
            Phase::Ended(status) => Some(status),
            _ => None,
        }
    }

    pub fn is_active(&self) -> bool {
        self.outcome().is_none()
    }

    pub fn is_planned(&self) -> bool {
        self.planned.is_some()
    }

    pub fn reported_phase(&self) -> DrainPhase {
        match &self.phase {
            Phase::Waiting { .. } if self.started.is_none() => DrainPhase::Waiting,
            Phase::Evicting { .. } if self.was_done => DrainPhase::Verifying,
            Phase::Waiting { .. } | Phase::Cordoning | Phase::Evicting { .. } => {
                DrainPhase::Draining
            }
            Phase::AwaitingReplacements { .. } | Phase::Verifying(_) => DrainPhase::Verifying,
            Phase::Ended(status) => status.phase,
        }
    }

    /// `None` once the run has ended.
    pub fn options(&self) -> Option<&Options> {
        (self.request.options.as_ref().ok()).filter(|_| self.is_active())
    }

    pub fn timeout(&self, context: &Context) -> Option<Span> {
        let timeout = self.options()?.timeout.unwrap_or(context.config.timeout);
        (!timeout.0.is_zero()).then_some(timeout)
    }

    pub fn requires_replacements(&self, context: &Context) -> bool {
        let by_config = context.config.require_replacements;
        (self.options()).is_some_and(|options| options.require_replacements || by_config)
    }

    pub fn wanted_cordon(&self) -> Option<CordonChange> {
        matches!(self.phase, Phase::Cordoning).then_some(CordonChange::Set)
    }

    /// Evictions need a request, a turn and a cordon.
    pub fn permission(&self, context: &Context, node: &NodeView, has_turn: bool) -> Permission {
        let may_evict =
            has_turn && self.phase.has_cordoned() && node.unschedulable && context.config.enabled;
        match self.options() {
            Some(&Options { grace_period, .. }) if may_evict => Permission::Evict { grace_period },
            _ => Permission::Withdraw,
        }
    }

    /// Returns true if the run has no use for a turn: it may yet be refused, or can move nothing.
    pub fn wait_for_turn_release(&self, context: &mut Context, workload: &Workload) -> bool {
        match self.phase {
            Phase::Waiting { cordoned } => !(cordoned || self.is_planned()),
            Phase::Cordoning => false,
            Phase::Ended(_) => true,
            _ if self.demand.turn || workload.replacements.lacks_capacity() => false,
            _ => {
                !workload.admission.is_named_in_turn(context)
                    || self.activity.wait_until_idle(context)
            }
        }
    }

    /// If the node was uncordoned and cordoned again unseen, pods may have landed on it.
    pub fn handle_node(&mut self, node: &NodeView, now: Uptime) {
        let Some(cordoned_at) = node.cordoned_at else {
            return;
        };
        if self
            .cordoned_at
            .replace(cordoned_at)
            .is_none_or(|it| it == cordoned_at)
        {
            return;
        }
        match &self.phase {
            Phase::Verifying(_) => self.phase = Phase::Verifying(FinalCheck::new()),
            Phase::Ended(status) if status.phase == DrainPhase::Done => {
                *self = Self::recheck(self.request.clone(), status, now);
                self.cordoned_at = Some(cordoned_at);
            }
            _ => {}
        }
    }

    /// `namespace` is Holdfast's own.
    pub fn advance(
        &mut self,
        context: &mut Context,
        node: &NodeView,
        workload: &mut Workload,
        namespace: &str,
    ) -> Option<Outcome> {
        if self.phase.has_cordoned() && !node.unschedulable {
            return Some(match self.was_done || !self.is_active() {
                true => Outcome::GivenBack,
                false => Outcome::Failed("somebody uncordoned the node".into()),
            });
        }
        let inventory = workload.inventory.as_mut().filter(|_| self.is_active())?;
        self.queue.advance_lookups(context, inventory);
        let is_planned = self.replan(context, inventory, namespace);
        if let Some(reason) = self.reason_to_fail(context, inventory) {
            return Some(Outcome::Failed(reason));
        }
        self.skip_time_in_line(context, workload);
        if let Some(timeout) = self.timeout(context) {
            let since = self
                .started
                .or((!self.is_planned()).then_some(self.created));
            if since.is_some_and(|since| context.wait_until(since + timeout.0)) {
                return Some(Outcome::TimedOut(timeout));
            }
        }
        self.begin(context, node, workload);
        let outcome = is_planned.then(|| self.empty_node(context, node, workload));
        (self.activity).update(context, &self.phase, self.demand, workload);
        outcome.flatten()
    }

    /// Returns whether the plan is up to date.
    fn replan(&mut self, context: &mut Context, inventory: &Inventory, namespace: &str) -> bool {
        if let Some(cordoned_at) = self.cordoned_at
            && self.planned != inventory.complete_revision()
        {
            self.queue.originals.add_older_than(cordoned_at, inventory);
        }
        let (Some(revision), Some(options)) = (inventory.complete_revision(), self.options())
        else {
            return false;
        };
        if self.planned != Some(revision) {
            // kubectl evicts such a pod once, and its controller then puts the next one here.
            let is_daemon = |pod: &Pod| {
                pod.has_foreign_daemon_set()
                    && (self.was_done || self.queue.originals.follows_an_eviction(pod))
            };
            self.plan = Plan::with_daemons(inventory, options, namespace, is_daemon);
            if self.planned.replace(revision).is_none() && !self.was_done {
                for pod in inventory.pods() {
                    for ignored in &pod.wishes.ignored {
                        context.warn(format!("{}: {ignored}", pod.name));
                    }
                }
            }
        }
        true
    }

    fn reason_to_fail(&self, context: &Context, inventory: &Inventory) -> Option<String> {
        if let Err(reason) = &self.request.options {
            return Some(reason.clone());
        }
        if !context.config.enabled {
            return Some("drain.enabled was set to false".into());
        }
        let mut objections: Vec<_> = (self.plan.objections.iter())
            .filter_map(|(uid, why)| Some(format!("{} {why}", inventory.pod(uid)?.name)))
            .collect();
        if !objections.is_empty() {
            objections.sort();
            return Some(listed(&objections, "; "));
        }
        // The timeout has not begun to run, and the wait for a turn has no limit.
        let mut failing = context.failing().filter(|_| self.started.is_none());
        let lasting = failing.find(|it| {
            let lasted = context.now().since(it.since.max(self.created));
            let timeout = self.timeout(context);
            (it.error.code == Some(403) && lasted >= MAX_FORBIDDEN)
                || timeout.is_some_and(|timeout| lasted >= timeout.0)
        });
        lasting.map(ToString::to_string)
    }

    /// The wait for a later turn has no limit either, or other nodes' troubles would fail this one.
    fn skip_time_in_line(&mut self, context: &Context, workload: &mut Workload) {
        let (now, admission) = (context.now(), &workload.admission);
        let is_in_line = (self.demand.is_unblocked || self.phase.is_before_evictions())
            && !admission.is_named_in_turn(context)
            && context.failing().next().is_none();
        let earlier = mem::replace(&mut self.in_line_at, is_in_line.then_some(now));
        if let (Some(started), Some(earlier)) = (&mut self.started, earlier) {
            *started += now.since(earlier);
            if !is_in_line {
                workload.journal.touch();
            }
        }
    }

    /// Takes the run through `Waiting` and `Cordoning`.
    fn begin(&mut self, context: &mut Context, node: &NodeView, workload: &mut Workload) {
        let now = context.now();
        let has_turn = workload.admission.has_turn(context);
        if has_turn && matches!(self.phase, Phase::Waiting { .. }) {
            self.phase = Phase::Cordoning;
            if self.started.is_none() {
                self.announce(context);
            }
            workload.journal.touch();
        }
        if has_turn && node.unschedulable && matches!(self.phase, Phase::Cordoning) {
            let not_before = now + CORDON_SETTLES;
            self.phase = Phase::Evicting { not_before };
            self.activity = Activity::default();
            workload.journal.touch();
        }
    }

    fn announce(&mut self, context: &mut Context) {
        self.started = Some(context.now());
        if let Some(timeout) = self.timeout(context) {
            context.wait_until(context.now() + timeout.0);
        }
        let request = self.request.id.clone();
        context.notify(Notice::Started { request });
    }

    /// Takes the run from `Evicting` to `Done`, or back if a pod turns up. The plan is up to date.
    fn empty_node(
        &mut self,
        context: &mut Context,
        node: &NodeView,
        workload: &mut Workload,
    ) -> Option<Outcome> {
        let now = context.now();
        self.demand = Demand::default();
        match self.phase {
            Phase::Waiting { .. } | Phase::Cordoning => return None,
            Phase::Evicting { not_before } if !context.wait_until(not_before) => return None,
            _ => {}
        }
        if !self.plan.groups.is_empty() || !workload.moves.is_empty() {
            self.phase = Phase::Evicting { not_before: now };
            if self.was_done {
                self.was_done = false;
                self.announce(context);
                workload.journal.touch();
            }
            self.start_moves(context, node, workload);
            return None;
        }
        if let Phase::Evicting { .. } = self.phase {
            self.phase = Phase::AwaitingReplacements { since: now };
            workload.replacements.refresh(context);
        }
        if let Phase::AwaitingReplacements { since } = self.phase
            && workload.replacements.wait_for_outcome(context, since)
        {
            self.phase = Phase::Verifying(FinalCheck::new());
        }
        let (Phase::Verifying(check), Some(inventory)) = (&mut self.phase, &mut workload.inventory)
        else {
            return None;
        };
        let still_attached = check.advance(context, inventory)?;
        if workload.replacements.awaited().is_empty() {
            return Some(Outcome::Done { still_attached });
        }
        // They have become required since the check began.
        self.phase = Phase::AwaitingReplacements { since: now };
        None
    }

    fn start_moves(&mut self, context: &mut Context, node: &NodeView, workload: &mut Workload) {
        let Workload {
            inventory: Some(inventory),
            moves,
            admission,
            journal,
            backlog,
            ..
        } = workload
        else {
            return;
        };
        let has_turn = admission.has_turn(context);
        let room = admission.room(context, &moves.load(context.now()));
        let admitted = self
            .queue
            .admit(context, &self.plan, inventory, moves, has_turn, room);
        self.demand = admitted.demand;
        *backlog = admitted.backlog;
        for (wave, pods) in admitted.groups {
            let leaving = |pod| LeavingPod {
                may_be_counted: self.continues_a_count,
                ..LeavingPod::new(pod, inventory, node.cordoned_at)
            };
            let pods = pods.into_iter().map(leaving).collect();
            moves.push(Move::new(wave, pods, journal.touch(), context.now()));
        }
    }
}

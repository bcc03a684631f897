//! The drain's state machine, which ties the parts together.

use std::mem;

use super::handover::{adopted, continued, is_cordoned_anew, is_outdated};
use super::own_node::{OwnNode, WantedNode};
use super::phase::{Outcome, Phase};
use super::publisher::Publisher;
use super::report::Report;
use super::run::DrainRun;
use super::workload::Workload;
use crate::config::DrainConfig;
use crate::drain::api::{CordonChange, DrainPhase, DrainStatus, LeaseKind, NodeView, Request};
use crate::drain::calls::Context;
use crate::drain::journal::{Journal, RunRecord};
use crate::drain::limits::Wanted;
use crate::drain::moves::{Permission, Replacements};
use crate::drain::protocol::{Action, Event, Notice};
use crate::time::Uptime;

/// Drains one node. Send it [`Event::Wake`] first. After every [`Drain::handle`], carry out the
/// actions and ask [`Drain::next_wake`] again.
pub struct Drain {
    namespace: String,
    context: Context,
    node: OwnNode,
    /// The Node or the config has changed since the request was read from them.
    request_is_stale: bool,
    run: Option<DrainRun>,
    /// From the journal, until a request takes it up.
    resumed: Option<RunRecord>,
    workload: Workload,
    publisher: Publisher,
}

impl Drain {
    /// `namespace` is Holdfast's own.
    pub fn new(
        name: &str,
        namespace: &str,
        config: DrainConfig,
        node: NodeView,
        seed: u64,
    ) -> Self {
        let mut own_node = OwnNode::default();
        own_node.handle_view(node);
        Self {
            namespace: namespace.into(),
            context: Context::new(name, config, seed),
            node: own_node,
            request_is_stale: true,
            run: None,
            resumed: None,
            workload: Workload::default(),
            publisher: Publisher::new(Uptime::ZERO),
        }
    }

    /// Carries on where an earlier run stopped. Call it before the first event.
    pub fn resume(&mut self, mut journal: Journal, now: Uptime) {
        self.context.begin_step(now);
        let node = &self.node.view;
        let is_first_cordon = node.own_cordon && !node.foreign_cordon;
        if let Some(cordoned_at) = node.cordoned_at.filter(|_| is_first_cordon) {
            journal.evicted_after(cordoned_at);
        }
        self.resumed = journal.run.clone();
        let is_outdated =
            (self.resumed.as_ref()).is_some_and(|run| is_outdated(run, &self.node.view));
        self.workload = Workload::resumed(&self.context, journal, is_outdated);
    }

    /// `now` never decreases.
    #[must_use]
    pub fn handle(&mut self, now: Uptime, event: Event) -> Vec<Action> {
        self.context.begin_step(now);
        self.handle_event(event);
        if self.context.config.enabled && mem::take(&mut self.request_is_stale) {
            self.follow_request();
        }
        self.advance_moves();
        self.advance_run();
        self.reconcile_leases();
        let run = self.run.as_ref().filter(|run| run.is_active());
        (self.workload).save(&mut self.context, run.map(|run| || run.record()));
        self.draft_status();
        self.reconcile_node();
        self.context.take_actions()
    }

    /// `None` while only an event can bring work, as always on an idle node.
    pub fn next_wake(&self) -> Option<Uptime> {
        self.context.next_wake()
    }

    /// `None` on an idle node.
    pub fn status(&self) -> Option<DrainStatus> {
        self.report().status()
    }

    fn report(&self) -> Report<'_> {
        Report {
            context: &self.context,
            run: self.run.as_ref(),
            workload: &self.workload,
        }
    }

    fn is_active(&self) -> bool {
        self.run.as_ref().is_some_and(DrainRun::is_active)
    }

    fn handle_event(&mut self, event: Event) {
        let context = &mut self.context;
        match event {
            Event::Wake => {}
            Event::Config(config) => {
                context.config = config;
                self.request_is_stale = true;
            }
            Event::Node(view) => self.request_is_stale |= self.node.handle_view(view),
            Event::Pods(change) => self.workload.handle_pods(context, change),
            Event::Reply(id, result) => {
                context.handle_reply(id, result);
                self.request_is_stale |= self.node.handle_reply(context);
                self.workload.handle_reply(context);
            }
        }
    }

    fn follow_request(&mut self) {
        let now = self.context.now();
        let request = Request::on(&self.node.view, &self.context.config.triggers);
        let resumed = self.resumed.take();
        let outcome = self.run.as_ref().and_then(DrainRun::outcome);
        if self.run.as_ref().map(|run| &run.request) != request.as_ref()
            || outcome.is_some_and(|it| is_cordoned_anew(it, &self.node.view))
        {
            let unfinished = self.run.take().filter(DrainRun::is_active);
            self.publisher = Publisher::new(now);
            self.context.warnings.clear();
            self.workload.journal.touch();
            match (request, unfinished) {
                (Some(request), Some(earlier)) => {
                    self.run = Some(continued(
                        request,
                        Some(earlier.record()),
                        &self.node.view,
                        now,
                    ));
                }
                (Some(request), None) => {
                    let (context, workload) = (&mut self.context, &mut self.workload);
                    self.run = Some(adopted(
                        context,
                        request,
                        resumed,
                        &self.node.view,
                        workload,
                    ));
                }
                (None, Some(earlier)) if !earlier.was_done => {
                    let request = earlier.request.id;
                    self.context.notify(Notice::Cancelled { request });
                }
                (None, _) => {}
            }
        }
        if let Some(run) = &mut self.run {
            run.handle_node(&self.node.view, now);
        }
    }

    fn advance_moves(&mut self) {
        let is_active = self.is_active();
        let (context, workload) = (&mut self.context, &mut self.workload);
        workload.watch_pods(context, is_active);
        let run = self.run.as_ref();
        if let Some(inventory) = &mut workload.inventory
            && let Some(next) =
                inventory.mark_overdue(run.and_then(DrainRun::options), context.now())
        {
            context.wait_until(next);
        }
        workload.replacements.are_required =
            run.is_some_and(|run| run.requires_replacements(context));
        let has_turn = workload.admission.has_turn(context);
        let permission = run.map(|run| run.permission(context, &self.node.view, has_turn));
        let refused = workload.advance(context, permission.unwrap_or(Permission::Withdraw));
        let moved = workload.replacements.take_moved();
        if moved > 0 {
            workload.journal.touch();
        }
        if let Some(run) = &mut self.run {
            run.moved += moved;
            for (pod, refusal) in refused {
                run.queue.refusals.insert(context, pod, refusal);
            }
        }
    }

    fn advance_run(&mut self) {
        let outcome = self.run.as_mut().and_then(|run| {
            run.advance(
                &mut self.context,
                &self.node.view,
                &mut self.workload,
                &self.namespace,
            )
        });
        if let Some(outcome) = outcome {
            self.end_run(outcome);
        }
        let is_active = self.is_active();
        let (context, workload) = (&mut self.context, &mut self.workload);
        workload.wind_down(context, is_active);
        workload.watch_pods(context, is_active);
        // Another request for a node that is still cordoned accounts for the pending pods, too.
        let is_over = self.run.is_none() || !self.node.view.unschedulable;
        if is_over && workload.moves.is_empty() {
            workload.replacements = Replacements::default();
        }
    }

    fn end_run(&mut self, outcome: Outcome) {
        let report = self.report();
        let (Some(run), Some(status)) = (report.run, report.status()) else {
            return;
        };
        let (phase, message) = match outcome {
            Outcome::Done { still_attached } => {
                (DrainPhase::Done, report.summary(run, &still_attached))
            }
            Outcome::Failed(reason) => (DrainPhase::Failed, reason),
            Outcome::TimedOut(timeout) => {
                let blockers = report.blockers();
                (
                    DrainPhase::Failed,
                    format!("timed out after {timeout}: {blockers}"),
                )
            }
            Outcome::GivenBack => (
                DrainPhase::Cancelled,
                "the node was uncordoned after its drain".into(),
            ),
        };
        let request = run.request.id.clone();
        match phase {
            DrainPhase::Done if run.was_done => {}
            DrainPhase::Done => self.context.notify(Notice::Done(message.clone())),
            DrainPhase::Failed => self.context.notify(Notice::Failed(message.clone())),
            _ => self.context.notify(Notice::Cancelled { request }),
        }
        self.workload.journal.touch();
        if let Some(run) = &mut self.run {
            run.phase = Phase::Ended(Box::new(DrainStatus {
                phase,
                message,
                blocked: false,
                keepalive: None,
                ..status
            }));
        }
    }

    fn reconcile_leases(&mut self) {
        let (context, workload) = (&mut self.context, &mut self.workload);
        let run = self.run.as_ref().filter(|run| run.is_active());
        let is_moving = (workload.moves.iter()).any(|it| !it.is_stuck() || it.has_open_eviction());
        let moves = workload.moves.slots();
        let may_grow = !workload.admission.must_release_slots(context, moves);
        let demand = run.filter(|_| may_grow).map(|run| run.demand.cluster_slots);
        let wanted = Wanted {
            turn: is_moving || run.is_some_and(|run| !run.wait_for_turn_release(context, workload)),
            slots: moves + demand.unwrap_or(0),
        };
        if run.is_some_and(|run| run.was_done) {
            workload.admission.count_forgotten_slots();
        }
        workload.admission.reconcile(context, wanted);
    }

    fn draft_status(&mut self) {
        let Some(run) = &self.run else { return };
        let phase = run.reported_phase();
        if !(self.publisher).wait_for_draft(&mut self.context, phase, run.is_active()) {
            return;
        }
        let Some(mut status) = self.status() else {
            return;
        };
        // `resume` takes a higher count on the Node for a sign that the store has lost writes.
        if phase == DrainPhase::Draining {
            let unsaved = status
                .moved
                .saturating_sub(self.workload.journal.saved.moved);
            status.moved -= unsaved;
            status.remaining += unsaved;
        }
        let holders = (self.workload.admission).other_holders(&self.context, LeaseKind::Turn);
        (self.publisher).draft(&mut self.context, status, !holders.is_empty());
    }

    fn reconcile_node(&mut self) {
        let wanted = match (&self.run, &self.publisher.text) {
            // With the drain switched off, the agent has no right to its Node.
            (None, _) if !self.context.config.enabled => return,
            (None, _) => WantedNode {
                cordon: Some(CordonChange::Lift),
                ..WantedNode::default()
            },
            (Some(_), None) => return,
            (Some(run), Some(text)) => WantedNode {
                cordon: run.wanted_cordon(),
                status: Some(text),
                // While the drain is switched off, the run does not follow a new request.
                withdraw_request: run.reported_phase() == DrainPhase::Cancelled
                    && self.node.view.request.as_ref() == Some(&run.request.id),
            },
        };
        self.node.reconcile(&mut self.context, wanted);
    }
}

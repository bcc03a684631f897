//! A request's way from the Node to its outcome.

use std::time::Duration;

use super::Drain;
use super::report::Publisher;
use crate::drain::call::Notice;
use crate::drain::job::Job;
use crate::drain::leases::LeaseKind;
use crate::drain::node::CordonChange;
use crate::drain::request::Request;
use crate::drain::status::{DrainPhase, DrainStatus};
use crate::drain::transfer::Scene;

/// Time for the scheduler to see the cordon, so that it sends no replacement back.
const CORDON_SETTLES: Duration = Duration::from_millis(300);

impl Drain {
    pub(super) fn follow_request(&mut self) {
        if self.asked.is_some() || !self.config.enabled {
            return;
        }
        let node = &self.node.view;
        let asked = Request::on(node, &self.config.triggers);
        self.asked = Some(asked.clone());
        let resumed = self.resumed.take();
        if self.job.as_ref().map(|job| &job.request) == asked.as_ref() {
            return;
        }
        let unfinished = self.job.take().filter(Job::is_active);
        self.publisher = Publisher::default();
        if self.scribe.in_use {
            self.scribe.touch();
        }
        let Some(request) = asked else {
            if let Some(Job {
                request: Request { id, .. },
                ..
            }) = unfinished
            {
                self.agenda.notify(Notice::Cancelled { request: id });
            }
            return;
        };
        // A request that replaces a running one, as when the command is run again, continues it.
        let was_running = unfinished.is_some();
        let earlier = unfinished.map(|job| job.record()).or(resumed);
        let earlier = earlier.filter(|earlier| earlier.request == request.id || node.unschedulable);
        let answer = node
            .status
            .as_deref()
            .and_then(DrainStatus::from_annotation);
        let mut job = Job::new(request, earlier.unwrap_or_default(), self.agenda.now);
        job.outcome = answer.filter(|answer| {
            !was_running && answer.request == job.request.id && answer.phase.is_final()
        });
        self.job = Some(job);
    }

    pub(super) fn active_job(&self) -> Option<&Job> {
        self.job.as_ref().filter(|job| job.is_active())
    }

    /// The error is why the drain fails.
    pub(super) fn advance_job(&mut self) -> Result<(), String> {
        let now = self.agenda.now;
        let has_turn = self.safely_held(LeaseKind::Turn) > 0;
        let Some(job) = &mut self.job else {
            return Ok(());
        };
        let was_cordoned = match job.phase() {
            DrainPhase::Failed => return Ok(()),
            DrainPhase::Done => true,
            _ => job.cordoned_at.is_some(),
        };
        if was_cordoned && !self.node.view.unschedulable {
            return Err("somebody uncordoned the node".into());
        }
        let (true, Some(inventory)) = (job.is_active(), &self.inventory) else {
            return Ok(());
        };
        job.request.options.as_ref().map_err(String::clone)?;
        if !self.config.enabled {
            return Err("drain.enabled was set to false".into());
        }
        let planned = job.replan(&mut self.agenda, inventory, &self.namespace);
        if let Some(objection) = job.objection(inventory) {
            return Err(objection);
        }
        if has_turn && job.started.is_none() {
            job.started = Some(now);
            self.agenda.notify(Notice::Started {
                request: job.request.id.clone(),
            });
            self.scribe.touch();
        }
        if has_turn && job.cordoned_at.is_none() && self.node.view.unschedulable {
            job.cordoned_at = Some(now);
            self.scribe.touch();
        }
        if let (Some(started), Some(timeout)) = (job.started, job.timeout(&self.config))
            && self.agenda.due(started + timeout.0)
        {
            return Err(format!("timed out after {timeout}: {}", self.blockers()));
        }
        self.short_of_slots = 0;
        if planned
            && job
                .cordoned_at
                .is_some_and(|at| self.agenda.due(at + CORDON_SETTLES))
        {
            if job.plan.groups.is_empty() && self.moves.is_empty() {
                self.verify();
            } else {
                job.check = None;
                self.start_moves();
            }
        }
        Ok(())
    }

    fn verify(&mut self) {
        let (Some(job), Some(inventory)) = (&mut self.job, &mut self.inventory) else {
            return;
        };
        let scene = Scene {
            node: &self.name,
            config: &self.config,
        };
        if job
            .check
            .get_or_insert_default()
            .advance(&mut self.agenda, scene, inventory)
        {
            let summary = self.summary();
            self.finish(DrainPhase::Done, summary);
        }
    }

    pub(super) fn finish(&mut self, phase: DrainPhase, message: String) {
        self.note_warnings();
        let status = self.status().unwrap_or_default();
        let Some(job) = &mut self.job else { return };
        let failed = phase == DrainPhase::Failed;
        let notice = if failed { Notice::Failed } else { Notice::Done };
        self.agenda.notify(notice(message.clone()));
        job.outcome = Some(DrainStatus {
            phase,
            message,
            blocked: false,
            ..status
        });
        job.check = None;
    }

    pub(super) fn wanted_cordon(&self) -> Option<CordonChange> {
        match &self.job {
            None => Some(CordonChange::Lift),
            Some(job) => {
                let its_time =
                    job.is_active() && job.started.is_some() && job.cordoned_at.is_none();
                its_time.then_some(CordonChange::Set)
            }
        }
    }
}

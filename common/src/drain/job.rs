//! One request, from its arrival to its outcome.

use std::time::Duration;

use super::agenda::Agenda;
use super::call::Notice;
use super::final_check::FinalCheck;
use super::inventory::Inventory;
use super::journal::JobRecord;
use super::plan::Plan;
use super::queue::Queue;
use super::request::{Options, Request};
use super::status::{DrainPhase, DrainStatus, listed};
use crate::config::DrainConfig;
use crate::time::{Span, Uptime};

const MOST_WARNINGS: usize = 20;

pub struct Job {
    pub request: Request,
    /// When the node got its turn, and so when the timeout began to run.
    pub started: Option<Uptime>,
    pub cordoned_at: Option<Uptime>,
    pub moved: u32,
    pub plan: Plan,
    /// The inventory's revision that the plan was made from.
    planned: Option<u64>,
    pub queue: Queue,
    pub check: Option<FinalCheck>,
    pub warnings: Vec<String>,
    pub outcome: Option<DrainStatus>,
}

impl Job {
    /// `earlier` is the progress of a drain that this one continues.
    pub fn new(request: Request, earlier: JobRecord, now: Uptime) -> Self {
        let mut queue = Queue::default();
        queue.originals = earlier.originals;
        Self {
            started: earlier.started.filter(|_| earlier.request == request.id),
            request,
            cordoned_at: earlier.cordoned.then_some(now),
            moved: earlier.moved,
            plan: Plan::default(),
            planned: None,
            queue,
            check: None,
            warnings: Vec::new(),
            outcome: None,
        }
    }

    pub fn record(&self) -> JobRecord {
        JobRecord {
            request: self.request.id.clone(),
            started: self.started,
            cordoned: self.cordoned_at.is_some(),
            moved: self.moved,
            originals: self.queue.originals.clone(),
        }
    }

    /// `None` once the job has ended.
    pub fn options(&self) -> Option<&Options> {
        self.request
            .options
            .as_ref()
            .ok()
            .filter(|_| self.outcome.is_none())
    }

    pub fn is_active(&self) -> bool {
        self.outcome.is_none()
    }

    pub fn was_planned(&self) -> bool {
        self.planned.is_some()
    }

    pub fn phase(&self) -> DrainPhase {
        match self {
            Self {
                outcome: Some(outcome),
                ..
            } => outcome.phase,
            Self { check: Some(_), .. } => DrainPhase::Verifying,
            Self {
                started: Some(_), ..
            } => DrainPhase::Draining,
            _ => DrainPhase::Waiting,
        }
    }

    pub fn timeout(&self, config: &DrainConfig) -> Option<Span> {
        let timeout = self.options()?.timeout.unwrap_or(config.timeout);
        (timeout.0 != Duration::ZERO).then_some(timeout)
    }

    /// Returns whether the plan is up to date.
    pub fn replan(&mut self, agenda: &mut Agenda, inventory: &Inventory, namespace: &str) -> bool {
        let (Some(revision), Some(options)) = (inventory.complete_revision(), self.options())
        else {
            return false;
        };
        if self.planned != Some(revision) {
            self.plan = Plan::new(inventory, options, namespace);
            if self.planned.replace(revision).is_none() {
                for pod in inventory.pods() {
                    for ignored in &pod.wishes.ignored {
                        agenda.notify(Notice::Warning(format!("{}: {ignored}", pod.name)));
                    }
                }
            }
        }
        true
    }

    /// Why the plan cannot be carried out, if so.
    pub fn objection(&self, inventory: &Inventory) -> Option<String> {
        let objections = self.plan.objections.iter();
        let mut named: Vec<_> = objections
            .filter_map(|(uid, why)| Some(format!("{} {why}", inventory.pod(uid)?.name)))
            .collect();
        named.sort();
        (!named.is_empty()).then(|| listed(&named, "; "))
    }

    pub fn warn(&mut self, warning: &str) {
        if self.warnings.len() == MOST_WARNINGS {
            self.warnings.remove(0);
        }
        self.warnings.push(warning.into());
    }
}

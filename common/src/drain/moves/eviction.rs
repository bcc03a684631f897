//! One pod's way off the node.

use std::time::Duration;

use super::leaving_pod::LeavingPod;
use super::verdict::{Refusal, Verdict};
use crate::client::retry_after;
use crate::drain::api::{PodPhase, PodStatus};
use crate::drain::calls::{Context, RetryingCall};
use crate::drain::plan::Inventory;
use crate::drain::protocol::{Answer, Call, MAX_WRITE_TIME, Notice, RefusalKind};
use crate::k8s::{ApiError, Pod};
use crate::text::{clipped, listed};
use crate::time::Uptime;

const USUAL_WATCH_LAG: Duration = Duration::from_millis(250);
const BETWEEN_READS: Duration = Duration::from_secs(3);
/// After the grace period, for the kubelet to kill the pod and report that.
const TIME_TO_REPORT: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq)]
pub enum Step {
    Evict,
    /// Find out what became of the pod, before any further eviction.
    Read,
    Stopping {
        since: Uptime,
        /// What it waits for, once it is overdue.
        obstacle: Option<String>,
    },
    Gone,
    /// The pod is still there, and no eviction of it is under way or awaited.
    Withdrawn(Option<Refusal>),
}

/// Whether an eviction may be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Evict { grace_period: Option<u32> },
    Wait,
    Withdraw,
}

pub struct Eviction {
    pub pod: LeavingPod,
    pub step: Step,
    /// The pod has been seen with a deletion time, or is gone.
    pub is_deleted: bool,
    /// How long after the eviction's reply that was seen.
    pub watch_lag: Duration,
    /// An eviction with an unknown outcome may commit until then, so the pod keeps its slot.
    may_commit_until: Option<Uptime>,
    /// What the latest attempt left the pod waiting for.
    last_error: Option<String>,
    namespace_is_terminating: bool,
    call: RetryingCall,
}

impl Eviction {
    pub fn new(pod: LeavingPod) -> Self {
        Self {
            pod,
            step: Step::Evict,
            is_deleted: false,
            watch_lag: Duration::ZERO,
            may_commit_until: None,
            last_error: None,
            namespace_is_terminating: false,
            call: RetryingCall::default(),
        }
    }

    /// For a pod from the journal, whose eviction may or may not have been sent.
    pub fn resumed(pod: LeavingPod, now: Uptime) -> Self {
        Self {
            step: Step::Read,
            may_commit_until: Some(now + MAX_WRITE_TIME),
            ..Self::new(pod)
        }
    }

    /// Whether it is still open if the pod will leave.
    pub fn is_undecided(&self) -> bool {
        matches!(self.step, Step::Evict | Step::Read)
    }

    pub fn stopping_since(&self) -> Option<Uptime> {
        match self.step {
            Step::Stopping { since, .. } => Some(since),
            _ => None,
        }
    }

    /// The eviction went through a while ago, and the watch has yet to show it.
    pub fn is_unseen(&self, now: Uptime) -> bool {
        let lag = self.stopping_since().map(|since| now.since(since));
        !self.is_deleted
            && !self.namespace_is_terminating
            && lag.is_some_and(|it| it > USUAL_WATCH_LAG)
    }

    pub fn is_stuck(&self) -> bool {
        matches!(&self.step, Step::Stopping { obstacle, .. } if obstacle.is_some())
    }

    pub fn advance(&mut self, context: &mut Context, inventory: &mut Inventory, may: Permission) {
        match (self.call.take_reply(context), &self.step) {
            (None, _) | (_, Step::Gone) => {}
            (Some(Ok(Answer::Pods(pods))), _) => self.handle_read(context, inventory, pods),
            (Some(Ok(_)), _) => {
                context.notify(Notice::Evicted);
                self.pod.may_be_counted = false;
                self.begin_stopping(context);
            }
            (Some(Err(error)), Step::Evict) => self.handle_failed_eviction(context, &error),
            (Some(Err(error)), _) => self.handle_failed_read(context, &error),
        }
        // The reply to an eviction is awaited, so that it is counted.
        if self.step == Step::Evict && self.call.is_in_flight(context) {
            return;
        }
        let known = inventory.pod(&self.pod.uid);
        if inventory.is_gone(&self.pod.uid) {
            self.see_deletion(context);
            self.step = Step::Gone;
        } else if inventory.is_overdue(&self.pod.uid) {
            self.step = Step::Withdrawn(None);
        } else if let Some(pod) = known.filter(|pod| pod.terminating) {
            self.handle_terminating(context, pod);
        }
        if self.step == Step::Evict && may == Permission::Withdraw {
            self.withdraw(context, None);
        }
        let LeavingPod { name, uid, .. } = &self.pod;
        let call = match (&self.step, may) {
            (Step::Evict, Permission::Evict { grace_period }) => Call::Evict {
                pod: name.clone(),
                uid: uid.clone(),
                grace_period,
            },
            (Step::Read, _) => Call::ReadPod(name.clone()),
            // The watch reports the deletion only of a pod that it has shown.
            (Step::Stopping { since, .. }, _)
                if known.is_none_or(|pod| context.wait_until(deadline(*since, pod))) =>
            {
                Call::ReadPod(name.clone())
            }
            _ => return,
        };
        self.call.try_send(context, || call);
    }

    fn begin_stopping(&mut self, context: &Context) {
        if self.is_undecided() {
            self.step = Step::Stopping {
                since: context.now(),
                obstacle: None,
            };
        }
    }

    fn see_deletion(&mut self, context: &Context) {
        if let Some(since) = self.stopping_since().filter(|_| !self.is_deleted) {
            self.watch_lag = context.now().since(since);
        }
        self.is_deleted = true;
    }

    fn handle_terminating(&mut self, context: &Context, pod: &Pod) {
        self.begin_stopping(context);
        self.see_deletion(context);
        if let Some(at) = pod.deleted_at {
            self.pod.handle_deletion(at);
        }
    }

    fn handle_failed_eviction(&mut self, context: &mut Context, error: &ApiError) {
        match Verdict::of(error) {
            Verdict::NamespaceTerminating => {
                self.namespace_is_terminating = true;
                self.begin_stopping(context);
            }
            Verdict::Refused(refusal) => {
                context.notify(Notice::Refused(refusal.kind));
                if refusal.kind == RefusalKind::Overload {
                    context.back_off_all(error);
                }
                self.last_error = Some(refusal.waiting_for.clone());
                self.withdraw(context, Some(refusal));
            }
            verdict @ (Verdict::PodInDoubt | Verdict::Unknown) => {
                if matches!(verdict, Verdict::Unknown) {
                    self.may_commit_until = Some(context.now() + MAX_WRITE_TIME);
                    context.back_off_all(error);
                }
                self.last_error = Some(format!("an eviction to go through: {error}"));
                self.call.back_off(context, error);
                self.step = Step::Read;
            }
        }
    }

    fn handle_failed_read(&mut self, context: &mut Context, error: &ApiError) {
        self.last_error = Some(format!("the outcome of its eviction: {error}"));
        self.call.back_off(context, error);
        context.back_off_all(error);
        // The kubelet may not reach the API either, so it gets its time anew.
        if let Step::Stopping {
            since,
            obstacle: None,
        } = &mut self.step
        {
            *since = context.now();
        }
    }

    fn handle_read(&mut self, context: &mut Context, inventory: &mut Inventory, pods: Vec<Pod>) {
        let Some(pod) = pods.into_iter().find(|pod| pod.uid == self.pod.uid) else {
            return inventory.remove(&self.pod.uid);
        };
        self.pod.may_be_counted = false;
        if pod.terminating {
            self.handle_terminating(context, &pod);
        }
        match &mut self.step {
            Step::Stopping { since, obstacle }
                if pod.terminating || self.namespace_is_terminating =>
            {
                if deadline(*since, &pod) > context.now() {
                    return self.call.delay(context, BETWEEN_READS);
                }
                let cause = why_not_gone(&pod);
                if obstacle.replace(cause.clone()).is_none() {
                    context.warn(format!("{}: still waiting for {cause}", pod.name));
                }
                self.call.delay(context, TIME_TO_REPORT);
            }
            Step::Stopping { since, .. } if self.call.sent <= *since => {}
            Step::Stopping { .. } => {
                // An etcd restore has undone the deletion.
                if inventory.pod(&pod.uid).is_some() {
                    inventory.overwrite(pod);
                }
                self.step = Step::Evict;
            }
            _ => {
                self.may_commit_until
                    .take_if(|until| *until <= self.call.sent);
                self.step = Step::Evict;
            }
        }
    }

    fn withdraw(&mut self, context: &mut Context, refusal: Option<Refusal>) {
        if self.may_commit_until.is_some() {
            let asked = refusal.and_then(|refusal| refusal.retry_after);
            let wait = retry_after(asked, &mut context.rng);
            self.call.delay(context, BETWEEN_READS.max(wait));
            self.step = Step::Read;
        } else {
            self.step = Step::Withdrawn(refusal);
        }
    }

    pub fn status(&self) -> PodStatus {
        let (phase, obstacle, otherwise) = match &self.step {
            Step::Stopping { obstacle, .. } => (PodPhase::Stopping, obstacle, "it to stop"),
            Step::Gone => (
                PodPhase::Stopping,
                &None,
                "the pods that share its volume to stop",
            ),
            _ => (PodPhase::Evicting, &self.last_error, "its eviction"),
        };
        let waiting_for = obstacle.as_deref().unwrap_or(otherwise);
        PodStatus::new(&self.pod.name, phase, waiting_for, obstacle.is_some())
    }
}

fn deadline(stopping_since: Uptime, pod: &Pod) -> Uptime {
    stopping_since + pod.grace_period + TIME_TO_REPORT
}

/// Completes "waiting for ...".
fn why_not_gone(pod: &Pod) -> String {
    if !pod.terminating {
        "the deletion of its namespace to remove it".into()
    } else if pod.finalizers.is_empty() {
        "the kubelet to stop it: its grace period is over, so the kubelet may be down".into()
    } else {
        let finalizers = clipped(&listed(&pod.finalizers), 200);
        format!("the removal of its finalizer {finalizers}")
    }
}

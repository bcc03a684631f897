//! One pod's way off the node: its eviction, and every reply that one can get.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::agenda::{Agenda, Errand};
use super::call::{Answer, Call, LONGEST_WRITE, Notice};
use super::inventory::Inventory;
use super::pod::{ObjectName, Pod, Uid};
use super::selector::Selector;
use super::status::{PodPhase, PodStatus};
use super::volume::{Mount, Volume};
use crate::client::retry_after;
use crate::k8s::ApiError;
use crate::retry::FailureClass;
use crate::time::Uptime;

const BETWEEN_READS: Duration = Duration::from_secs(3);

/// What must be remembered about a pod once it is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evictee {
    pub name: ObjectName,
    pub uid: Uid,
    pub volumes: Vec<(Mount, Volume)>,
    pub successor: Option<Successor>,
}

/// How to find the pod that takes over an evicted pod's volumes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Successor {
    SameName,
    Selected(Selector),
}

impl Evictee {
    pub fn new(pod: &Pod, inventory: &Inventory) -> Self {
        let volumes = inventory
            .volumes(pod)
            .map(|(mount, volume)| (mount.clone(), volume.clone()));
        let volumes: Vec<_> = volumes.collect();
        let controller = pod.controller.as_ref().filter(|_| !volumes.is_empty());
        let successor = controller.and_then(|controller| match controller.kind.as_str() {
            "DaemonSet" => None,
            "ReplicaSet" | "ReplicationController" | "Job" => {
                Some(Successor::Selected(Selector::exactly(&pod.labels)))
            }
            // StatefulSets, and most operators that run pods with disks, keep the name.
            _ => Some(Successor::SameName),
        });
        Self {
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            volumes,
            successor,
        }
    }
}

/// An eviction that certainly did not happen.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub waiting_for: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Budget,
    OverlappingBudgets,
    /// The API server's own throttling, which says nothing about the cloud.
    Overload,
    /// Authorization or admission.
    Denied,
}

enum Verdict {
    Stopping,
    Gone,
    /// Nothing happened, and the name may belong to another pod by now.
    Conflict,
    Refused(Refusal),
    /// It may have happened, or may happen yet.
    Unknown,
}

impl Verdict {
    fn of(failure: &ApiError) -> Self {
        let refused = |kind, waiting_for| {
            Self::Refused(Refusal {
                kind,
                waiting_for,
                retry_after: failure.retry_after,
            })
        };
        let says = |phrase| failure.message.contains(phrase);
        let denied = || refused(RefusalKind::Denied, format!("leave to evict it: {failure}"));
        if failure.cause("NamespaceTerminating").is_some() {
            return Self::Stopping;
        }
        if let Some(cause) = failure.cause("DisruptionBudget") {
            // A budget whose status lags asks for 10 s, but its controller takes milliseconds.
            let waiting_for = format!("its disruption budget: {}", cause.message);
            let kind = RefusalKind::Budget;
            return Self::Refused(Refusal {
                kind,
                waiting_for,
                retry_after: None,
            });
        }
        match failure.code {
            _ if says("admission webhook") || says("failed calling webhook") => denied(),
            Some(404) => Self::Gone,
            Some(409) => Self::Conflict,
            Some(429) => refused(
                RefusalKind::Overload,
                format!("an overloaded API server: {failure}"),
            ),
            Some(500) if says("more than one PodDisruptionBudget") => refused(
                RefusalKind::OverlappingBudgets,
                "a single disruption budget: several overlap".into(),
            ),
            Some(401) => denied(),
            _ if failure.class() == FailureClass::Permanent => denied(),
            _ => Self::Unknown,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Evict,
    /// Find out what became of the pod, before any further eviction.
    Read,
    Stopping,
    Gone,
    /// The pod is still running, and no eviction of it is under way.
    Withdrawn(Option<Refusal>),
}

/// Whether an eviction may be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clearance {
    Go { grace_period: Option<u32> },
    Wait,
    Withdraw,
}

pub struct Departure {
    pub pod: Evictee,
    pub step: Step,
    /// An eviction with an unknown outcome may commit until then, so the pod keeps its slot.
    doubt_until: Option<Uptime>,
    /// Why the latest eviction did not take.
    setback: Option<String>,
    errand: Errand,
}

impl Departure {
    pub fn new(pod: Evictee) -> Self {
        Self {
            pod,
            step: Step::Evict,
            doubt_until: None,
            setback: None,
            errand: Errand::default(),
        }
    }

    /// A pod from the journal, whose eviction may or may not have been sent.
    pub fn resumed(pod: Evictee, now: Uptime) -> Self {
        Self {
            step: Step::Read,
            doubt_until: Some(now + LONGEST_WRITE),
            ..Self::new(pod)
        }
    }

    /// Whether it is still open if the pod will leave.
    pub fn is_undecided(&self) -> bool {
        matches!(self.step, Step::Evict | Step::Read)
    }

    pub fn advance(&mut self, agenda: &mut Agenda, inventory: &mut Inventory, may: Clearance) {
        match self.step {
            Step::Gone => return,
            Step::Evict => self.collect_eviction(agenda, inventory),
            Step::Read => self.collect_read(agenda, inventory),
            Step::Stopping | Step::Withdrawn(_) => {}
        }
        // An eviction in flight is heard out, so that it is counted.
        if self.errand.is_out(agenda) && self.step == Step::Evict {
            return;
        }
        if inventory.lacks(&self.pod.uid) {
            self.step = Step::Gone;
        } else if inventory
            .pod(&self.pod.uid)
            .is_some_and(|pod| pod.terminating)
        {
            self.step = Step::Stopping;
        }
        if self.step == Step::Evict && may == Clearance::Withdraw {
            self.withdraw(agenda, None);
        }
        let Evictee { name, uid, .. } = &self.pod;
        match (&self.step, may) {
            (Step::Evict, Clearance::Go { grace_period }) if self.errand.is_ready(agenda) => {
                let call = Call::Evict {
                    pod: name.clone(),
                    uid: uid.clone(),
                    grace_period,
                };
                self.errand.send(agenda, call);
            }
            (Step::Read, _) if self.errand.is_ready(agenda) => {
                self.errand.send(agenda, Call::ReadPod(name.clone()));
            }
            _ => {}
        }
    }

    fn collect_eviction(&mut self, agenda: &mut Agenda, inventory: &mut Inventory) {
        let failure = match self.errand.take(agenda) {
            None => return,
            Some(Ok(_)) => {
                agenda.notify(Notice::Evicted);
                self.step = Step::Stopping;
                return;
            }
            Some(Err(failure)) => failure,
        };
        match Verdict::of(&failure) {
            Verdict::Stopping => self.step = Step::Stopping,
            Verdict::Gone => self.gone(inventory),
            Verdict::Refused(refusal) => {
                agenda.notify(Notice::Refused(refusal.kind));
                if refusal.kind == RefusalKind::Overload {
                    agenda.spare_the_servers(&failure);
                }
                self.setback = Some(refusal.waiting_for.clone());
                self.withdraw(agenda, Some(refusal));
            }
            verdict @ (Verdict::Conflict | Verdict::Unknown) => {
                if matches!(verdict, Verdict::Unknown) {
                    self.doubt_until = Some(agenda.now + LONGEST_WRITE);
                    agenda.spare_the_servers(&failure);
                }
                self.setback = Some(format!("an eviction to go through: {failure}"));
                self.errand.back_off(agenda, &failure);
                self.step = Step::Read;
            }
        }
    }

    fn collect_read(&mut self, agenda: &mut Agenda, inventory: &mut Inventory) {
        // A read that works must not reset the back-off of an eviction that keeps failing.
        let pods = match self.errand.take(agenda) {
            Some(Ok(Answer::Pods(pods))) => pods,
            Some(Err(failure)) => {
                self.setback = Some(format!("news of its eviction: {failure}"));
                self.errand.back_off(agenda, &failure);
                return agenda.spare_the_servers(&failure);
            }
            _ => return,
        };
        match pods.iter().find(|pod| pod.uid == self.pod.uid) {
            None => self.gone(inventory),
            Some(pod) if pod.terminating => self.step = Step::Stopping,
            Some(_) => {
                self.doubt_until.take_if(|until| *until <= self.errand.sent);
                self.step = Step::Evict;
            }
        }
    }

    fn gone(&mut self, inventory: &mut Inventory) {
        inventory.remove(&self.pod.uid);
        self.step = Step::Gone;
    }

    fn withdraw(&mut self, agenda: &mut Agenda, refusal: Option<Refusal>) {
        if self.doubt_until.is_some() {
            let asked = refusal.and_then(|refusal| refusal.retry_after);
            let wait = retry_after(asked, &mut agenda.rng);
            self.errand.rest(agenda, BETWEEN_READS.max(wait));
            self.step = Step::Read;
        } else {
            self.step = Step::Withdrawn(refusal);
        }
    }

    pub fn status(&self) -> PodStatus {
        let (phase, waiting_for) = match self.step {
            Step::Stopping => (PodPhase::Stopping, "it to stop"),
            Step::Gone => (PodPhase::Stopping, "the pods that share its volume to stop"),
            _ => (
                PodPhase::Evicting,
                self.setback.as_deref().unwrap_or("its eviction"),
            ),
        };
        let blocked = self.is_undecided() && self.setback.is_some();
        PodStatus::new(&self.pod.name, phase, waiting_for, blocked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drain::Cause;

    fn verdict(code: u16, message: &str, cause: Option<&str>) -> Verdict {
        let cause = cause.map(|reason| Cause {
            reason: reason.into(),
            message: String::new(),
        });
        Verdict::of(&ApiError {
            causes: cause.into_iter().collect(),
            ..ApiError::with_code(code, message)
        })
    }

    #[test]
    fn each_refusal_has_its_kind() {
        for (kind, code, message, cause) in [
            (RefusalKind::Budget, 429, "", Some("DisruptionBudget")),
            (RefusalKind::Overload, 429, "Too many requests", None),
            (
                RefusalKind::OverlappingBudgets,
                500,
                "has more than one PodDisruptionBudget",
                None,
            ),
            (RefusalKind::Denied, 400, "name in URL does not match", None),
            (RefusalKind::Denied, 401, "Unauthorized", None),
            (RefusalKind::Denied, 403, "forbidden", None),
            (
                RefusalKind::Denied,
                429,
                "admission webhook denied the request",
                None,
            ),
            (RefusalKind::Denied, 500, "failed calling webhook", None),
        ] {
            let verdict = verdict(code, message, cause);
            assert!(
                matches!(verdict, Verdict::Refused(it) if it.kind == kind),
                "{code} {message}"
            );
        }
    }

    #[test]
    fn other_replies_are_no_refusal() {
        assert!(matches!(
            verdict(403, "", Some("NamespaceTerminating")),
            Verdict::Stopping
        ));
        assert!(matches!(verdict(404, "", None), Verdict::Gone));
        assert!(matches!(verdict(409, "", None), Verdict::Conflict));
        assert!(matches!(
            verdict(500, "etcdserver: timed out", None),
            Verdict::Unknown
        ));
        assert!(matches!(verdict(504, "", None), Verdict::Unknown));
        assert!(matches!(
            Verdict::of(&ApiError::without_reply("reset")),
            Verdict::Unknown
        ));
    }
}

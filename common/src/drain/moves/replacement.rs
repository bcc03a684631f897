//! What is known of the pod that replaces one that left.

use std::time::Duration;

use super::leaving_pod::{LeavingPod, Owner};
use crate::drain::api::PendingPod;
use crate::drain::calls::{RetryingCall, Stopwatch};
use crate::drain::journal::{ProgressRecord, ReplacementRecord};
use crate::k8s::{Lifecycle, Mount, Pod};
use crate::text::clipped;
use crate::time::Uptime;

/// Longer than the gap between two searches, unless the API is away.
const MAX_SEARCH_GAP: Duration = Duration::from_secs(35);

pub enum State {
    /// It has not been looked up yet.
    Unknown,
    Missing(Stopwatch),
    Found(Box<Pod>),
    /// Somebody else deleted the pod and none followed, or the next one is on this node again.
    NotExpected,
    /// It has been missing for `reattachTimeout`.
    GivenUp,
}

/// What has become of the pod that left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Stopping,
    /// It is gone, and its volumes are moving.
    Transferring,
    /// Its move has ended, and the replacement has no node.
    Pending,
    /// It has been counted.
    Moved,
}

pub struct Replacement {
    pub of: LeavingPod,
    pub owner: Owner,
    pub state: State,
    pub progress: Progress,
    /// Polls slow down from then on.
    pub polled_since: Uptime,
    /// When a lookup last worked.
    pub answered_at: Uptime,
    /// The pod that was found may have changed or gone.
    pub is_stale: bool,
    pub read: RetryingCall,
}

impl Replacement {
    /// `None` if nothing will replace `pod`.
    pub fn expected(pod: &LeavingPod, now: Uptime) -> Option<Self> {
        Some(Self {
            owner: pod.owner.clone()?,
            of: pod.clone(),
            state: State::Unknown,
            progress: Progress::Stopping,
            polled_since: now,
            answered_at: now,
            is_stale: false,
            read: RetryingCall::default(),
        })
    }

    pub fn resumed(record: ReplacementRecord, now: Uptime) -> Option<Self> {
        Some(Self {
            progress: match record.progress {
                ProgressRecord::Moving => Progress::Stopping,
                ProgressRecord::Pending => Progress::Pending,
                ProgressRecord::Moved => Progress::Moved,
            },
            ..Self::expected(&record.pod.into(), now)?
        })
    }

    pub fn record(&self) -> ReplacementRecord {
        let pod = LeavingPod {
            owner: Some(self.owner.clone()),
            ..self.of.clone()
        };
        ReplacementRecord {
            pod: pod.record(),
            progress: match self.progress {
                Progress::Stopping | Progress::Transferring => ProgressRecord::Moving,
                Progress::Pending => ProgressRecord::Pending,
                Progress::Moved => ProgressRecord::Moved,
            },
        }
    }

    /// The move of the pod that it replaces has ended.
    pub fn has_left(&self) -> bool {
        matches!(self.progress, Progress::Pending | Progress::Moved)
    }

    pub fn pod(&self) -> Option<&Pod> {
        match &self.state {
            State::Found(pod) => Some(pod),
            _ => None,
        }
    }

    pub fn node(&self) -> Option<&str> {
        self.pod()?.node.as_deref()
    }

    /// Somebody else deleted the pod. Only a StatefulSet can take long to replace one.
    pub fn may_be_scaled_away(&self) -> bool {
        self.owner.was_terminating && !self.owner.keeps_names
    }

    /// The scheduler has tried, and found no node.
    pub fn is_unschedulable(&self) -> bool {
        (self.pod()).is_some_and(|pod| pod.node.is_none() && pod.unschedulable.is_some())
    }

    /// Nothing more is to come: it has been Ready or has finished, or none is expected.
    pub fn is_settled(&self) -> bool {
        match &self.state {
            State::Found(pod) => matches!(pod.lifecycle, Lifecycle::Ready | Lifecycle::Finished),
            State::NotExpected | State::GivenUp => true,
            State::Unknown | State::Missing(_) => false,
        }
    }

    /// The mounts by which its replacement can be told from other pods.
    pub fn own_mounts(&self) -> impl Iterator<Item = &Mount> {
        let volumes = self.of.volumes.iter();
        let own = volumes.filter(|(mount, volume)| {
            !matches!(mount, Mount::Ephemeral(_))
                && (!volume.multi_attach || self.owner.uid.is_none())
        });
        own.map(|(mount, _)| mount)
    }

    pub fn handle_found(&mut self, pod: Pod, now: Uptime) {
        // A list from a cache can be older than the binding.
        let is_older = self.pod().is_some_and(|known| {
            known.uid == pod.uid && known.node.is_some() && pod.node.is_none()
        });
        if !is_older {
            self.state = State::Found(Box::new(pod));
        }
        self.is_stale = false;
        self.answered_at = now;
    }

    /// `is_overdue` is false while its controller has a reason to wait.
    pub fn handle_missing(&mut self, now: Uptime, is_overdue: bool) {
        match &mut self.state {
            State::Missing(waited) if is_overdue => waited.handle_answer(now, MAX_SEARCH_GAP),
            _ => self.state = State::Missing(Stopwatch::started(now)),
        }
        self.is_stale = false;
        self.answered_at = now;
    }

    pub fn has_been_missing_for(&self, length: Duration) -> bool {
        matches!(&self.state, State::Missing(waited) if waited.elapsed >= length)
    }

    /// Why it is not Ready.
    pub fn reason(&self) -> String {
        match &self.state {
            State::Unknown => "its replacement has not been looked up yet".into(),
            State::Found(pod) => match (&pod.node, &pod.unschedulable) {
                (Some(node), _) => format!("its replacement on {node} is not Ready"),
                (None, Some(reason)) => clipped(reason, 300),
                (None, None) => "its replacement has not been scheduled yet".into(),
            },
            _ => "its controller has not replaced it".into(),
        }
    }

    pub fn status(&self) -> PendingPod {
        PendingPod {
            pod: self.of.name.to_string(),
            reason: self.reason(),
        }
    }
}

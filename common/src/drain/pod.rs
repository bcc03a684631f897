//! What the drain knows about a pod.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::volume::Mount;
use crate::text::clipped;
use crate::time::{Span, Uptime};

/// On a pod: a whole number. Lower numbers leave first, and the default is 0.
pub const ORDER_ANNOTATION: &str = "holdfast/drain-order";
/// On a pod: `"true"` leaves it on the node.
pub const SKIP_ANNOTATION: &str = "holdfast/drain-skip";
const CLUSTER_API_LABEL: &str = "cluster.x-k8s.io/drain";
const KARPENTER_ANNOTATION: &str = "karpenter.sh/do-not-disrupt";

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uid(pub String);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectName {
    pub namespace: String,
    pub name: String,
}

impl ObjectName {
    /// Another name in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self {
            namespace: self.namespace.clone(),
            name: name.into(),
        }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: ObjectName,
    pub uid: Uid,
    pub node: Option<String>,
    pub created: jiff::Timestamp,
    pub labels: Labels,
    pub controller: Option<Controller>,
    pub priority: i32,
    pub lifecycle: Lifecycle,
    /// Why the scheduler finds no node for it: the message of a false `PodScheduled` condition.
    pub unschedulable: Option<String>,
    pub terminating: bool,
    /// When its deletion was asked for: `deletionTimestamp` less `deletionGracePeriodSeconds`.
    pub deleted_at: Option<jiff::Timestamp>,
    /// `deletionGracePeriodSeconds`.
    pub grace_period: Duration,
    pub finalizers: Vec<String>,
    pub mirror: bool,
    /// It tolerates the cordon's taint, or was made for its node without the scheduler.
    pub ignores_cordon: bool,
    pub has_empty_dir: bool,
    /// It runs a CSI attacher, without which no volume moves.
    pub runs_attacher: bool,
    pub mounts: Vec<Mount>,
    pub wishes: Wishes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Controller {
    /// Followed by its API group, as in `DaemonSet.apps.kruise.io`, unless Kubernetes has it built in.
    pub kind: String,
    pub name: String,
    pub uid: Uid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lifecycle {
    Pending,
    Unready,
    #[default]
    Ready,
    Finished,
}

impl Pod {
    pub fn is_finished(&self) -> bool {
        self.lifecycle == Lifecycle::Finished
    }

    pub fn daemon_set(&self) -> Option<ObjectName> {
        let controller = self
            .controller
            .as_ref()
            .filter(|owner| owner.kind == "DaemonSet")?;
        Some(self.name.sibling(&controller.name))
    }

    /// What the pod's owner asks the drain to wait for, if anything.
    pub fn hold(&self, now: Uptime) -> Option<&'static str> {
        if self.is_finished() || self.terminating {
            None
        } else if self.wishes.wait_completed {
            Some("it to finish (cluster.x-k8s.io/drain: wait-completed)")
        } else if self.wishes.protected_until.is_some_and(|until| now < until) {
            Some("it to finish, or for karpenter.sh/do-not-disrupt to lapse")
        } else {
            None
        }
    }
}

/// What a pod's labels and annotations ask of a drain.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wishes {
    pub order: i32,
    pub skip: bool,
    pub wait_completed: bool,
    pub protected_until: Option<Uptime>,
    /// Values that mean nothing. They are reported, but one typo does not stop a node's drain.
    pub ignored: Vec<String>,
}

impl Wishes {
    /// `age` is the time since the pod started, if it has.
    pub fn read(labels: &Labels, annotations: &Labels, age: Option<Duration>, now: Uptime) -> Self {
        let mut wishes = Self::default();
        let mut ignored = Vec::new();
        let mut ignore = |key: &str, value: &str, right: &str| {
            ignored.push(format!(
                "{key}: {:?} is ignored: use {right}",
                clipped(value, 40)
            ));
        };
        if let Some(value) = annotations.get(ORDER_ANNOTATION) {
            match value.parse() {
                Ok(order) => wishes.order = order,
                Err(_) => ignore(ORDER_ANNOTATION, value, "a whole number"),
            }
        }
        if let Some(value) = annotations.get(SKIP_ANNOTATION) {
            match value.parse() {
                Ok(skip) => wishes.skip = skip,
                Err(_) => ignore(SKIP_ANNOTATION, value, "true or false"),
            }
        }
        match labels
            .get(CLUSTER_API_LABEL)
            .map(|value| value.to_ascii_lowercase())
            .as_deref()
        {
            None => {}
            Some("skip") => wishes.skip = true,
            Some("wait-completed" | "waitcompleted") => wishes.wait_completed = true,
            Some(value) => ignore(CLUSTER_API_LABEL, value, "skip or wait-completed"),
        }
        let never = now + Duration::MAX;
        match annotations.get(KARPENTER_ANNOTATION).map(String::as_str) {
            None | Some("false") => {}
            Some("true") => wishes.protected_until = Some(never),
            Some(value) => match value.parse() {
                Ok(Span(span)) => {
                    let until = age.map_or(never, |age| now + span.saturating_sub(age));
                    wishes.protected_until = Some(until);
                }
                Err(_) => ignore(KARPENTER_ANNOTATION, value, "true or a duration"),
            },
        }
        Self { ignored, ..wishes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn annotated(key: &str, value: &str) -> Pod {
        let annotations = Labels::from([(key.into(), value.into())]);
        let wishes = Wishes::read(&Labels::new(), &annotations, Some(MINUTE), Uptime::ZERO);
        Pod {
            wishes,
            ..Pod::default()
        }
    }

    #[test]
    fn protection_for_a_duration_counts_from_the_pods_start() {
        let pod = annotated(KARPENTER_ANNOTATION, "5m");
        assert!(pod.hold(Uptime::ZERO + 3 * MINUTE).is_some());
        assert!(pod.hold(Uptime::ZERO + 4 * MINUTE).is_none());
    }

    #[test]
    fn protection_for_good_ends_with_the_pod() {
        let pod = annotated(KARPENTER_ANNOTATION, "true");
        assert!(pod.hold(Uptime::ZERO + 1_000_000 * MINUTE).is_some());
        assert!(
            Pod {
                lifecycle: Lifecycle::Finished,
                ..pod
            }
            .hold(Uptime::ZERO)
            .is_none()
        );
    }

    #[test]
    fn a_meaningless_value_is_reported() {
        assert_eq!(
            annotated(ORDER_ANNOTATION, "last").wishes.ignored,
            ["holdfast/drain-order: \"last\" is ignored: use a whole number"]
        );
    }
}

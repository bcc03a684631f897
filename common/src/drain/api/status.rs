//! What a drain says about itself: in `/status`, and abridged in an annotation on the Node.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::k8s::ObjectName;
use crate::text::{clipped, printable};

/// Every watcher of Nodes receives the annotation with every change.
const MAX_ANNOTATION_BYTES: usize = 4096;
const MAX_LISTED: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainStatus {
    /// The request that this answers.
    pub request: String,
    pub phase: DrainPhase,
    /// The state in a sentence: what is awaited, or why the drain failed.
    pub message: String,
    /// Something holds the drain up that may not pass by itself.
    pub blocked: bool,
    /// Pods that have left, except the `pending` ones.
    pub moved: u32,
    /// Pods that have left, and whose replacement has no node.
    pub pending: u32,
    pub remaining: u32,
    pub staying: u32,
    pub slots: Slots,
    /// What `slots.allowed` is made of, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drivers: Vec<DriverSlots>,
    /// The remaining pods. The annotation leaves out queued ones, and any that do not fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<PodStatus>,
    /// The annotation leaves out any that do not fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending_pods: Vec<PendingPod>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Minutes since the node got its turn.
    pub minutes: u64,
    /// Absent once the drain has ended, and from agents of the first release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keepalive: Option<Keepalive>,
}

/// Shows a follower that the agent is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keepalive {
    /// Changes every `seconds`.
    pub count: u64,
    pub seconds: u32,
}

impl Keepalive {
    /// An agent whose status stays the same for this long has stopped answering.
    pub fn max_silence(self) -> Duration {
        Duration::from_secs(2 * u64::from(self.seconds) + 10)
    }
}

/// A pod that has left, and whose replacement has no node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingPod {
    /// `namespace/name` of the pod that left.
    pub pod: String,
    /// In the scheduler's words, if it has given any.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DrainPhase {
    /// For a turn among `maxDrainingNodes`, or for the list of pods.
    #[default]
    Waiting,
    Draining,
    /// All pods have left. Their replacements, or the final check, are awaited.
    Verifying,
    /// Only pods that stay, and their volumes, are left.
    Done,
    Failed,
    /// The request is gone and its moves are ending, or the node was uncordoned after `Done`.
    Cancelled,
}

impl DrainPhase {
    pub const ALL: [Self; 6] = [
        Self::Waiting,
        Self::Draining,
        Self::Verifying,
        Self::Done,
        Self::Failed,
        Self::Cancelled,
    ];

    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Failed)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slots {
    pub held: u32,
    /// What the cloud is thought to accept at the moment.
    pub allowed: u32,
    /// `parallelEvictionLimit`.
    pub limit: u32,
}

/// How many volume pods of one CSI driver may move at a time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverSlots {
    pub driver: String,
    pub allowed: u32,
    /// What was found out about the cloud, in plain words.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatus {
    /// `namespace/name`.
    pub pod: String,
    pub phase: PodPhase,
    pub waiting_for: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_slot: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub blocked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodPhase {
    Queued,
    Blocked,
    Evicting,
    Stopping,
    Detaching,
    Reattaching,
}

impl PodStatus {
    pub(crate) fn new(
        pod: &ObjectName,
        phase: PodPhase,
        waiting_for: impl Into<String>,
        blocked: bool,
    ) -> Self {
        let waiting_for = waiting_for.into();
        Self {
            pod: pod.to_string(),
            phase,
            waiting_for,
            holds_slot: false,
            blocked,
        }
    }
}

/// Joins the first few of `items`, and counts the rest.
pub fn listed(items: &[String], separator: &str) -> String {
    let shown = items[..items.len().min(MAX_LISTED)].join(separator);
    match items.len().saturating_sub(MAX_LISTED) {
        0 => shown,
        more => format!("{shown}{separator}and {more} more"),
    }
}

impl DrainStatus {
    pub fn from_annotation(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn to_annotation(&self) -> String {
        let active = self.pods.iter().filter(|pod| pod.phase != PodPhase::Queued);
        let mut short = Self {
            request: self.request.clone(),
            message: clipped(&self.message, 1000),
            drivers: self.drivers.iter().take(MAX_LISTED).cloned().collect(),
            pods: active.cloned().collect(),
            pending_pods: self.pending_pods.iter().take(32).cloned().collect(),
            warnings: self.warnings.clone(),
            ..*self
        };
        short
            .pods
            .sort_by_key(|pod| (!pod.holds_slot, !pod.blocked));
        short.pods.truncate(32);
        loop {
            let text = serde_json::to_string(&short).expect("a status is plain data");
            if text.len() <= MAX_ANNOTATION_BYTES {
                return text;
            }
            let lists_pods = !short.pods.is_empty() || !short.pending_pods.is_empty();
            if short.warnings.len() > 3 || (!lists_pods && !short.warnings.is_empty()) {
                short.warnings.remove(0);
            } else if short.pending_pods.len() > short.pods.len() {
                short.pending_pods.pop();
            } else if short.pods.pop().is_none() && short.drivers.pop().is_none() {
                short.message = clipped(&short.message, short.message.chars().count() / 2);
            }
        }
    }

    /// The phase, the counts and the message, on one line.
    pub fn headline(&self) -> String {
        let Self {
            phase,
            moved,
            pending,
            remaining,
            message,
            ..
        } = self;
        let Slots { held, allowed, .. } = self.slots;
        let total = moved.saturating_add(*pending).saturating_add(*remaining);
        let message = printable(message);
        match phase {
            DrainPhase::Draining => {
                format!("Draining, {moved} of {total} moved, {held} of {allowed} slots: {message}")
            }
            _ => format!("{phase:?}: {message}"),
        }
    }
}

impl fmt::Display for PodStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phase = format!("{:?}", self.phase);
        let (pod, waiting_for) = (printable(&self.pod), printable(&self.waiting_for));
        write!(f, "{phase:<11} {pod}: waits for {waiting_for}")
    }
}

impl fmt::Display for DriverSlots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (driver, reason) = (printable(&self.driver), printable(&self.reason));
        write!(f, "Slots       {} for {driver}: {reason}", self.allowed)
    }
}

impl fmt::Display for PendingPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pod, reason) = (printable(&self.pod), printable(&self.reason));
        write!(f, "Pending     {pod}: {reason}")
    }
}

impl fmt::Display for DrainStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Drain {}: {}", printable(&self.request), self.headline())?;
        self.drivers
            .iter()
            .try_for_each(|driver| writeln!(f, "  {driver}"))?;
        self.pods
            .iter()
            .try_for_each(|pod| writeln!(f, "  {pod}"))?;
        self.pending_pods
            .iter()
            .try_for_each(|pod| writeln!(f, "  {pod}"))?;
        self.warnings
            .iter()
            .try_for_each(|text| writeln!(f, "  warning: {}", printable(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noisy(text: &str) -> DrainStatus {
        let pod = |index| PodStatus {
            pod: format!("shop/db-{index}"),
            phase: PodPhase::Detaching,
            waiting_for: text.into(),
            holds_slot: index == 249,
            blocked: false,
        };
        DrainStatus {
            message: text.repeat(10),
            pods: (0..250).map(pod).collect(),
            pending_pods: vec![
                PendingPod {
                    pod: "shop/web".into(),
                    reason: text.into()
                };
                250
            ],
            warnings: vec![text.into(); 20],
            drivers: vec![
                DriverSlots {
                    driver: text.chars().take(63).collect(),
                    allowed: 4,
                    reason: "the cloud has room".into()
                };
                2
            ],
            ..DrainStatus::default()
        }
    }

    #[test]
    fn the_annotation_stays_small_and_keeps_the_slot_holders() {
        let text = noisy(&"x".repeat(300)).to_annotation();
        assert!(text.len() <= MAX_ANNOTATION_BYTES);
        assert_eq!(
            DrainStatus::from_annotation(&text).unwrap().pods[0].pod,
            "shop/db-249"
        );
        let escaped = DrainStatus {
            request: "\x01".repeat(513),
            ..noisy(&"\x01".repeat(300))
        };
        assert!(escaped.to_annotation().len() <= MAX_ANNOTATION_BYTES);
    }

    #[test]
    fn text_from_the_cluster_cannot_steer_a_terminal() {
        assert!(!noisy("\x1b[2J").to_string().contains('\x1b'));
    }
}

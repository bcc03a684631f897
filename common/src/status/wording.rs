//! The words for each state, shared by the status, the logs and Events.

use std::fmt;

use serde::Serialize;

use super::{
    GraceSource, HeartbeatStatus, NotRenewing, Pace, ReconnectStatus, Status, Unprotected, Writer,
};
use crate::config::refusal_sentence;

const ALL_IS_WELL: &str = "All is well";

/// The name that a variant has in the JSON, for metric labels and tables.
pub fn name_of(variant: impl Serialize) -> String {
    serde_json::to_value(variant)
        .ok()
        .and_then(|name| name.as_str().map(str::to_owned))
        .unwrap_or_default()
}

impl Status {
    /// The first line: the heartbeat's summary, and a refused config. An agent of the first release
    /// leaves the refusal out of its own.
    pub fn summary(&self) -> String {
        let summary = &self.heartbeat.summary;
        match self.config.refused.as_deref().map(refusal_sentence) {
            Some(refusal) if summary.starts_with(ALL_IS_WELL) => refusal,
            Some(refusal) if !summary.ends_with(&refusal) => format!("{summary} {refusal}"),
            _ => summary.clone(),
        }
    }
}

impl HeartbeatStatus {
    pub(crate) fn summary_sentence(&self) -> String {
        if let Some(why) = self.unprotected {
            return format!("The node is unprotected: {why}.");
        }
        let Some(lease) = &self.lease else {
            return match self.not_renewing {
                Some(reason @ (NotRenewing::Disabled | NotRenewing::LeaseMissing)) => {
                    format!("Not renewing: {reason}.")
                }
                _ => "No API server has answered yet, so the Lease's age is unknown.".into(),
            };
        };
        let (age, left) = (lease.age_seconds, lease.grace_left_seconds);
        match (self.not_renewing, &self.ongoing_outage) {
            (Some(reason), _) => format!(
                "Not renewing: {reason}. The Lease is {age} old, with {left} of grace left."
            ),
            _ if self.fresh_but_unknown => {
                "Lease fresh, node Unknown: the controller manager's view is stale, or the \
                kubelet has yet to post its status. Renewing cannot help with either."
                    .into()
            }
            _ if self.is_overdue() => format!(
                "No renewal is getting through. The Lease is {age} old, with {left} of grace left."
            ),
            (None, Some(outage)) => format!(
                "Covering for the kubelet, which has not renewed for {}{}. The cover ends in {}.",
                outage.kubelet_silent_seconds,
                (outage.explanation()).map_or(String::new(), |cause| format!(": {cause}")),
                lease.cover_left_seconds
            ),
            _ if lease.ahead_of_clock_seconds.0 >= 1.0 => format!(
                "The clock is {} behind the Lease, so only Holdfast's renewals count. It renewed {age} ago.",
                lease.ahead_of_clock_seconds
            ),
            _ if self.ignored_renewal => format!(
                "Ignoring the Lease's holdfast/renewal annotation, which is dated over a year ahead. The Lease is {age} old."
            ),
            (None, None) => format!(
                "{ALL_IS_WELL}: {} renewed the Lease {age} ago.",
                lease.writer
            ),
        }
    }
}

impl fmt::Display for NotRenewing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Disabled => "heartbeat.mode is disabled",
            Self::Observing => "heartbeat.mode is observe",
            Self::LeaseMissing => "the node has no Lease, and only the kubelet creates it",
            Self::KubeletUnhealthy => "the kubelet fails its health check",
            Self::CoverSpent => "the kubelet has not renewed the Lease itself within maxCover",
        })
    }
}

impl fmt::Display for Unprotected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => {
                "API servers refuse Holdfast's requests; `holdfast doctor` checks its token and rights"
            }
            Self::HealthCheck => {
                "the kubelet renews its Lease but fails its health check; see heartbeat.kubeletHealthUrl"
            }
        })
    }
}

impl fmt::Display for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kubelet => "the kubelet",
            Self::Holdfast => "Holdfast",
        })
    }
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Configured => "as configured",
            Self::Careful => {
                "earlier than configured, since a recent outage used over half the grace period"
            }
            Self::Throttled => {
                "later than configured, since API servers were slow or asked to slow down"
            }
        })
    }
}

impl fmt::Display for GraceSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Configured => "configured",
            Self::AssumedFromVersion => "assumed from the Kubernetes version",
            Self::AssumedUntilVersionIsKnown => "assumed until the Kubernetes version is known",
        })
    }
}

impl fmt::Display for ReconnectStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.error {
            _ if !self.enabled => f.write_str("off"),
            Some(why) => write!(f, "not possible: {why}"),
            None if !self.supported => f.write_str("not probed yet"),
            None if self.gave_up => f.write_str("given up until the kubelet renews"),
            None => f.write_str("available"),
        }
    }
}

//! One node's state: in its agent's words, or else as its Lease shows it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::survey::{Agent, NodeFacts};
use crate::drain::{DrainPhase, DrainStatus, NodeLease, NodeView};
use crate::keys::COVERED_TAINT;
use crate::status::{AttemptResult, HeartbeatStatus, NotRenewing, Readiness};
use crate::time::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub node: String,
    pub state: Protection,
    /// The state in a sentence.
    pub summary: String,
    pub ready: Readiness,
    pub tainted: bool,
    pub agent: AgentState,
    /// Why the agent gave no status.
    pub agent_error: Option<String>,
    pub config_refused: Option<String>,
    /// From the Node's annotations. Absent once a drain is done or cancelled.
    pub drain: Option<DrainStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Protection {
    NotReady,
    /// Nobody renews the Lease in time.
    AtRisk,
    /// The kubelet is late, and the agent renews in its place.
    Covered,
    /// All is calm, but no agent would help in an outage.
    Unprotected,
    /// The Lease shows no trouble, and the agent gave no status.
    Unknown,
    Observing,
    /// Left out on purpose, by the DaemonSet or by `heartbeat.mode`.
    Off,
    Protected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AgentState {
    Answered,
    Unreachable,
    Missing,
    Excluded,
}

impl NodeReport {
    pub fn of(facts: &NodeFacts, now: Timestamp) -> Self {
        let (trouble, summary) = match (facts.status(), &facts.lease) {
            (Some(status), _) => by_agent(&status.heartbeat),
            (None, Some(lease)) => by_lease(lease, now),
            (None, None) => (None, "Nothing is known of its Lease.".into()),
        };
        let (agent, agent_error, calm) = match &facts.agent {
            Agent::Answered(_) => (AgentState::Answered, None, Protection::Protected),
            // The Lease outranks the pod's status, which a covered kubelet cannot update.
            Agent::Missing(why) if trouble != Some(Protection::Covered) => {
                (AgentState::Missing, Some(why), Protection::Unprotected)
            }
            Agent::Missing(why) | Agent::Unreachable(why) => {
                (AgentState::Unreachable, Some(why), Protection::Unknown)
            }
            Agent::Excluded => (AgentState::Excluded, None, Protection::Off),
        };
        Self {
            node: facts.name.clone(),
            state: match facts.ready {
                Readiness::Ready => trouble.unwrap_or(calm),
                _ => Protection::NotReady,
            },
            summary,
            ready: facts.ready,
            tainted: facts.view.taints.iter().any(|key| key == COVERED_TAINT),
            agent,
            agent_error: agent_error.cloned(),
            config_refused: facts.status().and_then(|it| it.config.refused.clone()),
            drain: open_drain(&facts.view),
        }
    }
}

fn by_agent(heartbeat: &HeartbeatStatus) -> (Option<Protection>, String) {
    let is_late = heartbeat.ongoing_outage.is_some();
    // The first release does not say `unprotected`, and calls it well while the kubelet renews.
    let last = (heartbeat.timeline.attempts.last()).map(|it| it.result);
    if last == Some(AttemptResult::Refused) && heartbeat.unprotected.is_none() && !is_late {
        let summary = "An API server refused the agent's last request.";
        return (Some(Protection::Unprotected), summary.into());
    }
    let state = match heartbeat.not_renewing {
        Some(NotRenewing::Disabled) => Some(Protection::Off),
        reason if is_late && (reason.is_some() || heartbeat.is_overdue()) => {
            Some(Protection::AtRisk)
        }
        _ if is_late => Some(Protection::Covered),
        _ if heartbeat.unprotected.is_some() || heartbeat.lease.is_none() => {
            Some(Protection::Unprotected)
        }
        Some(NotRenewing::Observing) => Some(Protection::Observing),
        Some(_) => Some(Protection::Unprotected),
        None => None,
    };
    (state, heartbeat.summary.clone())
}

fn by_lease(lease: &NodeLease, now: Timestamp) -> (Option<Protection>, String) {
    let age = |at| Duration::try_from(now.duration_since(at)).unwrap_or_default();
    let (renewed, by_kubelet) = (age(lease.renewed), age(lease.by_kubelet));
    let (silence, kubelet_silence) = (Span::rounded(renewed), Span::rounded(by_kubelet));
    // Two of the kubelet's periods, which leaves room for a clock that is a few seconds off.
    let late = lease.duration / 2;
    if renewed > late {
        let summary = format!("Nobody has renewed the Lease for {silence}.");
        (Some(Protection::AtRisk), summary)
    } else if by_kubelet > late {
        let summary =
            format!("Holdfast renews the Lease, which the kubelet has not for {kubelet_silence}.");
        (Some(Protection::Covered), summary)
    } else {
        let summary = format!("The kubelet renewed the Lease {kubelet_silence} ago.");
        (None, summary)
    }
}

fn open_drain(node: &NodeView) -> Option<DrainStatus> {
    match (node.drain_status(), &node.request) {
        (status, Some(request)) if status.as_ref().is_none_or(|it| it.request != *request) => {
            Some(DrainStatus {
                request: request.clone(),
                message: "no agent has taken up the request".into(),
                ..DrainStatus::default()
            })
        }
        (status, _) => {
            status.filter(|it| !matches!(it.phase, DrainPhase::Done | DrainPhase::Cancelled))
        }
    }
}

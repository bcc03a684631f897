//! Reports the drain in logs, metrics and Events on the Node.

use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use holdfast_common::drain::{CloudErrorClass, DrainPhase, DrainStatus, Notice, RefusalKind};
use holdfast_common::text::{clipped, printable};
use k8s_openapi::api::core::v1::Node;
use kube::{Client, ResourceExt};
use metrics::{counter, describe_counter, describe_gauge, gauge};

use crate::events::NodeEvent;
use crate::events::Severity::{self, Normal, Warning};

/// For each drain. The Events of its start and end do not count.
const MAX_WARNING_EVENTS: u32 = 10;
const EVENT_DEADLINE: Duration = Duration::from_secs(10);

pub struct Telemetry {
    client: Client,
    warnings_left: u32,
    sending: FuturesUnordered<BoxFuture<'static, ()>>,
}

impl Telemetry {
    pub fn new(client: Client) -> Self {
        describe_metrics();
        set_gauges(None);
        for outcome in ["done", "failed", "cancelled"] {
            counter!("holdfast_drain_requests_total", "outcome" => outcome).increment(0);
        }
        Self {
            client,
            warnings_left: MAX_WARNING_EVENTS,
            sending: FuturesUnordered::new(),
        }
    }

    pub fn report(&mut self, notice: Notice, node: Option<&Node>) {
        count(&notice);
        let (reason, severity, message) = match notice {
            Notice::Started { request } => {
                self.warnings_left = MAX_WARNING_EVENTS;
                (
                    "DrainStarted",
                    Normal,
                    format!("draining for request {request}"),
                )
            }
            Notice::Done(summary) => ("DrainDone", Normal, summary),
            Notice::Cancelled { request } => (
                "DrainCancelled",
                Normal,
                format!("request {request} was cancelled"),
            ),
            Notice::Failed(why) => ("DrainFailed", Warning, why),
            Notice::Blocked(by) => ("DrainBlocked", Warning, by),
            Notice::Warning(text) => ("DrainWarning", Warning, text),
            Notice::Throttled { slots } => (
                "DrainThrottled",
                Warning,
                format!("the cloud is throttling: down to {slots} slots"),
            ),
            Notice::Evicted | Notice::Refused(_) | Notice::CloudError(_) | Notice::Moved => return,
        };
        let message = clipped(&printable(&message), 1000);
        if severity == Warning {
            tracing::warn!(reason, "{message}");
        } else {
            tracing::info!(reason, "{message}");
        }
        if severity == Warning && reason != "DrainFailed" {
            let Some(left) = self.warnings_left.checked_sub(1) else {
                return;
            };
            self.warnings_left = left;
        }
        if let Some(node) = node {
            self.record(node, reason, severity, message);
        }
    }

    fn record(&mut self, node: &Node, reason: &'static str, severity: Severity, message: String) {
        let client = self.client.clone();
        let event = NodeEvent {
            name_prefix: "holdfast-drain-",
            node_name: node.name_any(),
            node_uid: node.uid(),
            severity,
            reason,
            message,
            since: None,
        };
        let send = async move {
            if let Err(failure) = event.post(&client, EVENT_DEADLINE).await {
                tracing::warn!(
                    "cannot record an Event: {}",
                    printable(&failure.to_string())
                );
            }
        };
        self.sending.push(send.boxed());
    }

    /// Never returns, and is cancel-safe.
    pub async fn send_events(&mut self) {
        while self.sending.next().await.is_some() {}
        std::future::pending().await
    }
}

fn describe_metrics() {
    describe_gauge!(
        "holdfast_drain_phase",
        "1 for the phase that this node's drain is in"
    );
    describe_gauge!(
        "holdfast_drain_blocked",
        "1 while something holds the drain up that may not pass by itself"
    );
    describe_gauge!(
        "holdfast_drain_pods_remaining",
        "Pods that have yet to move"
    );
    describe_gauge!(
        "holdfast_drain_pods_pending",
        "Pods that have left, and whose replacement has no node"
    );
    describe_gauge!("holdfast_drain_slots_held", "Volume moves in flight");
    describe_gauge!(
        "holdfast_drain_slots_allowed",
        "Volume moves allowed at once, after throttling"
    );
    describe_counter!(
        "holdfast_drain_requests_total",
        "Drains that ended, by outcome"
    );
    describe_counter!(
        "holdfast_drain_evictions_total",
        "Answered evictions, by result"
    );
    describe_counter!(
        "holdfast_drain_cloud_errors_total",
        "New attach and detach errors, by class"
    );
    describe_counter!(
        "holdfast_drain_volume_moves_total",
        "Volume moves that ended"
    );
}

pub fn set_gauges(status: Option<&DrainStatus>) {
    for phase in DrainPhase::ALL {
        let is_current = status.is_some_and(|status| status.phase == phase);
        gauge!("holdfast_drain_phase", "phase" => format!("{phase:?}")).set(u8::from(is_current));
    }
    let idle = DrainStatus::default();
    let running = status
        .filter(|status| !status.phase.is_final())
        .unwrap_or(&idle);
    gauge!("holdfast_drain_blocked").set(u8::from(running.blocked));
    gauge!("holdfast_drain_pods_remaining").set(status.unwrap_or(&idle).remaining);
    gauge!("holdfast_drain_pods_pending").set(status.unwrap_or(&idle).pending);
    gauge!("holdfast_drain_slots_held").set(running.slots.held);
    gauge!("holdfast_drain_slots_allowed").set(running.slots.allowed);
}

fn count(notice: &Notice) {
    let ended = |outcome| counter!("holdfast_drain_requests_total", "outcome" => outcome);
    let eviction = |result| counter!("holdfast_drain_evictions_total", "result" => result);
    let cloud_error = |class| counter!("holdfast_drain_cloud_errors_total", "class" => class);
    let counter = match notice {
        Notice::Done(_) => ended("done"),
        Notice::Failed(_) => ended("failed"),
        Notice::Cancelled { .. } => ended("cancelled"),
        Notice::Evicted => eviction("evicted"),
        Notice::Refused(RefusalKind::Budget) => eviction("budget"),
        Notice::Refused(RefusalKind::OverlappingBudgets) => eviction("overlapping_budgets"),
        Notice::Refused(RefusalKind::Overload) => eviction("overload"),
        Notice::Refused(RefusalKind::Denied) => eviction("denied"),
        Notice::CloudError(CloudErrorClass::Throttled) => cloud_error("throttled"),
        Notice::CloudError(CloudErrorClass::Busy) => cloud_error("busy"),
        Notice::CloudError(CloudErrorClass::TryAgain) => cloud_error("try_again"),
        Notice::CloudError(CloudErrorClass::Permanent) => cloud_error("permanent"),
        Notice::Moved => counter!("holdfast_drain_volume_moves_total"),
        Notice::Started { .. }
        | Notice::Blocked(_)
        | Notice::Warning(_)
        | Notice::Throttled { .. } => return,
    };
    counter.increment(1);
}

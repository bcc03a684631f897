//! Posts an Event on the Node while it stays covered, and after an outage that the agent covered.

use holdfast_common::k8s::ApiError;
use holdfast_common::status::{HeartbeatStatus, Outage};
use holdfast_common::text::clipped;
use tokio::sync::watch;

use crate::events::{NodeEvent, Severity};

/// The limit on the note of an Event of `events.k8s.io`.
const MAX_MESSAGE_CHARS: usize = 1000;

/// The outages since the last Event.
#[derive(Default)]
pub struct Pending {
    count: i32,
    closest: Option<Outage>,
}

impl Pending {
    pub fn add(&mut self, outage: Outage) {
        self.count += 1;
        if self
            .closest
            .as_ref()
            .is_none_or(|closest| outage.margin_seconds < closest.margin_seconds)
        {
            self.closest = Some(outage);
        }
    }
}

/// Posts one Event for all that is pending. They are not kept if that fails.
pub async fn post(
    pending: &watch::Sender<Pending>,
    status: impl Fn() -> HeartbeatStatus,
    client: &kube::Client,
    node_name: &str,
) -> Result<(), ApiError> {
    // The job can start before the outage's notice has been read.
    let _ = pending.subscribe().wait_for(|it| it.count > 0).await;
    let Pending { count, closest } = pending.send_replace(Pending::default());
    let Some(outage) = closest else {
        return Ok(());
    };
    // The record may have got the name of its server since.
    let mut records = status().outages.into_iter();
    let outage = (records.find(|it| it.started == outage.started)).unwrap_or(outage);
    let (severity, reason) = if outage.margin_seconds.0 > 0.0 {
        (Severity::Normal, "OutageCovered")
    } else {
        (Severity::Warning, "OutageOutlastedGrace")
    };
    let which = if count > 1 {
        format!("The closest of {count} outages")
    } else {
        "Outage".into()
    };
    create(event(node_name, severity, reason, &which, &outage), client).await
}

pub async fn post_covered(
    status: HeartbeatStatus,
    client: &kube::Client,
    node_name: &str,
) -> Result<(), ApiError> {
    let Some(outage) = status.ongoing_outage else {
        return Ok(());
    };
    let what = "The kubelet cannot start pods or report on them, and only Holdfast renews its Lease. Outage";
    create(
        event(node_name, Severity::Warning, "NodeCovered", what, &outage),
        client,
    )
    .await
}

async fn create(event: NodeEvent, client: &kube::Client) -> Result<(), ApiError> {
    event.create(client).await.inspect_err(|error| {
        tracing::warn!(why = error.to_string(), "cannot post the outage's Event");
    })
}

fn event(
    node_name: &str,
    severity: Severity,
    reason: &'static str,
    what: &str,
    outage: &Outage,
) -> NodeEvent {
    let mut message = format!("{what}, from {:.0}: {outage}", outage.started);
    for (at, step) in outage.steps() {
        message += &format!(". {} {step}", at.strftime("%T"));
    }
    NodeEvent {
        name_prefix: "holdfast-",
        node_name: node_name.into(),
        // The kubelet's convention, by which `kubectl describe node` finds it.
        node_uid: Some(node_name.into()),
        severity,
        reason,
        message: clipped(&message, MAX_MESSAGE_CHARS),
        since: Some(outage.started),
    }
}

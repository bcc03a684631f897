//! Posts an Event on the Node after an outage that the agent covered.

use holdfast_common::k8s::ApiError;
use holdfast_common::status::Outage;
use tokio::sync::watch;

use crate::events::{NodeEvent, Severity};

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
    client: &kube::Client,
    node_name: &str,
) -> Result<(), ApiError> {
    // The job can start before the outage's notice has been read.
    let _ = pending.subscribe().wait_for(|it| it.count > 0).await;
    let Pending { count, closest } = pending.send_replace(Pending::default());
    let Some(outage) = closest else {
        return Ok(());
    };
    let posted = event(node_name, count, &outage).create(client).await;
    posted.inspect_err(|error| {
        tracing::warn!(why = error.to_string(), "cannot post the outage's Event");
    })
}

fn event(node_name: &str, count: i32, outage: &Outage) -> NodeEvent {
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
    NodeEvent {
        name_prefix: "holdfast-",
        node_name: node_name.into(),
        // The kubelet's convention, by which `kubectl describe node` finds it.
        node_uid: Some(node_name.into()),
        severity,
        reason,
        message: format!("{which}, from {:.0}: {outage}", outage.started),
        since: Some(outage.started),
    }
}

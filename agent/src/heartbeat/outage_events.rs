//! Posts an Event on the Node after an outage that the agent covered.
//!
//! An outage ends for the whole fleet at once, on servers that are still catching up. So each
//! agent waits its turn, tries once, and then keeps quiet for a while.

use std::time::Duration;

use holdfast_common::retry::up_to;
use holdfast_common::status::Outage;
use tokio::sync::watch;

use super::Handle;
use crate::events::{NodeEvent, Severity};

const FLEET_EVENTS_PER_SECOND: u32 = 10;
const QUIET_FOR: Duration = Duration::from_secs(5 * 60);
const TIMEOUT: Duration = Duration::from_secs(30);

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

pub async fn post(
    pending: &watch::Sender<Pending>,
    mut added: watch::Receiver<Pending>,
    heartbeat: Handle,
    client: kube::Client,
    node_name: String,
) {
    while added.wait_for(|pending| pending.count > 0).await.is_ok() {
        let turn = up_to(
            heartbeat.fleet_spread(FLEET_EVENTS_PER_SECOND),
            &mut fastrand::Rng::new(),
        );
        tokio::time::sleep(turn).await;
        let Pending {
            count,
            closest: Some(outage),
        } = pending.send_replace(Pending::default())
        else {
            continue;
        };
        let event = event(&node_name, count, &outage);
        if let Err(error) = event.post(&client, TIMEOUT).await {
            tracing::warn!(why = error.to_string(), "cannot post the outage's Event");
        }
        tokio::time::sleep(QUIET_FOR).await;
    }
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

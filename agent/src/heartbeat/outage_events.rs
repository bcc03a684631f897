//! Posts an Event on the Node after an outage that the agent covered.
//!
//! An outage ends for the whole fleet at once, on servers that are still catching up. So each
//! agent waits its turn, tries once, and then keeps quiet for a while.

use std::time::Duration;

use holdfast_common::retry::up_to;
use holdfast_common::status::Outage;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Api;
use tokio::sync::watch;

use super::Handle;
use crate::api::describe;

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
    // Events about an object with no namespace belong in `default`.
    let events = Api::<Event>::namespaced(client, "default");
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
        let why = match tokio::time::timeout(
            TIMEOUT,
            events.create(&Default::default(), &event(&node_name, count, &outage)),
        )
        .await
        {
            Ok(posted) => posted.err().map(|error| describe(&error)),
            Err(elapsed) => Some(elapsed.to_string()),
        };
        if let Some(why) = why {
            tracing::warn!(why, "cannot post the outage's Event");
        }
        tokio::time::sleep(QUIET_FOR).await;
    }
}

fn event(node_name: &str, count: i32, outage: &Outage) -> Event {
    let was_in_time = outage.margin_seconds.0 > 0.0;
    let which = if count > 1 {
        format!("The closest of {count} outages")
    } else {
        "Outage".into()
    };
    Event {
        metadata: ObjectMeta {
            generate_name: Some("holdfast-".into()),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Node".into()),
            name: Some(node_name.into()),
            // The kubelet's convention, by which `kubectl describe node` finds it.
            uid: Some(node_name.into()),
            ..ObjectReference::default()
        },
        type_: Some(if was_in_time { "Normal" } else { "Warning" }.into()),
        reason: Some(
            if was_in_time {
                "OutageCovered"
            } else {
                "OutageOutlastedGrace"
            }
            .into(),
        ),
        message: Some(format!("{which}, from {:.0}: {outage}", outage.started)),
        source: Some(EventSource {
            component: Some("holdfast".into()),
            host: Some(node_name.into()),
        }),
        first_timestamp: Some(Time(outage.started)),
        last_timestamp: Some(Time(jiff::Timestamp::now())),
        count: Some(1),
        ..Event::default()
    }
}

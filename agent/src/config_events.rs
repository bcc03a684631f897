//! Posts one Event on the Node for each refusal of the config.

use std::time::Duration;

use holdfast_common::client::retry_after;
use holdfast_common::config::refusal_sentence;
use holdfast_common::retry::{Backoff, up_to};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::events::{NodeEvent, Severity};
use crate::heartbeat::Handle;
use crate::store::{Record, Store};

/// A bad edit reaches every node at about the same time.
const FLEET_PER_SECOND: u32 = 10;
const DEADLINE: Duration = Duration::from_secs(30);
/// An attempt that got no reply may have landed, so each retry may repeat the Event.
const ATTEMPTS: usize = 3;

/// The store's record of the refusal that has its Event, so that a restart does not repeat it.
#[derive(PartialEq, Serialize, Deserialize)]
struct Reported {
    why: String,
}

impl Record for Reported {
    const KEY: &'static str = "config-refusal";
    const VERSION: u32 = 1;
}

pub async fn report_refusals(
    mut refusal: watch::Receiver<Option<String>>,
    heartbeat: Handle,
    store: Store,
    node_name: String,
) {
    let mut reported = store.load::<Reported>().await;
    loop {
        let current = refusal.borrow_and_update().clone();
        // The store reports its own trouble.
        match current.map(|why| Reported { why }) {
            current if current == reported => {}
            None => {
                reported = None;
                let _ = store.remove::<Reported>().await;
            }
            Some(current) => tokio::select! {
                () = post(&current.why, &heartbeat, &node_name) => {
                    let _ = store.save(&current).await;
                    reported = Some(current);
                }
                // The file has changed before this node's turn came.
                Ok(()) = refusal.changed() => continue,
            },
        }
        if refusal.changed().await.is_err() {
            return;
        }
    }
}

async fn post(why: &str, heartbeat: &Handle, node_name: &str) {
    // The spread depends on the count.
    while heartbeat.snapshot().cluster().nodes.is_none() {
        sleep(Duration::from_secs(1)).await;
    }
    let (client, mut rng) = (heartbeat.client("default"), fastrand::Rng::new());
    let mut backoff = Backoff::new(Duration::from_secs(30), Duration::from_secs(300));
    for _ in 0..ATTEMPTS {
        sleep(up_to(heartbeat.fleet_spread(FLEET_PER_SECOND), &mut rng)).await;
        let event = NodeEvent {
            name_prefix: "holdfast-",
            node_name: node_name.into(),
            // The kubelet's convention, by which `kubectl describe node` finds it.
            node_uid: Some(node_name.into()),
            severity: Severity::Warning,
            reason: "ConfigRefused",
            message: refusal_sentence(why),
            since: None,
        };
        let Err(error) = event.post(&client, DEADLINE).await else {
            return;
        };
        tracing::warn!(why = error.to_string(), "cannot post the config's Event");
        let wait = backoff.next_wait(&mut rng);
        sleep(wait.max(retry_after(error.retry_after, &mut rng))).await;
    }
}

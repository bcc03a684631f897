//! Finds the Kubernetes version and the number of nodes, on which the `auto` settings rest.

use std::time::Duration;

use holdfast_common::heartbeat::{Cluster, Event};
use holdfast_common::retry::{Backoff, up_to};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::ListParams;
use tokio::time::{sleep, timeout};

use crate::heartbeat::Handle;

const EVERY: Duration = Duration::from_secs(20 * 60);
const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn survey_regularly(client: kube::Client, heartbeat: Handle) {
    let mut route = heartbeat.route.clone();
    let mut rng = fastrand::Rng::new();
    let mut backoff = Backoff::new(Duration::from_secs(10), EVERY);
    loop {
        route.mark_unchanged();
        let cluster = tokio::select! {
            cluster = timeout(TIMEOUT, survey(&client)) => cluster.unwrap_or_default(),
            Ok(()) = route.changed() => continue,
        };
        heartbeat.tell(Event::Surveyed(cluster));
        if cluster.nodes.is_some() && cluster.minor_version.is_some() {
            backoff.reset();
            sleep(EVERY + up_to(EVERY, &mut rng)).await;
        } else {
            sleep(backoff.next_wait(&mut rng)).await;
        }
    }
}

/// Leaves out what cannot be found.
pub async fn survey(client: &kube::Client) -> Cluster {
    // Each node has one Lease, and the first page of a list says how many more there are.
    let leases = Api::<Lease>::namespaced(client.clone(), "kube-node-lease");
    let nodes = leases
        .list(&ListParams::default().limit(1))
        .await
        .ok()
        .and_then(|page| {
            let is_last = page
                .metadata
                .continue_
                .as_ref()
                .is_none_or(String::is_empty);
            let more = page
                .metadata
                .remaining_item_count
                .or(is_last.then_some(0))?;
            u32::try_from(page.items.len() as i64 + more).ok()
        });
    // Managed clusters report a minor version such as "34+".
    let version = client.apiserver_version().await.ok();
    Cluster {
        nodes,
        minor_version: version.and_then(|version| version.minor.trim_end_matches('+').parse().ok()),
    }
}

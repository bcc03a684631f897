//! Finds the Kubernetes version and the number of nodes, on which the `auto` settings rest.

use holdfast_common::client::Job;
use holdfast_common::heartbeat::{Cluster, Event};
use holdfast_common::k8s::ApiError;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::api::ListParams;
use kube::client::Body;

use crate::api::reply::json;
use crate::heartbeat::Handle;
use crate::objects::Objects;

/// Runs [`Job::ReadVersion`] and [`Job::CountNodes`].
pub async fn survey_regularly(client: kube::Client, heartbeat: Handle) {
    let tell = |nodes, minor_version| {
        heartbeat.tell(Event::Surveyed(Cluster {
            nodes,
            minor_version,
        }));
    };
    let version = || async { minor_version(&client).await.map(|it| tell(None, Some(it))) };
    let count = || async { count_nodes(&client).await.map(|it| tell(Some(it), None)) };
    tokio::join!(
        heartbeat.serve_job(Job::ReadVersion, version),
        heartbeat.serve_job(Job::CountNodes, count),
    );
}

/// Leaves out what cannot be found.
pub async fn survey(client: &kube::Client) -> Cluster {
    Cluster {
        nodes: count_nodes(client).await.ok(),
        minor_version: minor_version(client).await.ok(),
    }
}

/// Each node has one Lease, and the first page of a list says how many more there are.
async fn count_nodes(client: &kube::Client) -> Result<u32, ApiError> {
    let leases = Objects::<Lease>::namespaced(client, "kube-node-lease");
    let page = leases.list(&ListParams::default().limit(1), Some).await?;
    let is_last = page.metadata.continue_.is_none_or(|token| token.is_empty());
    let more = page.metadata.remaining_item_count.or(is_last.then_some(0));
    more.and_then(|more| u32::try_from(more.checked_add(page.items.len() as i64)?).ok())
        .ok_or_else(|| ApiError::without_reply("the list has no remainingItemCount"))
}

async fn minor_version(client: &kube::Client) -> Result<u32, ApiError> {
    let request = http::Request::get("/version").body(Body::empty());
    let version: Info = json(async { Ok(client.send(request?).await?) }).await?;
    // Managed clusters report a minor version such as "34+".
    let minor = version.minor.trim_end_matches('+').parse();
    minor.map_err(|_| ApiError::without_reply("the minor version is not a number"))
}

//! The node's Lease on the wire.

use std::time::Duration;

use anyhow::Context;
use futures::{Stream, StreamExt};
use holdfast_common::config::Endpoint;
use holdfast_common::heartbeat::{Event, Lease, Outcome, RENEWAL_ANNOTATION, Renewal, Request};
use http::header::CONTENT_TYPE;
use k8s_openapi::api::coordination::v1 as wire;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::client::Body;

use crate::api::{Connections, Refusal, WatchEvents, read_body, successful};

pub const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// `node_name` has passed [`crate::api::object_name`].
pub fn send(
    connections: &mut Connections,
    path: &Endpoint,
    node_name: &str,
    request: &Request,
    timeout: Duration,
) -> impl Future<Output = Outcome> + use<> {
    let url = format!("{NODE_LEASES}/{node_name}?timeout={}s", timeout.as_secs());
    let request = match request {
        Request::Read => http::Request::get(url).body(Body::empty()),
        // Unlike a PUT, a patch cannot create the Lease of a node that is gone.
        Request::Renew { version, renewal } => {
            http::Request::patch(format!("{url}&fieldManager=holdfast"))
                .header(CONTENT_TYPE, "application/merge-patch+json")
                .body(patch(*version, renewal).into())
        }
    };
    let response = connections.send(path, request.expect("a valid name makes a valid URL"));
    let lease = async {
        let body = read_body(successful(response.await?).await?).await?;
        Ok(read(
            serde_json::from_slice(&body).context("the reply is not a Lease")?,
        )?)
    };
    async {
        lease.await.map_or_else(
            |refusal: Refusal| match refusal.reason.as_str() {
                "Conflict" => Outcome::Conflict,
                "NotFound" => Outcome::Missing,
                _ => Outcome::Failed(refusal.failure),
            },
            Outcome::Lease,
        )
    }
}

/// Starts from the server's cache, which answers even while etcd does not.
pub fn watch(
    connections: &mut Connections,
    path: &Endpoint,
    node_name: &str,
) -> impl Stream<Item = Event> + use<> {
    let url = format!(
        "{NODE_LEASES}?watch=1&resourceVersion=0&fieldSelector=metadata.name%3D{node_name}"
    );
    let response = connections.send(
        path,
        http::Request::get(url)
            .body(Body::empty())
            .expect("a valid name makes a valid URL"),
    );
    let opened = async { WatchEvents::of(response.await?).await };
    futures::stream::once(opened).flat_map(|opened| {
        futures::stream::unfold(Some(opened), async |state| {
            let step = async |opened: Result<WatchEvents<_>, Refusal>| {
                let mut events = opened?;
                let Some(lease) = events.next().await? else {
                    return Ok(None);
                };
                Ok::<_, Refusal>(Some((lease.map(read).transpose()?, events)))
            };
            Some(match step(state?).await {
                Ok(Some((lease, events))) => (Event::Watched(lease), Some(Ok(events))),
                ended => (
                    Event::WatchEnded(ended.err().map(|refusal| refusal.failure)),
                    None,
                ),
            })
        })
    })
}

fn patch(version: u64, renewal: &Renewal) -> Vec<u8> {
    let annotation = serde_json::to_string(renewal).expect("a renewal is plain data");
    let patch = wire::Lease {
        metadata: ObjectMeta {
            resource_version: Some(version.to_string()),
            annotations: Some([(RENEWAL_ANNOTATION.into(), annotation)].into()),
            ..ObjectMeta::default()
        },
        spec: Some(wire::LeaseSpec {
            renew_time: Some(MicroTime(renewal.renew_time)),
            ..wire::LeaseSpec::default()
        }),
    };
    serde_json::to_vec(&patch).expect("a Lease is plain data")
}

fn read(lease: wire::Lease) -> anyhow::Result<Lease> {
    let spec = lease.spec.unwrap_or_default();
    let annotation = lease
        .metadata
        .annotations
        .and_then(|mut all| all.remove(RENEWAL_ANNOTATION));
    let version = lease
        .metadata
        .resource_version
        .and_then(|version| version.parse().ok());
    Ok(Lease {
        version: version.context("the Lease has no numeric resourceVersion")?,
        renew_time: spec
            .renew_time
            .map_or(jiff::Timestamp::UNIX_EPOCH, |time| time.0),
        duration: Duration::from_secs(
            spec.lease_duration_seconds
                .unwrap_or_default()
                .try_into()
                .unwrap_or_default(),
        ),
        last_renewal: annotation.and_then(|json| serde_json::from_str(&json).ok()),
    })
}

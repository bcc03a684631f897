//! The node's Lease on the wire.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use holdfast_common::config::Endpoint;
use holdfast_common::heartbeat::{
    Event, Failure, Lease, Outcome, RENEWAL_ANNOTATION, Renewal, Request,
};
use holdfast_common::retry::FailureClass;
use http::Response;
use http::header::CONTENT_TYPE;
use hyper::body::Incoming;
use k8s_openapi::api::coordination::v1 as wire;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::client::Body;

use crate::api::reply::json;
use crate::api::watch::Watched;
use crate::api::{self, Connections, CredentialSource};
use crate::node_lease::Parsed;

pub const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// `node_name` has passed [`crate::api::object_name`].
pub fn send(
    connections: &mut Connections,
    path: &Endpoint,
    node_name: &str,
    request: &Request,
    timeout: Duration,
) -> impl Future<Output = Outcome> + use<> {
    let response = connections.send(path, attempt_request(node_name, request, timeout));
    outcome(
        response,
        node_name.into(),
        connections.credentials().clone(),
    )
}

/// Starts from the server's cache, which answers even while etcd does not.
pub fn watch(
    connections: &mut Connections,
    path: &Endpoint,
    node_name: &str,
) -> impl Stream<Item = Event> + use<> {
    let response = connections.send(path, watch_request(node_name));
    watch_events(response, Event::Watched, Event::WatchEnded)
}

pub(super) fn attempt_request(
    node_name: &str,
    request: &Request,
    timeout: Duration,
) -> http::Request<Body> {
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
    request.expect("a valid name makes a valid URL")
}

pub(super) async fn outcome(
    response: impl Future<Output = anyhow::Result<Response<Incoming>>>,
    node_name: String,
    credentials: CredentialSource,
) -> Outcome {
    let sent_with = credentials.current();
    match json(response).await {
        Ok(Parsed(lease)) => Outcome::Lease(lease),
        Err(error) if error.is_conflict() => Outcome::Conflict,
        Err(error) if error.says_gone("leases", &node_name) => Outcome::Missing,
        // The token's file is read again every few seconds. If it has no other, none will work.
        Err(error)
            if error.code == Some(401) && Arc::ptr_eq(&sent_with, &credentials.current()) =>
        {
            Outcome::Failed(Failure {
                class: FailureClass::Permanent,
                ..error.into()
            })
        }
        Err(error) => Outcome::Failed(error.into()),
    }
}

pub(super) fn watch_request(node_name: &str) -> http::Request<Body> {
    let url = format!(
        "{NODE_LEASES}?watch=1&resourceVersion=0&fieldSelector=metadata.name%3D{node_name}"
    );
    let request = http::Request::get(url).body(Body::empty());
    request.expect("a valid name makes a valid URL")
}

pub(super) fn watch_events(
    response: impl Future<Output = anyhow::Result<Response<Incoming>>> + Send + 'static,
    watched: impl Fn(Option<Lease>) -> Event,
    ended: impl Fn(Option<Failure>) -> Event,
) -> impl Stream<Item = Event> {
    api::watch::watch(response).filter_map(move |item| {
        ready(match item {
            Watched::Changed(Parsed(lease)) => Some(watched(Some(lease))),
            Watched::Deleted(_) => Some(watched(None)),
            Watched::Ended(error) => Some(ended(error.map(Into::into))),
            Watched::Opened | Watched::Bookmark(_) => None,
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

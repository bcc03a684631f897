//! A client with connections of its own, which follows a path that somebody else chooses.

use holdfast_common::config::Endpoint;
use http::Request;
use kube::client::Body;
use tokio::sync::watch;

use super::Connections;

/// The path for all calls. It is sent again, even unchanged, when its connection is replaced.
pub type Route = watch::Receiver<Endpoint>;

pub fn routed_client(
    mut connections: Connections,
    mut route: Route,
    namespace: &str,
) -> kube::Client {
    let service = tower::service_fn(move |request: Request<Body>| {
        if route.has_changed().unwrap_or(false) {
            connections.keep_only(|_| false);
        }
        let path = route.borrow_and_update().clone();
        connections.send(&path, request)
    });
    kube::Client::new(service, namespace)
}

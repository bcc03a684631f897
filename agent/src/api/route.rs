//! A client for everything but the Lease. It goes the way that the heartbeat has found to work.

use holdfast_common::config::Endpoint;
use http::Request;
use kube::client::Body;
use tokio::sync::watch;

use super::Connections;

/// The path of the Lease watch. It is sent again, even unchanged, when that watch had trouble.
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

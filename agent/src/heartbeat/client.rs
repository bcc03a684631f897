//! Clients that send on the heartbeat's route, and share its connection.

use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use holdfast_common::heartbeat::Event;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::client::Body;
use tokio::time::timeout;
use tower::service_fn;

use super::Handle;
use crate::api::Connection;
use crate::clock;

/// Servers and proxies allow 100 streams or more. The rest are kept for the Lease and the jobs.
pub const MAX_CALLS: usize = 64;
const SLOW_CALL: Duration = Duration::from_secs(5);

impl Handle {
    /// A call waits until there is a route, and makes the heartbeat check that route if it fails
    /// or is slow. It is never retried and has no deadline.
    pub fn client(&self, namespace: &str) -> kube::Client {
        let this = self.clone();
        let call = move |request| {
            let this = this.clone();
            async move {
                let stream = this.calls.clone().acquire_owned().await?;
                let response = this.send_and_monitor(request).await?;
                // A watch keeps its stream for as long as its body is read.
                anyhow::Ok(response.map(|body| {
                    body.map_frame(move |frame| {
                        let _held = &stream;
                        frame
                    })
                }))
            }
        };
        kube::Client::new(service_fn(call), namespace)
    }

    /// For the state machine's jobs, which it limits and retries itself.
    pub(crate) fn job_client(&self) -> kube::Client {
        let this = self.clone();
        let call = move |request| {
            let this = this.clone();
            async move { this.route_connection().await?.send(request).await }
        };
        kube::Client::new(service_fn(call), "default")
    }

    async fn send_and_monitor(&self, request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        let mut response = pin!(self.route_connection().await?.send(request));
        let Ok(prompt) = timeout(SLOW_CALL, &mut response).await else {
            self.tell(Event::RouteDoubted);
            return response.await;
        };
        prompt.inspect(|response| {
            let code = response.status();
            if code.is_server_error() || code == StatusCode::UNAUTHORIZED {
                self.tell(Event::RouteDoubted);
            }
        })
    }

    async fn route_connection(&self) -> anyhow::Result<Connection> {
        let mut routes = self.shared_route.clone();
        loop {
            let route = routes.borrow_and_update().clone();
            let held_until = match route {
                Some(route) if route.held_until <= clock::uptime() => return Ok(route.connection),
                route => route.map(|route| route.held_until),
            };
            tokio::select! {
                changed = routes.changed() => changed.ok().context("the heartbeat has ended")?,
                () = clock::sleep_until(held_until) => {}
            }
        }
    }
}

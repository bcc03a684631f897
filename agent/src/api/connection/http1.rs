//! A connection through a proxy that speaks only HTTP/1.1: one socket for each request in flight.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::anyhow;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioTimer;
use kube::client::Body;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::executor::Executor;
use super::target::{Socket, Target};
use crate::api::describe;

/// Proxies close an idle socket after as little as 20 s. Closing first avoids the race with them.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Proxies allow less time for a socket's first request, commonly 5 to 10 s.
const FIRST_REQUEST_WITHIN: Duration = Duration::from_secs(4);

pub struct Pool {
    client: Client<Sockets, Body>,
    executor: Executor,
}

impl Pool {
    pub async fn send(&self, request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        // A socket belongs to the runtime that dials it, and a renewal may use it next.
        Ok(self.executor.run(self.client.request(request)).await??)
    }
}

/// Calls `opened` at once. Returns when a further socket cannot be dialled.
pub async fn serve(
    first: Socket,
    target: Arc<Target>,
    executor: Executor,
    opened: impl FnOnce(Pool),
) -> anyhow::Result<()> {
    let (failed, mut failures) = mpsc::channel(1);
    let client = Client::builder(executor.clone())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(target.max_idle_sockets)
        .build(Sockets {
            first: Arc::new(Mutex::new(Some((first, Instant::now())))),
            target,
            failed,
        });
    opened(Pool { client, executor });
    failures.recv().await.map_or(Ok(()), Err)
}

/// Hands the pool the socket that showed the protocol, and then dials more.
#[derive(Clone)]
struct Sockets {
    first: Arc<Mutex<Option<(Socket, Instant)>>>,
    target: Arc<Target>,
    failed: mpsc::Sender<anyhow::Error>,
}

impl tower::Service<Uri> for Sockets {
    type Response = Socket;
    type Error = anyhow::Error;
    type Future = BoxFuture<'static, anyhow::Result<Socket>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<anyhow::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let first = self.first.lock().ok().and_then(|mut first| first.take());
        let first = first.filter(|(_, dialled)| dialled.elapsed() < FIRST_REQUEST_WITHIN);
        let this = self.clone();
        let socket = async move {
            if let Some((socket, _)) = first {
                return Ok(socket);
            }
            this.target.connect().await.inspect_err(|error| {
                let _ = this.failed.try_send(anyhow!(describe(error.as_ref())));
            })
        };
        socket.boxed()
    }
}

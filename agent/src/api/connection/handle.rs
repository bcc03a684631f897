//! The handle that sends on a connection, and the task that runs it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::Connection as _;
use kube::client::Body;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::executor::{self, CLOSED, Executor};
use super::target::Target;
use super::{http1, http2};
use crate::api::describe;

/// An API server sends GOAWAY just ahead of some replies, and of every 401. They get this long.
const LAST_REPLIES_WITHIN: Duration = Duration::from_millis(100);

/// Once every clone is dropped, it closes as soon as its last response has been read.
#[derive(Clone)]
pub(crate) struct Connection {
    target: Arc<Target>,
    state: watch::Receiver<State>,
    task: AbortHandle,
}

#[derive(Clone)]
enum State {
    Dialling,
    Open(Transport),
    Ended(String),
}

#[derive(Clone)]
enum Transport {
    Http2(http2::Sender),
    Http1(Arc<http1::Pool>),
}

impl Connection {
    /// All its I/O runs on the current runtime, whichever thread sends on it.
    pub(super) fn dial(target: Target) -> Self {
        let target = Arc::new(target);
        let (publish, state) = watch::channel(State::Dialling);
        let task = tokio::spawn(run(target.clone(), publish)).abort_handle();
        Self {
            target,
            state,
            task,
        }
    }

    /// Sends a request whose URI is only a path and query. Dropping the future resets the stream.
    pub fn send(
        &self,
        mut request: Request<Body>,
    ) -> impl Future<Output = anyhow::Result<Response<Incoming>>> + use<> {
        let this = self.clone();
        async move {
            let transport = this.transport().await?;
            this.target.prepare(&mut request)?;
            this.exchange(transport, request).await
        }
    }

    /// Returns whether the server answered. With HTTP/1.1 a ping could cost a handshake, and
    /// would say nothing of the other sockets, so none is sent.
    pub async fn ping(&self) -> bool {
        if let Ok(transport @ Transport::Http2(_)) = self.transport().await {
            // A proxy that resets the stream has answered too.
            let _ = self.exchange(transport, self.target.ping()).await;
        }
        !self.has_ended()
    }

    /// Waits for the dial, and returns whether it worked.
    pub async fn opened(&self) -> bool {
        self.transport().await.is_ok()
    }

    /// Waits until it takes no more requests, and says why.
    pub async fn ended(&self) -> String {
        match self.state_once(|it| matches!(it, State::Ended(_))).await {
            Some(State::Ended(why)) => why,
            _ => CLOSED.into(),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.state.has_changed().is_err() || matches!(*self.state.borrow(), State::Ended(_))
    }

    /// Ends its sockets, and every request and watch on them.
    pub fn close(&self) {
        self.task.abort();
    }

    /// `None` if it is closed first.
    async fn state_once(&self, is_wanted: fn(&State) -> bool) -> Option<State> {
        let mut state = self.state.clone();
        let state = state.wait_for(is_wanted).await.ok()?;
        Some(state.clone())
    }

    async fn transport(&self) -> anyhow::Result<Transport> {
        match self.state_once(|it| !matches!(it, State::Dialling)).await {
            Some(State::Open(transport)) => Ok(transport),
            _ => Err(anyhow!(self.ended().await)),
        }
    }

    async fn exchange(
        &self,
        transport: Transport,
        request: Request<Body>,
    ) -> anyhow::Result<Response<Incoming>> {
        let (response, is_ending) = match transport {
            Transport::Http2(mut sender) => {
                let response = sender.send_request(request).await;
                (response.map_err(Into::into), sender.is_closed())
            }
            Transport::Http1(pool) => (pool.send(request).await, false),
        };
        match response {
            // hyper would say only that its task is gone.
            Err(_) if is_ending || self.has_ended() => Err(anyhow!(self.ended().await)),
            response => response,
        }
    }
}

async fn run(target: Arc<Target>, state: watch::Sender<State>) {
    let (executor, mut tasks) = executor::new();
    let why = tokio::select! {
        // `serve` comes second, so that it sees what the socket's task has just read.
        biased;
        () = tasks.run() => CLOSED.into(),
        ended = serve(&target, executor, &state) => match ended {
            Ok(()) => "the server closed the connection".into(),
            Err(error) => describe(error.as_ref()),
        },
        () = target.outdated() => "the CA or the client certificate has changed".into(),
        () = state.closed() => {
            state.send_replace(State::Ended(CLOSED.into()));
            return tasks.run().await;
        }
    };
    let _ = tokio::time::timeout(LAST_REPLIES_WITHIN, tasks.run()).await;
    state.send_replace(State::Ended(why));
}

/// Returns when the connection takes no more requests.
async fn serve(
    target: &Arc<Target>,
    executor: Executor,
    state: &watch::Sender<State>,
) -> anyhow::Result<()> {
    let socket = target.connect().await?;
    let open = |transport| drop(state.send_replace(State::Open(transport)));
    if socket.connected().is_negotiated_h2() {
        http2::serve(socket, executor, |sender| open(Transport::Http2(sender))).await
    } else {
        let opened = |pool| open(Transport::Http1(Arc::new(pool)));
        http1::serve(socket, target.clone(), executor, opened).await
    }
}

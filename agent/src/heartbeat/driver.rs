//! Carries out the heartbeat's actions, and turns what happens into its events.

use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use holdfast_common::client::ConnectionId;
use holdfast_common::config::{Config, Endpoint};
use holdfast_common::heartbeat::{
    Action, AttemptId, Event, Failure, HEALTH_CHECK_TIMEOUT, Heartbeat, Memory, Notice, Route,
};
use holdfast_common::time::Uptime;
use kube::client::Body;
use tokio::sync::{mpsc, watch};

use super::jobs::{Jobs, Run};
use super::lease_api;
use crate::api::{Connection, Dialer};
use crate::clock;
use crate::plain_http::PlainHttp;

/// What other threads tell the driver.
pub enum Message {
    Event(Event),
    JobEnded(Run, Option<Failure>),
}

#[derive(Clone)]
pub struct SharedRoute {
    pub connection: Connection,
    /// The end of the path's `Retry-After`.
    pub held_until: Uptime,
}

#[derive(Clone, Copy)]
pub struct ReconnectRequest {
    pub at: Uptime,
    pub dry_run: bool,
}

/// The channels to other threads. Sending on them never blocks.
pub struct Outputs {
    pub published: watch::Sender<Arc<Heartbeat>>,
    pub memory: watch::Sender<Option<Memory>>,
    pub route: watch::Sender<Option<SharedRoute>>,
    pub route_path: watch::Sender<Endpoint>,
    pub notices: mpsc::Sender<Notice>,
    pub jobs: Jobs,
    pub reconnect: watch::Sender<Option<ReconnectRequest>>,
}

/// In the order in which they are polled. A reply that came with a GOAWAY precedes the connection's
/// end, and that precedes the end of its watch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    KubeletCheck,
    Attempt(AttemptId),
    Connection(ConnectionId),
    Ping(ConnectionId),
    Watch(ConnectionId),
}

pub struct Driver {
    machine: Heartbeat,
    node_name: String,
    dialer: Dialer,
    kubelet: PlainHttp,
    config: watch::Receiver<Arc<Config>>,
    outputs: Outputs,
    connections: BTreeMap<ConnectionId, Connection>,
    selected: Option<ConnectionId>,
    route: Option<Route>,
    /// Removing one cancels it, so no late answer can reach the machine.
    sources: BTreeMap<Source, BoxStream<'static, Event>>,
}

impl Driver {
    pub fn new(
        machine: Heartbeat,
        node_name: String,
        dialer: Dialer,
        config: watch::Receiver<Arc<Config>>,
        outputs: Outputs,
    ) -> Self {
        Self {
            machine,
            node_name,
            dialer,
            kubelet: PlainHttp::default(),
            config,
            outputs,
            connections: BTreeMap::new(),
            selected: None,
            route: None,
            sources: BTreeMap::new(),
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Message>) {
        loop {
            let event = tokio::select! {
                biased;
                Ok(()) = self.config.changed() => {
                    let config = self.config.borrow_and_update();
                    Event::Configured(Box::new(config.heartbeat.clone()), config.api.clone())
                }
                event = first_event(&mut self.sources) => event,
                Some(message) = inbox.recv() => match message {
                    Message::Event(event) => event,
                    Message::JobEnded(run, failure) if self.outputs.jobs.finish(run) => {
                        Event::JobEnded(run.job, failure)
                    }
                    Message::JobEnded(..) => continue,
                },
                () = clock::sleep_until(self.machine.next_wake()) => Event::Wake,
            };
            let actions = self.machine.handle(clock::now(), event);
            // First, so that a job that is started now, or a call that is cut off, finds it.
            self.share_route();
            for action in actions {
                self.execute(action);
            }
            self.dialer
                .keep_only(|path| self.machine.paths().any(|known| known == path));
            self.outputs
                .published
                .send_replace(Arc::new(self.machine.clone()));
        }
    }

    fn share_route(&mut self) {
        let route = self.machine.route();
        if route == self.route {
            return;
        }
        let before = self.route.as_ref().map(|it| it.connection);
        if let Some(route) = route.as_ref().filter(|it| Some(it.connection) != before) {
            self.outputs.route_path.send_replace(route.path.clone());
        }
        let shared = route.as_ref().map(|route| SharedRoute {
            connection: self.connections[&route.connection].clone(),
            held_until: route.held_until,
        });
        self.outputs.route.send_replace(shared);
        self.route = route;
    }

    fn execute(&mut self, action: Action) {
        match action {
            Action::Dial {
                connection,
                path,
                name,
            } => self.dial(connection, &path, name.as_ref()),
            Action::Ping(id) => self.ping(id),
            Action::Close(id) => self.close(id),
            Action::Select(id) => self.selected = Some(id),
            Action::Send {
                attempt,
                request,
                timeout,
                ..
            } => self.send(
                attempt,
                lease_api::attempt_request(&self.node_name, &request, timeout),
            ),
            Action::Cancel(attempt) => drop(self.sources.remove(&Source::Attempt(attempt))),
            Action::CheckKubelet => self.check_kubelet(),
            Action::Watch { .. } => self.watch(),
            Action::StopWatching => drop(self.sources.remove(&Source::Watch(self.selected()))),
            Action::Start(job) => self.outputs.jobs.start(job),
            Action::Stop(job) => self.outputs.jobs.stop(job),
            Action::ReconnectKubelet { dry_run } => {
                let at = clock::uptime();
                (self.outputs.reconnect).send_replace(Some(ReconnectRequest { at, dry_run }));
            }
            Action::Remember(memory) => drop(self.outputs.memory.send_replace(Some(*memory))),
            Action::Report(notice) => drop(self.outputs.notices.try_send(notice)),
        }
    }

    fn selected(&self) -> ConnectionId {
        self.selected.expect("the machine selects before it sends")
    }

    fn listen(&mut self, source: Source, events: impl Stream<Item = Event> + Send + 'static) {
        self.sources.insert(source, events.boxed());
    }

    fn dial(&mut self, id: ConnectionId, path: &Endpoint, name: Option<&Endpoint>) {
        let connection = self.dialer.dial(path, name);
        self.connections.insert(id, connection.clone());
        let dialled = connection.clone();
        let opened =
            async move { stream::iter(dialled.opened().await.then_some(Event::Heard(id))) };
        let ended =
            async move { Event::Disconnected(id, Failure::try_again(connection.ended().await)) };
        let events = opened.flatten_stream().chain(ended.into_stream());
        self.listen(Source::Connection(id), events);
    }

    fn ping(&mut self, id: ConnectionId) {
        let connection = self.connections[&id].clone();
        let heard =
            async move { stream::iter(connection.ping().await.then_some(Event::Heard(id))) };
        self.listen(Source::Ping(id), heard.flatten_stream());
    }

    fn close(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.remove(&id) {
            connection.close();
        }
        for source in [Source::Connection(id), Source::Ping(id), Source::Watch(id)] {
            self.sources.remove(&source);
        }
    }

    fn send(&mut self, attempt: AttemptId, request: http::Request<Body>) {
        let connection = self.connections[&self.selected()].clone();
        let response = async move {
            let response = connection.send(request).await;
            if response.is_err() && connection.has_ended() {
                // The machine gets one `Disconnected` event for that, and then cancels this.
                pending::<()>().await;
            }
            response
        };
        let outcome = lease_api::outcome(
            response,
            self.node_name.clone(),
            self.dialer.credentials().clone(),
        );
        let replied = outcome.map(move |outcome| Event::Replied { attempt, outcome });
        self.listen(Source::Attempt(attempt), replied.into_stream());
    }

    fn watch(&mut self) {
        let id = self.selected();
        let events = lease_api::watch_events(
            self.connections[&id].send(lease_api::watch_request(&self.node_name)),
            move |lease| Event::WatchedOn(id, lease),
            move |failure| Event::WatchEndedOn(id, failure),
        );
        self.listen(Source::Watch(id), events);
    }

    fn check_kubelet(&mut self) {
        let kubelet = self.kubelet.clone();
        let url = self.config.borrow().heartbeat.kubelet_health_url.0.clone();
        let check = async move {
            let answer = kubelet.get(url.clone(), HEALTH_CHECK_TIMEOUT).await;
            let answer = answer.map_err(|error| format!("{url}: {error:#}"));
            Event::KubeletChecked(answer.map(drop))
        };
        self.listen(Source::KubeletCheck, check.into_stream());
    }
}

/// Also removes the sources that have finished.
async fn first_event(sources: &mut BTreeMap<Source, BoxStream<'static, Event>>) -> Event {
    poll_fn(|context| {
        let mut first = None;
        sources.retain(|_, events| {
            if first.is_some() {
                return true;
            }
            let Poll::Ready(event) = events.poll_next_unpin(context) else {
                return true;
            };
            first = event;
            first.is_some()
        });
        first.map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

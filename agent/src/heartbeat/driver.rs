//! Carries out the heartbeat's actions, and turns what happens into its events.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use holdfast_common::config::{Config, Endpoint};
use holdfast_common::heartbeat::{
    Action, AttemptId, Event, HEALTH_CHECK_TIMEOUT, Heartbeat, Memory, Notice, Outcome,
};
use tokio::sync::{mpsc, watch};

use super::lease_api;
use crate::api::Connections;
use crate::clock;
use crate::plain_http::PlainHttp;

/// None of these ever makes the sender wait for a reader.
pub struct Outlets {
    pub published: watch::Sender<Arc<Heartbeat>>,
    pub memory: watch::Sender<Option<Memory>>,
    pub route: watch::Sender<Endpoint>,
    pub notices: mpsc::Sender<Notice>,
}

pub struct Driver {
    machine: Heartbeat,
    node_name: String,
    connections: Connections,
    kubelet: PlainHttp,
    config: watch::Receiver<Arc<Config>>,
    outlets: Outlets,
    // Dropping any of these cancels it, so no late answer can reach the machine.
    attempts: BTreeMap<AttemptId, (Endpoint, BoxFuture<'static, Outcome>)>,
    check: BoxStream<'static, Event>,
    watch: BoxStream<'static, Event>,
}

impl Driver {
    pub fn new(
        machine: Heartbeat,
        node_name: String,
        connections: Connections,
        config: watch::Receiver<Arc<Config>>,
        outlets: Outlets,
    ) -> Self {
        let (check, watch) = (
            futures::stream::empty().boxed(),
            futures::stream::empty().boxed(),
        );
        Self {
            machine,
            node_name,
            connections,
            kubelet: PlainHttp::default(),
            config,
            outlets,
            attempts: BTreeMap::new(),
            check,
            watch,
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Event>) {
        loop {
            let event = tokio::select! {
                biased;
                Ok(()) = self.config.changed() => {
                    let config = self.config.borrow_and_update();
                    Event::Configured(Box::new(config.heartbeat.clone()), config.api.clone())
                }
                Some(event) = self.check.next() => event,
                Some(event) = self.watch.next() => event,
                (attempt, path, outcome) = first_reply(&mut self.attempts) => {
                    // Behind a balancer, a new connection may reach another server.
                    if matches!(outcome, Outcome::Failed(_)) {
                        self.connections.hang_up(&path);
                    }
                    Event::Replied { attempt, outcome }
                }
                Some(event) = inbox.recv() => event,
                () = clock::sleep_until(self.machine.next_wake()) => Event::Wake,
            };
            for action in self.machine.handle(clock::now(), event) {
                self.carry_out(action);
            }
            self.connections
                .keep_only(|path| self.machine.paths().any(|known| known == path));
            self.outlets
                .published
                .send_replace(Arc::new(self.machine.clone()));
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Send {
                attempt,
                path,
                request,
                timeout,
            } => {
                let reply = lease_api::send(
                    &mut self.connections,
                    &path,
                    &self.node_name,
                    &request,
                    timeout,
                );
                self.attempts.insert(attempt, (path, reply.boxed()));
            }
            Action::Cancel(attempt) => drop(self.attempts.remove(&attempt)),
            Action::CheckKubelet => {
                let (kubelet, url) = (
                    self.kubelet.clone(),
                    self.config.borrow().heartbeat.kubelet_health_url.0.clone(),
                );
                let check = async move {
                    let answer = kubelet.get(url.clone(), HEALTH_CHECK_TIMEOUT).await;
                    Event::KubeletChecked(
                        answer
                            .map(drop)
                            .map_err(|error| format!("{url}: {error:#}")),
                    )
                };
                self.check = check.into_stream().boxed();
            }
            Action::Watch {
                path,
                after_trouble,
            } => {
                self.watch = lease_api::watch(&mut self.connections, &path, &self.node_name)
                    .fuse()
                    .boxed();
                if after_trouble || *self.outlets.route.borrow() != path {
                    self.outlets.route.send_replace(path);
                }
            }
            Action::StopWatching => self.watch = futures::stream::empty().boxed(),
            Action::Remember(memory) => drop(self.outlets.memory.send_replace(Some(*memory))),
            Action::Report(notice) => drop(self.outlets.notices.try_send(notice)),
        }
    }
}

async fn first_reply(
    attempts: &mut BTreeMap<AttemptId, (Endpoint, BoxFuture<'static, Outcome>)>,
) -> (AttemptId, Endpoint, Outcome) {
    if attempts.is_empty() {
        return std::future::pending().await;
    }
    let replies = attempts
        .iter_mut()
        .map(|(attempt, (path, reply))| reply.map(|outcome| (*attempt, path.clone(), outcome)));
    let (reply, ..) = futures::future::select_all(replies).await;
    attempts.remove(&reply.0);
    reply
}

//! The agent's HTTP/2 connections, and the calls and the Lease watch on each.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use holdfast_common::client::{ConnectionId, Job};
use holdfast_common::config::Endpoint;
use holdfast_common::heartbeat::{AttemptId, Event, Failure, Outcome};
use holdfast_common::retry::FailureClass;

use super::World;
use super::network::{CallId, Caller, Connection, MAX_TIMEOUT, Operation};
use super::queue::Step;
use super::server::EVENT_COST;
use crate::journal::{Entry, Kind, Path, Reply};
use crate::scenario::Sabotage;
use crate::{between, millis};

/// The balancer's, and then each server's.
pub static ADDRESSES: LazyLock<[Endpoint; 9]> = LazyLock::new(|| {
    std::array::from_fn(|host| SocketAddr::from((Ipv4Addr::new(10, 0, 0, host as u8), 443)).into())
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Dial,
    Ping,
    Attempt(AttemptId, Kind),
    Watch,
    Job(Job),
}

impl Purpose {
    fn kind(self) -> Option<Kind> {
        match self {
            Self::Dial => Some(Kind::Dial),
            Self::Ping => None,
            Self::Attempt(_, kind) => Some(kind),
            Self::Watch => Some(Kind::Watch),
            Self::Job(_) => Some(Kind::Job),
        }
    }
}

#[derive(Clone, Copy)]
struct Link {
    id: ConnectionId,
    connection: Connection,
    /// What its Lease watch delivers next.
    next_version: Option<usize>,
}

#[derive(Default)]
pub struct Connections {
    links: Vec<Link>,
    calls: Vec<(CallId, ConnectionId, Purpose)>,
}

impl World<'_> {
    pub(super) fn open(&mut self, node: usize, id: ConnectionId, endpoint: &Endpoint) {
        let path = match ADDRESSES.iter().position(|address| address == endpoint) {
            _ if self.is_sabotaged(Sabotage::UseOnePath) => Path::Server(0),
            Some(0) => Path::Balancer,
            Some(host) => Path::Server(host - 1),
            None => panic!("{endpoint} was never handed to the machine"),
        };
        let connection = self.dial(path);
        self.agent(node).connections.links.push(Link {
            id,
            connection,
            next_version: None,
        });
        self.record_connections(node);
        self.send(node, id, Purpose::Dial, Operation::Dial, MAX_TIMEOUT);
    }

    pub(super) fn close(&mut self, node: usize, id: ConnectionId) {
        self.cancel(node, |on, _| on == id);
        (self.agent(node).connections.links).retain(|link| link.id != id);
        self.record_connections(node);
    }

    pub(super) fn send(
        &mut self,
        node: usize,
        id: ConnectionId,
        purpose: Purpose,
        operation: Operation,
        timeout: Duration,
    ) {
        let connection = self.link(node, id).expect("it was dialled").connection;
        assert!(connection.is_established || purpose == Purpose::Dial);
        let call = self.call(node, Caller::Agent, connection, operation, timeout);
        let calls = &mut self.agent(node).connections.calls;
        calls.push((call, id, purpose));
        let attempts = calls
            .iter()
            .filter(|it| matches!(it.2, Purpose::Attempt(..)));
        let (path, in_flight) = (connection.path, attempts.count());
        let entry = match purpose.kind() {
            Some(request) => Entry::AgentSent {
                path,
                request,
                in_flight,
            },
            None => Entry::AgentPinged { path },
        };
        self.record(node, entry);
    }

    pub(super) fn cancel(&mut self, node: usize, is_meant: impl Fn(ConnectionId, Purpose) -> bool) {
        let calls = &mut self.agent(node).connections.calls;
        let meant: Vec<_> = calls.extract_if(.., |it| is_meant(it.1, it.2)).collect();
        for (call, id, purpose) in meant {
            self.abandon(call);
            if let (Purpose::Attempt(..), Some(link)) = (purpose, self.link(node, id)) {
                let path = link.connection.path;
                self.record(node, Entry::AgentCancelled { path });
            }
        }
    }

    pub(super) fn stop_watching(&mut self, node: usize, id: ConnectionId) {
        self.cancel(node, |on, purpose| on == id && purpose == Purpose::Watch);
        self.watch_from(node, id, None);
    }

    pub(super) fn agent_answered(&mut self, node: usize, call: CallId, reply: Reply) {
        let calls = &mut self.agent(node).connections.calls;
        let index = calls.iter().position(|it| it.0 == call);
        let (_, id, purpose) = calls.remove(index.expect("a cancelled call is not answered"));
        let link = self.link(node, id).expect("its calls end with it");
        let (path, failure) = (link.connection.path, self.failure(reply));
        if let Some(request) = purpose.kind() {
            let entry = Entry::AgentGot {
                path,
                request,
                reply,
            };
            self.record(node, entry);
        }
        let event = match (purpose, failure) {
            (Purpose::Dial | Purpose::Ping, Some(failure)) => Event::Disconnected(id, failure),
            (Purpose::Dial | Purpose::Ping, None) => {
                if let Some(link) = self.link_mut(node, id) {
                    link.connection.is_established = true;
                }
                if purpose == Purpose::Dial && path != Path::Balancer {
                    self.nodes[node].store_knows_servers = true;
                    self.record(node, Entry::AgentKnowsServers);
                }
                Event::Heard(id)
            }
            (Purpose::Attempt(attempt, _), failure) => {
                let outcome = match (reply, failure) {
                    (_, Some(failure)) => Outcome::Failed(failure),
                    (Reply::Lease(version), _) => {
                        Outcome::Lease(self.lease_seen_by_agent(node, version))
                    }
                    _ => Outcome::Conflict,
                };
                Event::Replied { attempt, outcome }
            }
            (Purpose::Watch, failure) => {
                if let Reply::Lease(version) = reply {
                    self.watch_from(node, id, Some(version));
                    return self.watch_delivers(node, id);
                }
                Event::WatchEndedOn(id, failure)
            }
            (Purpose::Job(job), None) => return self.job_answered(node, job, id),
            (Purpose::Job(job), failure) => Event::JobEnded(job, failure),
        };
        self.send_event(node, event);
    }

    /// Schedules the change's delivery on each Lease watch.
    pub(super) fn notify_watches(&mut self, node: usize) {
        if self.is_sabotaged(Sabotage::MuteWatches) {
            return;
        }
        for link in self.links(node) {
            if link.next_version.is_some() && !self.is_silent(link.connection) {
                let wait = self.servers[link.connection.server].work(self.now, EVENT_COST);
                let wait = wait + between(Duration::ZERO, millis(5), &mut self.rng);
                self.after(wait, Step::WatchDelivers(node, link.id));
            }
        }
    }

    pub(super) fn watch_delivers(&mut self, node: usize, id: ConnectionId) {
        while let Some(link) = self.link(node, id)
            && let Some(version) = link.next_version
            && !self.is_silent(link.connection)
            && version <= self.cached_version(node, link.connection.server)
        {
            self.watch_from(node, id, Some(version + 1));
            let lease = self.lease_seen_by_agent(node, version);
            self.send_event(node, Event::WatchedOn(id, Some(lease)));
        }
    }

    pub(super) fn end_broken_connections(&mut self, node: usize) {
        for link in self.links(node) {
            if self.was_reset(link.connection) {
                self.send_event(node, Event::Disconnected(link.id, Failure::try_again("")));
            }
        }
    }

    /// Whether a watch on that connection delivers changes now.
    pub(super) fn keeps_up(&self, node: usize, id: ConnectionId) -> bool {
        self.link(node, id).is_some_and(|link| {
            !self.is_silent(link.connection)
                && self.cache_stale_since(link.connection.server).is_none()
        })
    }

    fn failure(&self, reply: Reply) -> Option<Failure> {
        match reply {
            Reply::Lease(_) | Reply::Conflict | Reply::Done => None,
            Reply::Failed => Some(Failure::try_again("")),
            Reply::Throttled(wait) => Some(Failure {
                class: FailureClass::SlowDown,
                retry_after: (!self.is_sabotaged(Sabotage::HideRetryAfter)).then_some(wait),
                message: String::new(),
            }),
        }
    }

    fn record_connections(&mut self, node: usize) {
        let connections = self.agent(node).connections.links.len();
        self.record(node, Entry::AgentHolds { connections });
    }

    fn watch_from(&mut self, node: usize, id: ConnectionId, version: Option<usize>) {
        if let Some(link) = self.link_mut(node, id) {
            link.next_version = version;
        }
    }

    fn links(&self, node: usize) -> Vec<Link> {
        let agent = self.nodes[node].agent.as_ref();
        agent.map_or(Vec::new(), |agent| agent.connections.links.clone())
    }

    fn link(&self, node: usize, id: ConnectionId) -> Option<Link> {
        let links = &self.nodes[node].agent.as_ref()?.connections.links;
        links.iter().find(|link| link.id == id).copied()
    }

    fn link_mut(&mut self, node: usize, id: ConnectionId) -> Option<&mut Link> {
        let links = &mut self.agent(node).connections.links;
        links.iter_mut().find(|link| link.id == id)
    }
}

//! The kubelet's Lease loop, over its one HTTP/2 connection to the balancer.

use std::mem::take;
use std::time::Duration;

use super::World;
use super::network::{CallId, Caller, Connection, Operation};
use super::queue::Step;
use super::server::RELIST_COST;
use crate::journal::{Entry, Path, Reply};
use crate::scenario::Trouble;
use crate::{Time, between, millis, secs};

const TIMEOUT: Duration = secs(10);
const PUTS_IN_A_SERIES: u32 = 5;
const MAX_RESENDS: u32 = 10;
const PING_AFTER: Duration = secs(30);
const DROP_AFTER: Duration = secs(45);

#[derive(Clone, Copy, Default)]
enum Task {
    #[default]
    Renew,
    Get,
    /// Waits for a reply, or for its `Retry-After` to pass.
    Await {
        resend_at: Option<Time>,
    },
}

struct Request {
    operation: Operation,
    sent_at: Time,
    resends: u32,
    call: Option<CallId>,
}

#[derive(Default)]
pub struct Kubelet {
    connection: Option<Connection>,
    heard_at: Time,
    version: usize,
    /// In this round, of two series at most.
    puts: u32,
    backoff: Duration,
    request: Option<Request>,
    task: Task,
    timer: Option<Time>,
    /// Its watches have ended with a connection that the agent closed.
    must_relist: bool,
}

impl Kubelet {
    pub fn resting_until(timer: Option<Time>) -> Self {
        Self {
            timer,
            ..Self::default()
        }
    }
}

impl World<'_> {
    pub(super) fn stop_kubelet(&mut self, node: usize) {
        let stopped = take(&mut self.nodes[node].kubelet);
        if let Some(call) = stopped.request.and_then(|request| request.call) {
            self.abandon(call);
        }
    }

    pub(super) fn start_kubelet(&mut self, node: usize) {
        self.stop_kubelet(node);
        self.get(node);
    }

    pub(super) fn kubelet_timer(&mut self, node: usize) {
        let (now, kubelet) = (self.now, &mut self.nodes[node].kubelet);
        if kubelet.timer.take_if(|timer| *timer == now).is_none() {
            return;
        }
        match kubelet.task {
            Task::Renew => self.put(node),
            Task::Get => self.get(node),
            Task::Await { resend_at } if resend_at == Some(now) => self.send_request(node),
            Task::Await { .. } => {
                let timed_out = now >= self.request(node).sent_at + TIMEOUT;
                if self.ping_fails(node) || timed_out {
                    self.request_ended(node, Reply::Failed);
                } else {
                    self.await_reply(node, None);
                }
            }
        }
    }

    pub(super) fn kubelet_answered(&mut self, node: usize, connection: Connection, reply: Reply) {
        if self.nodes[node].kubelet.connection.is_none() && connection.is_established {
            let server = connection.server;
            self.record(node, Entry::KubeletConnected { server });
        }
        let (now, kubelet) = (self.now, &mut self.nodes[node].kubelet);
        kubelet.connection = Some(connection).filter(|connection| connection.is_established);
        kubelet.heard_at = now;
        if kubelet.connection.is_some() && reply.is_served() && take(&mut kubelet.must_relist) {
            self.servers[connection.server].work(now, RELIST_COST);
        }
        let request = self.request(node);
        request.call = None;
        match reply {
            Reply::Throttled(wait) if request.resends < MAX_RESENDS => {
                request.resends += 1;
                self.await_reply(node, Some(now + wait));
            }
            _ => self.request_ended(node, reply),
        }
    }

    /// Returns false if it has none, open or being dialled. A request that is under way fails.
    pub(super) fn close_kubelet_connection(&mut self, node: usize) -> bool {
        let kubelet = &mut self.nodes[node].kubelet;
        let is_waiting = kubelet.request.as_ref().is_some_and(|it| it.call.is_some());
        if kubelet.connection.take().is_none() && !is_waiting {
            return false;
        }
        kubelet.must_relist = true;
        self.record(node, Entry::KubeletReconnected);
        if is_waiting {
            self.request_ended(node, Reply::Failed);
        }
        true
    }

    fn put(&mut self, node: usize) {
        let renew_time = self.clocks().wall;
        let kubelet = &mut self.nodes[node].kubelet;
        kubelet.puts += 1;
        let write = Operation::Write {
            version: Some(kubelet.version),
            made_at: self.now,
            renew_time,
            annotation: None,
        };
        self.start_request(node, write);
    }

    fn get(&mut self, node: usize) {
        self.start_request(node, Operation::Read);
    }

    fn request_ended(&mut self, node: usize, reply: Reply) {
        let request = self.nodes[node].kubelet.request.take();
        let request = request.expect("a request is under way");
        if let Some(call) = request.call {
            self.abandon(call);
        }
        let sent_at = request.sent_at;
        self.record(node, Entry::KubeletGot { reply, sent_at });

        let kubelet = &mut self.nodes[node].kubelet;
        if let Reply::Lease(version) = reply {
            (kubelet.version, kubelet.backoff) = (version, Duration::ZERO);
        }
        let has_puts_left = kubelet.puts < 2 * PUTS_IN_A_SERIES;
        match (request.operation, reply) {
            (Operation::Read, Reply::Lease(_)) if has_puts_left => self.put(node),
            (Operation::Read, Reply::Lease(_)) => self.rest(node),
            (Operation::Read, _) => {
                kubelet.backoff = (kubelet.backoff * 2).clamp(millis(200), secs(7));
                let wake_at = self.now + kubelet.backoff;
                self.set_timer(node, wake_at, Task::Get);
            }
            (_, Reply::Lease(_)) => {
                self.post_status(node);
                self.rest(node);
            }
            (_, Reply::Conflict) => self.get(node),
            _ if kubelet.puts == PUTS_IN_A_SERIES => self.get(node),
            _ if has_puts_left => self.put(node),
            _ => self.rest(node),
        }
    }

    fn rest(&mut self, node: usize) {
        self.nodes[node].kubelet.puts = 0;
        let period = self.scenario.kubelet_period();
        let rest = between(period, period * 104 / 100, &mut self.rng);
        self.set_timer(node, self.now + rest, Task::Renew);
    }

    fn start_request(&mut self, node: usize, operation: Operation) {
        self.nodes[node].kubelet.request = Some(Request {
            operation,
            sent_at: self.now,
            resends: 0,
            call: None,
        });
        self.send_request(node);
    }

    fn send_request(&mut self, node: usize) {
        self.ping_fails(node);
        if !self.has_trouble(Trouble::KubeletCutOff) {
            let open = self.nodes[node].kubelet.connection;
            let open = open.filter(|open| !self.was_reset(*open));
            self.nodes[node].kubelet.connection = open;
            let connection = open.unwrap_or_else(|| self.dial(Path::Balancer));
            let operation = self.request(node).operation.clone();
            let call = self.call(node, Caller::Kubelet, connection, operation, TIMEOUT);
            self.request(node).call = Some(call);
        }
        self.await_reply(node, None);
    }

    /// Its watches keep the connection from ever being idle, so a timeout does not close it.
    /// Only a reset does, or an unanswered ping.
    fn ping_fails(&mut self, node: usize) -> bool {
        let Some(connection) = self.nodes[node].kubelet.connection else {
            return false;
        };
        let is_silent = self.is_silent(connection);
        let kubelet = &mut self.nodes[node].kubelet;
        let quiet_for = self.now - kubelet.heard_at;
        if !is_silent && quiet_for >= PING_AFTER {
            kubelet.heard_at += PING_AFTER;
        }
        let fails = is_silent && quiet_for >= DROP_AFTER;
        kubelet.connection.take_if(|_| fails).is_some()
    }

    fn await_reply(&mut self, node: usize, resend_at: Option<Time>) {
        let timeout_at = self.request(node).sent_at + TIMEOUT;
        let kubelet = &self.nodes[node].kubelet;
        let drop_at = kubelet.connection.map(|_| kubelet.heard_at + DROP_AFTER);
        let next = resend_at.or(drop_at).filter(|at| *at > self.now);
        let wake_at = next.map_or(timeout_at, |at| at.min(timeout_at));
        self.set_timer(node, wake_at, Task::Await { resend_at });
    }

    fn set_timer(&mut self, node: usize, at: Time, task: Task) {
        let kubelet = &mut self.nodes[node].kubelet;
        kubelet.task = task;
        kubelet.timer = self.queue.add(at, Step::KubeletTimer(node));
    }

    fn request(&mut self, node: usize) -> &mut Request {
        let request = self.nodes[node].kubelet.request.as_mut();
        request.expect("a request is under way")
    }
}

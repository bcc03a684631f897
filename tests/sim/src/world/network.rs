//! Carries a request over its connection, through a server to etcd, and back.

use std::time::Duration;

use holdfast_common::heartbeat::Renewal;
use jiff::Timestamp;

use super::World;
use super::queue::Step;
use super::server::{
    Admission, Level, MAX_BACKLOG, PING_COST, READ_COST, TAINT_COST, WATCH_COST, WRITE_COST,
};
use crate::journal::{Path, Reply};
use crate::scenario::{Reach, ServerFault, Servers, Trouble};
use crate::{Time, between, millis, secs};

/// A server's own limit, for a request that names none.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(u64);

#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub path: Path,
    pub server: usize,
    pub opened_at: Time,
    pub is_established: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Kubelet,
    Agent,
}

#[derive(Clone, Debug)]
pub enum Operation {
    /// Only the handshake.
    Dial,
    /// Passes neither flow control nor etcd.
    Ping,
    /// Writes an Event.
    Post,
    /// Sets the taint, or removes it.
    Taint(bool),
    Read,
    /// Served from the cache.
    Watch,
    Write {
        version: Option<usize>,
        made_at: Time,
        renew_time: Timestamp,
        /// Only Holdfast's writes bring one.
        annotation: Option<Renewal>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Dialling,
    Redialling,
    Sent,
    Queued,
    Running,
    AtEtcd,
    Answered(Reply),
}

pub struct Call {
    node: usize,
    caller: Caller,
    operation: Operation,
    timeout: Duration,
    connection: Connection,
    stage: Stage,
    has_seat: bool,
    /// It waits for a fault to end, and no step is planned for it.
    is_held: bool,
    is_abandoned: bool,
}

impl World<'_> {
    /// The balancer picks blindly among the servers that it has not dropped, or else among all.
    pub(super) fn dial(&mut self, path: Path) -> Connection {
        let server = match path {
            Path::Server(server) => server,
            Path::Balancer => {
                let is_dropped = |server: usize| {
                    self.troubles().any(|trouble| {
                        matches!(trouble, Trouble::BalancerDrops(bad) if bad.contains(server))
                    })
                };
                let all = 0..self.servers.len();
                let kept: Vec<_> = all.clone().filter(|server| !is_dropped(*server)).collect();
                self.rng.choice(kept).unwrap_or_else(|| self.rng.usize(all))
            }
        };
        Connection {
            path,
            server,
            opened_at: self.now,
            is_established: false,
        }
    }

    pub(super) fn was_reset(&self, connection: Connection) -> bool {
        self.servers[connection.server].reset_at >= Some(connection.opened_at)
    }

    pub(super) fn is_silent(&self, connection: Connection) -> bool {
        self.server_has(connection.server, ServerFault::LinkStalls)
            || match connection.path {
                Path::Balancer => self.balancer_forgot_at >= Some(connection.opened_at),
                Path::Server(_) => self.scenario.reach == Reach::Firewalled,
            }
    }

    pub(super) fn call(
        &mut self,
        node: usize,
        caller: Caller,
        connection: Connection,
        operation: Operation,
        timeout: Duration,
    ) -> CallId {
        self.calls_made += 1;
        let id = CallId(self.calls_made);
        let call = Call {
            node,
            caller,
            operation,
            timeout,
            connection,
            stage: Stage::Dialling,
            has_seat: false,
            is_held: false,
            is_abandoned: false,
        };
        self.calls.insert(id, call);
        let first = if connection.is_established {
            Stage::Sent
        } else {
            Stage::Dialling
        };
        let hop = self.hop();
        self.resume(id, first, hop);
        id
    }

    /// The caller gives up. A request that was already sent may still commit.
    pub(super) fn abandon(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(&id) else {
            return;
        };
        call.is_abandoned = true;
        match call.stage {
            Stage::Queued => self.reject_if_queued(id),
            Stage::AtEtcd => self.give_up_seat(id),
            _ => {}
        }
    }

    pub(super) fn advance(&mut self, id: CallId) {
        let Some(call) = self.calls.get(&id) else {
            return;
        };
        let (connection, server) = (call.connection, call.connection.server);
        let is_write = matches!(call.operation, Operation::Write { .. });
        let is_request = !matches!(call.operation, Operation::Dial | Operation::Ping);
        let is_held = match call.stage {
            Stage::Dialling | Stage::Sent | Stage::Answered(_) => self.is_silent(connection),
            Stage::AtEtcd => {
                self.server_faults(server)
                    .any(|(_, server_fault)| match server_fault {
                        ServerFault::EtcdStalls | ServerFault::EtcdConnectionDies => true,
                        ServerFault::HoldsWrites => is_write,
                        _ => false,
                    })
            }
            Stage::Redialling | Stage::Queued | Stage::Running => false,
        };
        if is_held {
            return self.hold(id);
        }
        match call.stage {
            _ if self.server_has(server, ServerFault::Down) => self.deliver(id, Reply::Failed),
            Stage::Dialling => {
                // The server does its part of a handshake even for a client that has left.
                let cost = Duration::from_micros(self.scenario.capacity.handshake_micros);
                let wait = self.servers[server].work(self.now, cost) + self.hop() * 4;
                if self.calls[&id].is_abandoned {
                    self.calls.remove(&id);
                } else if !is_request {
                    self.resume(id, Stage::Answered(Reply::Done), wait);
                } else {
                    self.call_mut(id).connection.is_established = true;
                    self.resume(id, Stage::Sent, wait);
                }
            }
            Stage::Redialling if call.is_abandoned => drop(self.calls.remove(&id)),
            Stage::Redialling => self.resume(id, Stage::Dialling, Duration::ZERO),
            Stage::Sent if !is_request => {
                let wait = self.servers[server].work(self.now, PING_COST) + self.hop();
                self.resume(id, Stage::Answered(Reply::Done), wait);
            }
            Stage::Sent => self.arrive(id),
            Stage::Queued => unreachable!("a queued call waits for a seat, not for a step"),
            Stage::Running if matches!(call.operation, Operation::Watch) => {
                self.answer(id, Reply::Lease(self.cached_version(call.node, server)));
            }
            Stage::Running if call.is_abandoned => self.answer(id, Reply::Failed),
            Stage::Running => {
                let latency = between(millis(2), millis(8), &mut self.rng);
                self.resume(id, Stage::AtEtcd, latency);
            }
            Stage::AtEtcd => {
                let (node, operation) = (call.node, call.operation.clone());
                let reply = self.commit(node, &operation);
                self.answer(id, reply);
            }
            Stage::Answered(_)
                if is_request && self.server_has(server, ServerFault::LosesReplies) =>
            {
                self.calls.remove(&id);
            }
            Stage::Answered(reply) => self.deliver(id, reply),
        }
    }

    fn hold(&mut self, id: CallId) {
        let call = &self.calls[&id];
        let server = call.connection.server;
        if call.stage == Stage::Dialling && self.server_has(server, ServerFault::LinkStalls) {
            if self.servers[server].backlog == MAX_BACKLOG {
                // The SYN is dropped, and sent again after 1, 2, 4 ... s.
                let wait = self.now - call.connection.opened_at + secs(1);
                return self.resume(id, Stage::Redialling, wait);
            }
            self.servers[server].backlog += 1;
        }
        self.call_mut(id).is_held = true;
    }

    fn arrive(&mut self, id: CallId) {
        let refusal = self
            .server_faults(self.calls[&id].connection.server)
            .find_map(|(_, server_fault)| match server_fault {
                ServerFault::Throttles { retry_after } => Some(Reply::Throttled(retry_after)),
                ServerFault::Fails => Some(Reply::Failed),
                _ => None,
            });
        if let Some(refusal) = refusal {
            let wait = self.slowness(id) + self.hop();
            return self.resume(id, Stage::Answered(refusal), wait);
        }
        let now = self.now;
        match self.level(id).admit(id) {
            Admission::Seated => self.run_call(id),
            Admission::Queued => {
                self.call_mut(id).stage = Stage::Queued;
                self.after(self.calls[&id].timeout / 4, Step::QueuedTooLong(id));
            }
            Admission::Full => {
                let retry_after = self.level(id).reject(now);
                self.answer(id, Reply::Throttled(retry_after));
            }
        }
    }

    fn run_call(&mut self, id: CallId) {
        let wasted = self.scenario.capacity.abandoned_write_micros;
        let call = self.call_mut(id);
        call.has_seat = true;
        let cost = match call.operation {
            Operation::Write { .. } if call.is_abandoned => Duration::from_micros(wasted),
            Operation::Write { .. } | Operation::Post => WRITE_COST,
            Operation::Taint(_) => TAINT_COST,
            Operation::Read => READ_COST,
            Operation::Watch => WATCH_COST,
            Operation::Dial | Operation::Ping => unreachable!("neither takes a seat"),
        };
        let server = call.connection.server;
        let wait = self.servers[server].work(self.now, cost) + self.slowness(id);
        self.resume(id, Stage::Running, wait);
    }

    pub(super) fn reject_if_queued(&mut self, id: CallId) {
        if (self.calls.get(&id)).is_some_and(|call| call.stage == Stage::Queued) {
            let now = self.now;
            self.level(id).leave_queue(id);
            let retry_after = self.level(id).reject(now);
            self.answer(id, Reply::Throttled(retry_after));
        }
    }

    fn answer(&mut self, id: CallId, reply: Reply) {
        self.give_up_seat(id);
        let hop = self.hop();
        self.resume(id, Stage::Answered(reply), hop);
    }

    fn give_up_seat(&mut self, id: CallId) {
        if std::mem::take(&mut self.call_mut(id).has_seat)
            && let Some(next) = self.level(id).leave_seat()
        {
            self.run_call(next);
        }
    }

    fn deliver(&mut self, id: CallId, reply: Reply) {
        let Some(call) = self.calls.remove(&id).filter(|call| !call.is_abandoned) else {
            return;
        };
        match call.caller {
            Caller::Kubelet => self.kubelet_answered(call.node, call.connection, reply),
            Caller::Agent => self.agent_answered(call.node, id, reply),
        }
    }

    pub(super) fn reset_connections(&mut self, servers: Servers) {
        for (index, server) in self.servers.iter_mut().enumerate() {
            if servers.contains(index) {
                server.restart(self.now, self.scenario.capacity);
            }
        }
        let broken = self.calls_to(servers);
        // The restart has emptied the seats and queues, so no call may give up its place in them.
        for id in &broken {
            let call = self.call_mut(*id);
            (call.stage, call.has_seat) = (Stage::Answered(Reply::Failed), false);
        }
        for node in 0..self.nodes.len() {
            self.end_broken_connections(node);
        }
        for id in broken {
            self.deliver(id, Reply::Failed);
        }
    }

    pub(super) fn resume_calls(&mut self, servers: Servers, ended: ServerFault) {
        for id in self.calls_to(servers) {
            let call = self.call_mut(id);
            if !std::mem::take(&mut call.is_held) {
                continue;
            }
            let (stage, server, is_abandoned) =
                (call.stage, call.connection.server, call.is_abandoned);
            self.servers[server].backlog = 0;
            let etcd_lost_it = match ended {
                ServerFault::EtcdStalls => is_abandoned,
                server_fault => server_fault == ServerFault::EtcdConnectionDies,
            };
            if etcd_lost_it && stage == Stage::AtEtcd {
                self.answer(id, Reply::Failed);
            } else {
                self.after_random(millis(20), Step::Advance(id));
            }
        }
    }

    fn calls_to(&self, servers: Servers) -> Vec<CallId> {
        let calls = self.calls.iter();
        let calls = calls.filter(|(_, call)| servers.contains(call.connection.server));
        calls.map(|(id, _)| *id).collect()
    }

    fn resume(&mut self, id: CallId, stage: Stage, wait: Duration) {
        self.call_mut(id).stage = stage;
        self.after(wait, Step::Advance(id));
    }

    fn call_mut(&mut self, id: CallId) -> &mut Call {
        self.calls.get_mut(&id).expect("the call is under way")
    }

    fn level(&mut self, id: CallId) -> &mut Level {
        let call = &self.calls[&id];
        let server = &mut self.servers[call.connection.server];
        match call.caller {
            Caller::Kubelet => &mut server.kubelets,
            Caller::Agent => &mut server.holdfast,
        }
    }

    fn slowness(&self, id: CallId) -> Duration {
        let call = &self.calls[&id];
        let is_write = matches!(call.operation, Operation::Write { .. });
        let server_faults = self.server_faults(call.connection.server);
        let delays = server_faults.filter_map(|(_, server_fault)| match server_fault {
            ServerFault::Slow(delay) => Some(delay),
            ServerFault::SlowWrites(delay) if is_write => Some(delay),
            _ => None,
        });
        delays.sum()
    }

    /// One way across the network.
    fn hop(&mut self) -> Duration {
        between(Duration::from_micros(200), millis(2), &mut self.rng)
    }
}

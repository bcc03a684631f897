//! Drives the shipped state machine, as the agent's driver does.

use holdfast_common::client::ConnectionId;
use holdfast_common::config::Config;
use holdfast_common::heartbeat::{
    Action, Event, HEALTH_CHECK_TIMEOUT, Heartbeat, Lease, Memory, Notice, Request,
};
use holdfast_common::time::{BootId, Uptime};

use super::connections::{ADDRESSES, Connections, Purpose};
use super::network::{MAX_TIMEOUT, Operation};
use super::queue::Step;
use super::{UPTIME_AT_START, World};
use crate::journal::{Entry, Kind};
use crate::scenario::{Reach, Sabotage, Trouble};
use crate::{Time, between, millis, secs};

pub struct Agent {
    pub machine: Heartbeat,
    pub connections: Connections,
    /// Where the watch on the Node is open.
    pub node_watch: Option<ConnectionId>,
    selected: ConnectionId,
    check: Option<(Time, bool)>,
    store_loads_at: Option<Time>,
    timer: Option<Time>,
}

impl World<'_> {
    pub(super) fn start_agent(&mut self, node: usize) {
        let is_kept_down = |trouble| matches!(trouble, Trouble::AgentDown { .. });
        let Some(heartbeat) = self.scenario.agent.clone() else {
            return;
        };
        if self.troubles().any(is_kept_down) || self.nodes[node].agent.is_some() {
            return;
        }
        let mut config = Config {
            heartbeat,
            ..Config::default()
        };
        config.api.discover = self.scenario.reach != Reach::BalancerOnly;
        let machine = Heartbeat::new(
            &config,
            ADDRESSES[0].clone(),
            BootId("boot".into()),
            self.rng.u64(..),
            self.clocks().uptime,
        );
        let store_loads_at = self.after_random(millis(50), Step::StoreLoaded(node));
        self.nodes[node].agent = Some(Box::new(Agent {
            machine,
            connections: Connections::default(),
            node_watch: None,
            selected: ConnectionId(0),
            check: None,
            store_loads_at,
            timer: None,
        }));
        self.record(node, Entry::AgentStarted);
        self.send_event(node, Event::ReconnectProbed(Ok(())));
    }

    pub(super) fn kill_agent(&mut self, node: usize, loses_store: bool) {
        if loses_store {
            self.nodes[node].store = Memory::default();
            self.nodes[node].store_knows_servers = false;
        }
        if self.nodes[node].agent.is_some() {
            self.cancel(node, |_, _| true);
            self.nodes[node].agent = None;
        }
    }

    pub(super) fn store_loaded(&mut self, node: usize) {
        if self.is_due(node, |agent| &mut agent.store_loads_at) {
            self.send_event(
                node,
                Event::Recalled(Box::new(self.nodes[node].store.clone())),
            );
            let cluster = self.agent(node).machine.cluster();
            self.record_cluster_known(node, cluster);
            if self.nodes[node].store_knows_servers {
                self.record(node, Entry::AgentKnowsServers);
            }
        }
    }

    pub(super) fn agent_timer(&mut self, node: usize) {
        if !self.is_due(node, |agent| &mut agent.timer) {
            return;
        }
        if self.next_wake(node).is_some_and(|wake| wake <= self.now) {
            self.send_event(node, Event::Wake);
        } else {
            self.plan_wake(node);
        }
    }

    pub(super) fn health_checked(&mut self, node: usize) {
        let now = self.now;
        let agent = self.nodes[node].agent.as_mut();
        if let Some((_, passes)) = agent.and_then(|it| it.check.take_if(|(at, _)| *at == now)) {
            let answer = passes.then_some(()).ok_or_else(String::new);
            self.send_event(node, Event::KubeletChecked(answer));
        }
    }

    pub(super) fn send_event(&mut self, node: usize, event: Event) {
        let clocks = self.clocks();
        for action in self.agent(node).machine.handle(clocks, event) {
            self.execute(node, action);
        }
        self.plan_wake(node);
    }

    fn execute(&mut self, node: usize, action: Action) {
        let selected = self.agent(node).selected;
        match action {
            Action::Dial {
                connection, path, ..
            } => self.open(node, connection, &path),
            Action::Ping(id) => self.send(node, id, Purpose::Ping, Operation::Ping, MAX_TIMEOUT),
            Action::Close(_) if self.is_sabotaged(Sabotage::IgnoreClose) => {}
            Action::Close(id) => self.close(node, id),
            Action::Select(id) => self.agent(node).selected = id,
            Action::Send {
                attempt,
                request,
                timeout,
                ..
            } => {
                let (kind, operation) = self.operation(request);
                if kind == Kind::Renew && self.is_sabotaged(Sabotage::ReconnectAlways) {
                    self.close_kubelet_connection(node);
                }
                let purpose = Purpose::Attempt(attempt, kind);
                self.send(node, selected, purpose, operation, timeout);
            }
            Action::Cancel(_) if self.is_sabotaged(Sabotage::IgnoreCancel) => {}
            Action::Cancel(attempt) => {
                self.cancel(
                    node,
                    |_, it| matches!(it, Purpose::Attempt(id, _) if id == attempt),
                );
            }
            Action::CheckKubelet => {
                let takes = if self.has_trouble(Trouble::KubeletFrozen) {
                    HEALTH_CHECK_TIMEOUT
                } else {
                    between(millis(1), millis(20), &mut self.rng)
                };
                let passes = self.kubelet_runs() || self.is_sabotaged(Sabotage::PassEveryCheck);
                let at = self.after(takes, Step::HealthChecked(node));
                self.agent(node).check = at.map(|at| (at, passes));
            }
            Action::Watch { .. } => {
                self.stop_watching(node, selected);
                self.send(
                    node,
                    selected,
                    Purpose::Watch,
                    Operation::Watch,
                    MAX_TIMEOUT,
                );
            }
            Action::StopWatching => self.stop_watching(node, selected),
            Action::Start(job) => self.start_job(node, job),
            Action::Stop(job) => self.stop_job(node, job),
            Action::ReconnectKubelet { dry_run } => self.reconnect_kubelet(node, dry_run),
            Action::Remember(memory) => self.nodes[node].store = *memory,
            Action::Report(Notice::PaceChanged(pace)) => {
                self.record(node, Entry::AgentChangedPace(pace));
            }
            Action::Report(_) => {}
        }
    }

    fn operation(&self, request: Request) -> (Kind, Operation) {
        let Request::Renew {
            version,
            mut renewal,
        } = request
        else {
            return (Kind::Read, Operation::Read);
        };
        if self.is_sabotaged(Sabotage::TrustTheClock) {
            renewal.renew_time = self.clocks().wall;
        }
        let write = Operation::Write {
            version: (!self.is_sabotaged(Sabotage::DropPrecondition)).then_some(version as usize),
            made_at: self.now,
            renew_time: renewal.renew_time,
            annotation: Some(renewal),
        };
        (Kind::Renew, write)
    }

    pub(super) fn lease_seen_by_agent(&mut self, node: usize, version: usize) -> Lease {
        self.record(node, Entry::AgentSaw { write: version });
        let mut lease = self.lease(node, version);
        if self.is_sabotaged(Sabotage::HideAnnotation) {
            lease.last_renewal = None;
        }
        lease
    }

    fn next_wake(&mut self, node: usize) -> Option<Time> {
        let wake = self.agent(node).machine.next_wake()?;
        let wake = wake.since(Uptime::ZERO + UPTIME_AT_START);
        if self.is_sabotaged(Sabotage::WakeLate) {
            return Some(secs((wake.as_secs() + 1).next_multiple_of(10)));
        }
        Some(wake)
    }

    /// A timer that is set too early stays, and is set again when it fires.
    fn plan_wake(&mut self, node: usize) {
        let Some(wake) = self.next_wake(node) else {
            return;
        };
        assert!(wake > self.now, "the machine would spin");
        if self.agent(node).timer.is_none_or(|timer| wake < timer) {
            self.agent(node).timer = self.queue.add(wake, Step::AgentTimer(node));
        }
    }

    /// Whether the agent runs and this timer is still set for now. Clears the timer.
    fn is_due(&mut self, node: usize, timer: impl FnOnce(&mut Agent) -> &mut Option<Time>) -> bool {
        let (now, agent) = (self.now, self.nodes[node].agent.as_deref_mut());
        agent.is_some_and(|agent| timer(agent).take_if(|at| *at == now).is_some())
    }

    pub(super) fn agent(&mut self, node: usize) -> &mut Agent {
        self.nodes[node].agent.as_mut().expect("the agent runs")
    }

    pub(super) fn is_sabotaged(&self, sabotage: Sabotage) -> bool {
        self.scenario.sabotage == Some(sabotage)
    }
}

//! Drives the shipped state machine, as the agent's driver does.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use holdfast_common::config::{Config, Endpoint};
use holdfast_common::heartbeat::{
    Action, AttemptId, Event, Failure, HEALTH_CHECK_TIMEOUT, Heartbeat, Lease, Memory, Notice,
    Outcome, Request,
};
use holdfast_common::retry::FailureClass;
use holdfast_common::time::{BootId, Uptime};

use super::agenda::Step;
use super::errands::Errands;
use super::network::{CallId, Caller, Connection, LONGEST_TIMEOUT, Operation};
use super::{UPTIME_AT_START, World};
use crate::journal::{Entry, Kind, Path, Reply};
use crate::scenario::{Reach, Sabotage, Trouble};
use crate::{Time, between, millis, secs};

const IDLE_TIMEOUT: Duration = secs(80);

/// The balancer's, and then each server's.
pub static ADDRESSES: LazyLock<[Endpoint; 9]> = LazyLock::new(|| {
    std::array::from_fn(|host| SocketAddr::from((Ipv4Addr::new(10, 0, 0, host as u8), 443)).into())
});

struct Attempt {
    id: AttemptId,
    call: CallId,
    path: Path,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Watch {
    Opening(CallId),
    Open {
        connection: Connection,
        next_version: usize,
    },
}

pub struct Agent {
    pub machine: Heartbeat,
    pub errands: Errands,
    /// At most one for each path, with the time since which it has been idle.
    idle: BTreeMap<Path, (Connection, Time)>,
    attempts: Vec<Attempt>,
    watch: Option<Watch>,
    check: Option<(Time, bool)>,
    store_loads_at: Option<Time>,
    alarm: Option<Time>,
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
        let store_loads_at = self.sometime_within(millis(50), Step::StoreLoaded(node));
        self.nodes[node].agent = Some(Box::new(Agent {
            machine,
            errands: Errands::default(),
            idle: BTreeMap::new(),
            attempts: Vec::new(),
            watch: None,
            check: None,
            store_loads_at,
            alarm: None,
        }));
        self.note(node, Entry::AgentStarted);
        self.tell(node, Event::Wake);
        self.start_errands(node);
    }

    pub(super) fn kill_agent(&mut self, node: usize, loses_store: bool) {
        if loses_store {
            self.nodes[node].store = Memory::default();
        }
        if self.nodes[node].agent.is_some() {
            self.stop_watching(node);
            self.stop_errands(node);
            for attempt in std::mem::take(&mut self.agent(node).attempts) {
                self.abandon(attempt.call);
            }
            self.nodes[node].agent = None;
        }
    }

    pub(super) fn store_loaded(&mut self, node: usize) {
        if self.is_due(node, |agent| &mut agent.store_loads_at) {
            self.tell(
                node,
                Event::Recalled(Box::new(self.nodes[node].store.clone())),
            );
            if self.agent(node).machine.cluster().nodes.is_some() {
                self.note(node, Entry::AgentKnowsCluster);
            }
            if self.agent(node).machine.paths().count() > 1 {
                self.note(node, Entry::AgentKnowsServers);
            }
        }
    }

    pub(super) fn agent_alarm(&mut self, node: usize) {
        if !self.is_due(node, |agent| &mut agent.alarm) {
            return;
        }
        if self.next_wake(node).is_some_and(|wake| wake <= self.now) {
            self.tell(node, Event::Wake);
        } else {
            self.plan_wake(node);
        }
    }

    pub(super) fn health_checked(&mut self, node: usize) {
        let now = self.now;
        let agent = self.nodes[node].agent.as_mut();
        if let Some((_, passes)) = agent.and_then(|it| it.check.take_if(|(at, _)| *at == now)) {
            let answer = passes.then_some(()).ok_or_else(String::new);
            self.tell(node, Event::KubeletChecked(answer));
        }
    }

    pub(super) fn agent_answered(
        &mut self,
        node: usize,
        call: CallId,
        connection: Connection,
        reply: Reply,
    ) {
        let (now, agent) = (self.now, self.agent(node));
        let Some(index) = agent.attempts.iter().position(|it| it.call == call) else {
            return self.watch_answered(node, connection, reply);
        };
        let Attempt { id, path, kind, .. } = agent.attempts.remove(index);
        match reply {
            Reply::Lease(_) | Reply::Conflict => agent.idle.insert(path, (connection, now)),
            Reply::Throttled(_) | Reply::Failed => agent.idle.remove(&path),
        };
        self.note_reply(node, path, kind, reply);
        let outcome = match reply {
            Reply::Lease(version) => Outcome::Lease(self.show(node, version)),
            Reply::Conflict => Outcome::Conflict,
            refusal => Outcome::Failed(self.failure(refusal)),
        };
        self.tell(
            node,
            Event::Replied {
                attempt: id,
                outcome,
            },
        );
    }

    fn watch_answered(&mut self, node: usize, connection: Connection, reply: Reply) {
        self.note_reply(node, connection.path, Kind::Watch, reply);
        if let Reply::Lease(next_version) = reply {
            self.agent(node).watch = Some(Watch::Open {
                connection,
                next_version,
            });
            self.watch_delivers(node);
        } else {
            self.agent(node).watch = None;
            self.tell(node, Event::WatchEnded(Some(self.failure(reply))));
        }
    }

    pub(super) fn watch_delivers(&mut self, node: usize) {
        while let Some((connection, version)) = self.open_watch(node)
            && !self.is_silent(connection)
            && version <= self.cached_version(node, connection.server)
        {
            self.agent(node).watch = Some(Watch::Open {
                connection,
                next_version: version + 1,
            });
            let lease = self.show(node, version);
            self.tell(node, Event::Watched(Some(lease)));
        }
    }

    pub(super) fn end_broken_watch(&mut self, node: usize) {
        if let Some((connection, _)) = self.open_watch(node)
            && self.was_reset(connection)
        {
            self.watch_answered(node, connection, Reply::Failed);
        }
    }

    pub(super) fn tell(&mut self, node: usize, event: Event) {
        let clocks = self.clocks();
        for action in self.agent(node).machine.handle(clocks, event) {
            self.carry_out(node, action);
        }
        self.plan_wake(node);
    }

    fn carry_out(&mut self, node: usize, action: Action) {
        match action {
            Action::Send {
                attempt: id,
                path,
                request,
                timeout,
            } => {
                let path = path_to(&path);
                let (kind, operation) = self.operation(request);
                let call = self.call_on(node, path, operation, timeout);
                self.agent(node).attempts.push(Attempt {
                    id,
                    call,
                    path,
                    kind,
                });
                self.note_request(node, path, kind);
            }
            Action::Cancel(_) if self.is_sabotaged(Sabotage::IgnoreCancel) => {}
            Action::Cancel(id) => {
                let attempts = &mut self.agent(node).attempts;
                let index = attempts.iter().position(|attempt| attempt.id == id);
                let Attempt { call, path, .. } =
                    attempts.remove(index.expect("only an open attempt is cancelled"));
                self.abandon(call);
                self.note(node, Entry::AgentCancelled { path });
            }
            Action::CheckKubelet => {
                let takes = if self.suffers(Trouble::KubeletFrozen) {
                    HEALTH_CHECK_TIMEOUT
                } else {
                    between(millis(1), millis(20), &mut self.rng)
                };
                let passes = self.kubelet_runs() || self.is_sabotaged(Sabotage::PassEveryCheck);
                let at = self.after(takes, Step::HealthChecked(node));
                self.agent(node).check = at.map(|at| (at, passes));
            }
            Action::Watch {
                path,
                after_trouble,
            } => {
                let path = path_to(&path);
                self.stop_watching(node);
                let call = self.call_on(node, path, Operation::Watch, LONGEST_TIMEOUT);
                self.agent(node).watch = Some(Watch::Opening(call));
                self.note_request(node, path, Kind::Watch);
                self.route_errands(node, path, after_trouble);
            }
            Action::StopWatching => self.stop_watching(node),
            Action::Remember(memory) => self.nodes[node].store = *memory,
            Action::Report(Notice::OutageEnded(outage)) if outage.renewals > 0 => {
                self.post_event(node);
            }
            Action::Report(Notice::PaceChanged(pace)) => {
                self.note(node, Entry::AgentChangedPace(pace));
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

    /// HTTP/1.1: each request takes the path's idle connection, or dials one of its own.
    fn call_on(&mut self, node: usize, path: Path, what: Operation, timeout: Duration) -> CallId {
        let idle = self.agent(node).idle.remove(&path);
        let connection = match idle {
            _ if self.is_sabotaged(Sabotage::UseOnePath) => self.dial(Path::Server(0)),
            Some((idle, since)) if self.now < since + IDLE_TIMEOUT && !self.was_reset(idle) => idle,
            _ => self.dial(path),
        };
        self.call(node, Caller::Heartbeat, connection, what, timeout)
    }

    fn stop_watching(&mut self, node: usize) {
        if let Some(Watch::Opening(call)) = self.agent(node).watch.take() {
            self.abandon(call);
        }
    }

    fn open_watch(&self, node: usize) -> Option<(Connection, usize)> {
        match self.nodes[node].agent.as_ref()?.watch? {
            Watch::Opening(_) => None,
            Watch::Open {
                connection,
                next_version,
            } => Some((connection, next_version)),
        }
    }

    fn show(&mut self, node: usize, version: usize) -> Lease {
        self.note(node, Entry::AgentSaw { write: version });
        let mut lease = self.lease(node, version);
        if self.is_sabotaged(Sabotage::HideAnnotation) {
            lease.last_renewal = None;
        }
        lease
    }

    fn failure(&self, refusal: Reply) -> Failure {
        match refusal {
            Reply::Throttled(wait) => Failure {
                class: FailureClass::SlowDown,
                retry_after: (!self.is_sabotaged(Sabotage::HideRetryAfter)).then_some(wait),
                message: String::new(),
            },
            _ => Failure::try_again(""),
        }
    }

    fn next_wake(&mut self, node: usize) -> Option<Time> {
        let wake = self.agent(node).machine.next_wake()?;
        let wake = wake.since(Uptime::ZERO + UPTIME_AT_START);
        if self.is_sabotaged(Sabotage::WakeLate) {
            return Some(secs((wake.as_secs() + 1).next_multiple_of(10)));
        }
        Some(wake)
    }

    /// An alarm that is set too early stays, and is set anew when it rings.
    fn plan_wake(&mut self, node: usize) {
        let Some(wake) = self.next_wake(node) else {
            return;
        };
        assert!(wake > self.now, "the machine would spin");
        if self.agent(node).alarm.is_none_or(|alarm| wake < alarm) {
            self.agent(node).alarm = self.agenda.add(wake, Step::AgentAlarm(node));
        }
    }

    /// Whether the agent runs, and still wants the alarm that rings now. Clears that alarm.
    pub(super) fn is_due(
        &mut self,
        node: usize,
        alarm: impl FnOnce(&mut Agent) -> &mut Option<Time>,
    ) -> bool {
        let (now, agent) = (self.now, self.nodes[node].agent.as_deref_mut());
        agent.is_some_and(|agent| alarm(agent).take_if(|at| *at == now).is_some())
    }

    pub(super) fn note_request(&mut self, node: usize, path: Path, request: Kind) {
        let in_flight = self.agent(node).attempts.len();
        let entry = Entry::AgentSent {
            path,
            request,
            in_flight,
        };
        self.note(node, entry);
    }

    pub(super) fn note_reply(&mut self, node: usize, path: Path, request: Kind, reply: Reply) {
        let entry = Entry::AgentGot {
            path,
            request,
            reply,
        };
        self.note(node, entry);
    }

    pub(super) fn agent(&mut self, node: usize) -> &mut Agent {
        self.nodes[node].agent.as_mut().expect("the agent runs")
    }

    pub(super) fn is_sabotaged(&self, sabotage: Sabotage) -> bool {
        self.scenario.sabotage == Some(sabotage)
    }
}

fn path_to(endpoint: &Endpoint) -> Path {
    match ADDRESSES.iter().position(|address| address == endpoint) {
        Some(0) => Path::Balancer,
        Some(host) => Path::Server(host - 1),
        None => panic!("{endpoint} was never handed to the machine"),
    }
}

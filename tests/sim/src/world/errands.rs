//! The agent's other requests, which load the servers too. They take the path of the Lease watch.
//!
//! Their timing is not in a state machine, so this models `agent/src/cluster` and the outage Events.

use std::time::Duration;

use holdfast_common::heartbeat::{Cluster, Event};
use holdfast_common::retry::Backoff;

use super::World;
use super::agenda::Step;
use super::agent::ADDRESSES;
use super::network::{CallId, Caller, Connection, LONGEST_TIMEOUT, Operation};
use crate::journal::{Entry, Kind, Path, Reply};
use crate::scenario::{Reach, Sabotage};
use crate::{Time, between, secs};

const FLEET_WATCHES_PER_SECOND: u32 = 200;
const FLEET_EVENTS_PER_SECOND: u32 = 10;
const WATCH_LIFETIME: Duration = secs(5 * 60);
const SURVEY_EVERY: Duration = secs(20 * 60);
const SURVEY_TIMEOUT: Duration = secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Errand {
    FollowServers,
    FollowNode,
    Survey,
    PostEvent,
}

const FOLLOWS: [Errand; 2] = [Errand::FollowServers, Errand::FollowNode];

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Idle,
    /// Sends when the alarm rings, whatever the route does meanwhile.
    AwaitingTurn,
    BackingOff,
    Calling(CallId),
    Watching(Connection),
}

struct State {
    phase: Phase,
    alarm: Option<Time>,
    backoff: Backoff,
}

pub struct Errands {
    route: Path,
    states: [State; 4],
}

impl Default for Errands {
    fn default() -> Self {
        let state = |first, longest| State {
            phase: Phase::Idle,
            alarm: None,
            backoff: Backoff::new(first, longest),
        };
        let follow = || state(secs(1), secs(60));
        Self {
            route: Path::Balancer,
            states: [follow(), follow(), state(secs(10), SURVEY_EVERY), follow()],
        }
    }
}

impl World<'_> {
    pub(super) fn start_errands(&mut self, node: usize) {
        if self.scenario.reach != Reach::BalancerOnly {
            self.run_errand(node, Errand::FollowServers);
        }
        self.run_errand(node, Errand::FollowNode);
        self.run_errand(node, Errand::Survey);
    }

    pub(super) fn stop_errands(&mut self, node: usize) {
        for errand in FOLLOWS
            .into_iter()
            .chain([Errand::Survey, Errand::PostEvent])
        {
            self.enter(node, errand, Phase::Idle, None);
        }
    }

    pub(super) fn route_errands(&mut self, node: usize, path: Path, after_trouble: bool) {
        let before = std::mem::replace(&mut self.agent(node).errands.route, path);
        if before == path && !after_trouble {
            return;
        }
        for errand in FOLLOWS {
            if !matches!(self.phase(node, errand), Phase::Idle | Phase::AwaitingTurn) {
                self.await_turn(node, errand, FLEET_WATCHES_PER_SECOND);
            }
        }
        if matches!(self.phase(node, Errand::Survey), Phase::Calling(_)) {
            self.run_errand(node, Errand::Survey);
        }
    }

    /// After one Event the agent keeps quiet for longer than a run lasts.
    pub(super) fn post_event(&mut self, node: usize) {
        if matches!(self.phase(node, Errand::PostEvent), Phase::Idle) {
            self.await_turn(node, Errand::PostEvent, FLEET_EVENTS_PER_SECOND);
        }
    }

    pub(super) fn errand_alarm(&mut self, node: usize, errand: Errand) {
        if !self.is_due(node, |agent| {
            &mut agent.errands.states[errand as usize].alarm
        }) {
            return;
        }
        match (errand, self.phase(node, errand)) {
            (Errand::Survey, Phase::Calling(_)) => self.back_off(node, errand, Duration::ZERO),
            (Errand::FollowServers | Errand::FollowNode, Phase::BackingOff) => {
                self.await_turn(node, errand, FLEET_WATCHES_PER_SECOND);
            }
            _ => self.run_errand(node, errand),
        }
    }

    pub(super) fn errand_answered(
        &mut self,
        node: usize,
        errand: Errand,
        connection: Connection,
        reply: Reply,
    ) {
        self.note_reply(node, connection.path, Kind::Errand, reply);
        match (errand, reply) {
            (Errand::PostEvent, _) => self.enter(node, errand, Phase::BackingOff, None),
            (Errand::Survey, Reply::Lease(_)) => {
                let rest = between(SURVEY_EVERY, SURVEY_EVERY * 2, &mut self.rng);
                self.enter(node, errand, Phase::AwaitingTurn, Some(rest));
                self.surveyed(node);
            }
            (_, Reply::Lease(_)) => {
                self.state(node, errand).phase = Phase::Watching(connection);
                if errand == Errand::FollowServers {
                    let addresses = ADDRESSES[1..=self.servers.len()].to_vec();
                    self.note(node, Entry::AgentKnowsServers);
                    self.tell(node, Event::Discovered(addresses));
                }
            }
            (_, Reply::Throttled(wait)) => self.back_off(node, errand, wait),
            _ => self.back_off(node, errand, Duration::ZERO),
        }
    }

    pub(super) fn end_broken_errands(&mut self, node: usize) {
        for errand in FOLLOWS {
            if self.nodes[node].agent.is_some()
                && let Phase::Watching(connection) = self.phase(node, errand)
                && self.was_reset(connection)
            {
                self.back_off(node, errand, Duration::ZERO);
            }
        }
    }

    fn surveyed(&mut self, node: usize) {
        let is_hidden = self.is_sabotaged(Sabotage::HideClusterSize);
        let cluster = Cluster {
            nodes: Some(if is_hidden {
                1
            } else {
                self.scenario.cluster_size
            }),
            minor_version: Some(self.scenario.minor_version),
        };
        self.note(node, Entry::AgentKnowsCluster);
        self.tell(node, Event::Surveyed(cluster));
    }

    fn run_errand(&mut self, node: usize, errand: Errand) {
        let (operation, limit) = match errand {
            Errand::Survey => (Operation::Read, Some(SURVEY_TIMEOUT)),
            Errand::PostEvent => (Operation::Read, None),
            Errand::FollowServers | Errand::FollowNode => {
                let lifetime = between(WATCH_LIFETIME, WATCH_LIFETIME * 6 / 5, &mut self.rng);
                (Operation::Watch, Some(lifetime))
            }
        };
        let path = self.agent(node).errands.route;
        let (caller, connection) = (Caller::Errand(errand), self.dial(path));
        let call = self.call(node, caller, connection, operation, LONGEST_TIMEOUT);
        self.enter(node, errand, Phase::Calling(call), limit);
        self.note_request(node, path, Kind::Errand);
    }

    fn back_off(&mut self, node: usize, errand: Errand, asked: Duration) {
        let mut rng = self.rng.fork();
        let wait = asked + self.state(node, errand).backoff.next_wait(&mut rng);
        self.enter(node, errand, Phase::BackingOff, Some(wait));
    }

    fn await_turn(&mut self, node: usize, errand: Errand, fleet_per_second: u32) {
        let nodes = self.agent(node).machine.cluster().nodes.unwrap_or_default();
        let spread = secs(nodes.into()) / fleet_per_second;
        let turn = between(Duration::ZERO, spread, &mut self.rng);
        self.enter(node, errand, Phase::AwaitingTurn, Some(turn));
    }

    fn enter(&mut self, node: usize, errand: Errand, phase: Phase, alarm_in: Option<Duration>) {
        let alarm = alarm_in.and_then(|wait| self.after(wait, Step::ErrandAlarm(node, errand)));
        let state = self.state(node, errand);
        state.alarm = alarm;
        if let Phase::Calling(call) = std::mem::replace(&mut state.phase, phase) {
            self.abandon(call);
        }
    }

    fn phase(&mut self, node: usize, errand: Errand) -> Phase {
        self.state(node, errand).phase
    }

    fn state(&mut self, node: usize, errand: Errand) -> &mut State {
        &mut self.agent(node).errands.states[errand as usize]
    }
}

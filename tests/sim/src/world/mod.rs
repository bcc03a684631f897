//! The models, and the loop that runs them.

mod agent;
mod connections;
mod controller;
mod etcd;
mod faults;
mod jobs;
mod kubelet;
mod network;
mod queue;
mod reconnect;
mod server;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use holdfast_common::heartbeat::{Memory, Renewal};
use holdfast_common::time::{Now, Uptime};
use jiff::Timestamp;

use self::agent::Agent;
use self::controller::Health;
use self::kubelet::Kubelet;
use self::network::{Call, CallId};
use self::queue::{Step, StepQueue};
use self::server::Server;
pub use self::server::{EVENT_COST, PING_COST, READ_COST, WATCH_COST, WRITE_COST};
use crate::journal::Entry;
use crate::scenario::Fault;
use crate::{Journal, Scenario, Time, between, secs};

/// The nodes have been up for this long when a run starts.
const UPTIME_AT_START: Duration = secs(7 * 86_400);
const WALL_AT_START: Timestamp = Timestamp::constant(1_800_000_000, 0);

struct Node {
    kubelet: Kubelet,
    agent: Option<Box<Agent>>,
    store: Memory,
    /// The store lists a server that the agent has reached by its own address.
    store_knows_servers: bool,
    /// Holdfast's annotation at each of the journal's writes.
    annotations: Vec<Option<Renewal>>,
    health: Health,
    is_tainted: bool,
    journal: Journal,
}

pub struct World<'a> {
    scenario: &'a Scenario,
    now: Time,
    queue: StepQueue,
    rng: Rng,
    /// The faults in force, by their index in the scenario.
    active: Vec<(usize, Fault)>,
    nodes: Vec<Node>,
    servers: Vec<Server>,
    balancer_forgot_at: Option<Time>,
    calls: BTreeMap<CallId, Call>,
    calls_made: u64,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let mut world = Self {
            scenario,
            now: Time::ZERO,
            queue: StepQueue::default(),
            rng: Rng::with_seed(scenario.seed),
            active: Vec::new(),
            nodes: Vec::new(),
            servers: vec![Server::new(scenario.capacity); scenario.servers],
            balancer_forgot_at: None,
            calls: BTreeMap::new(),
            calls_made: 0,
        };
        for (index, fault) in scenario.faults.iter().enumerate() {
            world.queue.add(fault.from, Step::FaultBegins(index));
            world.queue.add(fault.until, Step::FaultEnds(index));
        }
        world.after_random(controller::PERIOD, Step::ControllerPass);
        for node in 0..scenario.nodes as usize {
            let first_renewal =
                world.after_random(scenario.kubelet_period(), Step::KubeletTimer(node));
            world.after_random(secs(20), Step::AgentStarts(node));
            world.nodes.push(Node {
                kubelet: Kubelet::resting_until(first_renewal),
                agent: None,
                store: Memory::default(),
                store_knows_servers: false,
                annotations: Vec::new(),
                health: Health::default(),
                is_tainted: false,
                journal: Journal::default(),
            });
            world.create_lease(node);
        }
        world
    }

    pub fn run(mut self) -> Vec<Journal> {
        while let Some((at, step)) = self.queue.next()
            && at <= self.scenario.length
        {
            self.now = at;
            match step {
                Step::FaultBegins(fault) => self.begin_fault(fault),
                Step::FaultEnds(fault) => self.end_fault(fault),
                Step::ControllerPass => self.controller_pass(),
                Step::Advance(call) => self.advance(call),
                Step::QueuedTooLong(call) => self.reject_if_queued(call),
                Step::KubeletTimer(node) => self.kubelet_timer(node),
                Step::AgentStarts(node) => self.start_agent(node),
                Step::AgentTimer(node) => self.agent_timer(node),
                Step::StoreLoaded(node) => self.store_loaded(node),
                Step::HealthChecked(node) => self.health_checked(node),
                Step::HelperActs(node, dry_run) => self.helper_acts(node, dry_run),
                Step::NodeWatchDelivers(node) => self.node_watch_delivers(node),
                Step::WatchDelivers(node, connection) => self.watch_delivers(node, connection),
            }
        }
        self.nodes.into_iter().map(|node| node.journal).collect()
    }

    fn after(&mut self, wait: Duration, step: Step) -> Option<Time> {
        let whole_micros = Duration::from_micros(wait.as_micros() as u64);
        self.queue.add(self.now + whole_micros, step)
    }

    fn after_random(&mut self, most: Duration, step: Step) -> Option<Time> {
        let wait = between(Duration::ZERO, most, &mut self.rng);
        self.after(wait, step)
    }

    fn clocks(&self) -> Now {
        Now {
            uptime: Uptime::ZERO + UPTIME_AT_START + self.now,
            wall: WALL_AT_START + self.now + self.clock_offset(),
        }
    }

    fn record(&mut self, node: usize, entry: Entry) {
        self.nodes[node].journal.entries.push((self.now, entry));
    }
}

//! Runs the shipped state machine for one node, over a network and a disk that fail.

use std::collections::BTreeMap;
use std::time::Duration;

use holdfast_common::drain::{
    Action, Answer, Call, CallId, Drain, Event, Failure, Journal, Pod, PodChange, Uid,
};
use holdfast_common::time::Uptime;

use super::api::{Api, Reply};
use super::cluster::{Cluster, node_name};
use super::judge::Judge;
use super::scenario::{Fault, Sabotage};
use super::timeline::{Happening, Timeline};

const SCAN_DEADLINE: Duration = Duration::from_secs(60);
/// The API server gives up on a write after 34 s.
const LATEST_COMMIT: f64 = 33.0;

/// A call's identity: ids start anew in each life of the agent.
type Ticket = (u32, CallId);

#[derive(Debug)]
pub enum Step {
    Start,
    Wake,
    /// The watches catch up.
    Sync,
    /// No ticket if the reply will be lost.
    Arrive {
        call: Box<Call>,
        sent: Uptime,
        ticket: Option<Ticket>,
    },
    Reply(Ticket, Box<Reply>),
}

/// All that an agent touches.
pub struct World<'a> {
    pub cluster: Cluster<'a>,
    pub judge: Judge,
    pub time: Timeline,
}

/// What ends with the process.
struct Process {
    drain: Drain,
    calls_out: usize,
    wake: Option<Uptime>,
    node_version: u64,
    is_watching: bool,
    deletions_heard: usize,
    /// The pods as it last heard of them. `None` if a list is due.
    pods: Option<BTreeMap<Uid, Pod>>,
}

#[derive(Default)]
pub struct Agent {
    node: usize,
    life: u32,
    process: Option<Process>,
    /// The journal, as JSON.
    store: Option<String>,
    store_is_stale: bool,
    sync_is_due: bool,
}

impl Agent {
    pub fn new(node: usize) -> Self {
        Self {
            node,
            ..Self::default()
        }
    }

    pub fn is_idle(&self) -> bool {
        let is_idle =
            |it: &Process| it.calls_out == 0 && !it.is_watching && it.drain.next_wake().is_none();
        !self.sync_is_due && self.process.as_ref().is_some_and(is_idle)
    }

    pub fn crash(&mut self, loses_store: bool, world: &mut World) {
        self.process = None;
        self.life += 1;
        if loses_store || self.store_is_stale {
            world.judge.forgot(
                world.cluster.scenario,
                self.node,
                self.store_is_stale,
                world.time.now,
            );
        }
        self.store.take_if(|_| loses_store);
    }

    /// The cluster has changed. Watches mostly say so at once.
    pub fn nudge(&mut self, time: &mut Timeline) {
        let most = if time.rng.f64() < 0.05 { 2.0 } else { 0.02 };
        if !std::mem::replace(&mut self.sync_is_due, true) {
            self.within(most, Step::Sync, time);
        }
    }

    fn within(&self, seconds: f64, step: Step, time: &mut Timeline) {
        let wait = time.up_to(seconds);
        self.at(time.now + wait, step, time);
    }

    fn at(&self, when: Uptime, step: Step, time: &mut Timeline) {
        time.at(
            when,
            Happening::Agent {
                node: self.node,
                step,
            },
        );
    }

    /// Whether its calls hang, if the API is away.
    fn outage(&self, world: &World) -> Option<bool> {
        world
            .cluster
            .scenario
            .faults_at(world.time.now)
            .find_map(|fault| match fault {
                Fault::Outage { node, hangs } if node.is_none_or(|node| node == self.node) => {
                    Some(hangs)
                }
                _ => None,
            })
    }

    pub fn take(&mut self, step: Step, world: &mut World) {
        match step {
            Step::Start => self.start(world),
            Step::Sync => self.sync(world),
            Step::Wake => {
                let now = world.time.now;
                let due = self
                    .process
                    .as_mut()
                    .and_then(|it| it.wake.take_if(|wake| *wake <= now));
                if due.is_some() && world.cluster.scenario.sabotage != Some(Sabotage::NeverWake) {
                    self.tell(Event::Wake, world);
                }
            }
            Step::Arrive { call, sent, ticket } => {
                let World {
                    cluster,
                    judge,
                    time,
                } = world;
                let reply = Api {
                    cluster,
                    judge,
                    time,
                    node: self.node,
                    sent,
                }
                .commit(*call);
                if let Some(ticket) = ticket {
                    self.within(0.02, Step::Reply(ticket, reply.into()), time);
                }
            }
            Step::Reply((life, id), reply) => {
                if let Some(process) = self.process.as_mut().filter(|_| life == self.life) {
                    process.calls_out -= 1;
                    self.tell(Event::Reply(id, *reply), world);
                }
            }
        }
    }

    /// The machine starts once the agent has read its Node.
    fn start(&mut self, world: &mut World) {
        let (scenario, now) = (world.cluster.scenario, world.time.now);
        let is_crash = |fault| matches!(fault, Fault::Crash { node, .. } if node == self.node);
        if self.process.is_some() || scenario.faults_at(now).any(is_crash) {
            return;
        }
        if self.outage(world).is_some() {
            return self.within(4.0, Step::Start, &mut world.time);
        }
        let view = world.cluster.nodes[self.node].clone();
        let (node_version, seed) = (view.version, world.time.rng.u64(..));
        let mut drain = Drain::new(
            &node_name(self.node),
            "holdfast",
            scenario.agents_config(),
            view,
            seed,
        );
        if let Some(text) = &self.store {
            drain.resume(
                serde_json::from_str(text).expect("a journal reads back"),
                now,
            );
        }
        self.process = Some(Process {
            drain,
            calls_out: 0,
            wake: None,
            node_version,
            is_watching: false,
            deletions_heard: 0,
            pods: None,
        });
        self.tell(Event::Wake, world);
    }

    fn sync(&mut self, world: &mut World) {
        let is_cut_off = self.outage(world).is_some();
        self.sync_is_due = false;
        let Some(process) = &mut self.process else {
            return;
        };
        let mut events = Vec::new();
        if is_cut_off {
            if process.pods.take().is_some() {
                let failure = Failure::without_reply("connection lost");
                events.push(Event::Pods(PodChange::Interrupted(failure)));
            }
            self.sync_is_due = true;
            self.within(8.0, Step::Sync, &mut world.time);
        } else {
            events = process.catch_up(&world.cluster, self.node);
        }
        events.into_iter().for_each(|event| self.tell(event, world));
    }

    fn tell(&mut self, event: Event, world: &mut World) {
        let process = self.process.as_mut().expect("the caller checked");
        let actions = process.drain.handle(world.time.now, event);
        let next_wake = process.drain.next_wake();
        if let Some(next) = next_wake.filter(|next| process.wake.is_none_or(|set| *next < set)) {
            process.wake = Some(next);
            self.at(next, Step::Wake, &mut world.time);
        }
        for action in actions {
            let process = self.process.as_mut().expect("no action ends it");
            match action {
                Action::Call(id, call) => {
                    process.calls_out += 1;
                    match call {
                        Call::Save(journal) => self.save((self.life, id), journal, world),
                        call => self.send((self.life, id), call, world),
                    }
                }
                Action::WatchPods(wanted) => {
                    (process.is_watching, process.pods) = (wanted, None);
                    self.nudge(&mut world.time);
                }
                Action::Notice(notice) => world.judge.noticed(self.node, notice, world.time.now),
            }
        }
    }

    fn save(&mut self, ticket: Ticket, journal: Option<Box<Journal>>, world: &mut World) {
        let mut faults = world.cluster.scenario.faults_at(world.time.now);
        self.store_is_stale = faults.any(|fault| fault == Fault::FullDisk { node: self.node });
        let reply = if self.store_is_stale {
            Err(Failure::without_reply("no space left on device"))
        } else {
            self.store =
                journal.map(|it| serde_json::to_string(&it).expect("a journal is plain data"));
            Ok(Answer::Done)
        };
        self.within(0.05, Step::Reply(ticket, reply.into()), &mut world.time);
    }

    fn send(&mut self, ticket: Ticket, call: Call, world: &mut World) {
        let (scenario, outage) = (world.cluster.scenario, self.outage(world));
        let time = &mut world.time;
        let (sent, is_eviction) = (time.now, matches!(call, Call::Evict { .. }));
        let mishap = scenario.faults_at(sent).find_map(|fault| match fault {
            Fault::Flaky(share) if time.rng.f64() < share => time.rng.choice(Mishap::ALL),
            Fault::EvictionsUnanswered if is_eviction => Some(Mishap::ReplyLost),
            Fault::EvictionsThrottled if is_eviction => Some(Mishap::Throttled),
            _ => None,
        });
        let deadline = sent + call.deadline(&scenario.config).unwrap_or(SCAN_DEADLINE);
        let arrive = |ticket| Step::Arrive {
            call: call.into(),
            sent,
            ticket,
        };
        let (hangs, failure) = match (outage, mishap) {
            (None, None) => return self.within(0.02, arrive(Some(ticket)), time),
            (Some(hangs), _) => (hangs, Failure::without_reply("no reply")),
            (_, Some(Mishap::Lost)) => (time.rng.bool(), Failure::without_reply("no reply")),
            (_, Some(Mishap::ReplyLost)) => {
                self.within(0.02, arrive(None), time);
                (time.rng.bool(), Failure::without_reply("no reply"))
            }
            (_, Some(Mishap::CommitsLate)) => {
                self.within(LATEST_COMMIT, arrive(None), time);
                (false, Failure::with_code(504, "timeout"))
            }
            (_, Some(Mishap::Throttled)) => {
                let retry_after = Some(Duration::from_secs(time.rng.u64(1..=4)));
                (
                    false,
                    Failure {
                        retry_after,
                        ..Failure::with_code(429, "too many requests")
                    },
                )
            }
        };
        let when = if hangs {
            deadline
        } else {
            sent + time.up_to(0.5)
        };
        self.at(when, Step::Reply(ticket, Err(failure).into()), time);
    }
}

#[derive(Clone, Copy)]
enum Mishap {
    Lost,
    ReplyLost,
    CommitsLate,
    Throttled,
}

impl Mishap {
    const ALL: [Self; 4] = [
        Self::Lost,
        Self::ReplyLost,
        Self::CommitsLate,
        Self::Throttled,
    ];
}

impl Process {
    fn catch_up(&mut self, cluster: &Cluster, node: usize) -> Vec<Event> {
        let mut changes = Vec::new();
        if self.is_watching {
            let pods = cluster
                .on_node(node)
                .map(|it| (it.pod.uid.clone(), it.pod.clone()));
            let pods: BTreeMap<_, _> = pods.collect();
            match &self.pods {
                None => changes.push(PodChange::Listed(pods.values().cloned().collect())),
                Some(before) => {
                    let gone = cluster.gone[self.deletions_heard..]
                        .iter()
                        .filter(|(from, _)| *from == Some(node));
                    changes.extend(gone.map(|(_, uid)| PodChange::Deleted(uid.clone())));
                    let changed = pods
                        .values()
                        .filter(|pod| before.get(&pod.uid) != Some(pod));
                    changes.extend(changed.map(|pod| PodChange::Changed(pod.clone().into())));
                }
            }
            self.pods = Some(pods);
            self.deletions_heard = cluster.gone.len();
        }
        let mut events: Vec<_> = changes.into_iter().map(Event::Pods).collect();
        let view = &cluster.nodes[node];
        if std::mem::replace(&mut self.node_version, view.version) != view.version {
            events.push(Event::Node(view.clone()));
        }
        events
    }
}

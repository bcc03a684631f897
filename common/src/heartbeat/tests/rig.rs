//! One agent, one Lease, and servers that answer at once or not at all.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::client::{ConnectionId, Job};
use crate::config::{Config, ConfigFile, Endpoint, Labels};
use crate::heartbeat::*;
use crate::retry::FailureClass;
use crate::status::HeartbeatStatus;
use crate::time::{BootId, Now, Uptime};

pub const SEED: &str = "balancer:443";
pub const A: &str = "10.0.0.1:443";
pub const B: &str = "10.0.0.2:443";
pub const C: &str = "10.0.0.3:443";
const START: Duration = Duration::from_secs(100_000);
/// Long enough for the largest fleet to have its connections.
const SETTLING_PERIODS: u32 = 15;
const PERIOD: Duration = Duration::from_millis(10_400);

pub fn endpoint(address: &str) -> Endpoint {
    Endpoint::try_from(address.to_owned()).unwrap()
}

#[derive(Clone, Debug)]
pub enum Server {
    Working,
    /// Answers dials and pings, and nothing that needs etcd.
    Stalled,
    /// Answers nothing at all.
    Silent,
    /// Serves reads, and holds writes.
    HoldingWrites,
    Failing(Failure),
}

pub fn throttling(seconds: u64) -> Server {
    let retry_after = Some(Duration::from_secs(seconds));
    Server::Failing(Failure {
        class: FailureClass::SlowDown,
        retry_after,
        message: "HTTP 429".into(),
    })
}

#[derive(Clone, Debug)]
pub struct Sent {
    pub at: f64,
    pub attempt: AttemptId,
    pub path: Endpoint,
    pub request: Request,
}

pub struct Rig {
    pub machine: Heartbeat,
    pub config: Config,
    pub boot_id: BootId,
    pub clock_offset: SignedDuration,
    pub lease: Option<Lease>,
    pub lease_duration: Duration,
    pub kubelet_health: Result<(), String>,
    /// Paths that are not listed behave like `other_servers`.
    pub servers: BTreeMap<Endpoint, Server>,
    pub other_servers: Server,
    pub memory: Memory,
    pub sent: Vec<Sent>,
    pub cancelled: Vec<AttemptId>,
    /// When Holdfast's renewals were committed.
    pub renewals: Vec<f64>,
    pub notices: Vec<Notice>,
    pub dials: Vec<(f64, Endpoint)>,
    pub jobs: Vec<(f64, Job)>,
    /// How the next job that is not a watch ends.
    pub job_failure: Option<Failure>,
    pub connections: BTreeMap<ConnectionId, Endpoint>,
    pub watches: BTreeSet<ConnectionId>,
    /// When the kubelet's connection was closed.
    pub closes: Vec<f64>,
    pub kubelet_peer: Endpoint,
    pub is_tainted: bool,
    /// When the taint was set or removed.
    pub taints: Vec<(f64, bool)>,
    selected: ConnectionId,
    uptime: Uptime,
    starts: u64,
}

impl Rig {
    /// A cluster of ten nodes and three servers.
    pub fn new(config: &str) -> Self {
        Self::settled(config, 10, &[A, B, C])
    }

    /// Starts at 0 s, just after a write by the kubelet, with an agent that has run for a while.
    pub fn settled(config: &str, nodes: u32, servers: &[&str]) -> Self {
        let mut rig = Self::starting(config, nodes, servers);
        rig.run_in_calm(SETTLING_PERIODS);
        (rig.sent, rig.renewals, rig.notices) = Default::default();
        (rig.dials, rig.jobs) = Default::default();
        rig
    }

    fn starting(config: &str, nodes: u32, servers: &[&str]) -> Self {
        let config = ConfigFile::parse(config.as_bytes())
            .unwrap()
            .for_node(&Labels::new())
            .0
            .clone();
        let boot_id = BootId("first".into());
        let uptime = Uptime::ZERO + START - PERIOD * SETTLING_PERIODS;
        let mut rig = Self {
            machine: Heartbeat::new(&config, endpoint(SEED), boot_id.clone(), 0, uptime),
            config,
            boot_id,
            clock_offset: SignedDuration::ZERO,
            lease: None,
            lease_duration: Duration::from_secs(40),
            kubelet_health: Ok(()),
            servers: BTreeMap::new(),
            other_servers: Server::Working,
            memory: Memory::default(),
            sent: Vec::new(),
            cancelled: Vec::new(),
            renewals: Vec::new(),
            notices: Vec::new(),
            dials: Vec::new(),
            jobs: Vec::new(),
            job_failure: None,
            connections: BTreeMap::new(),
            watches: BTreeSet::new(),
            closes: Vec::new(),
            kubelet_peer: endpoint(SEED),
            is_tainted: false,
            taints: Vec::new(),
            selected: ConnectionId(0),
            uptime,
            starts: 0,
        };
        rig.kubelet_writes();
        rig.restart();
        rig.send_event(Event::Surveyed(Cluster {
            nodes: Some(nodes),
            minor_version: Some(34),
        }));
        rig.send_event(Event::Discovered(
            servers.iter().copied().map(endpoint).collect(),
        ));
        rig
    }

    pub fn restart(&mut self) {
        self.starts += 1;
        (self.connections, self.watches) = Default::default();
        self.machine = Heartbeat::new(
            &self.config,
            endpoint(SEED),
            self.boot_id.clone(),
            self.starts,
            self.uptime,
        );
        self.send_event(Event::Recalled(Box::new(self.memory.clone())));
    }

    pub fn seconds(&self) -> f64 {
        self.uptime.since(Uptime::ZERO + START).as_secs_f64()
    }

    pub fn now(&self) -> Now {
        Now {
            uptime: self.uptime,
            wall: Timestamp::UNIX_EPOCH + self.uptime.since(Uptime::ZERO) + self.clock_offset,
        }
    }

    pub fn status(&self) -> HeartbeatStatus {
        self.machine.status(self.now())
    }

    pub fn route(&self) -> Endpoint {
        self.machine.route().unwrap().path
    }

    pub fn set(&mut self, path: impl ToString, server: Server) {
        self.servers.insert(endpoint(&path.to_string()), server);
    }

    pub fn run_until(&mut self, seconds: f64) {
        self.run_to(Uptime::ZERO + START + Duration::from_secs_f64(seconds));
    }

    fn run_to(&mut self, end: Uptime) {
        while let Some(wake) = self.machine.next_wake().filter(|wake| *wake <= end) {
            assert!(
                wake > self.uptime,
                "the machine asks to be woken in the past"
            );
            self.uptime = wake;
            self.send_event(Event::Wake);
        }
        self.uptime = end;
    }

    /// Runs for this many kubelet periods, with the kubelet on time, at its longest jitter.
    pub fn run_in_calm(&mut self, periods: u32) {
        for _ in 0..periods {
            self.run_to(self.uptime + PERIOD);
            self.kubelet_writes();
        }
    }

    /// The servers answer now the pings that they got while silent.
    pub fn answer_held_pings(&mut self) {
        for id in self.connections.clone().into_keys() {
            self.send_event(Event::Heard(id));
        }
    }

    pub fn kubelet_writes(&mut self) {
        self.kubelet_writes_stamped(self.now().wall);
    }

    pub fn kubelet_writes_stamped(&mut self, renew_time: Timestamp) {
        let last_renewal = self.lease.take().and_then(|lease| lease.last_renewal);
        let lease = Lease {
            version: self.version_now(),
            renew_time,
            duration: self.lease_duration,
            last_renewal,
        };
        self.lease = Some(lease);
        for event in self.watch_events() {
            self.send_event(event);
        }
    }

    pub fn send_event(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        for _ in 0..1000 {
            let Some(event) = events.pop_front() else {
                return;
            };
            for action in self.machine.handle(self.now(), event) {
                events.extend(self.execute(action));
            }
        }
        panic!("the machine never comes to rest");
    }

    /// Lets a request through, as a server does that works or wakes up.
    pub fn commit(&mut self, request: &Request) -> Outcome {
        let (next_version, seconds) = (self.version_now() + 1, self.seconds());
        match (&mut self.lease, request) {
            (None, _) => Outcome::Missing,
            (Some(lease), Request::Read) => Outcome::Lease(lease.clone()),
            (Some(lease), Request::Renew { version, .. }) if *version != lease.version => {
                Outcome::Conflict
            }
            (Some(lease), Request::Renew { renewal, .. }) => {
                (lease.version, lease.renew_time) = (next_version, renewal.renew_time);
                lease.last_renewal = Some(renewal.clone());
                self.renewals.push(seconds);
                Outcome::Lease(lease.clone())
            }
        }
    }

    fn version_now(&self) -> u64 {
        self.uptime.since(Uptime::ZERO).as_micros() as u64
    }

    fn server(&self, path: &Endpoint) -> Server {
        self.servers
            .get(path)
            .unwrap_or(&self.other_servers)
            .clone()
    }

    fn watch_event(&self, id: ConnectionId) -> Option<Event> {
        let server = self.server(&self.connections[&id]);
        let works = matches!(server, Server::Working | Server::HoldingWrites);
        let lease = self.lease.clone().filter(|_| works)?;
        Some(Event::WatchedOn(id, Some(lease)))
    }

    fn watch_events(&self) -> Vec<Event> {
        let watches = self.watches.iter();
        watches.filter_map(|id| self.watch_event(*id)).collect()
    }

    fn pong(&self, id: ConnectionId) -> Vec<Event> {
        match self.server(&self.connections[&id]) {
            Server::Silent => Vec::new(),
            _ => vec![Event::Heard(id)],
        }
    }

    fn execute(&mut self, action: Action) -> Vec<Event> {
        match action {
            Action::Dial {
                connection, path, ..
            } => {
                self.dials.push((self.seconds(), path.clone()));
                self.connections.insert(connection, path);
                return self.pong(connection);
            }
            Action::Ping(id) => return self.pong(id),
            Action::Close(id) => {
                self.connections.remove(&id);
                self.watches.remove(&id);
            }
            Action::Select(id) => self.selected = id,
            Action::Start(job) => {
                self.jobs.push((self.seconds(), job));
                let is_patched = job.is_taint() && self.job_failure.is_none();
                if is_patched {
                    self.is_tainted = job == Job::Taint;
                    self.taints.push((self.seconds(), self.is_tainted));
                }
                let seen = (is_patched || matches!(job, Job::WatchNode | Job::ReadNode))
                    .then_some(Event::TaintSeen(self.is_tainted));
                let ended =
                    (!job.is_watch()).then(|| Event::JobEnded(job, self.job_failure.take()));
                return seen.into_iter().chain(ended).collect();
            }
            Action::ReconnectKubelet { dry_run } => {
                self.closes.extend((!dry_run).then_some(self.seconds()));
                return vec![Event::KubeletReconnected(Ok(vec![
                    self.kubelet_peer.clone(),
                ]))];
            }
            Action::Stop(_) => {}
            Action::Send {
                attempt,
                path,
                request,
                ..
            } => {
                self.sent.push(Sent {
                    at: self.seconds(),
                    attempt,
                    path: path.clone(),
                    request: request.clone(),
                });
                let outcome = match (self.server(&path), &request) {
                    (Server::Stalled | Server::Silent, _)
                    | (Server::HoldingWrites, Request::Renew { .. }) => {
                        return Vec::new();
                    }
                    (Server::Failing(failure), _) => Outcome::Failed(failure),
                    _ => self.commit(&request),
                };
                let was_written = matches!(
                    (&request, &outcome),
                    (Request::Renew { .. }, Outcome::Lease(_))
                );
                let watched = self.watch_events().into_iter().filter(|_| was_written);
                return watched
                    .chain([Event::Replied { attempt, outcome }])
                    .collect();
            }
            Action::CheckKubelet => {
                return vec![Event::KubeletChecked(self.kubelet_health.clone())];
            }
            Action::Watch { .. } => {
                self.watches.insert(self.selected);
                return Vec::from_iter(self.watch_event(self.selected));
            }
            Action::StopWatching => drop(self.watches.remove(&self.selected)),
            Action::Cancel(attempt) => self.cancelled.push(attempt),
            Action::Remember(memory) => self.memory = *memory,
            Action::Report(notice) => self.notices.push(notice),
        }
        Vec::new()
    }
}

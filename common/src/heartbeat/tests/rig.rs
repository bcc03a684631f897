//! One agent, one Lease, and servers that answer at once or not at all.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::config::{Config, ConfigFile, Endpoint, Labels};
use crate::heartbeat::*;
use crate::retry::FailureClass;
use crate::status::HeartbeatStatus;
use crate::time::{BootId, Now, Uptime};

pub const SEED: &str = "balancer:443";
pub const A: &str = "10.0.0.1:443";
pub const B: &str = "10.0.0.2:443";
const START: Duration = Duration::from_secs(100_000);

pub fn endpoint(address: &str) -> Endpoint {
    Endpoint::try_from(address.to_owned()).unwrap()
}

#[derive(Clone, Debug)]
pub enum Server {
    Working,
    Stalled,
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
    pub watch: Option<Endpoint>,
    uptime: Uptime,
    starts: u64,
}

impl Rig {
    /// Starts at 0 s, just after a write by the kubelet, in a cluster of ten nodes.
    pub fn new(config: &str) -> Self {
        let config = ConfigFile::parse(config.as_bytes())
            .unwrap()
            .for_node(&Labels::new())
            .0
            .clone();
        let (boot_id, uptime) = (BootId("first".into()), Uptime::ZERO + START);
        let mut rig = Self {
            machine: Heartbeat::new(&config, endpoint(SEED), boot_id.clone(), 0, uptime),
            config,
            boot_id,
            clock_offset: SignedDuration::ZERO,
            lease: None,
            kubelet_health: Ok(()),
            servers: BTreeMap::new(),
            other_servers: Server::Working,
            memory: Memory::default(),
            sent: Vec::new(),
            cancelled: Vec::new(),
            renewals: Vec::new(),
            notices: Vec::new(),
            watch: None,
            uptime,
            starts: 0,
        };
        rig.kubelet_writes();
        rig.restart();
        rig.tell(Event::Surveyed(Cluster {
            nodes: Some(10),
            minor_version: Some(34),
        }));
        rig.tell(Event::Discovered(vec![endpoint(A), endpoint(B)]));
        rig.sent.clear();
        rig
    }

    pub fn restart(&mut self) {
        self.starts += 1;
        self.watch = None;
        self.machine = Heartbeat::new(
            &self.config,
            endpoint(SEED),
            self.boot_id.clone(),
            self.starts,
            self.uptime,
        );
        self.tell(Event::Recalled(Box::new(self.memory.clone())));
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

    pub fn set(&mut self, path: &str, server: Server) {
        self.servers.insert(endpoint(path), server);
    }

    pub fn run_until(&mut self, seconds: f64) {
        let end = Uptime::ZERO + START + Duration::from_secs_f64(seconds);
        while let Some(wake) = self.machine.next_wake().filter(|wake| *wake <= end) {
            assert!(
                wake > self.uptime,
                "the machine asks to be woken in the past"
            );
            self.uptime = wake;
            self.tell(Event::Wake);
        }
        self.uptime = end;
    }

    /// Runs for this many kubelet periods, with the kubelet on time, at its longest jitter.
    pub fn run_in_calm(&mut self, periods: u32) {
        for _ in 0..periods {
            self.run_until(self.seconds() + 10.4);
            self.kubelet_writes();
        }
    }

    pub fn kubelet_writes(&mut self) {
        let last_renewal = self.lease.take().and_then(|lease| lease.last_renewal);
        let lease = Lease {
            version: self.version_now(),
            renew_time: self.now().wall,
            duration: Duration::from_secs(40),
            last_renewal,
        };
        self.lease = Some(lease);
        if let Some(event) = self.watch_event() {
            self.tell(event);
        }
    }

    pub fn tell(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        for _ in 0..1000 {
            let Some(event) = events.pop_front() else {
                return;
            };
            for action in self.machine.handle(self.now(), event) {
                events.extend(self.carry_out(action));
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

    fn watch_event(&self) -> Option<Event> {
        let works = matches!(
            self.server(self.watch.as_ref()?),
            Server::Working | Server::HoldingWrites
        );
        self.lease
            .clone()
            .filter(|_| works)
            .map(|lease| Event::Watched(Some(lease)))
    }

    fn carry_out(&mut self, action: Action) -> Vec<Event> {
        match action {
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
                    (Server::Stalled, _) | (Server::HoldingWrites, Request::Renew { .. }) => {
                        return Vec::new();
                    }
                    (Server::Failing(failure), _) => Outcome::Failed(failure),
                    _ => self.commit(&request),
                };
                let was_written = matches!(
                    (&request, &outcome),
                    (Request::Renew { .. }, Outcome::Lease(_))
                );
                let watched = self.watch_event().filter(|_| was_written);
                return watched
                    .into_iter()
                    .chain([Event::Replied { attempt, outcome }])
                    .collect();
            }
            Action::CheckKubelet => {
                return vec![Event::KubeletChecked(self.kubelet_health.clone())];
            }
            Action::Watch { path, .. } => {
                self.watch = Some(path);
                return self.watch_event().into_iter().collect();
            }
            Action::StopWatching => self.watch = None,
            Action::Cancel(attempt) => self.cancelled.push(attempt),
            Action::Remember(memory) => self.memory = *memory,
            Action::Report(notice) => self.notices.push(notice),
        }
        Vec::new()
    }
}

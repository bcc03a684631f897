//! A cluster, and what goes wrong in it.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use holdfast_common::config::HeartbeatConfig;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::world::World;
use crate::{Journal, Time, secs};

/// By now every kubelet and agent has started and settled.
pub const SETTLED: Time = secs(50);

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub length: Duration,
    /// How many nodes are simulated.
    pub nodes: u32,
    /// How many nodes the agents are told of, so that one node can stand for a fleet's.
    pub cluster_size: u32,
    pub minor_version: u32,
    /// The node controller's.
    pub grace: Duration,
    /// The kubelets' `nodeLeaseDurationSeconds`.
    pub lease_duration: Duration,
    pub servers: usize,
    pub capacity: Capacity,
    pub reach: Reach,
    /// `None` leaves the kubelets alone.
    pub agent: Option<HeartbeatConfig>,
    pub faults: Vec<Fault>,
    pub sabotage: Option<Sabotage>,
}

impl Scenario {
    /// Three servers, default settings and no fault.
    pub fn calm(nodes: u32) -> Self {
        Self {
            seed: 0,
            length: SETTLED,
            nodes,
            cluster_size: nodes,
            minor_version: 34,
            grace: secs(50),
            lease_duration: secs(40),
            servers: 3,
            capacity: Capacity::FULL,
            reach: Reach::Direct,
            agent: Some(HeartbeatConfig::default()),
            faults: Vec::new(),
            sabotage: None,
        }
    }

    /// Adds a fault, and makes the run long enough to show its aftermath.
    pub fn add(&mut self, from: Time, length: Duration, trouble: Trouble) {
        let until = from + length;
        self.length = self.length.max(until + self.grace + secs(10));
        self.faults.push(Fault {
            from,
            until,
            trouble,
        });
    }

    pub fn kubelet_period(&self) -> Duration {
        self.lease_duration / 4
    }

    /// Whether `rideThrough: auto` does without the extra write, at the price of 6 s.
    pub fn is_write_free_by_default(&self) -> bool {
        self.cluster_size > 1000 && self.kubelet_period() > secs(5)
    }

    pub fn clock_steps_in(&self, times: Range<Time>) -> bool {
        self.faults.iter().any(|fault| {
            matches!(fault.trouble, Trouble::ClockOff(_))
                && (times.contains(&fault.from) || times.contains(&fault.until))
        })
    }

    /// One journal for each node.
    pub fn run(&self) -> Vec<Journal> {
        World::new(self).run()
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "seed {}: Kubernetes 1.{}, {} nodes, grace {:?}, Lease {:?}, {} servers, reach {:?}",
            self.seed,
            self.minor_version,
            self.cluster_size,
            self.grace,
            self.lease_duration,
            self.servers,
            self.reach
        )?;
        if let Some(agent) = &self.agent {
            let ride_through = agent.ride_through.fixed();
            let ride_through = ride_through.map_or("auto".into(), |span| span.to_string());
            writeln!(
                f,
                "rideThrough {ride_through}, maxCover {}",
                agent.max_cover
            )?;
        }
        for fault in &self.faults {
            let (from, until) = (fault.from.as_secs_f64(), fault.until.as_secs_f64());
            writeln!(f, "{from:9.3} to {until:7.3}  {:?}", fault.trouble)?;
        }
        Ok(())
    }
}

/// What each API server can do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    /// The cores that other work leaves for Leases and handshakes.
    pub cores: f64,
    /// Processor time, in microseconds.
    pub handshake_micros: u64,
    /// For a write whose sender has left by the time that it runs.
    pub abandoned_write_micros: u64,
    pub kubelets: PriorityLevel,
    pub holdfast: PriorityLevel,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PriorityLevel {
    /// How many requests run at once.
    pub seats: u32,
    /// How many more may wait.
    pub queue: usize,
}

impl Capacity {
    /// The seats are those of `node-high` and of the chart's level, on a server with default flags.
    pub const FULL: Self = Self {
        cores: 8.0,
        handshake_micros: 2100,
        abandoned_write_micros: 1400,
        kubelets: PriorityLevel {
            seats: 91,
            queue: 3200,
        },
        holdfast: PriorityLevel {
            seats: 46,
            queue: 5000,
        },
    };

    /// Starved servers, on which a handshake is dearer than a write, and no abandoned work is saved.
    pub const STARVED: Self = Self {
        cores: 0.2,
        handshake_micros: 6000,
        abandoned_write_micros: 3900,
        ..Self::FULL
    };

    /// Starved servers with these cores for each 200 nodes.
    pub fn starved(cores: f64, nodes: u32) -> Self {
        Self {
            cores: cores * f64::from(nodes) / 200.0,
            ..Self::STARVED
        }
    }

    pub fn is_starved(self) -> bool {
        self.handshake_micros > Self::FULL.handshake_micros
    }

    /// Divides the cores and the seats.
    pub fn divided_by(mut self, divisor: u32) -> Self {
        self.cores /= f64::from(divisor);
        self.kubelets.seats /= divisor;
        self.holdfast.seats /= divisor;
        self
    }
}

/// How an agent gets to the servers. Kubelets always go through the balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reach {
    /// By each server's own address, and through the balancer.
    Direct,
    BalancerOnly,
    /// It discovers the servers' addresses, but a firewall drops what it sends there.
    Firewalled,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub from: Time,
    pub until: Time,
    pub trouble: Trouble,
}

impl Fault {
    pub fn touches(&self, from: Time, until: Time) -> bool {
        self.from <= until && from <= self.until
    }
}

/// One that affects a node affects every node of the scenario.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Servers(Servers, ServerFault),
    /// New connections go to the other servers. Open ones stay.
    BalancerDrops(Servers),
    /// The balancer forgets the connections that are open at the start, and resets none.
    BalancerForgets,
    KubeletDead,
    /// Its health port stays open, and says nothing.
    KubeletFrozen,
    /// It passes its health check, and none of its requests arrives.
    KubeletCutOff,
    AgentDown {
        loses_store: bool,
    },
    /// The wall clock steps by this at the start, and back at the end.
    ClockOff(SignedDuration),
}

impl Trouble {
    pub fn stops_the_kubelet(self) -> bool {
        matches!(self, Self::KubeletDead | Self::KubeletFrozen)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerFault {
    /// Takes requests and answers pings, but waits for etcd.
    EtcdStalls,
    /// The same, but the requests that wait fail at the end.
    EtcdConnectionDies,
    /// Serves reads and watches. Commits writes at the end, even those whose senders have left.
    HoldsWrites,
    /// Bytes to and from it are held until the end, as by a frozen process or a stuck proxy.
    LinkStalls,
    /// Resets its connections, and refuses new ones.
    Down,
    Throttles {
        retry_after: Duration,
    },
    /// Answers 500.
    Fails,
    /// Adds this to each request.
    Slow(Duration),
    /// Adds this to each write of a Lease, as a slow admission webhook does.
    SlowWrites(Duration),
    /// Commits writes, and loses every reply.
    LosesReplies,
    /// Its watches and its cache stand still.
    WatchesLag,
}

/// The older name of [`ServerFault`].
pub use self::ServerFault as Ailment;

/// A set of servers, one bit each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Servers(pub u8);

impl Servers {
    pub const ALL: Self = Self(u8::MAX);
    pub const A: Self = Self(1);
    pub const B: Self = Self(2);

    pub fn contains(self, server: usize) -> bool {
        self.0 >> server & 1 == 1
    }
}

impl fmt::Debug for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::ALL {
            return f.write_str("all");
        }
        let mut members = (0..8).filter(|server| self.contains(*server));
        members.try_for_each(|server| write!(f, "{}", server_name(server)))
    }
}

pub fn server_name(server: usize) -> char {
    char::from(b'A' + server as u8)
}

/// Breaks one of the heartbeat's rules from outside, to show that the judge notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// The machine is woken only at every tenth second.
    WakeLate,
    /// Every request goes to server A, whatever path the machine chose.
    UseOnePath,
    /// The kubelet's health check always passes.
    PassEveryCheck,
    /// The machine never sees its annotation, and so takes its own writes for the kubelet's.
    HideAnnotation,
    /// Renewals are sent without their `resourceVersion`.
    DropPrecondition,
    /// Renewals carry the wall clock's time, even after it stepped back.
    TrustTheClock,
    /// The machine is told that the cluster has one node.
    HideClusterSize,
    HideRetryAfter,
    /// Attempts that the machine cancels stay open.
    IgnoreCancel,
    /// Connections that the machine closes stay open.
    IgnoreClose,
    /// Watches deliver their first state, and no change.
    MuteWatches,
    /// The kubelet's connection is closed with each renewal that is sent.
    ReconnectAlways,
    /// The machine never sees its taint.
    HideTaint,
}

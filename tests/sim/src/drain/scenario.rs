//! What a run is made of: workloads, a cloud, and a schedule of faults.

use std::time::Duration;

use fastrand::Rng;
use holdfast_common::config::DrainConfig;
use holdfast_common::time::{Span, Uptime};

/// Random faults begin within this time.
const STORM: Duration = Duration::from_secs(40);
const LONGEST_FAULT: Duration = Duration::from_secs(70);

pub const THROTTLED: &str = "api error RequestLimitExceeded";
const CLOUD_ERRORS: [&str; 5] = [
    THROTTLED,
    "TooManyRequests, RetryAfter: 20s",
    "VolumeInUse",
    "context deadline exceeded",
    "AttachmentLimitExceeded",
];

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub config: DrainConfig,
    /// How many nodes are asked to drain, all at the start. One more is spare.
    pub nodes: usize,
    pub apps: Vec<App>,
    /// The cloud runs this many operations at once.
    pub quota: usize,
    pub detach_takes: Duration,
    pub attach_takes: Duration,
    pub faults: Vec<Window>,
    pub sabotage: Option<Sabotage>,
}

#[derive(Clone, Debug, Default)]
pub struct App {
    /// Part of the name of each of its pods, volumes and budgets.
    pub name: String,
    /// The first node of each pod.
    pub homes: Vec<usize>,
    pub storage: Storage,
    /// A Deployment replaces a pod at once, and under another name. A StatefulSet does neither.
    pub is_deployment: bool,
    pub max_unavailable: Option<i32>,
    pub stop_takes: Duration,
    pub order: i32,
    pub quirk: Option<Quirk>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Storage {
    None,
    #[default]
    Own,
    Ephemeral,
    /// One ReadWriteOnce volume for all pods.
    Shared,
    /// One ReadWriteMany volume for all pods.
    Many,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    Skipped,
    /// Its replacements fit on no node.
    Unschedulable,
    /// Its replacements ignore the cordon.
    Returns,
    NeverReady,
    TwoBudgets,
    NeverDetaches,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Attach,
    Detach,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// For one node, or for all. Calls hang, or fail at once.
    Outage {
        node: Option<usize>,
        hangs: bool,
    },
    /// This share of calls is lost, loses its reply, commits late or is throttled.
    Flaky(f64),
    /// Evictions happen, and their replies are lost.
    EvictionsUnanswered,
    EvictionsThrottled,
    Crash {
        node: usize,
        loses_store: bool,
    },
    FullDisk {
        node: usize,
    },
    /// The request is removed, and a new one made at the end.
    Cancel {
        node: usize,
    },
    /// A new request replaces the running one.
    Rerun {
        node: usize,
    },
    Cloud(Operation, &'static str),
    Quota(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub fault: Fault,
    pub from: Uptime,
    pub until: Uptime,
}

/// Breaks a rule from outside the state machine, to show that the judge notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    RaiseNodeLimit,
    RaiseClusterLimit,
    RaiseTurns,
    /// An attachment reads as gone once its deletion is asked for, as `volumesAttached` does.
    DetachLooksFinished,
    EvictByNameAlone,
    DeleteInsteadOfEvicting,
    HideBudgets,
    NeverWake,
    BlankMessages,
}

impl App {
    /// Whether it can keep a drain from ever ending.
    pub fn is_obstacle(&self) -> bool {
        let together = if self.storage == Storage::Shared {
            self.homes.len()
        } else {
            1
        };
        let too_strict = self
            .max_unavailable
            .is_some_and(|most| most < together as i32);
        match self.quirk {
            None => too_strict,
            Some(Quirk::Skipped) => false,
            Some(Quirk::Unschedulable | Quirk::NeverReady) => self.max_unavailable.is_some(),
            Some(Quirk::Returns | Quirk::TwoBudgets | Quirk::NeverDetaches) => true,
        }
    }

    fn random(number: usize, nodes: usize, rng: &mut Rng) -> Self {
        use {Quirk::*, Storage::*};
        let storage = pick(
            &[Own, Own, Own, Own, Storage::None, Ephemeral, Shared, Many],
            rng,
        );
        let quirks = [
            Skipped,
            Skipped,
            Unschedulable,
            Unschedulable,
            Returns,
            NeverReady,
            TwoBudgets,
            NeverDetaches,
        ];
        let homes = match storage {
            Shared => vec![rng.usize(..nodes); 2],
            _ => (0..rng.usize(1..=4)).map(|_| rng.usize(..nodes)).collect(),
        };
        Self {
            name: format!("app{number}"),
            homes,
            storage,
            is_deployment: matches!(storage, Storage::None | Shared | Many) && rng.bool(),
            max_unavailable: (rng.f64() < 0.3).then(|| pick(&[0, 1, 1, 1, 1, 2, 2, 2, 2, 2], rng)),
            stop_takes: between(0.0, pick(&[0.5, 3.0, 10.0], rng), rng),
            order: pick(&[0, 0, 0, 1], rng),
            quirk: (rng.f64() < 0.1).then(|| pick(&quirks, rng)),
        }
    }
}

impl Fault {
    pub fn during(self, from: Duration, length: Duration) -> Window {
        Window {
            fault: self,
            from: Uptime::ZERO + from,
            until: Uptime::ZERO + from + length,
        }
    }

    fn random(nodes: usize, rng: &mut Rng) -> Self {
        let node = rng.usize(..nodes);
        match rng.u8(..14) {
            0..3 => Self::Outage {
                node: rng.bool().then_some(node),
                hangs: rng.bool(),
            },
            3..5 => Self::Flaky(rng.f64() / 2.0),
            5 => pick(&[Self::EvictionsUnanswered, Self::EvictionsThrottled], rng),
            6..9 => Self::Crash {
                node,
                loses_store: rng.f64() < 0.3,
            },
            9 => pick(&[Self::FullDisk { node }, Self::Rerun { node }], rng),
            10 => Self::Cancel { node },
            11 => Self::Quota(1),
            _ => Self::Cloud(
                pick(&[Operation::Attach, Operation::Detach], rng),
                pick(&CLOUD_ERRORS, rng),
            ),
        }
    }
}

impl Scenario {
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let nodes = rng.usize(1..=3);
        let apps: Vec<_> = (0..rng.usize(1..=4))
            .map(|number| App::random(number, nodes, rng))
            .collect();
        let mut limit = |most| rng.u32(1..=most).try_into().expect("it is not zero");
        let config = DrainConfig {
            parallel_eviction_limit: limit(5),
            cluster_eviction_limit: limit(6),
            max_draining_nodes: limit(3),
            detach_timeout: Span::from_secs(40),
            reattach_timeout: Span::from_secs(30),
            // Without an obstacle, a drain has time to sit out any back-off, and must succeed.
            timeout: Span::from_secs(if apps.iter().any(App::is_obstacle) {
                200
            } else {
                3600
            }),
            ..DrainConfig::default()
        };
        let window = |rng: &mut Rng| {
            let from = STORM.mul_f64(rng.f64().powi(2));
            Fault::random(nodes, rng).during(from, LONGEST_FAULT.mul_f64(rng.f64().powi(2)))
        };
        Self {
            seed,
            config,
            nodes,
            apps,
            quota: rng.usize(2..=8),
            detach_takes: between(0.3, 4.0, rng),
            attach_takes: between(0.3, 4.0, rng),
            faults: (0..rng.usize(..=6)).map(|_| window(rng)).collect(),
            sabotage: None,
        }
    }

    pub fn faults_at(&self, now: Uptime) -> impl Iterator<Item = Fault> {
        let open = self
            .faults
            .iter()
            .filter(move |window| (window.from..window.until).contains(&now));
        open.map(|window| window.fault)
    }

    /// When the last fault has ended.
    pub fn calm(&self) -> Uptime {
        self.faults
            .iter()
            .map(|window| window.until)
            .max()
            .unwrap_or_default()
    }

    /// The settings that the agents get.
    pub fn agents_config(&self) -> DrainConfig {
        let mut config = self.config.clone();
        for (sabotage, limit) in [
            (
                Sabotage::RaiseNodeLimit,
                &mut config.parallel_eviction_limit,
            ),
            (
                Sabotage::RaiseClusterLimit,
                &mut config.cluster_eviction_limit,
            ),
            (Sabotage::RaiseTurns, &mut config.max_draining_nodes),
        ] {
            *limit = limit.saturating_add((self.sabotage == Some(sabotage)).into());
        }
        config
    }
}

pub fn pick<T: Copy>(choices: &[T], rng: &mut Rng) -> T {
    choices[rng.usize(..choices.len())]
}

/// A random time between two numbers of seconds.
pub fn between(least: f64, most: f64, rng: &mut Rng) -> Duration {
    Duration::from_secs_f64(least + (most - least) * rng.f64())
}

//! Draws a scenario from a seed.

use std::num::NonZeroU32;
use std::time::Duration;

use fastrand::Rng;
use holdfast_common::config::{DrainConfig, DrainTriggers};
use holdfast_common::drain::Options;
use holdfast_common::time::Span;

use super::{App, FOREVER, Fault, Kind, Operation, Quirk, Reload, Storage, Store, Window};
use super::{PERMANENT, Scenario, THROTTLED, TRIGGER_TAINT, Trigger};
use crate::cloud::{CloudConfig, Preset};

/// Random faults begin within this time.
const STORM: Duration = Duration::from_secs(40);
const LONGEST_FAULT: Duration = Duration::from_secs(70);
/// Time for the faults to pass, and for the attacher's back-off after them.
const TIME_FOR_FAULTS: Duration = Duration::from_secs(360);
const SECOND: Duration = Duration::from_secs(1);

const CLOUD_ERRORS: [&str; 5] = [
    THROTTLED,
    "TooManyRequests, RetryAfter: 20s",
    "VolumeInUse",
    "context deadline exceeded",
    PERMANENT,
];

impl Scenario {
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let nodes = pick(&[1, 1, 2, 2, 3, 3, 4], rng);
        let trigger = match rng.u8(..10) {
            0 => Trigger::Cordon,
            1 | 2 => Trigger::Taint,
            _ => Trigger::Annotation,
        };
        let options = Options {
            force: rng.f64() < 0.7,
            require_replacements: trigger == Trigger::Annotation && rng.f64() < 0.15,
            ..Options::default()
        };
        let config = DrainConfig {
            parallel_eviction_limit: limit(5, rng),
            cluster_eviction_limit: limit(6, rng),
            max_draining_nodes: pick(&[limit(1, rng), limit(3, rng)], rng),
            detach_timeout: Span::from_secs(40),
            reattach_timeout: Span::from_secs(30),
            require_replacements: rng.f64() < 0.1,
            triggers: DrainTriggers {
                cordon: trigger == Trigger::Cordon,
                taints: vec![TRIGGER_TAINT.into()],
                force: options.force,
                ..DrainTriggers::default()
            },
            ..DrainConfig::default()
        };
        let preset = pick(&Preset::ALL, rng);
        let spread = pick(&[0.0, 30.0], rng);
        let mut scenario = Self {
            seed,
            config,
            trigger,
            options,
            requests: (0..nodes)
                .map(|n| n * between(0.0, spread / 2.0, rng))
                .collect(),
            apps: apps(nodes as usize, rng),
            spare_nodes: rng.usize(1..=2),
            cloud: cloud(preset, rng),
            preset: Some(preset),
            kubelet_delays: rng.f64() < 0.15,
            faults: (0..rng.usize(..=7))
                .flat_map(|_| windows(nodes as usize, rng))
                .collect(),
            faults_after_done: after_done(rng),
            sabotage: None,
        };
        scenario.config.timeout = Span::rounded(TIME_FOR_FAULTS + scenario.serial_time());
        scenario
    }
}

/// The preset's way of queueing, with other times, and now and then another name or attacher.
fn cloud(preset: Preset, rng: &mut Rng) -> CloudConfig {
    let mut cloud = CloudConfig {
        detach_takes: between(0.3, 4.0, rng),
        attach_takes: between(0.3, 4.0, rng),
        noise: pick(&[0.0, 0.2, 0.5], rng),
        refuses_one_in: (rng.f64() < 0.1).then_some(10),
        ..preset.config()
    };
    if preset == Preset::Quota {
        cloud.quota = rng.usize(2..=8);
    }
    if rng.f64() < 0.3 {
        cloud.driver = CloudConfig::UNKNOWN_DRIVER.into();
    }
    if rng.f64() < 0.2 {
        (cloud.workers, cloud.timeout) = (rng.usize(1..=10), between(2.0, 15.0, rng));
    }
    cloud
}

fn apps(nodes: usize, rng: &mut Rng) -> Vec<App> {
    let mut apps: Vec<_> = (0..rng.usize(1..=4))
        .map(|number| app(number, nodes, rng))
        .collect();
    let on_each_node = |name: &str| App {
        name: name.into(),
        homes: (0..nodes).collect(),
        storage: Storage::None,
        ..App::default()
    };
    if rng.f64() < 0.25 {
        use Kind::*;
        apps.push(App {
            kind: pick(
                &[DaemonSet, DaemonSet, OrphanedDaemonSet, ForeignDaemonSet],
                rng,
            ),
            storage: pick(&[Storage::None, Storage::Own], rng),
            stop_takes: between(0.0, 3.0, rng),
            ..on_each_node("daemon")
        });
    }
    if rng.f64() < 0.05 {
        apps[0].is_critical = true;
        apps.push(App {
            // A lower order than a volume pod's would be a deadlock that the user asked for.
            order: 1,
            quirk: Some(Quirk::ServesDisks),
            ..on_each_node("engine")
        });
    }
    apps.push(App {
        name: "newcomer".into(),
        storage: pick(&[Storage::None, Storage::Own], rng),
        quirk: Some(Quirk::FillsUncordoned),
        ..App::default()
    });
    apps
}

fn app(number: usize, nodes: usize, rng: &mut Rng) -> App {
    use {Quirk::*, Storage::*};
    let storage = pick(&[Own, Own, Own, Own, None, Ephemeral, Shared, Many], rng);
    let kind = match storage {
        None | Shared | Many if rng.bool() => Kind::Deployment,
        Own | Ephemeral if rng.f64() < 0.15 => {
            pick(&[Kind::Deployment, Kind::OrderedStatefulSet], rng)
        }
        _ => Kind::StatefulSet,
    };
    let replicas = match kind {
        Kind::OrderedStatefulSet if rng.f64() < 0.3 => 12,
        _ => rng.usize(1..=4),
    };
    let quirk = match rng.u8(..100) {
        0..6 => Some(pick(
            &[
                Protected,
                Returns,
                NeverReady,
                TwoBudgets,
                NeverDetaches,
                Finalizer,
            ],
            rng,
        )),
        6..24 => Some(pick(
            &[
                Skipped,
                Unschedulable,
                Tolerates,
                Tolerates,
                GainsLabels,
                Operated,
            ],
            rng,
        )),
        _ => Option::None,
    };
    App {
        name: format!("app{number}"),
        homes: match storage {
            Shared => vec![rng.usize(..nodes); 2],
            _ => (0..replicas).map(|_| rng.usize(..nodes)).collect(),
        },
        kind,
        storage,
        max_unavailable: (rng.f64() < 0.3).then(|| pick(&[0, 1, 1, 1, 1, 2, 2, 2, 2, 2], rng)),
        stop_takes: between(0.0, pick(&[0.5, 3.0, 10.0], rng), rng),
        start_takes: between(0.0, pick(&[0.1, 5.0], rng), rng),
        order: pick(&[0, 0, 0, 1], rng),
        is_critical: rng.f64() < 0.1,
        prefers_spares: false,
        quirk,
    }
}

/// One fault, or a few that belong together.
fn windows(nodes: usize, rng: &mut Rng) -> Vec<Window> {
    let node = rng.usize(..nodes);
    let mut from = STORM.mul_f64(rng.f64().powi(2));
    let mut length = LONGEST_FAULT.mul_f64(rng.f64().powi(2));
    let fault = match rng.u8(..27) {
        0..3 => Fault::Outage {
            node: rng.bool().then_some(node),
            hangs: rng.bool(),
        },
        3..5 => Fault::Flaky(rng.f64() / 2.0),
        5 => pick(
            &[Fault::EvictionsUnanswered, Fault::EvictionsThrottled],
            rng,
        ),
        6 => Fault::EvictionsNotFound,
        7 => Fault::ProxyNotFound(rng.f64()),
        8..10 => {
            from *= rng.u32(..2);
            Fault::LaggingCache(between(0.5, 20.0, rng))
        }
        10 => Fault::SlowWatch,
        11..15 => {
            length *= pick(&[1, 1, 2], rng);
            crash(node, rng)
        }
        15 => pick(&[Fault::FullDisk { node }, Fault::Rerun { node }], rng),
        16 => Fault::Cancel { node },
        17 => return uncordon(node, from, rng),
        18..20 => Fault::Reload(match rng.u8(..4) {
            0 => Reload::NodeLimit(limit(5, rng)),
            1 => Reload::ClusterLimit(limit(6, rng)),
            2 => Reload::Turns(limit(3, rng)),
            _ => Reload::RequireReplacements(rng.bool()),
        }),
        20 => pick(&[Fault::Disabled, Fault::Quota(1)], rng),
        21..23 => Fault::OtherEvictor { node },
        23..25 => {
            length = pick(&[length, length, length, FOREVER], rng);
            pick(&[Fault::DeadKubelet { node }, Fault::NoRoom], rng)
        }
        _ => Fault::Cloud(
            pick(&[Operation::Attach, Operation::Detach], rng),
            pick(&CLOUD_ERRORS, rng),
        ),
    };
    vec![fault.during(from, length.max(SECOND))]
}

fn crash(node: usize, rng: &mut Rng) -> Fault {
    use Store::*;
    Fault::Crash {
        node,
        store: pick(&[Kept, Kept, Kept, Lost, RolledBack], rng),
        reboots: rng.f64() < 0.3,
    }
}

/// An uncordon, perhaps while the agent is down, and perhaps followed by a cancel or a new request.
fn uncordon(node: usize, from: Duration, rng: &mut Rng) -> Vec<Window> {
    let length = between(1.5, 10.0, rng);
    let cordons_again = rng.bool();
    let mut windows = vec![
        Fault::Uncordon {
            node,
            cordons_again,
        }
        .during(from + SECOND, length),
    ];
    let cover = match rng.u8(..6) {
        0..3 => Some(crash(node, rng)),
        3 => Some(Fault::Outage {
            node: Some(node),
            hangs: rng.bool(),
        }),
        _ => None,
    };
    windows.extend(cover.map(|fault| fault.during(from, length + 2 * SECOND)));
    let sequel = pick(
        &[
            None,
            Some(Fault::Cancel { node }),
            Some(Fault::Rerun { node }),
        ],
        rng,
    );
    let later = from + length + between(0.0, 20.0, rng);
    windows.extend(sequel.map(|fault| fault.during(later, 5 * SECOND)));
    windows
}

fn after_done(rng: &mut Rng) -> Vec<Window> {
    let from = between(0.0, 10.0, rng);
    match rng.u8(..10) {
        0..2 => uncordon(0, from, rng),
        2 => vec![crash(0, rng).during(from, 5 * SECOND)],
        _ => Vec::new(),
    }
}

fn limit(max: u32, rng: &mut Rng) -> NonZeroU32 {
    rng.u32(1..=max).try_into().expect("it is not zero")
}

fn pick<T: Copy>(choices: &[T], rng: &mut Rng) -> T {
    choices[rng.usize(..choices.len())]
}

/// A random time between two numbers of seconds.
fn between(min: f64, max: f64, rng: &mut Rng) -> Duration {
    Duration::from_secs_f64(min + (max - min) * rng.f64())
}

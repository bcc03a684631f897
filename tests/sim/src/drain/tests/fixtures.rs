//! What the directed tests share. Every run is held to all invariants as well.

use std::time::Duration;

use holdfast_common::config::DrainConfig;
use holdfast_common::drain::{DrainPhase, DrainStatus, Notice, Options};
use holdfast_common::time::{Span, Uptime};

use crate::cloud::CloudConfig;
use crate::drain::judge::Trace;
use crate::drain::scenario::{App, Fault, Quirk, Scenario, Storage, Store, Trigger};

pub const NOW: Duration = Duration::ZERO;
pub const SECOND: Duration = Duration::from_secs(1);

pub fn app(name: &str, pods: usize, quirk: Option<Quirk>) -> App {
    App {
        name: name.into(),
        homes: vec![0; pods],
        quirk,
        ..App::default()
    }
}

pub fn scenario(limit: u32, apps: Vec<App>) -> Scenario {
    Scenario {
        seed: 0,
        config: DrainConfig {
            parallel_eviction_limit: limit.try_into().unwrap(),
            timeout: Span::from_secs(600),
            ..DrainConfig::default()
        },
        trigger: Trigger::Annotation,
        options: Options::default(),
        requests: vec![Duration::ZERO],
        apps,
        spare_nodes: 1,
        cloud: cloud(2, 2),
        preset: None,
        kubelet_delays: false,
        faults: Vec::new(),
        faults_after_done: Vec::new(),
        sabotage: None,
    }
}

/// A cloud with no limit, whose calls take exactly these seconds and never time out.
pub fn cloud(detach: u32, attach: u32) -> CloudConfig {
    CloudConfig {
        detach_takes: detach * SECOND,
        attach_takes: attach * SECOND,
        workers: usize::MAX,
        timeout: Duration::MAX,
        ..CloudConfig::default()
    }
}

pub fn seconds(time: Uptime) -> u64 {
    time.since(Uptime::ZERO).as_secs()
}

pub fn diskless(name: &str, pods: usize, quirk: Option<Quirk>) -> App {
    App {
        storage: Storage::None,
        ..app(name, pods, quirk)
    }
}

pub fn on(node: usize, app: App) -> App {
    App {
        homes: vec![node; app.homes.len()],
        ..app
    }
}

pub fn crash(store: Store) -> Fault {
    Fault::Crash {
        node: 0,
        store,
        reboots: false,
    }
}

pub fn uncordon(cordons_again: bool) -> Fault {
    Fault::Uncordon {
        node: 0,
        cordons_again,
    }
}

pub fn requiring_replacements(scenario: Scenario) -> Scenario {
    let options = Options {
        require_replacements: true,
        ..Options::default()
    };
    Scenario {
        options,
        ..scenario
    }
}

impl Trace {
    /// The second at which the node first said `Done`.
    pub fn done_at(&self, node: usize) -> u64 {
        let mut answers = self.answers.iter();
        let done = answers.find(|(by, _, it)| *by == node && it.phase == DrainPhase::Done);
        seconds(
            done.unwrap_or_else(|| panic!("node{node} is never Done: {}", self.outcome()))
                .1,
        )
    }

    pub fn evicted(&self) -> Vec<&str> {
        self.evictions
            .iter()
            .map(|(.., name)| name.as_str())
            .collect()
    }

    /// The second at which the node first said that it is blocked, with `cause` in its message.
    pub fn blocked_at(&self, node: usize, cause: &str) -> u64 {
        let mut answers = self.answers.iter();
        let found =
            answers.find(|(by, _, it)| *by == node && it.blocked && it.message.contains(cause));
        seconds(
            found
                .unwrap_or_else(|| panic!("node{node} is never blocked by {cause}"))
                .1,
        )
    }

    pub fn has_warned_of(&self, cause: &str) -> bool {
        (self.notices.iter())
            .any(|(.., it)| matches!(it, Notice::Warning(text) if text.contains(cause)))
    }

    pub fn outcome(&self) -> &DrainStatus {
        &self.answers.last().unwrap().2
    }

    pub fn count(&self, wanted: &Notice) -> usize {
        self.notices
            .iter()
            .filter(|(.., notice)| notice == wanted)
            .count()
    }

    pub fn eviction_seconds(&self) -> Vec<u64> {
        self.evictions
            .iter()
            .map(|(_, at, _)| seconds(*at))
            .collect()
    }
}

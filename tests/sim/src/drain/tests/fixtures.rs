//! What the directed tests share. Every run is held to all invariants as well.

use std::time::Duration;

use holdfast_common::config::DrainConfig;
use holdfast_common::drain::{DrainStatus, Notice, Options};
use holdfast_common::time::{Span, Uptime};

use crate::drain::judge::Trace;
use crate::drain::scenario::{App, Quirk, Scenario, Trigger};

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
        quota: usize::MAX,
        detach_takes: 2 * SECOND,
        attach_takes: 2 * SECOND,
        faults: Vec::new(),
        faults_after_done: Vec::new(),
        sabotage: None,
    }
}

pub fn seconds(time: Uptime) -> u64 {
    time.since(Uptime::ZERO).as_secs()
}

impl Trace {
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

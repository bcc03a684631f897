//! The ways to an API server, and which to try next.

use std::cmp::Reverse;
use std::time::Duration;

use fastrand::Rng;

use crate::config::{ApiConfig, Endpoint};
use crate::retry::up_to;
use crate::status::{AttemptResult, LastAttempt, PathSource, PathStatus, RequestKind};
use crate::time::Uptime;

/// After this a path that failed is tried first again, so that a fleet spreads out once more.
const SUSPECT_FOR: Duration = Duration::from_secs(5 * 60);
const MOST_DISCOVERED: usize = 32;

#[derive(Clone, Debug)]
pub struct Path {
    pub endpoint: Endpoint,
    source: PathSource,
    /// Random per agent, so that a fleet does not turn to the same server.
    rank: u32,
    tries: u32,
    held_until: Uptime,
    write_latency: Option<Duration>,
    answered_at: Option<Uptime>,
    write_failed_at: Option<Uptime>,
    read_failed_at: Option<Uptime>,
    watch_failed_at: Option<Uptime>,
    last: Option<(Uptime, RequestKind, AttemptResult, Option<String>)>,
}

impl Path {
    /// How long an attempt runs alone before another joins it.
    pub fn hedge_delay(&self) -> Duration {
        (self.write_latency.unwrap_or_default() * 3)
            .clamp(Duration::from_millis(250), Duration::from_secs(2))
    }

    pub fn attempt_ended(
        &mut self,
        now: Uptime,
        kind: RequestKind,
        result: AttemptResult,
        took: Duration,
        error: Option<String>,
    ) {
        let failed_at = (!result.was_answered()).then_some(now);
        self.read_failed_at = failed_at.filter(|_| kind == RequestKind::Read);
        // A server can serve reads while it holds every write, so only a write clears its name.
        if kind == RequestKind::Renew {
            self.write_failed_at = failed_at;
        }
        if result.was_answered() {
            self.answered_at = Some(now);
        }
        if result == AttemptResult::Renewed {
            let sample = took.min(Duration::from_secs(2));
            self.write_latency = Some(match self.write_latency {
                Some(usual) => (usual * 7 + sample) / 8,
                None => sample.min(Duration::from_millis(100)),
            });
        }
        self.last = Some((now, kind, result, error));
    }

    pub fn watch_failed(&mut self, now: Uptime) {
        self.watch_failed_at = Some(now);
    }

    pub fn hold(&mut self, now: Uptime, wait: Duration, rng: &mut Rng) {
        self.held_until = self.held_until.max(now + wait + up_to(wait / 20, rng));
    }

    fn is_suspect(&self, now: Uptime) -> bool {
        recent(self.write_failed_at.max(self.read_failed_at), now).is_some()
    }

    /// Lower is better. A path that has never answered may be behind a firewall.
    fn standing(&self, now: Uptime) -> impl Ord + use<> {
        let suspect = self.is_suspect(now);
        (
            suspect,
            self.answered_at.is_none(),
            Reverse(self.answered_at.filter(|_| suspect)),
            self.rank,
        )
    }
}

fn recent(failed_at: Option<Uptime>, now: Uptime) -> Option<Uptime> {
    failed_at.filter(|at| now.since(*at) < SUSPECT_FOR)
}

/// Never empty: the seed is always a path.
#[derive(Clone, Debug)]
pub struct Paths {
    seed: Endpoint,
    pub discovered: Vec<Endpoint>,
    all: Vec<Path>,
}

impl Paths {
    pub fn new(seed: Endpoint, api: &ApiConfig, rng: &mut Rng) -> Self {
        let mut paths = Self {
            seed,
            discovered: Vec::new(),
            all: Vec::new(),
        };
        paths.configure(api, rng);
        paths
    }

    /// An empty list never erases the last good one.
    pub fn discover(&mut self, mut endpoints: Vec<Endpoint>, api: &ApiConfig, rng: &mut Rng) {
        endpoints.sort();
        endpoints.dedup();
        endpoints.truncate(MOST_DISCOVERED);
        if !endpoints.is_empty() {
            self.discovered = endpoints;
            self.configure(api, rng);
        }
    }

    pub fn configure(&mut self, api: &ApiConfig, rng: &mut Rng) {
        let configured = api
            .endpoints
            .iter()
            .map(|endpoint| (endpoint, PathSource::Configured));
        let discovered = self
            .discovered
            .iter()
            .filter(|_| api.discover)
            .map(|endpoint| (endpoint, PathSource::Discovered));
        let before = std::mem::take(&mut self.all);
        for (endpoint, source) in [(&self.seed, PathSource::Seed)]
            .into_iter()
            .chain(configured)
            .chain(discovered)
        {
            if self.all.iter().any(|path| path.endpoint == *endpoint) {
                continue;
            }
            self.all.push(
                match before.iter().find(|path| path.endpoint == *endpoint) {
                    Some(known) => Path {
                        source,
                        ..known.clone()
                    },
                    None => Path {
                        endpoint: endpoint.clone(),
                        source,
                        rank: rng.u32(..),
                        tries: 0,
                        held_until: Uptime::ZERO,
                        write_latency: None,
                        answered_at: None,
                        write_failed_at: None,
                        read_failed_at: None,
                        watch_failed_at: None,
                        last: None,
                    },
                },
            );
        }
    }

    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.all.iter().map(|path| &path.endpoint)
    }

    pub fn get_mut(&mut self, endpoint: &Endpoint) -> Option<&mut Path> {
        self.all.iter_mut().find(|path| path.endpoint == *endpoint)
    }

    /// When the first path is free of its `Retry-After`.
    pub fn free_at(&self) -> Uptime {
        self.all
            .iter()
            .map(|path| path.held_until)
            .min()
            .unwrap_or_default()
    }

    /// Goes round all paths, the best first, before it takes any of them again.
    pub fn take_for_attempt(
        &mut self,
        now: Uptime,
        is_busy: impl Fn(&Endpoint) -> bool,
    ) -> Option<&Path> {
        let most_tries = self.all.iter().map(|path| path.tries).max()?;
        let free = self.all.iter_mut().filter(|path| path.held_until <= now);
        let path = free.min_by_key(|path| {
            (
                path.tries,
                path.answered_at.is_none(),
                is_busy(&path.endpoint),
                path.standing(now),
            )
        })?;
        // A path that is new, or was held, gets one turn and not all that it has missed.
        path.tries = most_tries.max(path.tries + 1);
        Some(path)
    }

    pub fn best_for_watch(&self, now: Uptime) -> Option<&Endpoint> {
        let free = self.all.iter().filter(|path| path.held_until <= now);
        let best = free.min_by_key(|path| {
            (
                path.is_suspect(now),
                recent(path.watch_failed_at, now),
                path.standing(now),
            )
        });
        best.map(|path| &path.endpoint)
    }

    pub fn any_untried(&self, now: Uptime) -> bool {
        self.all
            .iter()
            .any(|path| path.tries == 0 && path.held_until <= now)
    }

    pub fn start_from_the_best(&mut self) {
        self.all.iter_mut().for_each(|path| path.tries = 0);
    }

    pub fn holds(&self) -> Vec<(Endpoint, Uptime)> {
        let held = self
            .all
            .iter()
            .filter(|path| path.held_until > Uptime::ZERO);
        held.map(|path| (path.endpoint.clone(), path.held_until))
            .collect()
    }

    pub fn restore_holds(&mut self, holds: &[(Endpoint, Uptime)]) {
        for (endpoint, until) in holds {
            if let Some(path) = self.get_mut(endpoint) {
                path.held_until = path.held_until.max(*until);
            }
        }
    }

    pub fn status(&self, now: Uptime, in_flight: impl Fn(&Endpoint) -> usize) -> Vec<PathStatus> {
        let status = |path: &Path| PathStatus {
            address: path.endpoint.clone(),
            source: path.source,
            in_flight: in_flight(&path.endpoint),
            write_latency_seconds: path.write_latency.map(Into::into),
            retry_after_seconds: (path.held_until > now).then(|| path.held_until.since(now).into()),
            last_attempt: path
                .last
                .clone()
                .map(|(at, request, result, error)| LastAttempt {
                    seconds_ago: now.since(at).into(),
                    request,
                    result,
                    error,
                }),
        };
        self.all.iter().map(status).collect()
    }
}

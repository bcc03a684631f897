//! The addresses that lead to an API server, and which to dial next.

use std::time::Duration;

use fastrand::Rng;

use super::path_status::{AttemptResult, LastAttempt, PathSource, PathStatus, RequestKind};
use crate::config::{ApiConfig, Endpoint};
use crate::retry::Backoff;
use crate::time::Uptime;

/// After this a path that failed ranks as before, so that a fleet spreads out once more.
const SUSPECT_FOR: Duration = Duration::from_secs(5 * 60);
const MAX_DISCOVERED: usize = 32;
const MAX_ADDRESSES_PER_NAME: usize = 8;

/// What DNS last said of the seed, or of one of `api.endpoints`.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    pub name: Endpoint,
    pub addresses: Vec<Endpoint>,
}

#[derive(Clone, Debug)]
pub struct Path {
    pub endpoint: Endpoint,
    /// The host name that has this address, and that the server's certificate must list.
    pub name: Option<Endpoint>,
    /// Each dial may reach another server: it is the seed, or a host name.
    pub is_shared: bool,
    source: PathSource,
    /// Random per agent, so that a fleet does not turn to the same server.
    rank: u32,
    has_worked: bool,
    /// In this round.
    tried_at: Option<Uptime>,
    /// It has had a connection in this round.
    is_visited: bool,
    /// A `Retry-After` for a read or a renewal holds everything.
    pub held_until: Uptime,
    /// Any other holds only watches and jobs: a server whose cache is not ready takes writes.
    background_held_until: Uptime,
    failed_at: Option<Uptime>,
    /// The earliest time for a standby dial.
    spare_dial_at: Uptime,
    backoff: Backoff,
    write_latency: Option<Duration>,
    last: Option<(Uptime, RequestKind, AttemptResult, Option<String>)>,
}

impl Path {
    fn new(endpoint: Endpoint, name: Option<Endpoint>, source: PathSource, rng: &mut Rng) -> Self {
        let is_shared = name.is_none() && (source == PathSource::Seed || !endpoint.is_ip_address());
        let max_wait = Duration::from_secs(if is_shared { 30 } else { 300 });
        Self {
            endpoint,
            name,
            is_shared,
            source,
            rank: rng.u32(..),
            has_worked: false,
            tried_at: None,
            is_visited: false,
            held_until: Uptime::ZERO,
            background_held_until: Uptime::ZERO,
            failed_at: None,
            spare_dial_at: Uptime::ZERO,
            backoff: Backoff::new(
                Duration::from_secs(if is_shared { 1 } else { 10 }),
                max_wait,
            ),
            write_latency: None,
            last: None,
        }
    }

    /// How long an attempt runs alone before another joins it.
    pub fn hedge_delay(&self) -> Duration {
        (self.write_latency.unwrap_or_default() * 3)
            .clamp(Duration::from_millis(250), Duration::from_secs(1))
    }

    pub fn attempt_ended(
        &mut self,
        now: Uptime,
        kind: RequestKind,
        result: AttemptResult,
        took: Duration,
        error: Option<String>,
    ) {
        if result == AttemptResult::Renewed {
            let sample = took.min(Duration::from_secs(2));
            self.write_latency = Some(match self.write_latency {
                Some(usual) => (usual * 7 + sample) / 8,
                None => sample.min(Duration::from_millis(100)),
            });
        }
        self.last = Some((now, kind, result, error));
    }

    pub fn connected(&mut self) {
        self.has_worked = true;
    }

    pub fn has_worked(&self) -> bool {
        self.has_worked
    }

    fn is_suspect(&self, now: Uptime) -> bool {
        self.failed_at.is_some_and(|at| now.since(at) < SUSPECT_FOR)
    }
}

/// Never empty: the seed is always a path.
#[derive(Clone, Debug)]
pub struct Paths {
    seed: Endpoint,
    pub discovered: Vec<Endpoint>,
    pub resolved: Vec<Resolved>,
    all: Vec<Path>,
    /// Unproven paths share one turn and one back-off, however many they are.
    unproven_tried_at: Option<Uptime>,
    unproven_spare_dial_at: Uptime,
    unproven_backoff: Backoff,
}

impl Paths {
    pub fn new(seed: Endpoint, api: &ApiConfig, rng: &mut Rng) -> Self {
        let mut paths = Self {
            seed,
            discovered: Vec::new(),
            resolved: Vec::new(),
            all: Vec::new(),
            unproven_tried_at: None,
            unproven_spare_dial_at: Uptime::ZERO,
            unproven_backoff: Backoff::new(Duration::from_secs(30), Duration::from_secs(30 * 60)),
        };
        paths.configure(api, rng);
        paths
    }

    /// An empty list never erases the last good one.
    pub fn discover(&mut self, endpoints: Vec<Endpoint>, api: &ApiConfig, rng: &mut Rng) {
        if !endpoints.is_empty() {
            self.discovered = sorted_unique(endpoints, MAX_DISCOVERED);
            self.configure(api, rng);
        }
    }

    /// An empty answer from DNS never erases the last good one.
    pub fn resolve(&mut self, mut answer: Resolved, api: &ApiConfig, rng: &mut Rng) {
        if !answer.addresses.is_empty() {
            answer.addresses = sorted_unique(answer.addresses, MAX_ADDRESSES_PER_NAME);
            self.resolved.retain(|known| known.name != answer.name);
            self.resolved.push(answer);
            self.resolved.sort_by(|a, b| a.name.cmp(&b.name));
            self.configure(api, rng);
        }
    }

    pub fn configure(&mut self, api: &ApiConfig, rng: &mut Rng) {
        (self.resolved).retain(|it| it.name == self.seed || api.endpoints.contains(&it.name));
        let configured = api.endpoints.iter().map(|it| (it, PathSource::Configured));
        let named = [(&self.seed, PathSource::Seed)]
            .into_iter()
            .chain(configured);
        let named = named.flat_map(|(name, source)| {
            let answers = self.resolved.iter().filter(move |it| it.name == *name);
            let addresses = answers.flat_map(|it| &it.addresses);
            [(name, None, source)]
                .into_iter()
                .chain(addresses.map(move |address| (address, Some(name), source)))
        });
        let discovered = self.discovered.iter().filter(|_| api.discover);
        let before = std::mem::take(&mut self.all);
        for (endpoint, name, source) in
            named.chain(discovered.map(|it| (it, None, PathSource::Discovered)))
        {
            if self.all.iter().all(|path| path.endpoint != *endpoint) {
                let (name, known) = (name.cloned(), find(&before, endpoint));
                self.all.push(match known {
                    Some(known) => Path {
                        source,
                        name,
                        ..known.clone()
                    },
                    None => Path::new(endpoint.clone(), name, source, rng),
                });
            }
        }
    }

    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.all.iter().map(|path| &path.endpoint)
    }

    /// The paths that each lead to one server of several.
    pub fn servers(&self) -> impl Iterator<Item = &Endpoint> {
        let is_listed =
            |it: &Path| self.discovered.len() > 1 && self.discovered.contains(&it.endpoint);
        let own = (self.all.iter()).filter(move |it| {
            !self.is_unproven(it) && (is_listed(it) || (!it.is_shared && self.has_a_choice()))
        });
        own.map(|path| &path.endpoint)
    }

    pub fn get(&self, endpoint: &Endpoint) -> Option<&Path> {
        find(&self.all, endpoint)
    }

    pub fn get_mut(&mut self, endpoint: &Endpoint) -> Option<&mut Path> {
        self.all.iter_mut().find(|path| path.endpoint == *endpoint)
    }

    pub fn held_until(&self, endpoint: &Endpoint) -> Uptime {
        self.get(endpoint)
            .map_or(Uptime::ZERO, |path| path.held_until)
    }

    pub fn background_held_until(&self, endpoint: &Endpoint) -> Uptime {
        (self.get(endpoint)).map_or(Uptime::ZERO, |it| {
            it.held_until.max(it.background_held_until)
        })
    }

    /// When the next `Retry-After` ends.
    pub fn next_release(&self, now: Uptime) -> Option<Uptime> {
        let ends = self.all.iter().map(|path| path.held_until);
        ends.filter(|end| *end > now).min()
    }

    /// Whether it is a discovered address and none of those has ever worked, as behind a firewall.
    pub fn is_unproven(&self, path: &Path) -> bool {
        let mut discovered = self.all.iter().filter(|it| it.source == path.source);
        path.source == PathSource::Discovered && !discovered.any(|it| it.has_worked)
    }

    /// Whether the agent can choose its server, and need not leave that to a balancer.
    pub fn has_a_choice(&self) -> bool {
        let own = self.all.iter().filter(|path| {
            path.source != PathSource::Seed && !path.is_shared && !self.is_unproven(path)
        });
        own.count() > 1
    }

    /// The path that has waited longest in this round, the best first, and when it was tried.
    pub fn next_in_round(
        &self,
        now: Uptime,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Option<(&Path, Option<Uptime>)> {
        let free = (self.all.iter()).filter(|path| path.held_until <= now && is_wanted(path));
        let turns = free.map(|path| match self.is_unproven(path) {
            true => (path, self.unproven_tried_at),
            false => (path, path.tried_at),
        });
        turns.min_by_key(|(path, turn)| {
            let standing = (!path.has_worked, path.is_suspect(now), path.is_shared);
            let is_unproven = self.is_unproven(path);
            (
                *turn,
                is_unproven,
                path.tried_at,
                !self.is_new(path),
                standing,
                path.rank,
            )
        })
    }

    pub fn begin_round<'a>(&mut self, connected: impl Iterator<Item = &'a Endpoint> + Clone) {
        for path in &mut self.all {
            path.is_visited = connected.clone().any(|it| *it == path.endpoint);
        }
    }

    /// Whether it leads to a server of its own that this round has not tried.
    pub fn is_new(&self, path: &Path) -> bool {
        !path.is_visited && !path.is_shared && !self.is_unproven(path)
    }

    pub fn tried(&mut self, endpoint: &Endpoint, now: Uptime) {
        if self.get(endpoint).is_some_and(|it| self.is_unproven(it)) {
            self.unproven_tried_at = Some(now);
        }
        if let Some(path) = self.get_mut(endpoint) {
            (path.tried_at, path.is_visited) = (Some(now), true);
        }
    }

    pub fn reset_try_order(&mut self) {
        self.unproven_tried_at = None;
        self.all.iter_mut().for_each(|path| path.tried_at = None);
    }

    /// The best path for a standby connection, and when it may be dialled.
    pub fn next_spare(
        &self,
        now: Uptime,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Option<(&Path, Uptime)> {
        let wanted = self.all.iter().filter(|path| is_wanted(path));
        let times = wanted.map(|path| {
            let shared = self
                .is_unproven(path)
                .then_some(self.unproven_spare_dial_at);
            let own = path.spare_dial_at.max(path.held_until);
            (path, own.max(shared.unwrap_or(now)).max(now))
        });
        times.min_by_key(|(path, at)| (*at, path.is_shared, path.is_suspect(now), path.rank))
    }

    /// A connection there broke or was given up, after it had been in use for `lasted`.
    pub fn failed(&mut self, endpoint: &Endpoint, now: Uptime, lasted: Duration, rng: &mut Rng) {
        if self.get(endpoint).is_some_and(|it| self.is_unproven(it)) {
            self.unproven_spare_dial_at = now + self.unproven_backoff.next_wait(rng);
        }
        if let Some(path) = self.get_mut(endpoint) {
            if lasted >= Duration::from_secs(60) {
                path.backoff.reset();
            }
            (path.failed_at, path.spare_dial_at) = (Some(now), now + path.backoff.next_wait(rng));
        }
    }

    pub fn hold(&mut self, endpoint: &Endpoint, until: Uptime) {
        if let Some(path) = self.get_mut(endpoint) {
            path.held_until = path.held_until.max(until);
        }
    }

    pub fn hold_background(&mut self, endpoint: &Endpoint, until: Uptime) {
        if let Some(path) = self.get_mut(endpoint) {
            path.background_held_until = path.background_held_until.max(until);
        }
    }

    pub fn holds(&self) -> Vec<(Endpoint, Uptime)> {
        let held = self.all.iter().filter(|it| it.held_until > Uptime::ZERO);
        held.map(|path| (path.endpoint.clone(), path.held_until))
            .collect()
    }

    pub fn worked(&self) -> Vec<Endpoint> {
        let worked = self.all.iter().filter(|path| path.has_worked);
        worked.map(|path| path.endpoint.clone()).collect()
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

fn find<'a>(paths: &'a [Path], endpoint: &Endpoint) -> Option<&'a Path> {
    paths.iter().find(|path| path.endpoint == *endpoint)
}

fn sorted_unique(mut endpoints: Vec<Endpoint>, max: usize) -> Vec<Endpoint> {
    endpoints.sort();
    endpoints.dedup();
    endpoints.truncate(max);
    endpoints
}

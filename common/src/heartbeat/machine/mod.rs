//! The heartbeat's state. [`Heartbeat::handle`] applies an event (`events`), does what is due
//! (`advance`), and reports what has changed (`report`).

mod advance;
mod background;
mod connections;
mod diagnose;
mod events;
mod reconnect;
mod renew;
mod report;
mod standby;
mod taint;

use std::time::Duration;

use fastrand::Rng;

use super::attempts::InFlight;
use super::cluster::Cluster;
use super::connection::Connection;
use super::health_check::HealthCheck;
use super::history::History;
use super::lease::{TrackedLease, USUAL_KUBELET_PERIOD};
use super::memory::Memory;
use super::pace::{Adaptation, Timing};
use super::protocol::{Action, Event, Route};
use super::reconnects::Reconnects;
use super::reported::Reported;
use super::round::Round;
use crate::client::ConnectionId;
use crate::client::jobs::Jobs;
use crate::client::limiter::{Allowance, RequestLog, Turn};
use crate::client::paths::Paths;
use crate::client::round_trip::RoundTrip;
use crate::config::{ApiConfig, Config, Endpoint, HeartbeatConfig, Mode};
use crate::retry::Backoff;
use crate::status::{NotRenewing, Readiness, RequestKind};
use crate::time::{BootId, Now, Uptime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LeaseState {
    /// Not read yet, or a conflict has shown what is known to be old.
    Outdated,
    Current,
    /// Only the kubelet creates the Lease.
    Missing,
}

#[derive(Clone, Debug)]
pub struct Heartbeat {
    config: HeartbeatConfig,
    api: ApiConfig,
    cluster: Cluster,
    boot_id: BootId,
    rng: Rng,

    lease_state: LeaseState,
    lease: Option<TrackedLease>,
    node: Option<Readiness>,
    health_check: HealthCheck,
    paths: Paths,
    adaptation: Adaptation,
    /// The last version before etcd went back to a backup. A server's cache may still serve it.
    version_before_restore: Option<u64>,

    connections: Vec<Connection>,
    dials: u64,
    /// The newest standby connection, until its watch has caught up.
    spare: Option<ConnectionId>,
    spare_turn: Option<Turn>,
    round_trip: RoundTrip,
    watch_error: Option<String>,
    jobs: Jobs,
    /// Until then, background work is limited to one watch on the Lease.
    background_from: Uptime,
    /// When to read the Lease, only to find out whether the route works.
    check_route_at: Option<Uptime>,
    answered_at: Uptime,
    /// How many attempts were refused in a row, and what the last was.
    refusals: Option<(u32, RequestKind)>,

    in_flight: InFlight,
    request_log: RequestLog,
    round: Option<Round>,
    /// While it may not renew, the agent polls the Lease in case the watch has stalled.
    next_poll: Uptime,
    poll_backoff: Backoff,

    /// From 0 to 1: where in the fleet's spread this node's reconnects and taints fall.
    position: f64,
    /// Until then, the kubelet may be silent only because all servers were.
    servers_back_at: Uptime,
    /// When an answer was last slow, or else when the agent started.
    servers_slow_at: Uptime,
    /// To be dialled once each, to find the one that the kubelet is stuck on.
    unchecked_servers: Vec<Endpoint>,
    /// `None` until the driver has probed.
    reconnect_support: Option<Result<(), String>>,
    reconnects: Reconnects,
    /// `None` until the Node has been seen.
    is_tainted: Option<bool>,
    /// The taint is nearly due, so background work leaves one request for it.
    is_taint_near: bool,
    has_unconfirmed_patch: bool,
    has_announced_cover: bool,

    history: History,
    reported: Reported,
    /// What was last given to the store. `None` until the store has been read.
    stored: Option<Memory>,
    enabled_at: Uptime,
    next_attempt: Option<Uptime>,
    next_wake: Option<Uptime>,
}

impl Heartbeat {
    /// `seed_path` is the Service or kubeconfig address.
    pub fn new(
        config: &Config,
        seed_path: Endpoint,
        boot_id: BootId,
        random_seed: u64,
        now: Uptime,
    ) -> Self {
        let mut rng = Rng::with_seed(random_seed);
        Self {
            config: config.heartbeat.clone(),
            api: config.api.clone(),
            cluster: Cluster::default(),
            boot_id,
            lease_state: LeaseState::Outdated,
            lease: None,
            node: None,
            health_check: HealthCheck::default(),
            paths: Paths::new(seed_path, &config.api, &mut rng),
            adaptation: Adaptation::default(),
            version_before_restore: None,
            connections: Vec::new(),
            dials: 0,
            spare: None,
            spare_turn: None,
            round_trip: RoundTrip::default(),
            watch_error: None,
            jobs: Jobs::new(now),
            background_from: now,
            check_route_at: None,
            answered_at: Uptime::ZERO,
            refusals: None,
            in_flight: InFlight::default(),
            request_log: RequestLog::default(),
            round: None,
            next_poll: now,
            poll_backoff: Backoff::new(USUAL_KUBELET_PERIOD, Duration::from_secs(30)),
            position: Rng::with_seed(!random_seed).f64(),
            // A new agent cannot know that the servers have not just returned.
            servers_back_at: now + USUAL_KUBELET_PERIOD,
            servers_slow_at: now,
            unchecked_servers: Vec::new(),
            reconnect_support: None,
            reconnects: Reconnects::default(),
            is_tainted: None,
            is_taint_near: false,
            has_unconfirmed_patch: false,
            has_announced_cover: false,
            history: History::default(),
            reported: Reported::default(),
            stored: None,
            enabled_at: now,
            next_attempt: None,
            next_wake: Some(now),
            rng,
        }
    }

    /// `now.uptime` never decreases. Carry out the actions in order, then ask [`Self::next_wake`].
    #[must_use]
    pub fn handle(&mut self, now: Now, event: Event) -> Vec<Action> {
        let mut actions = Vec::new();
        let only_time_passed = matches!(event, Event::Wake | Event::KubeletChecked(_));
        self.handle_event(now, event, &mut actions);
        let wakes = [
            self.advance(now, &mut actions),
            self.report_changes(now, &mut actions),
        ];
        self.next_wake = wakes.into_iter().flatten().min();
        if !only_time_passed {
            self.store_changes(&mut actions);
        }
        actions
    }

    pub fn next_wake(&self) -> Option<Uptime> {
        self.next_wake
    }

    pub fn cluster(&self) -> Cluster {
        self.cluster
    }

    pub fn paths(&self) -> impl Iterator<Item = &Endpoint> {
        self.paths.endpoints()
    }

    /// `None` while no connection is open.
    pub fn route(&self) -> Option<Route> {
        let connection = &self.connections[self.route_index()?];
        Some(Route {
            connection: connection.id,
            path: connection.path.clone(),
            held_until: self.paths.held_until(&connection.path),
        })
    }

    fn timing(&self, now: Uptime) -> Timing {
        self.adaptation
            .timing(&self.config, self.cluster, self.lease.as_ref(), now)
    }

    fn allowance(&self) -> Allowance {
        Allowance::among(self.cluster.nodes)
    }

    fn known_version(&self) -> Option<u64> {
        self.lease
            .as_ref()
            .filter(|_| self.lease_state != LeaseState::Missing)
            .map(|lease| lease.version)
    }

    /// Why no renewal may be sent now, however old the Lease is.
    fn not_renewing(&self, now: Uptime) -> Option<NotRenewing> {
        let cover_is_spent = self
            .lease
            .as_ref()
            .is_some_and(|lease| now >= lease.cover_ends(self.config.max_cover.0));
        match self.config.mode {
            Mode::Disabled => Some(NotRenewing::Disabled),
            _ if self.lease_state == LeaseState::Missing => Some(NotRenewing::LeaseMissing),
            Mode::Observe => Some(NotRenewing::Observing),
            Mode::Renew if self.health_check.error().is_some() => {
                Some(NotRenewing::KubeletUnhealthy)
            }
            Mode::Renew => cover_is_spent.then_some(NotRenewing::CoverSpent),
        }
    }

    fn store_changes(&mut self, actions: &mut Vec<Action>) {
        let Some(stored) = &mut self.stored else {
            return;
        };
        let memory = Memory {
            discovered: self.paths.discovered.clone(),
            resolved: self.paths.resolved.clone(),
            worked: self.paths.worked(),
            cluster: self.cluster,
            outages: self.history.outages.clone(),
            boot_id: self.boot_id.clone(),
            holds: self.paths.holds(),
            adaptation: self.adaptation.clone(),
            reconnects: self.reconnects.clone(),
        };
        if *stored != memory {
            *stored = memory.clone();
            actions.push(Action::Remember(Box::new(memory)));
        }
    }
}

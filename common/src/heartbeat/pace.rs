//! At what age the Lease is renewed: as configured, or adapted to recent trouble.

use std::time::Duration;

use fastrand::Rng;

use super::cluster::Cluster;
use super::lease::{TrackedLease, USUAL_KUBELET_PERIOD};
use crate::client::limiter::ASSUMED_NODES;
use crate::config::HeartbeatConfig;
use crate::retry::up_to;
use crate::status::{GraceSource, Pace};
use crate::time::Uptime;

const LARGE_ABOVE_NODES: u32 = ASSUMED_NODES;
/// Kubernetes' objective for the latency of a write.
pub const SLOW_WRITE: Duration = Duration::from_secs(1);
/// How long the extra write pauses after a slow answer. Jitter adds up to as much again.
const SLOWED_FOR: Duration = Duration::from_secs(20);
/// If answers are slow again this soon after the extra write resumed, it may be the cause.
const RELAPSE_WITHIN: Duration = Duration::from_secs(2 * 60);
/// After a long outage, extra writes start after one to five times this, so servers can catch up.
const CAREFUL_AFTER: Duration = Duration::from_secs(30);
/// The age that rides through the grace period less 7 s.
const EARLY_RENEWAL_AGE: Duration = Duration::from_millis(5500);
/// Defrags and upgrades go member by member, minutes apart.
const CAREFUL_FOR: Duration = Duration::from_secs(15 * 60);
const THROTTLED_FOR: Duration = Duration::from_secs(5 * 60);
/// A server that shuts down sends one 429 too. Only a second within this time means overload.
const THROTTLE_REPEATS_WITHIN: Duration = Duration::from_secs(60);

/// The config with each `auto` worked out.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub grace: Duration,
    pub grace_source: GraceSource,
    pub pace: Pace,
    pub renew_at_age: Duration,
}

impl Timing {
    /// The longest outage of all servers that the pace in force rides through.
    pub fn ride_through(&self) -> Duration {
        self.grace
            .saturating_sub(self.renew_at_age + HeartbeatConfig::LANDING)
    }
}

/// Temporary changes of pace, after an outage or while servers are overloaded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Adaptation {
    pub careful_from: Uptime,
    pub careful_until: Uptime,
    pub throttled_until: Uptime,
    pub last_throttled_at: Option<Uptime>,
}

impl Adaptation {
    pub fn had_costly_outage(&mut self, now: Uptime, rng: &mut Rng) {
        self.careful_from = now + CAREFUL_AFTER + up_to(CAREFUL_AFTER * 4, rng);
        self.careful_until = now + CAREFUL_FOR;
    }

    pub fn was_throttled(&mut self, now: Uptime) {
        if self
            .last_throttled_at
            .replace(now)
            .is_some_and(|last| now.since(last) <= THROTTLE_REPEATS_WITHIN)
        {
            self.throttled_until = now + THROTTLED_FOR;
        }
    }

    pub fn answer_was_slow(&mut self, now: Uptime, rng: &mut Rng) {
        if self.has_just_resumed(now) {
            self.throttled_until = now + THROTTLED_FOR / 2 + up_to(THROTTLED_FOR / 2, rng);
        } else if self.throttled_until < now + SLOWED_FOR {
            self.throttled_until = now + SLOWED_FOR + up_to(SLOWED_FOR, rng);
        }
    }

    /// Whether the extra write resumed within `RELAPSE_WITHIN`.
    pub fn has_just_resumed(&self, now: Uptime) -> bool {
        let has_resumed = self.throttled_until > Uptime::ZERO && self.throttled_until <= now;
        has_resumed && now.since(self.throttled_until) < RELAPSE_WITHIN
    }

    pub fn merge(&mut self, other: &Self) {
        self.careful_from = self.careful_from.max(other.careful_from);
        self.careful_until = self.careful_until.max(other.careful_until);
        self.throttled_until = self.throttled_until.max(other.throttled_until);
        self.last_throttled_at = self.last_throttled_at.max(other.last_throttled_at);
    }

    pub fn next_change(&self, now: Uptime) -> Option<Uptime> {
        [self.careful_from, self.careful_until, self.throttled_until]
            .into_iter()
            .filter(|until| *until > now)
            .min()
    }

    pub fn timing(
        &self,
        config: &HeartbeatConfig,
        cluster: Cluster,
        lease: Option<&TrackedLease>,
        now: Uptime,
    ) -> Timing {
        let (grace, grace_source) = match (config.grace_period.fixed(), cluster.minor_version) {
            (Some(grace), _) => (grace.0, GraceSource::Configured),
            (None, Some(..32)) => (Duration::from_secs(40), GraceSource::AssumedFromVersion),
            (None, Some(_)) => (
                HeartbeatConfig::USUAL_GRACE,
                GraceSource::AssumedFromVersion,
            ),
            (None, None) => (
                HeartbeatConfig::USUAL_GRACE,
                GraceSource::AssumedUntilVersionIsKnown,
            ),
        };
        let kubelet_period = lease.map_or(USUAL_KUBELET_PERIOD, |lease| lease.kubelet_period);
        // A kubelet that renews every 5 s is never that late, so there the early age costs nothing.
        let is_too_costly = cluster.nodes.is_some_and(|nodes| nodes > LARGE_ABOVE_NODES)
            && kubelet_period * 11 / 10 > EARLY_RENEWAL_AGE;
        let automatic = grace.saturating_sub(match is_too_costly {
            true => Duration::from_secs(13),
            false => HeartbeatConfig::AUTO_MARGIN,
        });
        let ride_through = config
            .ride_through
            .fixed()
            .map_or(automatic, |fixed| fixed.0);
        let ride_through = ride_through.min(HeartbeatConfig::max_ride_through(grace));
        let configured = grace.saturating_sub(ride_through + HeartbeatConfig::LANDING);

        // Renewing at over half the kubelet's period costs one extra write per period. Renewing at
        // over a whole period costs none.
        let one_extra_write = (kubelet_period * 11 / 20).max(EARLY_RENEWAL_AGE);
        // Leave a slow kubelet write time to land, or it would conflict every time.
        let latency = lease
            .map(TrackedLease::lasting_latency)
            .filter(|it| *it >= SLOW_WRITE);
        let write_free =
            (kubelet_period * 23 / 20 + latency.unwrap_or_default() * 2).min(grace / 2);
        let is_careful = (self.careful_from..self.careful_until).contains(&now);
        let (pace, renew_at_age) = match (now < self.throttled_until, is_careful) {
            (true, _) if configured < write_free => (Pace::Throttled, write_free),
            (false, true) if configured > kubelet_period.max(one_extra_write) => {
                (Pace::Careful, one_extra_write)
            }
            _ => (Pace::Configured, configured),
        };
        Timing {
            grace,
            grace_source,
            pace,
            renew_at_age,
        }
    }
}

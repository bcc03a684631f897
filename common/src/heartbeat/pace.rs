//! At what age the Lease is renewed: as configured, or adapted to recent trouble.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::protocol::Cluster;
use crate::config::HeartbeatConfig;
use crate::status::{GraceSource, Pace};
use crate::time::Uptime;

pub const LARGE_ABOVE_NODES: u32 = 1000;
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Adaptation {
    careful_until: Uptime,
    throttled_until: Uptime,
    last_throttled_at: Option<Uptime>,
    #[serde(skip)]
    last_round_dragged: bool,
}

impl Adaptation {
    pub fn had_costly_outage(&mut self, now: Uptime) {
        self.careful_until = now + CAREFUL_FOR;
    }

    pub fn was_throttled(&mut self, now: Uptime) {
        if self
            .last_throttled_at
            .replace(now)
            .is_some_and(|last| now.since(last) <= THROTTLE_REPEATS_WITHIN)
        {
            self.slow_down(now);
        }
    }

    /// One round that drags is an outage. Two in a row are servers that cannot keep up.
    pub fn round_ended(&mut self, now: Uptime, dragged: bool) {
        if std::mem::replace(&mut self.last_round_dragged, dragged) && dragged {
            self.slow_down(now);
        }
    }

    fn slow_down(&mut self, now: Uptime) {
        self.throttled_until = now + THROTTLED_FOR;
    }

    pub fn merge(&mut self, other: &Self) {
        self.careful_until = self.careful_until.max(other.careful_until);
        self.throttled_until = self.throttled_until.max(other.throttled_until);
        self.last_throttled_at = self.last_throttled_at.max(other.last_throttled_at);
    }

    pub fn next_change(&self, now: Uptime) -> Option<Uptime> {
        [self.careful_until, self.throttled_until]
            .into_iter()
            .filter(|until| *until > now)
            .min()
    }

    pub fn timing(
        &self,
        config: &HeartbeatConfig,
        cluster: Cluster,
        kubelet_period: Duration,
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
        let is_large = cluster.nodes.is_some_and(|nodes| nodes > LARGE_ABOVE_NODES);
        let automatic = grace.saturating_sub(Duration::from_secs(if is_large { 13 } else { 7 }));
        let ride_through = config
            .ride_through
            .fixed()
            .map_or(automatic, |fixed| fixed.0);
        let ride_through = ride_through.min(HeartbeatConfig::longest_ride_through(grace));
        let configured = grace.saturating_sub(ride_through + HeartbeatConfig::LANDING);

        // Past half the kubelet's period one write fits in each; past the whole, none does.
        let one_extra_write = kubelet_period * 11 / 20;
        let write_free = (kubelet_period * 23 / 20).min(grace / 2);
        let (pace, renew_at_age) = match (now < self.throttled_until, now < self.careful_until) {
            (true, _) if configured < write_free => (Pace::Throttled, write_free),
            (false, true) if configured > kubelet_period => (Pace::Careful, one_extra_write),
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

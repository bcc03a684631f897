//! Each agent's share of the requests that the whole fleet may make. A dial counts as a request.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;

use crate::time::Uptime;

/// Four times the normal Lease traffic of 5,000 kubelets. That leaves each agent enough for a
/// conflict, a read, a renewal and a new watch in a row.
pub const FLEET_REQUESTS_PER_SECOND: u32 = 2000;
/// Unanswered attempts pile up in slow servers, and control planes are sized for their clusters. So
/// retries stay within 2.5 times the kubelets' normal Lease traffic.
pub const USUAL_RETRY_GAP: Duration = Duration::from_secs(4);
/// A small fleet may retry faster, up to this, and a large one must retry slower.
const FLEET_RETRIES_PER_SECOND: RangeInclusive<u32> = 50..=750;
/// The size to assume until the nodes are counted: the largest that gets the default pace.
pub const ASSUMED_NODES: u32 = 1000;

/// At most `requests` in any `window`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub requests: u32,
    pub window: Duration,
    retry_gap: Duration,
}

impl Allowance {
    const MAX_REQUESTS: u32 = 40;
    const MAX_IN_FLIGHT: u32 = 6;

    pub fn among(nodes: Option<u32>) -> Self {
        let nodes = nodes.unwrap_or(ASSUMED_NODES).max(1);
        let seconds = nodes.div_ceil(FLEET_REQUESTS_PER_SECOND / 4).max(10);
        let share = FLEET_REQUESTS_PER_SECOND.saturating_mul(seconds) / nodes;
        let window = Duration::from_secs(seconds.into());
        let gap_at = |per_second: &u32| Duration::from_secs(nodes.into()) / *per_second;
        let retry_gap = USUAL_RETRY_GAP.clamp(
            gap_at(FLEET_RETRIES_PER_SECOND.end()),
            gap_at(FLEET_RETRIES_PER_SECOND.start()),
        );
        Self {
            requests: share.min(Self::MAX_REQUESTS),
            window,
            retry_gap: retry_gap.max(window / Self::MAX_REQUESTS),
        }
    }

    /// The least time between two attempts, unless a server has answered the first.
    pub fn retry_gap(self) -> Duration {
        self.retry_gap
    }

    /// The older name of [`Self::max_in_flight`].
    pub fn most_in_flight(self) -> usize {
        self.max_in_flight()
    }

    pub fn max_in_flight(self) -> usize {
        (self.requests / 2).min(Self::MAX_IN_FLIGHT) as usize
    }
}

/// When the latest requests were sent.
#[derive(Clone, Debug, Default)]
pub struct RequestLog(VecDeque<Uptime>);

impl RequestLog {
    /// When a request may be sent, and still leave `reserve` requests for more urgent ones.
    pub fn free_at(&self, allowance: Allowance, reserve: u32) -> Uptime {
        self.0
            .get((allowance.requests - reserve) as usize - 1)
            .map_or(Uptime::ZERO, |sent| *sent + allowance.window)
    }

    pub fn record(&mut self, now: Uptime) {
        self.0.truncate(Allowance::MAX_REQUESTS as usize - 1);
        self.0.push_front(now);
    }
}

/// A start time with jitter that grows with the fleet, for work that is due on all nodes at once.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    from: Uptime,
    position: f64,
}

impl Turn {
    pub fn random(from: Uptime, rng: &mut Rng) -> Self {
        Self {
            from,
            position: rng.f64(),
        }
    }

    pub fn first(from: Uptime) -> Self {
        Self {
            from,
            position: 0.0,
        }
    }

    /// The time over which the fleet's turns are spread, at `per_second` turns a second.
    pub fn spread(nodes: Option<u32>, per_second: u32) -> Duration {
        Duration::from_secs(nodes.unwrap_or(ASSUMED_NODES).into()) / per_second
    }

    pub fn starts(self) -> Uptime {
        self.from
    }

    pub fn at(self, nodes: Option<u32>, per_second: u32) -> Uptime {
        self.from + Self::spread(nodes, per_second).mul_f64(self.position)
    }
}

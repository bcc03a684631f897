//! Each agent's share of the requests that the whole fleet may make.

use std::collections::VecDeque;
use std::time::Duration;

use crate::time::Uptime;

/// Twice what the kubelets of 5,000 nodes spend on their Leases in calm.
pub const FLEET_REQUESTS_PER_SECOND: u32 = 1000;
/// Until it has counted, an agent takes the largest cluster that still gets the default pace.
const ASSUMED_NODES: u32 = super::pace::LARGE_ABOVE_NODES;

/// At most `requests` in any `window`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub requests: u32,
    pub window: Duration,
}

impl Allowance {
    const MOST_REQUESTS: u32 = 40;
    const MOST_IN_FLIGHT: u32 = 6;

    pub fn among(nodes: Option<u32>) -> Self {
        let nodes = nodes.unwrap_or(ASSUMED_NODES).max(1);
        let seconds = nodes.div_ceil(FLEET_REQUESTS_PER_SECOND).max(10);
        let share = FLEET_REQUESTS_PER_SECOND.saturating_mul(seconds) / nodes;
        Self {
            requests: share.min(Self::MOST_REQUESTS),
            window: Duration::from_secs(seconds.into()),
        }
    }

    /// Attempts that are this far apart never use the allowance up.
    pub fn even_gap(self) -> Duration {
        self.window / self.requests
    }

    pub fn most_in_flight(self) -> usize {
        self.requests.min(Self::MOST_IN_FLIGHT) as usize
    }
}

/// When the latest requests were sent.
#[derive(Clone, Debug, Default)]
pub struct Spending(VecDeque<Uptime>);

impl Spending {
    pub fn free_at(&self, allowance: Allowance) -> Uptime {
        self.0
            .get(allowance.requests as usize - 1)
            .map_or(Uptime::ZERO, |sent| *sent + allowance.window)
    }

    pub fn spend(&mut self, now: Uptime) {
        self.0.truncate(Allowance::MOST_REQUESTS as usize - 1);
        self.0.push_front(now);
    }
}

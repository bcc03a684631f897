//! Estimates the network's round trip, to tell an overloaded server from a distant one.

use std::time::Duration;

use crate::time::Uptime;

/// A ping needs no work in the server, so one that takes longer has waited for CPU.
const FAST_PING: Duration = Duration::from_millis(500);
const MIN_PING_TIMEOUT: Duration = Duration::from_millis(250);
/// Pings that stay evenly slow for this long show a slow network, since a queue's delay varies.
const NEW_NORMAL_AFTER: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default)]
pub struct RoundTrip {
    usual: Option<Duration>,
    /// Since when pings have been evenly slow, and how long the first took.
    slow: Option<(Uptime, Duration)>,
}

impl RoundTrip {
    /// What a ping would have taken. A handshake has three round trips, but waits in one queue.
    pub fn of_handshake(&self, took: Duration) -> Duration {
        let queued = self.usual.map(|usual| took.saturating_sub(usual * 2));
        queued.unwrap_or_default().max(took / 3)
    }

    pub fn usual(&self) -> Duration {
        self.usual.unwrap_or_default()
    }

    /// How long to wait for a ping before turning to another connection.
    pub fn ping_timeout(&self) -> Duration {
        (self.usual() * 2).max(MIN_PING_TIMEOUT)
    }

    /// A request was answered in this time. The first handshake may have waited out an outage.
    pub fn is_at_most(&mut self, took: Duration) {
        self.usual = self.usual.map(|usual| usual.min(took));
    }

    /// Records a ping, and returns whether it was fast.
    pub fn measured(&mut self, now: Uptime, took: Duration) -> bool {
        let usual = *self.usual.get_or_insert(took);
        if took <= FAST_PING.max(usual * 2) {
            // The estimate rises slowly, so that a growing queue is not taken for the network.
            (self.usual, self.slow) = (Some(took.min((usual * 15 + took) / 16)), None);
            return true;
        }
        let is_even = |first: Duration| first.abs_diff(took) <= first / 8;
        self.slow.take_if(|(_, first)| !is_even(*first));
        let (since, _) = *self.slow.get_or_insert((now, took));
        if now.since(since) >= NEW_NORMAL_AFTER {
            (self.usual, self.slow) = (Some(took), None);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_ping_is_a_queue_until_it_has_lasted_evenly() {
        let (mut round_trip, mut now) = (RoundTrip::default(), Uptime::ZERO);
        let mut is_prompt = |millis| {
            now += Duration::from_millis(millis);
            round_trip.measured(now, Duration::from_millis(millis))
        };
        assert_eq!([2, 40_000, 400].map(&mut is_prompt), [true, false, true]);
        let queue = [3000, 5000, 4000, 6000, 3000, 2000, 6000, 5000];
        assert_eq!(queue.map(&mut is_prompt), [false; 8]);
        let prompt = [4000; 8].map(&mut is_prompt);
        assert_eq!(prompt.iter().position(|it| *it), Some(6));
        assert_eq!([2, 4000].map(&mut is_prompt), [true, false]);
    }
}

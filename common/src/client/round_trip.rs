//! Tells a server that is behind with its work from one that is far away.

use std::time::Duration;

use crate::time::Uptime;

/// A ping does no work in the server, so one that takes longer has waited for a processor.
const ALWAYS_PROMPT: Duration = Duration::from_millis(500);
const LEAST_PATIENCE: Duration = Duration::from_millis(250);
/// A queue grows and shrinks. Pings that stay evenly slow for this long show a slow network.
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
        let rest = self.usual.map(|usual| took.saturating_sub(usual * 2));
        rest.unwrap_or_default().max(took / 3)
    }

    pub fn usual(&self) -> Duration {
        self.usual.unwrap_or_default()
    }

    /// How long to wait for a ping before turning to another connection.
    pub fn patience(&self) -> Duration {
        (self.usual() * 2).max(LEAST_PATIENCE)
    }

    /// A request was answered in this time. The first handshake may have waited out an outage.
    pub fn is_at_most(&mut self, took: Duration) {
        self.usual = self.usual.map(|usual| usual.min(took));
    }

    /// Returns whether that was prompt.
    pub fn measured(&mut self, now: Uptime, took: Duration) -> bool {
        let usual = *self.usual.get_or_insert(took);
        if took <= ALWAYS_PROMPT.max(usual * 2) {
            // It rises slowly, so that a queue that grows does not carry it along.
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

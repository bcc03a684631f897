//! The one rule for opening a watch again.

use std::time::Duration;

use fastrand::Rng;

use super::retry_after::retry_after;
use crate::retry::Backoff;

/// A watch that ends sooner has not worked, however cleanly it ends.
const WORKED_AFTER: Duration = Duration::from_secs(5);

/// Counts the watches in a row that did not work.
#[derive(Clone, Debug)]
pub struct Reopen(Backoff);

impl Reopen {
    pub const fn new(max_wait: Duration) -> Self {
        Self(Backoff::new(Duration::from_secs(1), max_wait))
    }

    /// The wait before the next watch. `served_for` is zero if no server accepted the last one.
    ///
    /// Proxies cut quiet watches after as little as 20 s, so one that worked is reopened at once.
    pub fn next_wait(
        &mut self,
        served_for: Duration,
        asked: Option<Duration>,
        rng: &mut Rng,
    ) -> Duration {
        let backoff = if served_for >= WORKED_AFTER {
            self.0.reset();
            Duration::ZERO
        } else {
            self.0.next_wait(rng)
        };
        backoff.max(retry_after(asked, rng))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_that_worked_is_reopened_at_once_and_others_back_off() {
        let (mut reopen, mut rng) = (Reopen::new(Duration::from_secs(60)), Rng::with_seed(1));
        let mut wait = |served_for, asked: Option<u64>| {
            let asked = asked.map(Duration::from_secs);
            let wait = reopen.next_wait(Duration::from_secs(served_for), asked, &mut rng);
            wait.as_secs_f64()
        };
        let waits = [0, 1, 0, 1, 0].map(|served_for| wait(served_for, None));
        assert!(waits[0] <= 1.0 && waits[4] >= 8.0, "{waits:?}");
        assert_eq!([wait(20, None), wait(20, None)], [0.0, 0.0]);
        assert!(wait(0, None) <= 1.0);
        assert!(wait(20, Some(7)) >= 7.0);
    }
}

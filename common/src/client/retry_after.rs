//! The one rule for `Retry-After`.

use std::time::Duration;

use fastrand::Rng;

use crate::retry::up_to;

/// API servers ask for at most 32 s. A proxy that asks for an hour must not end the heartbeat.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The least wait before the next call. The jitter keeps a fleet from returning all at once.
pub fn retry_after(asked: Option<Duration>, rng: &mut Rng) -> Duration {
    asked.map_or(Duration::ZERO, |asked| {
        let wait = asked.min(MAX_WAIT);
        wait + up_to(wait / 20, rng)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_is_as_long_as_asked_up_to_a_minute() {
        let mut rng = Rng::with_seed(1);
        assert_eq!(retry_after(None, &mut rng), Duration::ZERO);
        for (asked, expected) in [(20, 20.0..=21.0), (3600, 60.0..=63.0)] {
            let wait = retry_after(Some(Duration::from_secs(asked)), &mut rng);
            assert!(expected.contains(&wait.as_secs_f64()), "{wait:?}");
        }
    }
}

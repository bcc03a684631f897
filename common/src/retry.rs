//! What a failure means, and how long to wait after one.

use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum FailureClass {
    /// A timeout, reset, conflict or server error: the same call may work next time.
    TryAgain,
    /// A rate limit or quota: more calls make it worse.
    SlowDown,
    /// A disruption budget: only a change in the workload helps.
    Blocked,
    /// Waiting will not help; somebody has to change something.
    Permanent,
}

impl FailureClass {
    /// Sorts an API server's refusal by its status code and the reasons in `details.causes`.
    pub fn of_api_reply<'a>(code: u16, causes: impl IntoIterator<Item = &'a str>) -> Self {
        for cause in causes {
            match cause {
                "DisruptionBudget" => return Self::Blocked,
                "NamespaceTerminating" => return Self::TryAgain,
                _ => {}
            }
        }
        match code {
            429 => Self::SlowDown,
            // An API server answers 401 whenever its authenticator fails, also for a moment.
            401 | 408 | 409 | 410 | 500.. => Self::TryAgain,
            _ => Self::Permanent,
        }
    }
}

/// A failed call or connection, as the heartbeat takes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub class: FailureClass,
    pub retry_after: Option<Duration>,
    pub message: String,
}

impl Failure {
    pub fn try_again(message: impl Into<String>) -> Self {
        Self {
            class: FailureClass::TryAgain,
            retry_after: None,
            message: message.into(),
        }
    }
}

/// Doubling waits with jitter, for every call but the heartbeat's renewals.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            failures: 0,
        }
    }

    /// Counts a failure and returns the wait: between half and all of the current step.
    pub fn next_wait(&mut self, rng: &mut Rng) -> Duration {
        let step = self
            .first
            .saturating_mul(2u32.saturating_pow(self.failures))
            .min(self.longest);
        self.failures = self.failures.saturating_add(1);
        step / 2 + up_to(step / 2, rng)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// A random duration from zero to `max`.
pub fn up_to(max: Duration, rng: &mut Rng) -> Duration {
    max.mul_f64(rng.f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_outranks_the_code() {
        assert_eq!(
            FailureClass::of_api_reply(429, ["DisruptionBudget"]),
            FailureClass::Blocked
        );
        assert_eq!(FailureClass::of_api_reply(429, []), FailureClass::SlowDown);
        assert_eq!(
            FailureClass::of_api_reply(403, ["NamespaceTerminating"]),
            FailureClass::TryAgain
        );
        assert_eq!(FailureClass::of_api_reply(403, []), FailureClass::Permanent);
        for code in [401, 409, 500, 503, 504] {
            assert_eq!(FailureClass::of_api_reply(code, []), FailureClass::TryAgain);
        }
    }

    #[test]
    fn waits_double_up_to_the_cap_and_start_over_after_a_reset() {
        let mut rng = Rng::with_seed(1);
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
        for step in [1, 2, 4]
            .into_iter()
            .chain([8; 100])
            .map(Duration::from_secs)
        {
            assert!((step / 2..=step).contains(&backoff.next_wait(&mut rng)));
        }
        backoff.reset();
        assert!(backoff.next_wait(&mut rng) <= Duration::from_secs(1));
    }
}

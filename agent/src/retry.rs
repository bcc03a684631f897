//! Deadlines for calls, and retries for the commands, which have no state machine to decide them.

use std::time::Duration;

use holdfast_common::client::retry_after;
use holdfast_common::k8s::ApiError;
use holdfast_common::retry::Backoff;
use holdfast_common::time::Span;
use tokio::time::{Instant, sleep, timeout};

pub(crate) async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let late = || ApiError::without_reply(format!("no reply in {}", Span::rounded(deadline)));
    timeout(deadline, call)
        .await
        .unwrap_or_else(|_| Err(late()))
}

/// Repeats a call while the servers are busy. Returns their refusal if the wait would pass
/// `deadline`.
pub(crate) async fn while_busy<T, F: Future<Output = Result<T, ApiError>>>(
    deadline: Duration,
    mut call: impl FnMut() -> F,
) -> Result<T, ApiError> {
    let began = Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(8));
    let mut rng = fastrand::Rng::new();
    let attempts = async {
        loop {
            let error = match call().await {
                Err(error) if error.is_busy() => error,
                result => return result,
            };
            let wait = backoff.next_wait(&mut rng);
            let wait = wait.max(retry_after(error.retry_after, &mut rng));
            if began.elapsed() + wait >= deadline {
                return Err(error);
            }
            sleep(wait).await;
        }
    };
    within(deadline, attempts).await
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;

    use super::*;
    use crate::objects::Objects;
    use crate::scripted_api::{Reply, ScriptedApi, reply, throttled};

    /// The code of the error, if any, and the waits between the attempts.
    async fn get(replies: Vec<Reply>) -> (Option<u16>, Vec<Duration>) {
        let api = ScriptedApi::new(replies);
        let nodes = Objects::<Node>::all(&api.client);
        let result = while_busy(Duration::from_secs(20), || nodes.get("node")).await;
        let received = api.received();
        let waits = received.windows(2).map(|pair| pair[1].at - pair[0].at);
        let code = result.err().map(|error| error.code.unwrap());
        (code, waits.collect())
    }

    #[tokio::test]
    async fn a_busy_server_is_asked_again_no_sooner_than_it_said() {
        let (code, waits) = get(vec![throttled(1), reply(503, ""), reply(200, "{}")]).await;
        assert_eq!((code, waits.len()), (None, 2));
        assert!(waits[0] >= Duration::from_secs(1), "{waits:?}");
    }

    #[tokio::test]
    async fn other_refusals_and_waits_past_the_deadline_are_reported_at_once() {
        assert_eq!(get(vec![reply(403, "")]).await, (Some(403), vec![]));
        assert_eq!(get(vec![throttled(30)]).await, (Some(429), vec![]));
    }
}

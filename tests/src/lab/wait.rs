//! Waiting for a condition, with an error that says what never happened.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::sleep;

/// Generous, because several labs and a compiler may share two cores.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(180);

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Polls until `condition` holds. `what` completes the sentence "waiting for ...".
pub async fn wait_until(
    what: &str,
    timeout: Duration,
    mut condition: impl AsyncFnMut() -> bool,
) -> Result<()> {
    wait_for(what, timeout, async move || condition().await.then_some(())).await
}

/// Polls until `probe` finds something, and returns that.
pub async fn wait_for<T>(
    what: &str,
    timeout: Duration,
    mut probe: impl AsyncFnMut() -> Option<T>,
) -> Result<T> {
    let poll = async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => sleep(POLL_INTERVAL).await,
            }
        }
    };
    tokio::time::timeout(timeout, poll)
        .await
        .map_err(|_| anyhow!("gave up after {timeout:?} waiting for {what}"))
}

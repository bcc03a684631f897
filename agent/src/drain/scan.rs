//! Reads a list of any length in pages, and keeps only what is wanted.

use std::fmt::Debug;
use std::time::Duration;

use holdfast_common::config::Auto;
use holdfast_common::drain::{Failure, scan_allowance};
use holdfast_common::retry::{Backoff, FailureClass};
use holdfast_common::time::Span;
use kube::Api;
use kube::api::ListParams;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::facts;

const PAGE_SIZE: u32 = 500;
/// Longer than the API server lets a request run.
const DEAD_CONNECTION: Duration = Duration::from_secs(65);

pub async fn scan<K: Clone + Debug + DeserializeOwned, T>(
    api: Api<K>,
    params: ListParams,
    scan_timeout: Auto<Span>,
    mut keep: impl FnMut(K) -> Option<T>,
) -> Result<Vec<T>, Failure> {
    let began = Instant::now();
    let mut params = params.limit(PAGE_SIZE);
    let mut kept = Vec::new();
    let mut pages = 0;
    loop {
        let allowance = scan_allowance(scan_timeout, pages);
        let mut setback = None;
        let page = timeout_at(
            began + allowance,
            read_page(&api, &mut params, &mut setback),
        )
        .await;
        let page = page.map_err(|_| {
            let setback = setback.map(|failure| format!("; the last reply: {failure}"));
            Failure::without_reply(format!(
                "api.scanTimeout ran out after {} and {pages} pages{}",
                Span::rounded(allowance),
                setback.unwrap_or_default()
            ))
        })??;
        pages += 1;
        kept.extend(page.items.into_iter().filter_map(&mut keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

/// Retries the page rather than the scan, which would repeat every page before it.
async fn read_page<K: Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    params: &mut ListParams,
    setback: &mut Option<Failure>,
) -> Result<kube::core::ObjectList<K>, Failure> {
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(8));
    loop {
        let failure = match timeout(DEAD_CONNECTION, api.list(params)).await {
            Ok(Ok(page)) => return Ok(page),
            Ok(Err(kube::Error::Api(status))) if status.code == 410 => {
                // The refusal offers a token that goes on from the same key in a newer snapshot.
                // That still shows every object that exists throughout the scan.
                let offered = status
                    .metadata
                    .as_ref()
                    .and_then(|list| list.continue_.clone());
                match offered.filter(|token| !token.is_empty()) {
                    Some(token) => params.continue_token = Some(token),
                    None => return Err(facts::refusal(*status)),
                }
                facts::refusal(*status)
            }
            Ok(Err(error)) => facts::failure(error),
            Err(_) => Failure::without_reply("no reply"),
        };
        if failure.class() == FailureClass::Permanent {
            return Err(failure);
        }
        let wait = backoff.next_wait(&mut fastrand::Rng::new());
        let wait = wait.max(failure.retry_after.unwrap_or_default());
        *setback = Some(failure);
        sleep(wait).await;
    }
}

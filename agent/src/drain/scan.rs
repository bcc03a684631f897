//! Reads a list of any length in pages, and keeps only what is wanted.

use std::time::Duration;

use holdfast_common::client::retry_after;
use holdfast_common::config::Auto;
use holdfast_common::drain::scan_allowance;
use holdfast_common::k8s::ApiError;
use holdfast_common::retry::{Backoff, FailureClass};
use holdfast_common::time::Span;
use kube::Resource;
use kube::api::ListParams;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};

use crate::objects::{Objects, Page};
use crate::retry::within;

const PAGE_SIZE: u32 = 500;
/// Longer than the API server lets a request run.
const PAGE_DEADLINE: Duration = Duration::from_secs(65);

pub async fn scan<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + 'static, T>(
    api: Objects<K>,
    params: ListParams,
    scan_timeout: Auto<Span>,
    keep: impl Fn(K) -> Option<T>,
) -> Result<Vec<T>, ApiError> {
    let began = Instant::now();
    let mut params = params.limit(PAGE_SIZE);
    let mut kept = Vec::new();
    let mut pages = 0;
    loop {
        let allowance = scan_allowance(scan_timeout, pages);
        let mut last_failure = None;
        let page = timeout_at(
            began + allowance,
            read_page(&api, &mut params, &keep, &mut last_failure),
        )
        .await;
        let page = page.map_err(|_| {
            let last_failure = last_failure.map(|failure| format!("; the last reply: {failure}"));
            ApiError::without_reply(format!(
                "api.scanTimeout ran out after {} and {pages} pages{}",
                Span::rounded(allowance),
                last_failure.unwrap_or_default()
            ))
        })??;
        pages += 1;
        kept.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

/// Retries the page rather than the scan, which would repeat every page before it.
async fn read_page<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + 'static, T>(
    api: &Objects<K>,
    params: &mut ListParams,
    keep: &impl Fn(K) -> Option<T>,
    last_failure: &mut Option<ApiError>,
) -> Result<Page<T>, ApiError> {
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(8));
    let mut rng = fastrand::Rng::new();
    loop {
        let failure = match within(PAGE_DEADLINE, api.list(params, keep)).await {
            Ok(page) => return Ok(page),
            Err(failure) => failure,
        };
        if failure.code == Some(410) {
            // A newer snapshot still shows every object that exists throughout the scan.
            match &failure.continue_token {
                Some(token) => params.continue_token = Some(token.clone()),
                None => return Err(failure),
            }
        }
        if failure.class() == FailureClass::Permanent {
            return Err(failure);
        }
        let wait = backoff.next_wait(&mut rng);
        let wait = wait.max(retry_after(failure.retry_after, &mut rng));
        *last_failure = Some(failure);
        sleep(wait).await;
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use super::*;
    use crate::scripted_api::{ScriptedApi, reply, throttled};

    #[tokio::test]
    async fn a_refused_page_is_read_again_after_the_wait_and_with_the_offered_token() {
        let page = |next: &str| json!({ "metadata": { "continue": next }, "items": [{}] });
        let expired = json!({ "reason": "Expired", "metadata": { "continue": "new" } });
        let api = ScriptedApi::new([
            reply(200, page("old")),
            throttled(1),
            reply(410, expired),
            reply(200, page("")),
        ]);
        let pods = Objects::<Pod>::all(&api.client);
        let found = scan(pods, ListParams::default(), Auto::Auto, Some).await;
        assert_eq!(found.unwrap().len(), 2);
        let received = api.received();
        assert!(received[2].at - received[1].at >= Duration::from_secs(1));
        assert!(received[2].uri.ends_with("continue=old"));
        assert!(received[3].uri.ends_with("continue=new"));
    }
}

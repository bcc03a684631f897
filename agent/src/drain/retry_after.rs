//! Flow control answers 429 in plain text, with the wait in a header that kube's errors drop.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Request, Response, StatusCode};
use kube::Client;
use kube::client::Body;
use serde_json::json;

/// A client whose plain-text 429s carry their `Retry-After` in a `Status`, as other errors do.
pub fn keeping_retry_after(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request: Request<Body>| {
        let client = client.clone();
        async move { client.send(request).await.map(with_status) }
    });
    Client::new(service, namespace)
}

fn with_status(response: Response<Body>) -> Response<Body> {
    let header = |name| response.headers().get(name)?.to_str().ok();
    let is_plain = header(CONTENT_TYPE).is_none_or(|kind| !kind.contains("json"));
    match header(RETRY_AFTER).and_then(|seconds| seconds.trim().parse::<u32>().ok()) {
        Some(seconds) if is_plain && response.status() == StatusCode::TOO_MANY_REQUESTS => {
            let status = json!({
                "code": 429,
                "message": "too many requests",
                "details": { "retryAfterSeconds": seconds },
            });
            response.map(|_| Body::from(status.to_string().into_bytes()))
        }
        _ => response,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::drain::facts;

    #[tokio::test]
    async fn a_plain_429_keeps_its_wait() {
        let server = tower::service_fn(async |_: Request<Body>| {
            let body = Body::from(b"Too many requests, please try again later.".to_vec());
            Response::builder()
                .status(429)
                .header(RETRY_AFTER, "7")
                .body(body)
        });
        let client = keeping_retry_after(Client::new(server, "default"));
        let failure = facts::failure(client.apiserver_version().await.unwrap_err());
        assert_eq!(
            (failure.code, failure.retry_after),
            (Some(429), Some(Duration::from_secs(7)))
        );
    }
}

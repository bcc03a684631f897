//! Reads an API server's replies, and says what went wrong in few words.

use std::error::Error;
use std::time::Duration;

use anyhow::anyhow;
use bytes::{Bytes, BytesMut};
use holdfast_common::heartbeat::Failure;
use holdfast_common::retry::FailureClass;
use holdfast_common::text::clipped;
use http::Response;
use http::header::RETRY_AFTER;
use http_body_util::{BodyExt, Limited};
use hyper::body::Body;
use kube::core::{Status, WatchEvent};
use serde::de::DeserializeOwned;

/// etcd holds no object this large.
const LARGEST_OBJECT: usize = 4 << 20;

/// The innermost cause, such as "Connection refused". The layers above it only name themselves.
pub fn describe(mut error: &(dyn Error + 'static)) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    clipped(&error.to_string(), 300)
}

pub async fn read_body(
    body: impl Body<Error: Error + Send + Sync + 'static>,
) -> anyhow::Result<Bytes> {
    let collected = Limited::new(body, LARGEST_OBJECT).collect().await;
    Ok(collected
        .map_err(|error| anyhow!(describe(&*error)))?
        .to_bytes())
}

/// A request that did not succeed.
#[derive(Debug, thiserror::Error)]
#[error("{}", failure.message)]
pub struct Refusal {
    pub failure: Failure,
    /// Such as `Conflict`. Empty unless an API server itself answered, as opposed to a proxy.
    pub reason: String,
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self {
            failure: Failure::try_again(describe(error.as_ref())),
            reason: String::new(),
        }
    }
}

impl Refusal {
    fn of_status(status: Status, retry_after: Option<Duration>) -> Self {
        let causes = status
            .details
            .iter()
            .flat_map(|details| &details.causes)
            .map(|cause| cause.reason.as_str());
        let class = FailureClass::of_api_reply(status.code, causes);
        let message = format!(
            "HTTP {}: {}",
            status.code,
            clipped(status.message.trim(), 300)
        );
        Self {
            failure: Failure {
                class,
                retry_after,
                message,
            },
            reason: status.reason,
        }
    }
}

/// The body of a 2xx reply.
pub async fn successful<B: Body<Error: Error + Send + Sync + 'static>>(
    response: Response<B>,
) -> Result<B, Refusal> {
    let (head, body) = response.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let seconds = head
        .headers
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.trim().parse().ok());
    let body = read_body(body).await?;
    // Flow control and proxies answer in plain text.
    let plain = |_| Status {
        message: String::from_utf8_lossy(&body).into_owned(),
        ..Status::default()
    };
    let status = Status {
        code: head.status.as_u16(),
        ..serde_json::from_slice(&body).unwrap_or_else(plain)
    };
    Err(Refusal::of_status(status, seconds.map(Duration::from_secs)))
}

/// The body of a watch on one object.
pub struct WatchEvents<B> {
    body: B,
    unread: BytesMut,
}

impl<B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin> WatchEvents<B> {
    pub async fn of(response: Response<B>) -> Result<Self, Refusal> {
        Ok(Self {
            body: successful(response).await?,
            unread: BytesMut::new(),
        })
    }

    /// The next state of the object, which is `None` once it is deleted. Nothing after the end.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Option<T>>, Refusal> {
        while let Some(line) = self.next_line().await? {
            match serde_json::from_slice(&line).map_err(anyhow::Error::from)? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    return Ok(Some(Some(object)));
                }
                WatchEvent::Deleted(_) => return Ok(Some(None)),
                WatchEvent::Error(status) => return Err(Refusal::of_status(*status, None)),
                WatchEvent::Bookmark(_) => {}
            }
        }
        Ok(None)
    }

    async fn next_line(&mut self) -> anyhow::Result<Option<BytesMut>> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return Ok(Some(self.unread.split_to(end + 1)));
            }
            anyhow::ensure!(
                self.unread.len() <= LARGEST_OBJECT,
                "a watch event is over 4 MiB"
            );
            let Some(frame) = self.body.frame().await else {
                return Ok(None);
            };
            self.unread
                .extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::Full;

    use super::*;

    fn reply(code: u16, body: &'static str) -> Response<Full<Bytes>> {
        Response::builder()
            .status(code)
            .header(RETRY_AFTER, "7")
            .body(Full::from(body))
            .unwrap()
    }

    #[tokio::test]
    async fn a_plain_text_429_keeps_its_wait() {
        let refusal = successful(reply(429, "Too many requests\n"))
            .await
            .unwrap_err();
        let message = "HTTP 429: Too many requests".into();
        assert_eq!(
            refusal.failure,
            Failure {
                class: FailureClass::SlowDown,
                retry_after: Some(Duration::from_secs(7)),
                message
            }
        );
    }

    #[tokio::test]
    async fn only_an_api_server_gives_a_reason() {
        assert_eq!(
            successful(reply(404, "<h1>Not Found</h1>"))
                .await
                .unwrap_err()
                .reason,
            ""
        );
        assert_eq!(
            successful(reply(404, r#"{"reason":"NotFound"}"#))
                .await
                .unwrap_err()
                .reason,
            "NotFound"
        );
    }

    #[tokio::test]
    async fn an_error_event_ends_a_watch_as_a_failure() {
        let body = "{\"type\":\"ADDED\",\"object\":1}\n{\"type\":\"DELETED\",\"object\":1}\n\
            {\"type\":\"ERROR\",\"object\":{\"code\":410,\"message\":\"too old\"}}\n";
        let mut events = WatchEvents::of(reply(200, body)).await.unwrap();
        assert_eq!(events.next::<u8>().await.unwrap(), Some(Some(1)));
        assert_eq!(events.next::<u8>().await.unwrap(), Some(None));
        assert_eq!(
            events.next::<u8>().await.unwrap_err().to_string(),
            "HTTP 410: too old"
        );
    }
}

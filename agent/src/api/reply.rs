//! Reads an API server's replies, and says what went wrong in few words.

use std::error::Error;
use std::time::Duration;

use anyhow::anyhow;
use bytes::{Bytes, BytesMut};
use holdfast_common::heartbeat::Failure;
use holdfast_common::k8s::{ApiError, Cause, Subject};
use holdfast_common::text::clipped;
use http::Response;
use http::header::RETRY_AFTER;
use http_body_util::{BodyExt, Limited};
use hyper::body::Body;
use kube::core::{Status, WatchEvent};
use serde::de::DeserializeOwned;

/// etcd holds no object this large.
pub(super) const MAX_OBJECT_BYTES: usize = 4 << 20;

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
    let collected = Limited::new(body, MAX_OBJECT_BYTES).collect().await;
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

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self {
            reason: error.reason.clone(),
            failure: error.into(),
        }
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        no_reply(error).into()
    }
}

/// The error of a call whose reply did not come, or cannot be read.
pub(crate) fn no_reply(error: impl Into<anyhow::Error>) -> ApiError {
    ApiError::without_reply(describe(error.into().as_ref()))
}

fn of_status(status: Status) -> ApiError {
    let subject = status.details.as_ref().map(|details| Subject {
        resource: details.kind.clone(),
        name: details.name.clone(),
    });
    let (causes, seconds) = status
        .details
        .map(|details| (details.causes, details.retry_after_seconds))
        .unwrap_or_default();
    let causes = causes.into_iter().map(|cause| Cause {
        reason: cause.reason,
        message: cause.message,
    });
    let continue_token = status.metadata.and_then(|list| list.continue_);
    ApiError {
        code: Some(status.code),
        reason: status.reason,
        message: status.message.trim().into(),
        causes: causes.collect(),
        subject: subject.filter(|subject| !subject.name.is_empty()),
        retry_after: (seconds > 0).then(|| Duration::from_secs(seconds.into())),
        continue_token: continue_token.filter(|token| !token.is_empty()),
    }
}

/// The body of a 2xx reply. Any other reply is a refusal, and is parsed here alone.
pub(crate) async fn accepted<B: Body<Error: Error + Send + Sync + 'static>>(
    response: Response<B>,
) -> Result<B, ApiError> {
    let (head, body) = response.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    // The code and the wait hold even if the body breaks off.
    let body = read_body(body).await;
    let body = body.unwrap_or_else(|error| error.to_string().into());
    // Flow control answers in plain text, and proxies in any format.
    let error = match serde_json::from_slice::<Status>(&body) {
        Ok(status) if !(status.reason.is_empty() && status.message.is_empty()) => of_status(status),
        _ => ApiError::without_reply(String::from_utf8_lossy(&body).trim()),
    };
    let seconds = head
        .headers
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.trim().parse().ok());
    Err(ApiError {
        code: Some(head.status.as_u16()),
        retry_after: error.retry_after.max(seconds.map(Duration::from_secs)),
        ..error
    })
}

/// The body of a 2xx reply.
pub async fn successful<B: Body<Error: Error + Send + Sync + 'static>>(
    response: Response<B>,
) -> Result<B, Refusal> {
    Ok(accepted(response).await?)
}

/// The one object that a call returns.
pub(crate) async fn json<T, B>(
    response: impl Future<Output = anyhow::Result<Response<B>>>,
) -> Result<T, ApiError>
where
    T: DeserializeOwned,
    B: Body<Error: Error + Send + Sync + 'static>,
{
    let body = accepted(response.await.map_err(no_reply)?).await?;
    parse(&read_body(body).await.map_err(no_reply)?)
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(json)
        .map_err(|error| no_reply(anyhow!("cannot parse the reply: {error}")))
}

/// One line of a watch.
pub(super) enum Change<T> {
    Changed(T),
    Deleted(T),
    Bookmark(String),
}

/// The body of a watch.
pub struct WatchEvents<B> {
    body: B,
    unread: BytesMut,
}

impl<B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin> WatchEvents<B> {
    pub async fn of(response: Response<B>) -> Result<Self, Refusal> {
        Ok(Self::open(response).await?)
    }

    /// The next state of the object, which is `None` once it is deleted. Nothing after the end.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Option<T>>, Refusal> {
        loop {
            match self.next_change().await? {
                Some(Change::Changed(object)) => return Ok(Some(Some(object))),
                Some(Change::Deleted(_)) => return Ok(Some(None)),
                Some(Change::Bookmark(_)) => {}
                None => return Ok(None),
            }
        }
    }

    pub(super) async fn open(response: Response<B>) -> Result<Self, ApiError> {
        Ok(Self {
            body: accepted(response).await?,
            unread: BytesMut::new(),
        })
    }

    pub(super) async fn next_change<T: DeserializeOwned>(
        &mut self,
    ) -> Result<Option<Change<T>>, ApiError> {
        let Some(line) = self.next_line().await.map_err(no_reply)? else {
            return Ok(None);
        };
        Ok(Some(match parse(&line)? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => Change::Changed(object),
            WatchEvent::Deleted(object) => Change::Deleted(object),
            WatchEvent::Bookmark(mark) => Change::Bookmark(mark.metadata.resource_version),
            WatchEvent::Error(status) => return Err(of_status(*status)),
        }))
    }

    async fn next_line(&mut self) -> anyhow::Result<Option<BytesMut>> {
        let mut searched = 0;
        loop {
            let mut fresh = self.unread[searched..].iter();
            if let Some(end) = fresh.position(|byte| *byte == b'\n') {
                return Ok(Some(self.unread.split_to(searched + end + 1)));
            }
            searched = self.unread.len();
            anyhow::ensure!(
                self.unread.len() <= MAX_OBJECT_BYTES,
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
    use holdfast_common::retry::FailureClass;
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
    async fn a_status_keeps_its_reason_causes_token_and_the_longer_wait() {
        let body = r#"{"reason":"Expired","message":"old","metadata":{"continue":"next"},
            "details":{"retryAfterSeconds":9,"causes":[{"reason":"Why","message":"so"}]}}"#;
        let expected = ApiError {
            code: Some(410),
            reason: "Expired".into(),
            message: "old".into(),
            causes: vec![Cause {
                reason: "Why".into(),
                message: "so".into(),
            }],
            subject: None,
            retry_after: Some(Duration::from_secs(9)),
            continue_token: Some("next".into()),
        };
        assert_eq!(accepted(reply(410, body)).await.unwrap_err(), expected);
    }

    #[tokio::test]
    async fn json_that_is_no_status_is_kept_as_text() {
        let error = accepted(reply(502, r#"{"error":"no backend"}"#)).await;
        let expected = r#"{"error":"no backend"} (HTTP 502)"#;
        assert_eq!(error.unwrap_err().to_string(), expected);
    }

    #[tokio::test]
    async fn an_object_has_a_size_limit() {
        let large = async || {
            let body = format!("{}1", " ".repeat(MAX_OBJECT_BYTES));
            Ok(Response::new(Full::<Bytes>::from(body)))
        };
        assert_eq!(json::<u8, _>(large()).await.unwrap_err().code, None);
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

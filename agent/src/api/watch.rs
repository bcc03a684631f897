//! The one loop that reads a watch.

use std::error::Error;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use holdfast_common::k8s::ApiError;
use http::Response;
use hyper::body::Body;
use serde::de::DeserializeOwned;

use super::reply::{Change, WatchEvents, no_reply};

#[derive(Debug, PartialEq)]
pub(crate) enum Watched<T> {
    /// A server has accepted the watch.
    Opened,
    Changed(T),
    Deleted(T),
    /// The `resourceVersion` up to which everything has been sent.
    Bookmark(String),
    /// Always the last item. It has no error if the server ended the watch in good order.
    Ended(Option<ApiError>),
}

/// Reads one watch to its end. The caller sets the deadline, and decides when to open the next.
pub(crate) fn watch<T, B>(
    response: impl Future<Output = anyhow::Result<Response<B>>> + Send + 'static,
) -> BoxStream<'static, Watched<T>>
where
    T: DeserializeOwned + Send + 'static,
    B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin + Send + 'static,
{
    let opened = async { WatchEvents::open(response.await.map_err(no_reply)?).await };
    let items = opened.map(|opened| match opened {
        Ok(events) => stream::iter([Watched::Opened])
            .chain(stream::unfold(Some(events), read_next))
            .left_stream(),
        Err(error) => stream::iter([Watched::Ended(Some(error))]).right_stream(),
    });
    items.flatten_stream().fuse().boxed()
}

/// `events` is `None` after the end.
async fn read_next<T, B>(
    events: Option<WatchEvents<B>>,
) -> Option<(Watched<T>, Option<WatchEvents<B>>)>
where
    T: DeserializeOwned,
    B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin,
{
    let mut events = events?;
    let item = match events.next_change().await {
        Ok(Some(Change::Changed(object))) => Watched::Changed(object),
        Ok(Some(Change::Deleted(object))) => Watched::Deleted(object),
        Ok(Some(Change::Bookmark(version))) => Watched::Bookmark(version),
        ended => return Some((Watched::Ended(ended.err()), None)),
    };
    Some((item, Some(events)))
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use http_body_util::Full;

    use super::Watched::*;
    use super::*;

    async fn read(code: u16, lines: &[&str]) -> Vec<Watched<u8>> {
        let body = Full::<Bytes>::from(lines.join("\n") + "\n");
        let response = Response::builder().status(code).body(body);
        watch(async { Ok(response?) }).collect().await
    }

    #[tokio::test]
    async fn a_watch_opens_passes_on_each_event_and_ends() {
        let lines = [
            r#"{"type":"ADDED","object":1}"#,
            r#"{"type":"BOOKMARK","object":{"apiVersion":"v1","kind":"Pod","metadata":{"resourceVersion":"8"}}}"#,
            r#"{"type":"DELETED","object":2}"#,
        ];
        let mark = Bookmark("8".into());
        assert_eq!(
            read(200, &lines).await,
            [Opened, Changed(1), mark, Deleted(2), Ended(None)]
        );
    }

    #[tokio::test]
    async fn nothing_follows_an_error_event() {
        let lines = [
            r#"{"type":"ERROR","object":{"code":410,"message":"too old"}}"#,
            r#"{"type":"ADDED","object":1}"#,
        ];
        let error = ApiError::with_code(410, "too old");
        assert_eq!(read(200, &lines).await, [Opened, Ended(Some(error))]);
    }

    #[tokio::test]
    async fn a_watch_that_no_server_accepts_only_ends() {
        let error = ApiError::with_code(429, "later");
        assert_eq!(read(429, &["later"]).await, [Ended(Some(error))]);

        let unanswered = watch::<u8, Full<Bytes>>(async { Err(anyhow!("reset")) });
        let error = ApiError::without_reply("reset");
        assert_eq!(unanswered.collect::<Vec<_>>().await, [Ended(Some(error))]);
    }
}

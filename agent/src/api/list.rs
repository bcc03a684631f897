//! Decodes a list item by item as it arrives, so that memory does not grow with its length.

use std::error::Error;

use anyhow::{Context, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use holdfast_common::k8s::ApiError;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Body;
use kube::core::ListMeta;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::reply::{MAX_OBJECT_BYTES, accepted, no_reply};

/// Calls `each` with every item. After an error, the items so far are not the whole list.
pub(crate) async fn read_list<T, B>(
    response: impl Future<Output = anyhow::Result<Response<B>>>,
    each: impl FnMut(T),
) -> Result<ListMeta, ApiError>
where
    T: DeserializeOwned,
    B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin,
{
    let mut reader = Reader {
        body: accepted(response.await.map_err(no_reply)?).await?,
        unread: BytesMut::new(),
    };
    reader.list(each).await.map_err(no_reply)
}

/// Steps over the list's own punctuation, and leaves each value to serde. serde's reader would
/// block, and so need a thread for each list.
struct Reader<B> {
    body: B,
    unread: BytesMut,
}

impl<B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin> Reader<B> {
    async fn list<T: DeserializeOwned>(
        &mut self,
        mut each: impl FnMut(T),
    ) -> anyhow::Result<ListMeta> {
        let (mut metadata, mut has_items) = (ListMeta::default(), false);
        self.expect(b'{').await?;
        loop {
            let key: String = self.value().await?;
            self.expect(b':').await?;
            match key.as_str() {
                "metadata" => metadata = self.value().await?,
                "items" => self.items(&mut each).await?,
                _ => _ = self.value::<IgnoredAny>().await?,
            }
            has_items |= key == "items";
            if !self.skip(b',').await? {
                break;
            }
        }
        self.expect(b'}').await?;
        ensure!(has_items, "cannot parse the reply: it is not a list");
        // An HTTP/1.1 connection is used again only once its reply has been read to the end.
        while self.read_frame().await? {
            self.unread.clear();
        }
        Ok(metadata)
    }

    async fn items<T: DeserializeOwned>(&mut self, each: &mut impl FnMut(T)) -> anyhow::Result<()> {
        if !self.skip(b'[').await? {
            // Go writes an empty list as `null`.
            return self.value().await;
        }
        if self.skip(b']').await? {
            return Ok(());
        }
        loop {
            each(self.value().await?);
            if !self.skip(b',').await? {
                return self.expect(b']').await;
            }
            // The heartbeat runs on this thread too.
            tokio::task::consume_budget().await;
        }
    }

    async fn value<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        loop {
            let length = self.unread.len();
            if let Some(value) = self.take_value()? {
                return Ok(value);
            }
            ensure!(
                length <= MAX_OBJECT_BYTES,
                "an item of the list is over 4 MiB"
            );
            // Each attempt parses from the value's start, so the input doubles between attempts.
            while self.unread.len() <= (2 * length).min(MAX_OBJECT_BYTES)
                && self.read_frame().await?
            {}
            ensure!(self.unread.len() > length, "the list is cut short");
        }
    }

    /// `None` if the value is incomplete.
    fn take_value<T: DeserializeOwned>(&mut self) -> anyhow::Result<Option<T>> {
        // serde would take the start of a number for a whole one, or for a syntax error.
        let may_go_on = |byte: &&u8| b"0123456789+-.eE".contains(byte);
        let length = self.unread.len() - self.unread.iter().rev().take_while(may_go_on).count();
        let mut values = serde_json::Deserializer::from_slice(&self.unread[..length]).into_iter();
        let (value, end) = (values.next(), values.byte_offset());
        match value {
            Some(Ok(value)) => {
                self.unread.advance(end);
                Ok(Some(value))
            }
            Some(Err(error)) if !error.is_eof() => bail!("cannot parse the reply: {error}"),
            _ => Ok(None),
        }
    }

    /// Takes the next byte that is not white space, if it is `wanted`.
    async fn skip(&mut self, wanted: u8) -> anyhow::Result<bool> {
        loop {
            let spaces = self.unread.len() - self.unread.trim_ascii_start().len();
            self.unread.advance(spaces);
            if let Some(&next) = self.unread.first() {
                self.unread.advance(usize::from(next == wanted));
                return Ok(next == wanted);
            }
            ensure!(self.read_frame().await?, "the list is cut short");
        }
    }

    async fn expect(&mut self, wanted: u8) -> anyhow::Result<()> {
        let found = self.skip(wanted).await?.then_some(());
        found.with_context(|| format!("cannot parse the reply: expected `{}`", char::from(wanted)))
    }

    /// False at the end of the body.
    async fn read_frame(&mut self) -> anyhow::Result<bool> {
        let Some(frame) = self.body.frame().await else {
            return Ok(false);
        };
        self.unread
            .extend_from_slice(&frame?.into_data().unwrap_or_default());
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::convert::Infallible;

    use futures::stream;
    use http_body_util::StreamBody;
    use hyper::body::Frame;
    use serde_json::{Value, json};

    use super::*;

    const LIST: &str = r#" { "count": -12.5e3, "items" : [ {"a":"]},\"\u00e9é"}, 1234, [null, true] ],
        "metadata": {"resourceVersion":"7"} }"#;

    async fn read_frames(
        frames: impl Iterator<Item = &[u8]>,
        each: impl FnMut(Value),
    ) -> Result<ListMeta, ApiError> {
        let frames = frames.map(|it| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(it))));
        let response = Response::new(StreamBody::new(stream::iter(frames)));
        read_list(async { Ok(response) }, each).await
    }

    async fn read(text: &[u8], frame_size: usize) -> Result<(Vec<Value>, ListMeta), ApiError> {
        let mut items = Vec::new();
        let metadata = read_frames(text.chunks(frame_size), |item| items.push(item)).await?;
        Ok((items, metadata))
    }

    #[tokio::test]
    async fn a_list_reads_the_same_however_it_is_split() {
        let whole: Value = serde_json::from_str(LIST).unwrap();
        for frame_size in 1..=LIST.len() {
            let (items, metadata) = read(LIST.as_bytes(), frame_size).await.unwrap();
            assert_eq!(json!(items), whole["items"]);
            assert_eq!(metadata.resource_version.unwrap(), "7");
        }
    }

    #[tokio::test]
    async fn a_list_that_is_cut_short_anywhere_is_an_error() {
        for length in 0..LIST.len() {
            let error = read(&LIST.as_bytes()[..length], 5).await.unwrap_err();
            assert_eq!(error.message, "the list is cut short", "at {length}");
        }
    }

    #[tokio::test]
    async fn only_a_list_can_be_empty() {
        for text in [r#"{"items":[]}"#, r#"{"items":null}"#] {
            assert!(read(text.as_bytes(), 3).await.unwrap().0.is_empty());
        }
        for text in [
            "{}",
            r#"{"ok":1}"#,
            r#"{"items":0}"#,
            r#"{"items":[1,]}"#,
            "<p>",
        ] {
            let error = read(text.as_bytes(), 3).await.unwrap_err();
            assert!(error.message.starts_with("cannot parse"), "{text}: {error}");
        }
    }

    #[tokio::test]
    async fn a_list_may_be_larger_than_an_object_and_is_read_little_ahead() {
        const ITEM: usize = 100_000;
        const FRAME: usize = 16 << 10;
        let text = json!({ "items": vec!["x".repeat(ITEM); 50] }).to_string();
        let (received, mut items) = (Cell::new(0), 0);
        let frames = text.as_bytes().chunks(FRAME);
        let frames = frames.inspect(|frame| received.set(received.get() + frame.len()));
        let each = |_| {
            items += 1;
            assert!(received.get() <= (items + 1) * ITEM + 2 * FRAME);
        };
        read_frames(frames, each).await.unwrap();
        assert_eq!(items, 50);

        let text = json!({ "items": ["x".repeat(2 * MAX_OBJECT_BYTES)] }).to_string();
        let error = read(text.as_bytes(), FRAME).await.unwrap_err();
        assert_eq!(error.message, "an item of the list is over 4 MiB");
    }
}

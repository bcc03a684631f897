//! The answer of an API server whose queues are full.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use tokio::net::TcpStream;

use super::Shared;
use crate::lab::serve;

pub async fn answer(
    link: &Arc<Shared>,
    client: &mut TcpStream,
    retry_after: Duration,
) -> io::Result<()> {
    serve::https(&link.tls, client, |request| {
        refuse(link.clone(), request, retry_after)
    })
    .await
}

async fn refuse(
    link: Arc<Shared>,
    request: Request<Incoming>,
    retry_after: Duration,
) -> anyhow::Result<Response<Full<Bytes>>> {
    // A real server answers this before flow control.
    if request.method() == Method::OPTIONS && request.uri().path() == "*" {
        return Ok(Response::default());
    }
    // An unread body would cost the client its connection, which a real 429 does not.
    let _ = request.into_body().collect().await;
    link.throttled.fetch_add(1, Ordering::SeqCst);
    Ok(Response::builder()
        .status(StatusCode::TOO_MANY_REQUESTS)
        .header(RETRY_AFTER, retry_after.as_secs())
        .header(CONTENT_TYPE, "text/plain; charset=utf-8")
        .body("Too many requests, please try again later.\n".into())?)
}

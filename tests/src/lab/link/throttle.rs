//! The answer of an API server whose queues are full.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::Shared;

pub async fn answer(
    link: &Shared,
    client: &mut TcpStream,
    retry_after: Duration,
) -> io::Result<()> {
    let refuse = |request: Request<Incoming>| async move {
        // An unread body would cost the client its connection, which a real 429 does not.
        let _ = request.into_body().collect().await;
        link.throttled.fetch_add(1, Ordering::SeqCst);
        Response::builder()
            .status(StatusCode::TOO_MANY_REQUESTS)
            .header(RETRY_AFTER, retry_after.as_secs())
            .header(CONTENT_TYPE, "text/plain; charset=utf-8")
            .body(Full::new(Bytes::from(
                "Too many requests, please try again later.\n",
            )))
    };
    let session = TokioIo::new(link.tls.accept(client).await?);
    http1::Builder::new()
        .serve_connection(session, service_fn(refuse))
        .await
        .map_err(io::Error::other)
}

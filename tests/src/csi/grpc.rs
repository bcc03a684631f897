//! Unary gRPC calls on a Unix socket.

use std::convert::Infallible;
use std::future::ready;

use anyhow::{Context, Result};
use bytes::{BufMut, Bytes};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixListener;
use tokio::task::JoinSet;

/// Before each message: a byte that says whether it is compressed, and four for its length.
const PREFIX_LENGTH: usize = 5;

#[derive(Clone, Copy)]
enum Code {
    Ok = 0,
    Unimplemented = 12,
    Internal = 13,
}

pub trait Service: Clone + Send + Sync + 'static {
    /// Takes and returns an encoded message. `None` means that it has no such method.
    fn call(
        &self,
        method: &str,
        request: Bytes,
    ) -> impl Future<Output = Result<Option<Vec<u8>>>> + Send;
}

pub async fn serve(listener: UnixListener, service: impl Service) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        let service = service.clone();
        let answer = service_fn(move |request| answer(service.clone(), request));
        let server = http2::Builder::new(TokioExecutor::new());
        connections.spawn(server.serve_connection(TokioIo::new(client), answer));
        while connections.try_join_next().is_some() {}
    }
}

async fn answer(
    service: impl Service,
    request: Request<Incoming>,
) -> Result<Response<impl Body<Data = Bytes, Error = Infallible>>> {
    let (head, body) = request.into_parts();
    let mut body = body.collect().await?.to_bytes();
    body.get(..PREFIX_LENGTH).context("there is no message")?;
    let method = head.uri.path();

    let mut reply = Vec::new();
    let (code, complaint) = match service.call(method, body.split_off(PREFIX_LENGTH)).await {
        Ok(Some(message)) => {
            reply.put_u8(0);
            reply.put_u32(message.len().try_into()?);
            reply.extend(message);
            (Code::Ok, String::new())
        }
        Ok(None) => (Code::Unimplemented, method.into()),
        Err(error) => (Code::Internal, format!("{error:#}")),
    };
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from(code as u16));
    let one_line = complaint.escape_default().to_string();
    trailers.insert("grpc-message", one_line.try_into()?);
    let body = Full::from(reply).with_trailers(ready(Some(Ok(trailers))));
    let response = Response::builder().header(CONTENT_TYPE, "application/grpc");
    Ok(response.body(body)?)
}

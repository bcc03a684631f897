//! HTTPS for the lab's stand-in servers.

use std::io;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

/// Serves one connection, over HTTP/2 if the client offers it, as an API server does.
pub async fn https<F>(
    tls: &TlsAcceptor,
    client: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Incoming>) -> F,
) -> io::Result<()>
where
    F: Future<Output = anyhow::Result<Response<Full<Bytes>>>> + Send + 'static,
{
    let session = tls.accept(client).await?;
    let is_http2 = session.get_ref().1.alpn_protocol() == Some(b"h2");
    let (session, service) = (TokioIo::new(session), service_fn(answer));
    let served = if is_http2 {
        let server = http2::Builder::new(TokioExecutor::new());
        server.serve_connection(session, service).await
    } else {
        http1::Builder::new()
            .serve_connection(session, service)
            .await
    };
    served.map_err(io::Error::other)
}

//! GET without TLS, for the kubelet's health port and the agent's own status port.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use holdfast_common::text::clipped;
use holdfast_common::time::Span;
use http::{Response, Uri};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Client, Error};
use hyper_util::rt::TokioExecutor;

use crate::api::{describe, read_body};

#[derive(Clone)]
pub struct PlainHttp(Client<HttpConnector, Empty<Bytes>>);

impl Default for PlainHttp {
    fn default() -> Self {
        Self(Client::builder(TokioExecutor::new()).build_http())
    }
}

impl PlainHttp {
    /// The body of a 2xx reply.
    pub async fn get(&self, url: Uri, timeout: Duration) -> anyhow::Result<Bytes> {
        let exchange = async {
            let (head, body) = self
                .send(url)
                .await
                .map_err(|error| anyhow!(describe(&error)))?
                .into_parts();
            let body = read_body(body).await?;
            ensure!(
                head.status.is_success(),
                "{}: {}",
                head.status,
                clipped(String::from_utf8_lossy(&body).trim(), 200)
            );
            Ok(body)
        };
        tokio::time::timeout(timeout, exchange)
            .await
            .ok()
            .with_context(|| format!("no answer in {}", Span(timeout)))?
    }

    /// `127.0.0.1` stands for either loopback: with IPv6 first, k3s binds the kubelet's health port
    /// to `::1`. That is tried only if `127.0.0.1` refuses the connection.
    async fn send(&self, url: Uri) -> Result<Response<Incoming>, Error> {
        let first = self.0.get(url.clone()).await;
        if first.as_ref().is_err_and(Error::is_connect)
            && let Some(url) = on_ipv6_loopback(url)
        {
            let second = self.0.get(url).await;
            if !second.as_ref().is_err_and(Error::is_connect) {
                return second;
            }
        }
        first
    }
}

/// `None` unless the host is `127.0.0.1`.
fn on_ipv6_loopback(url: Uri) -> Option<Uri> {
    if url.host() != Some("127.0.0.1") {
        return None;
    }
    let port = url.port_u16().unwrap_or(80);
    let mut parts = url.into_parts();
    parts.authority = Some(format!("[::1]:{port}").parse().ok()?);
    Uri::from_parts(parts).ok()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::net::{Ipv4Addr, Ipv6Addr};

    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    /// One port on both loopbacks. `127.0.0.1` refuses connections until its socket listens.
    async fn both_loopbacks() -> (TcpSocket, TcpListener, Uri) {
        let ipv4 = TcpSocket::new_v4().unwrap();
        ipv4.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let address = ipv4.local_addr().unwrap();
        let ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, address.port())).await;
        let url = format!("http://{address}/healthz").parse().unwrap();
        (ipv4, ipv6.unwrap(), url)
    }

    /// Answers with `code`, and the path as the body.
    fn serve(listener: TcpListener, code: u16) {
        tokio::spawn(async move {
            let (stream, _) = listener.accept().await.unwrap();
            let answer = service_fn(async |request| {
                let reply = Response::builder().status(code);
                Ok::<_, Infallible>(reply.body(request.uri().to_string()).unwrap())
            });
            let _ = http1::Builder::new()
                .serve_connection(TokioIo::new(stream), answer)
                .await;
        });
    }

    async fn get(url: Uri) -> anyhow::Result<Bytes> {
        PlainHttp::default().get(url, Duration::from_secs(30)).await
    }

    #[tokio::test]
    async fn a_port_bound_only_to_the_ipv6_loopback_is_found() {
        let (_ipv4, ipv6, url) = both_loopbacks().await;
        serve(ipv6, 200);
        assert_eq!(get(url).await.unwrap(), "/healthz");
    }

    #[tokio::test]
    async fn a_failing_check_gets_no_second_opinion() {
        let (ipv4, ipv6, url) = both_loopbacks().await;
        serve(ipv4.listen(1).unwrap(), 500);
        serve(ipv6, 200);
        let error = get(url).await.unwrap_err().to_string();
        assert!(error.starts_with("500"), "{error}");
    }

    #[test]
    fn any_other_host_is_used_as_it_is() {
        for url in ["http://192.0.2.1:1/", "http://127.0.0.2:1/", "http://a/"] {
            assert_eq!(on_ipv6_loopback(Uri::from_static(url)), None);
        }
    }
}

//! GET without TLS, for the kubelet's health port and the agent's own status port.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use holdfast_common::text::clipped;
use holdfast_common::time::Span;
use http::Uri;
use http_body_util::Empty;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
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
                .0
                .get(url)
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
}

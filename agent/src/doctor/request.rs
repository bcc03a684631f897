//! How the checks call the API: on one path, with a timeout.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use holdfast_common::config::{Config, Endpoint};
use holdfast_common::time::Span;
use kube::Client;
use tokio::sync::watch;

use crate::api::{Connections, CredentialSource, routed_client};

/// For each request, so that the command also ends during an outage.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub fn client_on(path: &Endpoint, credentials: &CredentialSource, config: &Config) -> Client {
    let (_, config) = watch::channel(Arc::new(config.clone()));
    let (_, route) = watch::channel(path.clone());
    let connections = Connections::new(credentials.clone(), config, 1);
    routed_client(connections, route, "default")
}

pub async fn in_time<T, E: Into<anyhow::Error>>(
    call: impl Future<Output = Result<T, E>>,
) -> anyhow::Result<T> {
    let answer = tokio::time::timeout(REQUEST_TIMEOUT, call).await.ok();
    answer
        .with_context(|| format!("no answer in {}", Span(REQUEST_TIMEOUT)))?
        .map_err(Into::into)
}

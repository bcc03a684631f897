//! Puts a client together. kube's own has no request timeout, takes no X.509 v1 certificate, and
//! runs a credential plugin three times.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use holdfast_common::time::Span;
use http::header::AUTHORIZATION;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use kube::client::{AuthError, Body, ConfigExt};
use kube::{Client, Config};
use rustls::ClientConfig;
use tokio::time::{Instant, timeout_at};
use tower::{BoxError, ServiceBuilder};

use super::kubeconfig::Chosen;
use super::oidc::Oidc;
use super::plugin;
use super::transport::{Pool, pool};
use crate::api::tls;

pub(super) async fn build(chosen: Chosen, timeout: Option<Duration>) -> anyhow::Result<Client> {
    let mut config = chosen.config;
    let provider = (config.auth_info.auth_provider).take_if(|it| it.name == "oidc");
    let oidc = provider.map(|it| Arc::new(Oidc::new(it.config, chosen.user_entry)));
    if let Some(oidc) = &oidc {
        oidc.authorization().await?;
    }
    let exec = config.auth_info.exec.clone();
    let authorization = config.auth_layer().map_err(|error| match error {
        kube::Error::Auth(error) => anyhow!(plugin::explain(&error, exec.as_ref())),
        other => other.into(),
    })?;
    let tls = match &exec {
        Some(exec) if authorization.is_none() => {
            with_plugins_certificate(&config, exec.command.as_deref().unwrap_or_default())?
        }
        _ => tls::client_config(&config)?,
    };
    let pool = pool(&config, tls, chosen.proxy_url.as_deref())?;

    let service = ServiceBuilder::new()
        // The plugin runs again when its token expires.
        .map_err(
            move |error: BoxError| match error.downcast_ref::<AuthError>() {
                Some(error) => plugin::explain(error, exec.as_ref()).into(),
                None => error,
            },
        )
        .layer(config.base_uri_layer())
        .option_layer(authorization)
        .layer(config.extra_headers_layer()?)
        .service_fn(move |mut request: Request<Body>| {
            let (pool, oidc) = (pool.clone(), oidc.clone());
            async move {
                if let Some(oidc) = oidc {
                    let header = oidc.authorization().await;
                    let header = header.map_err(|error| format!("{error:#}"))?;
                    request.headers_mut().insert(AUTHORIZATION, header);
                }
                send(&pool, request, timeout).await
            }
        });
    Ok(Client::new(service, config.default_namespace))
}

fn with_plugins_certificate(config: &Config, command: &str) -> anyhow::Result<ClientConfig> {
    let tls = config.rustls_client_config();
    let tls = tls.map_err(|error| anyhow!("cannot use the certificate from {command}: {error}"))?;
    ensure!(
        tls.client_auth_cert_resolver.has_certs(),
        plugin::no_credentials(command)
    );
    Ok(tls)
}

/// `timeout` covers the whole reply, but of a watch only its start.
async fn send(
    pool: &Pool,
    request: Request<Body>,
    timeout: Option<Duration>,
) -> Result<Response<UnsyncBoxBody<Bytes, BoxError>>, BoxError> {
    let unlimited = |body: hyper::body::Incoming| body.map_err(BoxError::from).boxed_unsync();
    let Some(timeout) = timeout else {
        return Ok(pool.request(request).await?.map(unlimited));
    };
    let deadline = Instant::now() + timeout;
    let late =
        move |_| BoxError::from(format!("no reply in {} (--request-timeout)", Span(timeout)));
    let query = request.uri().query().unwrap_or_default();
    let is_watch = query.split('&').any(|pair| pair == "watch=true");
    let response = timeout_at(deadline, pool.request(request)).await;
    let response = response.map_err(late)??.map(unlimited);
    if is_watch {
        return Ok(response);
    }
    Ok(response.map(|body| {
        let frames = stream::try_unfold(body, move |mut body| async move {
            let frame = timeout_at(deadline, body.frame()).await.map_err(late)?;
            Ok(frame.transpose()?.map(|frame| (frame, body)))
        });
        UnsyncBoxBody::new(StreamBody::new(frames.fuse()))
    }))
}

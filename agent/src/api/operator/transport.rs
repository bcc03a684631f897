//! A pool of HTTP/1.1 connections to one server, direct or through a proxy.

use anyhow::Context;
use http::Uri;
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::Config;
use kube::client::Body;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt, service_fn};

use super::proxy;
use crate::api::reply::describe;

const SOCKS_PORT: u16 = 1080;

type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;
type Dialer = BoxCloneSyncService<Uri, Stream, BoxError>;
pub(super) type Pool = Client<TimeoutConnector<HttpsConnector<Dialer>>, Body>;

pub(super) fn pool(
    config: &Config,
    tls: ClientConfig,
    proxy_url: Option<&str>,
) -> anyhow::Result<Pool> {
    let proxy = proxy::choose(&config.cluster_url, proxy_url)?;
    let mut https = (HttpsConnectorBuilder::new().with_tls_config(tls.clone())).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().context("bad tls-server-name")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let dialer = Dialer::new(service_fn(move |server: Uri| {
        let (proxy, tls) = (proxy.clone(), tls.clone());
        async move {
            let dialed = dial(server.clone(), proxy.as_ref(), tls).await;
            dialed.map_err(|error| explain(&server, proxy.as_ref(), &error))
        }
    }));
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(dialer));
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    let mut builder = Client::builder(TokioExecutor::new());
    Ok(builder.pool_timer(TokioTimer::new()).build(connector))
}

async fn dial(
    server: Uri,
    proxy: Option<&Intercept>,
    tls: ClientConfig,
) -> Result<Stream, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(proxy) = proxy else {
        return Ok(Stream::Http(tcp.oneshot(server).await?));
    };
    let address = proxy.uri().clone();
    if matches!(address.scheme_str(), Some("http" | "https")) {
        // As in kubectl, an https:// proxy is checked against the cluster's CA.
        let https = HttpsConnectorBuilder::new().with_tls_config(tls);
        let mut tunnel = Tunnel::new(
            address,
            https.https_or_http().enable_http1().wrap_connector(tcp),
        );
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        return Ok(tunnel.oneshot(server).await?);
    }
    let (host, port) = (address.host().unwrap_or_default(), address.port_u16());
    let address = format!("socks5://{host}:{}", port.unwrap_or(SOCKS_PORT));
    let mut socks = SocksV5::new(address.parse()?, tcp);
    if let Some((user, password)) = proxy.raw_auth() {
        socks = socks.with_auth(user.into(), password.into());
    }
    Ok(Stream::Http(socks.oneshot(server).await?))
}

/// The result has no source, since only an error's innermost cause is shown.
fn explain(server: &Uri, proxy: Option<&Intercept>, error: &BoxError) -> BoxError {
    let name = |uri: &Uri| uri.authority().map(ToString::to_string).unwrap_or_default();
    let through = proxy.map(|proxy| format!(" through the proxy {}", name(proxy.uri())));
    let (server, through) = (name(server), through.unwrap_or_default());
    format!(
        "cannot connect to {server}{through}: {}",
        describe(&**error)
    )
    .into()
}

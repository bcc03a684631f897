//! A pool of connections for each path.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use holdfast_common::config::{Config, Endpoint};
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::Body;
use rustls::pki_types::ServerName;
use tokio::sync::watch;

use super::credentials::{CredentialSource, Credentials};

/// An API server closes an idle connection after 90 s. Closing first avoids the race with it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(80);
/// Keeps balancers and NAT from forgetting a quiet watch, and finds a peer that has vanished.
const TCP_KEEPALIVE: Duration = Duration::from_secs(60);

struct Pool {
    client: Client<HttpsConnector<HttpConnector>, Body>,
    tls: Arc<rustls::ClientConfig>,
    server_name: Option<String>,
}

/// HTTP/1.1, so that each request in flight has a connection of its own, and dropping the
/// request's future closes it.
pub struct Connections {
    credentials: CredentialSource,
    config: watch::Receiver<Arc<Config>>,
    most_idle_per_path: usize,
    pools: BTreeMap<Endpoint, Pool>,
}

impl Connections {
    pub fn new(
        credentials: CredentialSource,
        config: watch::Receiver<Arc<Config>>,
        most_idle_per_path: usize,
    ) -> Self {
        Self {
            credentials,
            config,
            most_idle_per_path,
            pools: BTreeMap::new(),
        }
    }

    /// Sends a request whose URI is only a path and query.
    pub fn send(
        &mut self,
        path: &Endpoint,
        request: Request<Body>,
    ) -> impl Future<Output = anyhow::Result<Response<Incoming>>> + use<> {
        let sent = self.start(path, request);
        async { Ok(sent?.await?) }
    }

    /// Closes the idle connections of the other paths, so that their next request dials anew.
    pub fn keep_only(&mut self, wanted: impl Fn(&Endpoint) -> bool) {
        self.pools.retain(|path, _| wanted(path));
    }

    fn start(
        &mut self,
        path: &Endpoint,
        mut request: Request<Body>,
    ) -> anyhow::Result<hyper_util::client::legacy::ResponseFuture> {
        let credentials = self.credentials.current();
        let (prefix, server_name) = if *path == credentials.seed {
            (
                credentials.seed_url.path().trim_end_matches('/'),
                credentials.seed_server_name.clone(),
            )
        } else {
            // A server's certificate need not list its address, but it lists the Service's name.
            (
                "",
                path.is_ip_address()
                    .then(|| self.config.borrow().api.tls_server_name.clone()),
            )
        };
        *request.uri_mut() = format!("https://{path}{prefix}{}", request.uri()).parse()?;
        let headers = request.headers_mut();
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("holdfast/", env!("CARGO_PKG_VERSION"))),
        );
        headers.extend(
            credentials
                .authorization
                .clone()
                .map(|token| (AUTHORIZATION, token)),
        );

        let is_current = |pool: &Pool| {
            Arc::ptr_eq(&pool.tls, &credentials.tls) && pool.server_name == server_name
        };
        if !self.pools.get(path).is_some_and(is_current) {
            self.pools
                .insert(path.clone(), self.new_pool(&credentials, server_name)?);
        }
        Ok(self.pools[path].client.request(request))
    }

    fn new_pool(
        &self,
        credentials: &Credentials,
        server_name: Option<String>,
    ) -> anyhow::Result<Pool> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        tcp.set_keepalive_interval(Some(TCP_KEEPALIVE / 6));
        let mut https = HttpsConnectorBuilder::new()
            .with_tls_config((*credentials.tls).clone())
            .https_only();
        if let Some(name) = server_name.clone() {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(
                ServerName::try_from(name)?,
            ));
        }
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(self.most_idle_per_path)
            .build(https.enable_http1().wrap_connector(tcp));
        Ok(Pool {
            client,
            tls: credentials.tls.clone(),
            server_name,
        })
    }
}

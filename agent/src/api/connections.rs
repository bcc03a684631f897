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
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use tokio::sync::watch;

use super::credentials::{CredentialSource, Credentials};

/// An API server closes an idle connection after 90 s. Closing first avoids the race with it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(80);
/// Keeps balancers and NAT from forgetting a quiet watch, and finds a peer that has vanished.
const TCP_KEEPALIVE: Duration = Duration::from_secs(60);
/// As many as rustls keeps for one server.
const TLS_TICKETS: usize = 8;

type Connector = HttpsConnector<HttpConnector>;

struct Pool {
    client: Client<Connector, Body>,
    connector: Connector,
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

    /// Closes the path's idle connections. Its next request dials anew, and resumes the TLS session.
    pub fn hang_up(&mut self, path: &Endpoint) {
        if let Some(pool) = self.pools.get_mut(path) {
            pool.client = client(&pool.connector, self.most_idle_per_path);
        }
    }

    /// Forgets the other paths, and closes their idle connections.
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
        // Resuming spares a struggling server its signature. A ticket works only where it was
        // issued, and rustls files tickets by the name that all servers share: so a store per path.
        let mut tls = (*credentials.tls).clone();
        tls.resumption = Resumption::in_memory_sessions(TLS_TICKETS);
        let mut https = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_only();
        if let Some(name) = server_name.clone() {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(
                ServerName::try_from(name)?,
            ));
        }
        let connector = https.enable_http1().wrap_connector(tcp);
        Ok(Pool {
            client: client(&connector, self.most_idle_per_path),
            connector,
            tls: credentials.tls.clone(),
            server_name,
        })
    }
}

fn client(connector: &Connector, most_idle: usize) -> Client<Connector, Body> {
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(most_idle)
        .build(connector.clone())
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use rcgen::{CertifiedKey, KeyPair};
    use rustls::crypto::CryptoProvider;
    use rustls::pki_types::PrivateKeyDer;
    use serde_json::json;
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::*;

    /// Tells each client what kind of handshake it made, and how many came before.
    async fn serve(identity: &CertifiedKey<KeyPair>, provider: &Arc<CryptoProvider>) -> Endpoint {
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let tls = rustls::ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key);
        let acceptor = TlsAcceptor::from(Arc::new(tls.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            for earlier in 0.. {
                let (stream, _) = listener.accept().await.unwrap();
                let stream = acceptor.accept(stream).await.unwrap();
                let kind = stream.get_ref().1.handshake_kind().unwrap();
                let tell = service_fn(move |_| async move {
                    let reply =
                        Response::builder().header("handshake", format!("{earlier} {kind:?}"));
                    Ok::<_, Infallible>(reply.body(String::new()).unwrap())
                });
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), tell));
            }
        });
        address.try_into().unwrap()
    }

    #[tokio::test]
    async fn each_path_resumes_its_own_tls_session_after_hanging_up() {
        let config = Config::default();
        let names = [config.api.tls_server_name.clone()];
        let identity = rcgen::generate_simple_self_signed(names).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let [ca, kubeconfig] = ["ca", "kubeconfig"].map(|name| directory.path().join(name));
        let cluster = json!({ "server": "https://127.0.0.1:1", "certificate-authority": ca });
        let content = json!({
            "clusters": [{ "name": "it", "cluster": cluster }],
            "contexts": [{ "name": "it", "context": { "cluster": "it" } }],
            "current-context": "it",
        });
        std::fs::write(&ca, identity.cert.pem()).unwrap();
        std::fs::write(&kubeconfig, content.to_string()).unwrap();
        let credentials = CredentialSource::load(Some(kubeconfig)).unwrap();
        let provider = credentials.current().tls.crypto_provider().clone();
        let mut connections = Connections::new(credentials, watch::channel(config.into()).1, 1);

        let paths = [
            serve(&identity, &provider).await,
            serve(&identity, &provider).await,
        ];
        for expected in ["0 Full", "1 Resumed", "2 Resumed"] {
            for path in &paths {
                let request = Request::get("/").body(Body::empty()).unwrap();
                let reply = connections.send(path, request).await.unwrap();
                assert_eq!(reply.headers()["handshake"], expected);
                connections.hang_up(path);
            }
        }
    }
}

//! Where a path leads: its socket, the name in its certificate, and its URLs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tower::ServiceExt;

use crate::api::{CredentialSource, describe};

/// Keeps balancers and NAT from forgetting a quiet watch, and finds a peer that has vanished.
const TCP_KEEPALIVE: Duration = Duration::from_secs(60);
/// As many as rustls keeps for one server.
const TLS_TICKETS: usize = 8;
const HOLDFAST: HeaderValue =
    HeaderValue::from_static(concat!("holdfast/", env!("CARGO_PKG_VERSION")));

pub type Socket = MaybeHttpsStream<TokioIo<TcpStream>>;

/// Resuming spares a struggling server its signature. A ticket works only where it was issued, and
/// rustls files tickets by the name that all servers share: so each path has a store of its own.
#[derive(Clone)]
pub struct PathTls {
    pub made_from: Arc<ClientConfig>,
    config: Arc<ClientConfig>,
}

impl PathTls {
    pub fn new(made_from: &Arc<ClientConfig>) -> Self {
        let mut config = ClientConfig::clone(made_from);
        config.resumption = Resumption::in_memory_sessions(TLS_TICKETS);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Self {
            made_from: made_from.clone(),
            config: Arc::new(config),
        }
    }
}

/// The far end of one connection.
pub struct Target {
    pub address: Uri,
    pub origin: Uri,
    pub base_url: String,
    /// The name to verify, if it is not the origin's host.
    pub server_name: Option<String>,
    pub tls: PathTls,
    pub credentials: CredentialSource,
    pub max_idle_sockets: usize,
}

impl Target {
    pub async fn connect(&self) -> anyhow::Result<Socket> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        tcp.set_keepalive_interval(Some(TCP_KEEPALIVE / 6));
        let host = self.server_name.as_deref().or(self.origin.host());
        let host = host.unwrap_or_default().trim_matches(['[', ']']);
        let name = FixedServerNameResolver::new(ServerName::try_from(host.to_owned())?);
        let https = HttpsConnector::new(tcp, self.tls.config.clone(), true, Arc::new(name));
        let socket = https.oneshot(self.address.clone()).await;
        let socket = socket.map_err(|error| anyhow!(describe(&*error)))?;
        if let MaybeHttpsStream::Https(tls) = &socket
            && let Some([certificate, ..]) = tls.inner().get_ref().1.peer_certificates()
        {
            self.credentials.server_presented(certificate);
        }
        Ok(socket)
    }

    /// Completes the URL, and adds the current token.
    pub fn prepare(&self, request: &mut Request<Body>) -> anyhow::Result<()> {
        *request.uri_mut() = format!("{}{}", self.base_url, request.uri()).parse()?;
        let token = self.credentials.current().authorization.clone();
        let headers = request.headers_mut();
        headers.insert(USER_AGENT, HOLDFAST);
        headers.extend(token.map(|token| (AUTHORIZATION, token)));
        Ok(())
    }

    /// An API server answers `OPTIONS *` ahead of authentication and flow control, without etcd.
    pub fn ping(&self) -> Request<Body> {
        let uri = http::uri::Builder::from(self.origin.clone()).path_and_query("*");
        let request = Request::options(uri.build().expect("`*` is a path"));
        let request = request.header(USER_AGENT, HOLDFAST).body(Body::empty());
        request.expect("its parts are valid")
    }

    /// Returns once the CA or the client certificate is no longer the one that it dials with.
    pub async fn outdated(&self) {
        self.credentials.replaced(&self.tls.made_from).await;
    }
}

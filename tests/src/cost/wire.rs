//! A bare HTTP/2 client, with which a benchmark decides on every handshake and stream.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::client::Resumption;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, HandshakeKind, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// What an HTTP/2 client says first: the fixed greeting, and a SETTINGS frame with no entries.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const FRAME_HEADER_BYTES: usize = 9;

pub struct Dialler {
    server: SocketAddr,
    config: Arc<ClientConfig>,
}

pub struct Connection {
    server: SocketAddr,
    sender: SendRequest<Full<Bytes>>,
    token: Option<String>,
}

impl Dialler {
    pub fn new(server: SocketAddr, ca_pem: &str, resumption: Resumption) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca_pem.as_bytes())?)?;
        #[expect(deprecated, reason = "the agent's handshakes use ring too")]
        let provider = rustls::crypto::ring::default_provider();
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".into()];
        config.resumption = resumption;
        let config = Arc::new(config);
        Ok(Self { server, config })
    }

    /// Opens a connection as far as the server's first frame, and closes it.
    pub async fn handshake(&self) -> Result<Option<HandshakeKind>> {
        let mut stream = self.tls().await?;
        stream.write_all(PREFACE).await?;
        stream.read_exact(&mut [0; FRAME_HEADER_BYTES]).await?;
        stream.shutdown().await?;
        // The server closes once it has done all its work for this connection.
        let _ = stream.read_to_end(&mut Vec::new()).await;
        Ok(stream.get_ref().1.handshake_kind())
    }

    /// Sends a ClientHello and nothing more, as a client does that gave up on a frozen server.
    pub async fn abandon_handshake(&self) -> Result<()> {
        let mut hello = Vec::new();
        ClientConnection::new(self.config.clone(), self.server.ip().into())?
            .write_tls(&mut hello)?;
        let mut stream = TcpStream::connect(self.server).await?;
        stream.write_all(&hello).await?;
        stream.shutdown().await?;
        let answered = stream.read_to_end(&mut Vec::new()).await?;
        ensure!(answered > 0, "the server ignored the ClientHello");
        Ok(())
    }

    pub async fn connect(&self, token: Option<&str>) -> Result<Connection> {
        let stream = TokioIo::new(self.tls().await?);
        let (sender, driver) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(driver);
        Ok(Connection {
            server: self.server,
            sender,
            token: token.map(String::from),
        })
    }

    async fn tls(&self) -> Result<TlsStream<TcpStream>> {
        let stream = TcpStream::connect(self.server).await?;
        stream.set_nodelay(true)?;
        let connector = TlsConnector::from(self.config.clone());
        Ok(connector.connect(self.server.ip().into(), stream).await?)
    }
}

impl Connection {
    /// Returns at the head of the reply. A body is sent as a merge patch.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<Response<Incoming>> {
        let uri = Uri::builder()
            .scheme("https")
            .authority(self.server.to_string())
            .path_and_query(path)
            .build()?;
        let mut request = Request::builder().method(method).uri(uri);
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        if !body.is_empty() {
            request = request.header(CONTENT_TYPE, "application/merge-patch+json");
        }
        let request = request.body(body.into())?;
        Ok(self.sender.clone().send_request(request).await?)
    }

    /// Reads the whole reply, which must be a success.
    pub async fn call(&self, method: Method, path: &str, body: String) -> Result<Response<Bytes>> {
        let (head, body) = self.send(method, path, body).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "{path}: {} {body:?}", head.status);
        Ok(Response::from_parts(head, body))
    }
}

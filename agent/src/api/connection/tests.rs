use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use holdfast_common::config::{Config, Endpoint};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::Body;
use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::executor::CLOSED;
use super::{Connection, Dialer};
use crate::api::{Connections, CredentialSource, read_body};

const SERVICE: &str = "kubernetes.default.svc";
const SEED: &str = "seed.test:6443";
const PATIENCE: Duration = Duration::from_secs(20);
/// For showing that something does not happen.
const A_WHILE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
enum Speaks {
    Http2,
    Http1,
    /// It agrees on HTTP/2, and sends no frame.
    Nothing,
}

/// A CA that is also each server's certificate, and a kubeconfig that trusts it.
struct Site {
    identity: CertifiedKey<KeyPair>,
    credentials: CredentialSource,
    directory: TempDir,
}

struct Server {
    path: Endpoint,
    /// Such as "0: GET /a". It starts with the number of the socket.
    log: mpsc::UnboundedReceiver<String>,
    is_listening: Arc<AtomicBool>,
}

impl Site {
    fn new() -> Self {
        let names = [SERVICE, "seed.test", "named.test"].map(String::from);
        let identity = rcgen::generate_simple_self_signed(names).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let [ca, kubeconfig] = ["ca", "kubeconfig"].map(|name| directory.path().join(name));
        let cluster =
            json!({ "server": format!("https://{SEED}/prefix"), "certificate-authority": ca });
        let content = json!({
            "clusters": [{ "name": "it", "cluster": cluster }],
            "users": [{ "name": "it", "user": { "token": "token" } }],
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
            "current-context": "it",
        });
        std::fs::write(&ca, identity.cert.pem()).unwrap();
        std::fs::write(&kubeconfig, content.to_string()).unwrap();
        Self {
            identity,
            credentials: CredentialSource::load(Some(kubeconfig)).unwrap(),
            directory,
        }
    }

    fn dial(&self, path: &Endpoint, name: Option<&str>) -> Connection {
        let name = name.map(|name| Endpoint::try_from(name.to_owned()).unwrap());
        let config = watch::channel(Config::default().into()).1;
        Dialer::new(self.credentials.clone(), config, 1).dial(path, name.as_ref())
    }

    fn connections(&self) -> Connections {
        let config = watch::channel(Config::default().into()).1;
        Connections::new(self.credentials.clone(), config, 1)
    }

    async fn serve(&self, speaks: Speaks) -> Server {
        let key = PrivateKeyDer::Pkcs8(self.identity.signing_key.serialize_der().into());
        let provider = self.credentials.current().tls.crypto_provider().clone();
        let mut tls = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![self.identity.cert.der().clone()], key)
            .unwrap();
        tls.alpn_protocols = Vec::from_iter((speaks != Speaks::Http1).then(|| b"h2".into()));
        let acceptor = TlsAcceptor::from(Arc::new(tls));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (write_log, log) = mpsc::unbounded_channel();
        let is_listening = Arc::new(AtomicBool::new(true));
        let server = Server {
            path: listener.local_addr().unwrap().into(),
            log,
            is_listening: is_listening.clone(),
        };
        tokio::spawn(async move {
            for number in 0.. {
                let (socket, _) = listener.accept().await.unwrap();
                if is_listening.load(Ordering::Relaxed)
                    && let Ok(socket) = acceptor.accept(socket).await
                {
                    tokio::spawn(answer(socket, speaks, Log(number, write_log.clone())));
                }
            }
        });
        server
    }
}

impl Server {
    async fn logs(&mut self, expected: &[&str]) {
        for expected in expected {
            let line = timeout(PATIENCE, self.log.recv()).await.unwrap();
            assert_eq!(line.unwrap(), *expected);
        }
    }
}

#[derive(Clone)]
struct Log(u32, mpsc::UnboundedSender<String>);

impl Log {
    fn write(&self, line: &str) {
        let _ = self.1.send(format!("{}: {line}", self.0));
    }
}

/// Logs when the server gives up the request that holds it.
struct Abandoned(Log);

impl Drop for Abandoned {
    fn drop(&mut self) {
        self.0.write("abandoned");
    }
}

/// `/hang` gets no reply, `/watch` and `/flood` get one without end, and `/goaway` gets a GOAWAY.
async fn answer(socket: TlsStream<TcpStream>, speaks: Speaks, log: Log) {
    let tls = socket.get_ref().1;
    let handshake = format!("{:?}", tls.handshake_kind().unwrap());
    let server_name = tls.server_name().unwrap().to_owned();
    let go_away = Arc::new(Notify::new());
    let (request_log, asked_to_go) = (log.clone(), go_away.clone());
    let service = service_fn(move |request: Request<Incoming>| {
        let (log, go_away) = (request_log.clone(), asked_to_go.clone());
        let response = Response::builder()
            .header("handshake", &handshake)
            .header("server-name", &server_name)
            .header("url", request.uri().to_string());
        async move {
            let (method, path) = (request.method(), request.uri().path());
            let has_token = request.headers().contains_key("authorization");
            let anonymous = if has_token { "" } else { " anonymously" };
            log.write(&format!("{method} {path}{anonymous}"));
            let data = stream::iter([Bytes::from("data")]);
            let body = match path {
                "/hang" => {
                    let _abandoned = Abandoned(log);
                    std::future::pending().await
                }
                "/watch" => data.chain(stream::pending()).boxed(),
                "/flood" => stream::repeat(Bytes::from(vec![0; 16 << 10])).boxed(),
                "/goaway" => {
                    go_away.notify_one();
                    tokio::task::yield_now().await;
                    data.boxed()
                }
                _ => data.boxed(),
            };
            let frames = body.map(|data| Ok::<_, Infallible>(Frame::data(data)));
            response.body(StreamBody::new(frames))
        }
    });
    let socket = TokioIo::new(socket);
    let _ = match speaks {
        Speaks::Http2 => {
            let builder = conn::http2::Builder::new(TokioExecutor::new());
            let mut serving = Box::pin(builder.serve_connection(socket, service));
            tokio::select! {
                ended = &mut serving => ended,
                () = go_away.notified() => {
                    serving.as_mut().graceful_shutdown();
                    serving.await
                }
            }
        }
        Speaks::Http1 => {
            let builder = conn::http1::Builder::new();
            builder.serve_connection(socket, service).await
        }
        Speaks::Nothing => std::future::pending().await,
    };
    log.write("closed");
}

fn get(path: &str) -> Request<Body> {
    Request::get(path).body(Body::empty()).unwrap()
}

async fn fetch(connection: &Connection, path: &str) -> Bytes {
    let fetch = async { read_body(connection.send(get(path)).await?.into_body()).await };
    timeout(PATIENCE, fetch).await.unwrap().unwrap()
}

async fn open_watch(connection: &Connection) -> Incoming {
    let mut body = connection.send(get("/watch")).await.unwrap().into_body();
    body.frame().await.unwrap().unwrap();
    body
}

#[tokio::test]
async fn a_cancelled_request_costs_a_stream_and_a_ping_carries_no_token() {
    let site = Site::new();
    let mut server = site.serve(Speaks::Http2).await;
    let connection = site.dial(&server.path, None);
    let _watch = open_watch(&connection).await;
    let hanging = tokio::spawn(connection.send(get("/hang")));
    server.logs(&["0: GET /watch", "0: GET /hang"]).await;
    hanging.abort();
    server.logs(&["0: abandoned"]).await;
    assert!(connection.ping().await);
    server.logs(&["0: OPTIONS * anonymously"]).await;
}

#[tokio::test]
async fn it_is_not_open_before_the_servers_first_frame() {
    let site = Site::new();
    let connection = site.dial(&site.serve(Speaks::Nothing).await.path, None);
    assert!(timeout(A_WHILE, connection.opened()).await.is_err());
    connection.close();
    assert!(!connection.opened().await);
}

#[tokio::test]
async fn closing_ends_every_request_and_watch() {
    for speaks in [Speaks::Http2, Speaks::Http1] {
        let site = Site::new();
        let mut server = site.serve(speaks).await;
        let connection = site.dial(&server.path, None);
        let mut watch = open_watch(&connection).await;
        let hanging = tokio::spawn(connection.send(get("/hang")));
        let socket = u8::from(speaks == Speaks::Http1);
        let expected = ["0: GET /watch", &format!("{socket}: GET /hang")];
        server.logs(&expected).await;

        connection.close();
        assert_eq!(hanging.await.unwrap().unwrap_err().to_string(), CLOSED);
        assert!(watch.frame().await.unwrap().is_err());
        assert!(!connection.ping().await);
    }
}

#[tokio::test]
async fn a_goaway_ends_it_despite_a_watch_but_after_the_reply_that_came_with_it() {
    let site = Site::new();
    let connection = site.dial(&site.serve(Speaks::Http2).await.path, None);
    let _watch = open_watch(&connection).await;
    assert_eq!(fetch(&connection, "/goaway").await, "data");
    let why = timeout(PATIENCE, connection.ended()).await.unwrap();
    assert_eq!(why, "the server closed the connection");
}

#[tokio::test]
async fn responses_that_nobody_reads_hold_up_no_other() {
    let site = Site::new();
    let connection = site.dial(&site.serve(Speaks::Http2).await.path, None);
    let floods = (0..64).map(|_| connection.send(get("/flood")));
    let _unread = futures::future::try_join_all(floods).await.unwrap();
    // More than their windows hold, so that they fill up meanwhile.
    let mut read = connection.send(get("/flood")).await.unwrap().into_body();
    for _ in 0..64 {
        let frame = timeout(PATIENCE, read.frame()).await.unwrap();
        assert!(frame.unwrap().unwrap().is_data());
    }
    assert_eq!(fetch(&connection, "/").await, "data");
}

#[tokio::test]
async fn an_address_of_a_name_is_verified_and_called_by_that_name() {
    let site = Site::new();
    let path = site.serve(Speaks::Http2).await.path;
    for (name, server_name, url) in [
        (None, SERVICE, &*format!("https://{path}/a")),
        (Some("named.test:1"), "named.test", "https://named.test:1/a"),
        (Some(SEED), "seed.test", "https://seed.test:6443/prefix/a"),
    ] {
        let response = site.dial(&path, name).send(get("/a")).await.unwrap();
        assert_eq!(response.headers()["server-name"], server_name);
        assert_eq!(response.headers()["url"], url);
    }
    let why = site.dial(&path, Some("other.test:1")).ended().await;
    assert!(why.contains("not valid for name"), "{why}");
}

#[tokio::test]
async fn a_rotated_ca_ends_it() {
    let site = Site::new();
    let connection = site.dial(&site.serve(Speaks::Http2).await.path, None);
    assert!(connection.opened().await);
    let both = site.identity.cert.pem() + &Site::new().identity.cert.pem();
    std::fs::write(site.directory.path().join("ca"), both).unwrap();
    tokio::spawn(site.credentials.clone().follow());
    let why = timeout(PATIENCE, connection.ended()).await.unwrap();
    assert_eq!(why, "the CA or the client certificate has changed");
}

#[tokio::test]
async fn with_http1_sockets_are_reused_and_it_ends_when_no_more_can_be_dialled() {
    let site = Site::new();
    let mut server = site.serve(Speaks::Http1).await;
    let connection = site.dial(&server.path, None);
    assert!(connection.ping().await);
    fetch(&connection, "/a").await;
    tokio::time::sleep(A_WHILE).await;
    let _watch = open_watch(&connection).await;
    let hanging = tokio::spawn(connection.send(get("/hang")));
    let expected = ["0: GET /a", "0: GET /watch", "1: GET /hang"];
    server.logs(&expected).await;
    hanging.abort();
    server.logs(&["1: abandoned", "1: closed"]).await;
    assert_eq!(connection.ended().now_or_never(), None);

    server.is_listening.store(false, Ordering::Relaxed);
    assert!(connection.send(get("/b")).await.is_err());
    timeout(PATIENCE, connection.ended()).await.unwrap();
    server.logs(&["0: closed"]).await;
}

#[tokio::test]
async fn hanging_up_lets_a_watch_finish() {
    for speaks in [Speaks::Http2, Speaks::Http1] {
        let site = Site::new();
        let (mut server, mut connections) = (site.serve(speaks).await, site.connections());
        let response = connections.send(&server.path, get("/watch")).await;
        let mut watch = response.unwrap().into_body();
        watch.frame().await.unwrap().unwrap();
        connections.hang_up(&server.path);
        assert!(timeout(A_WHILE, watch.frame()).await.is_err());
        drop(watch);
        server.logs(&["0: GET /watch", "0: closed"]).await;
    }
}

#[tokio::test]
async fn each_path_resumes_its_own_tls_session_after_hanging_up() {
    let site = Site::new();
    let mut connections = site.connections();
    let servers = [
        site.serve(Speaks::Http2).await,
        site.serve(Speaks::Http1).await,
    ];
    for expected in ["Full", "Resumed", "Resumed"] {
        for Server { path, .. } in &servers {
            let reply = connections.send(path, get("/")).await.unwrap();
            assert_eq!(reply.headers()["handshake"], expected);
            connections.hang_up(path);
        }
    }
}

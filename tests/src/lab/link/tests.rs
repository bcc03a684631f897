use std::io::ErrorKind;
use std::time::Instant;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::*;
use crate::lab::pki::Authority;
use crate::lab::wait_until;

/// Long enough for loopback to have delivered whatever it was going to.
const MOMENT: Duration = Duration::from_millis(150);

/// A link, and the server behind it. Its host address is its own, so that no other test can take
/// its port while it refuses.
struct Rig {
    link: Link,
    server: TcpListener,
    ca: Authority,
}

impl Rig {
    fn new() -> Self {
        let ip = [127, 78, fastrand::u8(..), fastrand::u8(1..255)];
        let server = listen((ip, 0).into()).unwrap();
        let ca = Authority::new("test").unwrap();
        let tls = ca
            .server(vec!["localhost".into()])
            .unwrap()
            .acceptor()
            .unwrap();
        let link = Link::open((ip, 0).into(), vec![server.local_addr().unwrap()], tls).unwrap();
        Self { link, server, ca }
    }

    async fn dial(&self) -> std::io::Result<TcpStream> {
        TcpStream::connect(self.link.address()).await
    }

    /// Both ends of a new connection.
    async fn connect(&self) -> (TcpStream, TcpStream) {
        (
            self.dial().await.unwrap(),
            self.server.accept().await.unwrap().0,
        )
    }
}

async fn assert_carries(from: &mut TcpStream, to: &mut TcpStream) {
    from.write_u8(7).await.unwrap();
    assert_eq!(to.read_u8().await.unwrap(), 7);
}

async fn assert_holds(from: &mut TcpStream, to: &mut TcpStream) {
    from.write_u8(9).await.unwrap();
    assert!(timeout(MOMENT, to.read_u8()).await.is_err());
}

async fn assert_reset(end: &mut TcpStream) {
    assert_eq!(
        end.read_u8().await.unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
}

#[tokio::test]
async fn a_stall_holds_old_and_new_connections_until_restored() {
    let rig = Rig::new();
    let (mut old_client, mut old_server) = rig.connect().await;
    rig.link.stall();
    let (mut new_client, mut new_server) = rig.connect().await;
    assert_holds(&mut old_server, &mut old_client).await;
    assert_holds(&mut new_client, &mut new_server).await;

    rig.link.restore();
    assert_eq!(old_client.read_u8().await.unwrap(), 9);
    assert_eq!(new_server.read_u8().await.unwrap(), 9);
    assert_eq!(
        (rig.link.connections(), rig.link.open_connections()),
        (2, 2)
    );
}

#[tokio::test]
async fn held_bytes_arrive_after_their_sender_has_gone() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    rig.link.stall();
    assert_holds(&mut client, &mut server).await;
    drop(client);
    let counted = async || rig.link.open_connections() == 0;
    wait_until("the close to be counted", Duration::from_secs(10), counted)
        .await
        .unwrap();
    assert!(
        timeout(MOMENT, server.read_u8()).await.is_err(),
        "the close got through"
    );

    rig.link.restore();
    let mut received = Vec::new();
    server.read_to_end(&mut received).await.unwrap();
    assert_eq!(received, [9]);
}

#[tokio::test]
async fn silencing_spares_new_connections() {
    let rig = Rig::new();
    let (mut old_client, mut old_server) = rig.connect().await;
    rig.link.silence_open_connections();
    let (mut new_client, mut new_server) = rig.connect().await;
    assert_holds(&mut old_client, &mut old_server).await;
    assert_carries(&mut new_client, &mut new_server).await;
}

#[tokio::test]
async fn stalling_new_connections_spares_open_ones() {
    let rig = Rig::new();
    let (mut old_client, mut old_server) = rig.connect().await;
    rig.link.stall_new_connections();
    let (mut new_client, mut new_server) = rig.connect().await;
    assert_holds(&mut new_client, &mut new_server).await;
    assert_carries(&mut old_client, &mut old_server).await;
}

#[tokio::test]
async fn severing_resets_both_ends_and_spares_new_connections() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    assert_carries(&mut client, &mut server).await;
    rig.link.sever();
    assert_reset(&mut client).await;
    assert_reset(&mut server).await;
    let (mut client, mut server) = rig.connect().await;
    assert_carries(&mut client, &mut server).await;
}

#[tokio::test]
async fn refusing_closes_the_port_until_restored() {
    let rig = Rig::new();
    let (mut client, _server) = rig.connect().await;
    rig.link.refuse();
    assert_reset(&mut client).await;
    // A child that another test is starting holds a copy of the socket until its `exec`.
    sleep(MOMENT).await;
    assert_eq!(
        rig.dial().await.unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );

    rig.link.restore();
    let (mut client, mut server) = rig.connect().await;
    assert_carries(&mut client, &mut server).await;
}

#[tokio::test]
async fn a_delay_applies_in_each_direction() {
    let rig = Rig::new();
    let (mut client, mut server) = rig.connect().await;
    rig.link.delay(MOMENT);
    let start = Instant::now();
    assert_carries(&mut client, &mut server).await;
    assert_carries(&mut server, &mut client).await;
    assert!(start.elapsed() >= 2 * MOMENT);
}

#[tokio::test]
async fn throttling_answers_429_over_verified_tls() {
    let rig = Rig::new();
    rig.link.throttle(Duration::from_secs(3));
    let mut config = kube::Config::new(rig.link.url().parse().unwrap());
    config.root_cert = Some(vec![
        CertificateDer::from_pem_slice(rig.ca.pem().as_bytes())
            .unwrap()
            .to_vec(),
    ]);
    config.tls_server_name = Some("localhost".into());
    config.default_retry = false;
    let request = http::Request::patch("/lease")
        .body(b"{}".to_vec().into())
        .unwrap();
    let reply = kube::Client::try_from(config)
        .unwrap()
        .send(request)
        .await
        .unwrap();
    assert_eq!(reply.status(), 429);
    assert_eq!(reply.headers()["retry-after"], "3");
    assert_eq!(rig.link.throttled_requests(), 1);

    rig.link.restore();
    let (mut client, mut server) = rig.connect().await;
    assert_carries(&mut client, &mut server).await;
}

#[tokio::test]
async fn a_balancer_takes_turns_and_keeps_connections_to_a_dropped_target() {
    let rig = Rig::new();
    let other = listen((rig.link.address().ip(), 0).into()).unwrap();
    rig.link.add_target(other.local_addr().unwrap());
    let _first = rig.connect().await;
    let mut client = rig.dial().await.unwrap();
    let (mut server, _) = other.accept().await.unwrap();

    rig.link.drop_target(other.local_addr().unwrap());
    let _later = (rig.connect().await, rig.connect().await);
    assert_carries(&mut client, &mut server).await;
}

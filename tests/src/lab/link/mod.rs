//! A TCP relay that fails in the ways that networks, balancers and servers do.

mod relay;
#[cfg(test)]
mod tests;
mod throttle;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

/// A handle to a relay. With several targets it is a balancer, and takes them in turn.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    address: SocketAddr,
    /// Answers in the server's place while the link throttles.
    tls: TlsAcceptor,
    faults: watch::Sender<Faults>,
    targets: Mutex<Vec<SocketAddr>>,
    listening: Mutex<Option<Listening>>,
    accepted: AtomicU64,
    open: AtomicU64,
    throttled: AtomicU64,
}

struct Listening {
    listener: TcpListener,
    acceptor: JoinHandle<()>,
}

/// Connections are numbered as they come, so "those open now" is "those below a number".
#[derive(Clone, Copy, Default)]
struct Faults {
    silent_below: u64,
    silent_from: Option<u64>,
    severed_below: u64,
    latency: Duration,
    retry_after: Option<Duration>,
}

impl Link {
    pub(super) fn open(
        address: SocketAddr,
        targets: Vec<SocketAddr>,
        tls: TlsAcceptor,
    ) -> Result<Self> {
        let listener = listen(address)?;
        let link = Self(Arc::new(Shared {
            address: listener.local_addr()?,
            tls,
            faults: watch::Sender::default(),
            targets: Mutex::new(targets),
            listening: Mutex::default(),
            accepted: AtomicU64::default(),
            open: AtomicU64::default(),
            throttled: AtomicU64::default(),
        }));
        link.accept_from(|| listener);
        Ok(link)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    /// Holds all bytes, of open and new connections alike, and resets nothing.
    pub fn stall(&self) {
        self.0
            .faults
            .send_modify(|faults| faults.silent_below = u64::MAX);
    }

    /// Stalls the connections that are open now. New ones work.
    pub fn silence_open_connections(&self) {
        self.0
            .faults
            .send_modify(|faults| faults.silent_below = self.connections());
    }

    /// Stalls the connections that come from now on. Open ones work.
    pub fn stall_new_connections(&self) {
        self.0
            .faults
            .send_modify(|faults| faults.silent_from = Some(self.connections()));
    }

    /// Resets the connections that are open now. New ones work.
    pub fn sever(&self) {
        self.0
            .faults
            .send_modify(|faults| faults.severed_below = self.connections());
    }

    /// Resets open connections and closes the port, as a dead server does.
    pub fn refuse(&self) {
        if let Some(listening) = self.0.listening.lock().unwrap().take() {
            listening.acceptor.abort();
        }
        self.sever();
    }

    /// Answers all but `OPTIONS *` with 429 and `Retry-After`, under a certificate of the first CA.
    /// Open connections are reset, since their TLS sessions are with the real server.
    pub fn throttle(&self, retry_after: Duration) {
        self.0
            .faults
            .send_modify(|faults| faults.retry_after = Some(retry_after));
        self.sever();
    }

    /// Delays bytes by `latency` in each direction.
    pub fn delay(&self, latency: Duration) {
        self.0.faults.send_modify(|faults| faults.latency = latency);
    }

    /// Ends every fault. Held bytes are delivered, even those whose sender has given up.
    pub fn restore(&self) {
        self.0.faults.send_modify(|faults| {
            *faults = Faults {
                severed_below: faults.severed_below,
                ..Faults::default()
            };
        });
        self.accept_from(|| listen(self.address()).expect("nothing else takes a link's address"));
    }

    pub fn add_target(&self, target: SocketAddr) {
        let mut targets = self.0.targets.lock().unwrap();
        if !targets.contains(&target) {
            targets.push(target);
        }
    }

    /// Sends no new connection to `target`. Open ones stay, as they do on most balancers.
    pub fn drop_target(&self, target: SocketAddr) {
        self.0
            .targets
            .lock()
            .unwrap()
            .retain(|kept| *kept != target);
    }

    /// How many connections it has ever accepted.
    pub fn connections(&self) -> u64 {
        self.0.accepted.load(Ordering::SeqCst)
    }

    /// How many connections neither end has closed.
    pub fn open_connections(&self) -> u64 {
        self.0.open.load(Ordering::SeqCst)
    }

    /// How many requests it has answered with 429.
    pub fn throttled_requests(&self) -> u64 {
        self.0.throttled.load(Ordering::SeqCst)
    }

    fn accept_from(&self, listener: impl FnOnce() -> TcpListener) {
        self.0
            .listening
            .lock()
            .unwrap()
            .get_or_insert_with(|| Listening {
                listener: listener(),
                acceptor: tokio::spawn(accept(self.0.clone())),
            });
    }
}

/// Borrows the listener for each poll, so that `refuse` has closed the port when it returns.
async fn accept(link: Arc<Shared>) {
    loop {
        let (client, number) = poll_fn(|context| match &*link.listening.lock().unwrap() {
            Some(listening) => listening.listener.poll_accept(context).map(|accepted| {
                let (client, _) = accepted.expect("a link can accept connections");
                (client, link.accepted.fetch_add(1, Ordering::SeqCst))
            }),
            None => Poll::Pending,
        })
        .await;
        tokio::spawn(relay::serve(link.clone(), client, number));
    }
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket
        .bind(address)
        .with_context(|| format!("cannot listen on {address}"))?;
    Ok(socket.listen(4096)?)
}

//! Runs the heartbeat on a thread of its own.
//!
//! That thread touches no file and writes no log line, so nothing but an API server or the kubelet
//! can keep it waiting. It also runs every connection, and other threads send their calls on those.

mod client;
mod driver;
mod jobs;
pub mod lease_api;
mod notices;
mod outage_events;

use std::sync::Arc;
use std::time::Duration;

use holdfast_common::config::Config;
use holdfast_common::heartbeat::{Event, Heartbeat, Memory, Notice};
use holdfast_common::time::BootId;
use tokio::sync::{Semaphore, mpsc, watch};

use self::client::{MAX_CALLS, SharedRoute};
use self::driver::{Driver, Message, Outlets};
use self::jobs::{Jobs, WantedRuns};
pub use self::notices::pass_on_notices;
use crate::api::{CredentialSource, Dialer, Route};
use crate::store::{Record, Store};
use crate::{clock, reconnect};

/// Longer than any hitch on a busy node, and far shorter than the grace period.
const STUCK_AFTER: Duration = Duration::from_secs(10);
/// With HTTP/1.1, enough that a drain's parallel calls do not each cost a handshake.
const MAX_IDLE_SOCKETS: usize = 4;

impl Record for Memory {
    const KEY: &'static str = "heartbeat";
    const VERSION: u32 = 1;
}

#[derive(Clone)]
pub struct Handle {
    inbox: mpsc::UnboundedSender<Message>,
    published: watch::Receiver<Arc<Heartbeat>>,
    memory: watch::Receiver<Option<Memory>>,
    wanted_runs: Arc<WantedRuns>,
    shared_route: watch::Receiver<Option<SharedRoute>>,
    calls: Arc<Semaphore>,
    pub(crate) reconnect_orders: watch::Receiver<Option<reconnect::Order>>,
    pub route: Route,
}

pub fn start(
    node_name: &str,
    boot_id: BootId,
    credentials: CredentialSource,
    mut config: watch::Receiver<Arc<Config>>,
) -> anyhow::Result<(Handle, mpsc::Receiver<Notice>)> {
    let seed = credentials.current().seed.clone();
    let machine = Heartbeat::new(
        &config.borrow_and_update(),
        seed.clone(),
        boot_id,
        fastrand::u64(..),
        clock::uptime(),
    );
    let (inbox, messages) = mpsc::unbounded_channel();
    let (notices, notice_queue) = mpsc::channel(64);
    let outlets = Outlets {
        published: watch::Sender::new(Arc::new(machine.clone())),
        memory: watch::Sender::new(None),
        route: watch::Sender::new(None),
        route_path: watch::Sender::new(seed),
        notices,
        jobs: Jobs::new(),
        reconnect: watch::Sender::new(None),
    };
    let handle = Handle {
        inbox,
        published: outlets.published.subscribe(),
        memory: outlets.memory.subscribe(),
        wanted_runs: Arc::new(outlets.jobs.subscribe()),
        shared_route: outlets.route.subscribe(),
        calls: Arc::new(Semaphore::new(MAX_CALLS)),
        reconnect_orders: outlets.reconnect.subscribe(),
        route: outlets.route_path.subscribe(),
    };
    let dialer = Dialer::new(credentials, config.clone(), MAX_IDLE_SOCKETS);
    let driver = Driver::new(machine, node_name.to_owned(), dialer, config, outlets);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    std::thread::Builder::new()
        .name("heartbeat".into())
        .spawn(move || runtime.block_on(driver.run(messages)))?;
    Ok((handle, notice_queue))
}

impl Handle {
    pub fn tell(&self, event: Event) {
        // `ended` reports a heartbeat that has gone.
        let _ = self.inbox.send(Message::Event(event));
    }

    /// A copy of the state machine as of its last step.
    pub fn snapshot(&self) -> Arc<Heartbeat> {
        self.published.borrow().clone()
    }

    /// How long the fleet needs for one request each, at `per_second` in all.
    pub fn fleet_spread(&self, per_second: u32) -> Duration {
        Duration::from_secs(self.snapshot().cluster().nodes.unwrap_or_default().into()) / per_second
    }

    pub fn is_stuck(&self) -> bool {
        self.snapshot()
            .next_wake()
            .is_some_and(|wake| clock::uptime().since(wake) > STUCK_AFTER)
    }

    /// Returns only if the heartbeat's thread has panicked.
    pub async fn ended(&self) {
        self.inbox.closed().await;
    }

    /// Hands over what the store holds, and then stores each change.
    pub async fn keep_memory(mut self, store: Store) {
        self.tell(Event::Recalled(Box::new(
            store.load().await.unwrap_or_default(),
        )));
        while self.memory.changed().await.is_ok() {
            let memory = self.memory.borrow_and_update().clone();
            if let Some(memory) = memory {
                // The store reports its own trouble.
                let _ = store.save(&memory).await;
            }
            // Each 429 changes the memory. One write a second is enough.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

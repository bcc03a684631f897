//! Runs the heartbeat on a thread of its own.
//!
//! That thread touches no file and writes no log line, and shares no connection, so nothing but
//! an API server or the kubelet can keep it waiting.

mod driver;
pub mod lease_api;
mod notices;
mod outage_events;

use std::sync::Arc;
use std::time::Duration;

use holdfast_common::config::Config;
use holdfast_common::heartbeat::{Event, Heartbeat, Memory, Notice};
use holdfast_common::time::BootId;
use tokio::sync::{mpsc, watch};

use self::driver::{Driver, Outlets};
pub use self::notices::pass_on_notices;
use crate::api::{Connections, CredentialSource, Route};
use crate::clock;
use crate::store::{Record, Store};

/// Longer than any hitch on a busy node, and far shorter than the grace period.
const STUCK_AFTER: Duration = Duration::from_secs(10);

impl Record for Memory {
    const KEY: &'static str = "heartbeat";
    const VERSION: u32 = 1;
}

#[derive(Clone)]
pub struct Handle {
    events: mpsc::UnboundedSender<Event>,
    published: watch::Receiver<Arc<Heartbeat>>,
    memory: watch::Receiver<Option<Memory>>,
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
    let (events, inbox) = mpsc::unbounded_channel();
    let (notices, notice_queue) = mpsc::channel(64);
    let outlets = Outlets {
        published: watch::Sender::new(Arc::new(machine.clone())),
        memory: watch::Sender::new(None),
        route: watch::Sender::new(seed),
        notices,
    };
    let handle = Handle {
        events,
        published: outlets.published.subscribe(),
        memory: outlets.memory.subscribe(),
        route: outlets.route.subscribe(),
    };
    let connections = Connections::new(credentials, config.clone(), 1);
    let driver = Driver::new(machine, node_name.to_owned(), connections, config, outlets);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    std::thread::Builder::new()
        .name("heartbeat".into())
        .spawn(move || runtime.block_on(driver.run(inbox)))?;
    Ok((handle, notice_queue))
}

impl Handle {
    pub fn tell(&self, event: Event) {
        // `ended` reports a heartbeat that has gone.
        let _ = self.events.send(event);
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
        self.events.closed().await;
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

//! Runs the heartbeat on a thread of its own.
//!
//! That thread touches no file and writes no log line, so nothing but an API server or the kubelet
//! can keep it waiting. It also runs every connection, and other threads send their calls on those.

mod client;
mod driver;
mod handle;
mod jobs;
pub mod lease_api;
mod notices;
mod outage_events;

use std::sync::Arc;

use holdfast_common::config::Config;
use holdfast_common::heartbeat::{Heartbeat, Notice};
use holdfast_common::time::BootId;
use tokio::sync::{Semaphore, mpsc, watch};

use self::client::MAX_CALLS;
pub(crate) use self::driver::ReconnectRequest;
use self::driver::{Driver, Outputs};
pub use self::handle::Handle;
use self::jobs::Jobs;
pub use self::notices::pass_on_notices;
use crate::api::{CredentialSource, Dialer};
use crate::clock;

/// With HTTP/1.1, enough that a drain's parallel calls do not each cost a handshake.
const MAX_IDLE_SOCKETS: usize = 4;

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
    let outputs = Outputs {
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
        published: outputs.published.subscribe(),
        memory: outputs.memory.subscribe(),
        wanted_runs: Arc::new(outputs.jobs.subscribe()),
        shared_route: outputs.route.subscribe(),
        calls: Arc::new(Semaphore::new(MAX_CALLS)),
        reconnect_requests: outputs.reconnect.subscribe(),
        route: outputs.route_path.subscribe(),
    };
    let dialer = Dialer::new(credentials, config.clone(), MAX_IDLE_SOCKETS);
    let driver = Driver::new(machine, node_name.to_owned(), dialer, config, outputs);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    std::thread::Builder::new()
        .name("heartbeat".into())
        .spawn(move || runtime.block_on(driver.run(messages)))?;
    Ok((handle, notice_queue))
}

//! Closes the kubelet's connections to the API, when the heartbeat says so.
//!
//! Listing sockets needs no capability, so the agent finds the connections itself. Only a helper
//! process can close them.

mod find;
mod helper;
mod privilege;
mod sock_diag;

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use holdfast_common::config::{Config, Endpoint};
use holdfast_common::heartbeat::Event;
use tokio::sync::watch;

pub use self::find::find;
pub use self::helper::{
    COMMAND as HELPER_COMMAND, Helper, hand_over_capability, run as run_helper,
};
use crate::api::CredentialSource;
use crate::clock;
use crate::heartbeat::{Handle, ReconnectRequest};

/// After this, the renewal that allowed the request no longer shows that a server works.
const REQUEST_VALID_FOR: Duration = Duration::from_secs(3);

/// Returns once there is no helper. The agent has no capability left to start another.
pub async fn serve(
    helper: &mut Result<Helper, String>,
    heartbeat: Handle,
    credentials: CredentialSource,
    config: watch::Receiver<Arc<Config>>,
) {
    let why = match helper {
        Ok(helper) => serve_requests(helper, &heartbeat, &credentials, &config).await,
        Err(why) => why.clone(),
    };
    heartbeat.tell(Event::ReconnectProbed(Err(why.clone())));
    *helper = Err(why);
}

/// Returns why it has ended.
async fn serve_requests(
    helper: &mut Helper,
    heartbeat: &Handle,
    credentials: &CredentialSource,
    config: &watch::Receiver<Arc<Config>>,
) -> String {
    if let Err(why) = helper.probed().await {
        return format!("{why:#}");
    }
    heartbeat.tell(Event::ReconnectProbed(Ok(())));
    let mut requests = heartbeat.reconnect_requests.clone();
    loop {
        tokio::select! {
            why = helper.ended() => {
                tracing::warn!(why, "the kubelet can no longer be reconnected");
                return why;
            }
            Ok(()) = requests.changed() => {}
        }
        let (request, config) = (*requests.borrow_and_update(), config.borrow().clone());
        if let Some(request) = request
            && let Err(why) = reconnect(request, helper, heartbeat, credentials, &config).await
        {
            heartbeat.tell(Event::KubeletReconnected(Err(format!("{why:#}"))));
        }
    }
}

async fn reconnect(
    request: ReconnectRequest,
    helper: &mut Helper,
    heartbeat: &Handle,
    credentials: &CredentialSource,
    config: &Config,
) -> anyhow::Result<()> {
    let machine = heartbeat.snapshot();
    let found = find(&config.heartbeat, machine.paths(), credentials).await?;
    let is_fresh = clock::uptime().since(request.at) < REQUEST_VALID_FOR;
    ensure!(is_fresh, "the connections were not found in time");
    let peers = found.peers.iter().copied().map(Endpoint::from).collect();
    heartbeat.tell(Event::KubeletReconnected(Ok(peers)));
    match request.dry_run {
        true => Ok(()),
        false => helper.close(&found).await,
    }
}

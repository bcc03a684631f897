//! Tells the heartbeat the addresses of each host name among its paths.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use holdfast_common::config::{Config, Endpoint};
use holdfast_common::heartbeat::Event;
use tokio::net::lookup_host;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::heartbeat::Handle;

const RESOLVE_EVERY: Duration = Duration::from_secs(30);

pub async fn resolve_names(
    seed: Endpoint,
    heartbeat: Handle,
    mut config: watch::Receiver<Arc<Config>>,
) {
    loop {
        let mut names = config.borrow_and_update().api.endpoints.clone();
        names.push(seed.clone());
        names.retain(|name| !name.is_ip_address());
        join_all(names.iter().map(|name| resolve(name, &heartbeat))).await;
        tokio::select! {
            () = sleep(RESOLVE_EVERY), if !names.is_empty() => {}
            Ok(()) = config.changed() => {}
            else => return,
        }
    }
}

/// A failure says nothing, so the last answer stays in use.
async fn resolve(name: &Endpoint, heartbeat: &Handle) {
    if let Ok(addresses) = lookup_host(name.to_string()).await {
        heartbeat.tell(Event::Resolved {
            name: name.clone(),
            addresses: addresses.map(Endpoint::from).collect(),
        });
    }
}

//! Finds where the kubelet's connections to the API lead.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, ensure};
use futures::future::join_all;
use holdfast_common::config::{Endpoint, HeartbeatConfig};
use holdfast_common::heartbeat::sockets::{ApiAddresses, KubeletSearch};
use serde::{Deserialize, Serialize};
use tokio::net::lookup_host;
use tokio::time::timeout;

use super::sock_diag;
use crate::api::CredentialSource;

const DNS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub struct KubeletConnections {
    pub(super) kubelet: KubeletSearch,
    pub peers: Vec<SocketAddr>,
}

pub async fn find<'a>(
    config: &HeartbeatConfig,
    paths: impl Iterator<Item = &'a Endpoint>,
    credentials: &CredentialSource,
) -> anyhow::Result<KubeletConnections> {
    let api = ApiAddresses {
        known: paths.filter_map(Endpoint::socket_address).collect(),
        named: resolve(&config.kubelet_endpoints).await?,
        service: credentials.service_address(),
        is_certified: |address| credentials.is_certified(address),
    };
    let url = &config.kubelet_health_url.0;
    let kubelet = KubeletSearch {
        health_port: url.port_u16().unwrap_or(80),
        health_ip: (url.host()).and_then(|host| host.trim_matches(['[', ']']).parse().ok()),
        own_inodes: own_socket_inodes().context("cannot list the agent's own sockets")?,
    };
    let search = kubelet.clone();
    let listing = tokio::task::spawn_blocking(|| sock_diag::dialled_by_kubelet(search));
    let (sockets, dialled) = listing.await??;
    let peers: Vec<_> = dialled.iter().map(|it| it.socket.peer).collect();
    let peers = sockets.api_peers(&peers, &api)?;
    Ok(KubeletConnections { kubelet, peers })
}

/// `None` if there are no names.
async fn resolve(names: &[Endpoint]) -> anyhow::Result<Option<Vec<SocketAddr>>> {
    if names.is_empty() {
        return Ok(None);
    }
    let lookup = |name: &Endpoint| timeout(DNS_TIMEOUT, lookup_host(name.to_string()));
    let answers = join_all(names.iter().map(lookup)).await.into_iter();
    let addresses: Vec<_> = answers.flatten().flatten().flatten().collect();
    ensure!(
        !addresses.is_empty(),
        "DNS gives no address for heartbeat.kubeletEndpoints"
    );
    Ok(Some(addresses))
}

fn own_socket_inodes() -> io::Result<BTreeSet<u32>> {
    let inode = |entry: io::Result<fs::DirEntry>| {
        let target = fs::read_link(entry.ok()?.path()).ok()?;
        let number = target.to_str()?.strip_prefix("socket:[")?;
        number.strip_suffix(']')?.parse().ok()
    };
    Ok(fs::read_dir("/proc/self/fd")?.filter_map(inode).collect())
}

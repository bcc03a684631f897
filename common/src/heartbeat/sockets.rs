//! Which of the node's TCP sockets are the kubelet's connections to the API.
//!
//! The kernel names a socket's user and its version 2 cgroup, but not its process. The socket on
//! the health port shows what those are for the kubelet.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::text::listed;

/// Every socket is in this one where the processes are sorted by version 1 cgroups alone.
const ROOT_CGROUP: u64 = 1;
const USUAL_API_PORTS: [u16; 2] = [443, 6443];
/// More connections than this are a proxy's, where the owner alone cannot tell.
const MAX_UNATTRIBUTED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub user: u32,
    /// `None` before Linux 5.8.
    pub cgroup: Option<u64>,
}

/// IPv4 addresses are given as such, even where an IPv6 socket holds them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Socket {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub owner: Owner,
    pub inode: u32,
}

/// Why nothing may be closed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("nothing on this node's network listens on the kubelet's health port, {0}")]
    NoListener(u16),
    #[error("several processes listen on the kubelet's health port, {0}")]
    SeveralListeners(u16),
    #[error("the kubelet has no connection to heartbeat.kubeletEndpoints")]
    NoneNamed,
    #[error(
        "the kubelet has no connection to a known API address; name its address in heartbeat.kubeletEndpoints"
    )]
    NoneKnown,
    #[error(
        "the kubelet's connection may be to any of {}; name it in heartbeat.kubeletEndpoints", listed(.0)
    )]
    SeveralPeers(Vec<SocketAddr>),
    #[error("the kubelet's user has {0} connections to the API, which are too many to be its own")]
    TooMany(usize),
}

/// Leads from the listening sockets to the kubelet's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KubeletSearch {
    pub health_port: u16,
    /// `None` if the health URL has a host name.
    pub health_ip: Option<IpAddr>,
    /// The agent's own sockets, which may have the same owner.
    pub own_inodes: BTreeSet<u32>,
}

#[derive(Clone, Debug)]
pub struct KubeletSockets {
    owner: Owner,
    has_own_cgroup: bool,
    /// A connection on one of these came in, as the stream of a `kubectl exec` does.
    listening_ports: BTreeSet<u16>,
    own_inodes: BTreeSet<u32>,
}

/// What is known of the API's addresses.
pub struct ApiAddresses<F> {
    /// `heartbeat.kubeletEndpoints`, resolved. If it is set, nothing else counts.
    pub named: Option<Vec<SocketAddr>>,
    /// The agent's own paths.
    pub known: Vec<SocketAddr>,
    /// The address of the `kubernetes` Service, which pods use and kubelets seldom do.
    pub service: Option<SocketAddr>,
    /// Whether the servers' certificate lists an address, as it must list a balancer's.
    pub is_certified: F,
}

impl KubeletSearch {
    pub fn among(self, listeners: &[Socket]) -> Result<KubeletSockets, Doubt> {
        let serves = |bound: IpAddr, wanted: IpAddr| {
            bound == wanted || bound.is_unspecified() || bound.is_loopback() && wanted.is_loopback()
        };
        let mut on_port = listeners.iter().filter(|it| {
            it.local.port() == self.health_port
                && self.health_ip.is_none_or(|ip| serves(it.local.ip(), ip))
        });
        let first = on_port.next().ok_or(Doubt::NoListener(self.health_port))?;
        let owner = first.owner;
        if on_port.any(|other| other.owner != owner) {
            return Err(Doubt::SeveralListeners(self.health_port));
        }
        let is_shared_with_the_agent =
            |it: &Socket| self.own_inodes.contains(&it.inode) && it.owner.cgroup == owner.cgroup;
        let owned = listeners.iter().filter(|it| it.owner == owner);
        Ok(KubeletSockets {
            owner,
            has_own_cgroup: owner.cgroup.is_some_and(|id| id != ROOT_CGROUP)
                && !listeners.iter().any(is_shared_with_the_agent),
            listening_ports: owned.map(|it| it.local.port()).collect(),
            own_inodes: self.own_inodes,
        })
    }
}

impl KubeletSockets {
    /// Whether the kubelet may have dialled this connection.
    pub fn includes(&self, socket: &Socket) -> bool {
        socket.owner == self.owner
            && !self.listening_ports.contains(&socket.local.port())
            && !self.own_inodes.contains(&socket.inode)
    }

    /// Picks the API's addresses from `peers`, which has one entry for each included connection.
    pub fn api_peers(
        &self,
        peers: &[SocketAddr],
        api: &ApiAddresses<impl Fn(IpAddr) -> bool>,
    ) -> Result<Vec<SocketAddr>, Doubt> {
        let distinct = BTreeSet::from_iter(peers.iter().copied());
        let those = |is: &dyn Fn(&SocketAddr) -> bool| -> Vec<_> {
            distinct.iter().copied().filter(is).collect()
        };
        let chosen = match &api.named {
            Some(named) => Some(those(&|peer| named.contains(peer)))
                .filter(|it| !it.is_empty())
                .ok_or(Doubt::NoneNamed)?,
            None => {
                let is_service = |address: &SocketAddr| Some(*address) == api.service;
                let is_api_port =
                    |port| (api.known.iter()).any(|it| it.port() == port && !is_service(it));
                let known = those(&|peer| {
                    let is_certified = is_api_port(peer.port()) && (api.is_certified)(peer.ip());
                    !is_service(peer) && (api.known.contains(peer) || is_certified)
                });
                let likely = those(&|peer| {
                    let port = peer.port();
                    self.has_own_cgroup && (is_api_port(port) || USUAL_API_PORTS.contains(&port))
                });
                let is_certain = self.has_own_cgroup && !known.is_empty();
                let mut choices = [known, likely, those(&is_service)].into_iter();
                let choice = choices.find(|it| !it.is_empty()).ok_or(Doubt::NoneKnown)?;
                if choice.len() > 1 && !is_certain {
                    return Err(Doubt::SeveralPeers(choice));
                }
                choice
            }
        };
        match peers.iter().filter(|peer| chosen.contains(peer)).count() {
            count if count > MAX_UNATTRIBUTED && !self.has_own_cgroup => Err(Doubt::TooMany(count)),
            _ => Ok(chosen),
        }
    }
}

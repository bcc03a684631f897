//! Who listens where. Each lab in a sandbox has its own third octet.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU16, Ordering};

/// Given to the sandbox's loopback device, since API servers refuse to advertise 127.0.0.0/8.
pub const LOCAL_NETWORKS: [&str; 2] = ["10.77.0.1/16", "10.96.0.1/16"];

/// The address of every node.
pub const NODE_IP: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);

/// One for each letter that can name a server.
pub const MAX_SERVERS: u8 = 26;

const API_PORT: u16 = 6443;

#[derive(Clone, Copy)]
pub struct Addresses {
    pub lab: u8,
}

impl Addresses {
    pub fn balancer(self) -> SocketAddr {
        self.host(2)
    }

    pub fn private_server(self) -> SocketAddr {
        self.host(3)
    }

    pub fn server(self, index: u8) -> SocketAddr {
        self.host(10 + index)
    }

    /// Where a server really listens, while a link holds the address that it advertises.
    pub fn behind_server(self, index: u8) -> SocketAddr {
        ([127, 77, self.lab, 10 + index], API_PORT).into()
    }

    pub fn service(self) -> SocketAddr {
        ([10, 96, self.lab, 1], 443).into()
    }

    pub fn service_range(self) -> String {
        format!("10.96.{}.0/24", self.lab)
    }

    /// Every address at which a client may meet an API server's certificate.
    pub fn certified(self) -> impl Iterator<Item = std::net::IpAddr> {
        let servers =
            (0..MAX_SERVERS).flat_map(move |index| [self.server(index), self.behind_server(index)]);
        let shared = [self.balancer(), self.private_server(), self.service()];
        servers
            .chain(shared)
            .map(|address| address.ip())
            .chain([Ipv4Addr::LOCALHOST.into()])
    }

    fn host(self, host: u8) -> SocketAddr {
        ([10, 77, self.lab, host], API_PORT).into()
    }
}

/// A loopback address that nothing else in the sandbox has, and that no outgoing connection takes.
pub fn unused_address() -> SocketAddr {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(20000);
    (
        Ipv4Addr::LOCALHOST,
        NEXT_PORT.fetch_add(1, Ordering::Relaxed),
    )
        .into()
}

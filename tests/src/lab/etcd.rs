//! The one etcd member behind all API servers.

use std::net::SocketAddr;

use anyhow::Result;
use kube::{Client, Config};
use serde::Deserialize;

use super::addresses::unused_address;
use super::logs::Role;
use super::process::Process;
use super::site::{Site, path_flag};
use crate::programs::Program;

pub struct Etcd {
    address: SocketAddr,
    process: Process,
    gateway: Client,
}

#[derive(Deserialize)]
struct Status {
    header: Header,
}

#[derive(Deserialize)]
struct Header {
    revision: String,
}

impl Etcd {
    pub(super) async fn start(site: &Site) -> Result<Self> {
        let (address, peer) = (unused_address(), unused_address());
        let mut command = Program::Etcd.command()?;
        command.args([
            path_flag("data-dir", &site.directory.join("etcd")),
            format!("--listen-client-urls=http://{address}"),
            format!("--advertise-client-urls=http://{address}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--initial-cluster=default=http://{peer}"),
        ]);
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        let etcd = Self {
            address,
            process: site.spawn(Role::Cluster, "etcd", command)?,
            gateway: Config::new(format!("http://{address}").parse()?).try_into()?,
        };
        etcd.process
            .wait_until_ready(async || etcd.revision().await.is_ok())
            .await?;
        Ok(etcd)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Stops etcd for every server, the private one too, as a defragmentation does.
    pub fn freeze(&self) {
        self.process.freeze();
    }

    pub fn thaw(&self) {
        self.process.thaw();
    }

    /// Rises by one with each write.
    pub async fn revision(&self) -> Result<u64> {
        let request = http::Request::post("/v3/maintenance/status").body(b"{}".to_vec())?;
        Ok(self
            .gateway
            .request::<Status>(request)
            .await?
            .header
            .revision
            .parse()?)
    }
}

//! A real haproxy in front of the API servers.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::net::TcpStream;

use super::logs::Role;
use super::{ApiServer, Lab, unused_address};
use crate::programs::Program;

/// Its addresses. It runs until its lab is dropped.
pub struct Haproxy {
    /// Passes TLS through.
    pub tcp: SocketAddr,
    /// Terminates TLS and speaks only HTTP/1.1, so it carries tokens but no client certificates.
    pub http1: SocketAddr,
}

impl Lab {
    /// It closes any connection that has carried nothing for `idle_timeout`.
    /// Ask for the path of [`Program::Haproxy`] before entering the sandbox.
    pub async fn start_haproxy(&self, idle_timeout: Duration) -> Result<Haproxy> {
        let (tcp, http1) = (unused_address(), unused_address());
        let servers = |options: &str| -> String {
            let line =
                |it: &ApiServer| format!("  server {} {} {options}\n", it.name(), it.address());
            self.servers().iter().map(line).collect()
        };
        let keys = &self.site.keys;
        let config = format!(
            "global
  maxconn 200
  log stdout format raw local0
defaults
  log global
  balance roundrobin
  timeout connect 5s
  timeout client {idle}ms
  timeout server {idle}ms
listen tcp
  mode tcp
  option tcplog
  bind {tcp}
{passed_through}listen http1
  mode http
  option httplog
  bind {http1} ssl crt {certificate} alpn http/1.1
{encrypted_again}",
            idle = idle_timeout.as_millis(),
            certificate = keys.first_serving.display(),
            passed_through = servers(""),
            encrypted_again = servers(&format!("ssl ca-file {}", keys.ca_bundle.display())),
        );
        let mut command = Program::Haproxy.command()?;
        command
            .args(["-db", "-f"])
            .arg(self.write("haproxy.cfg", config)?);
        let process = self.site.spawn(Role::Cluster, "haproxy", command)?;
        let is_listening = async || TcpStream::connect(http1).await.is_ok();
        process.wait_until_ready(is_listening).await?;
        Ok(Haproxy { tcp, http1 })
    }
}

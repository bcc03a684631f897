//! The API servers: those that clients use, each between two links, and the private one.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use kube::Client;

use super::addresses::{MAX_SERVERS, unused_address};
use super::kubeconfig::{self, get_text};
use super::link::Link;
use super::logs::Role;
use super::metrics::Metrics;
use super::pki::Ca;
use super::process::Process;
use super::site::{Site, path_flag};
use crate::programs::{KubernetesVersion, Program};

/// A handle to a server that the `kubernetes` EndpointSlice lists.
#[derive(Clone)]
pub struct ApiServer(Arc<Shared>);

struct Shared {
    site: Arc<Site>,
    name: char,
    bound: SocketAddr,
    flags: Vec<String>,
    link: Link,
    etcd_link: Link,
    /// Goes around `link`, so that looking at a server is not disturbed by its faults.
    direct: Client,
    ca: Mutex<Ca>,
    process: Mutex<Option<Process>>,
}

impl ApiServer {
    /// The server is not started yet.
    pub(super) async fn new(
        site: Arc<Site>,
        index: u8,
        etcd: SocketAddr,
        flags: Vec<String>,
    ) -> Result<Self> {
        ensure!(
            index < MAX_SERVERS,
            "a lab has room for {MAX_SERVERS} API servers"
        );
        let bound = site.addresses.behind_server(index);
        let link = site.link(site.addresses.server(index), vec![bound])?;
        link.refuse();
        Ok(Self(Arc::new(Shared {
            name: char::from(b'A' + index),
            bound,
            flags,
            link,
            etcd_link: site.link(unused_address(), vec![etcd])?,
            direct: kubeconfig::client(&kubeconfig::for_admin(&site, bound)?).await?,
            ca: Mutex::new(Ca::First),
            process: Mutex::default(),
            site,
        })))
    }

    /// `A` for the first, and so on.
    pub fn name(&self) -> char {
        self.0.name
    }

    /// The address that it advertises, which is that of its link.
    pub fn address(&self) -> SocketAddr {
        self.0.link.address()
    }

    /// Carries all its clients' traffic, including what comes through the balancer.
    pub fn link(&self) -> &Link {
        &self.0.link
    }

    pub fn etcd_link(&self) -> &Link {
        &self.0.etcd_link
    }

    /// The process of its latest start.
    pub fn process(&self) -> Process {
        self.0
            .process
            .lock()
            .unwrap()
            .clone()
            .expect("a lab hands out only started servers")
    }

    /// Counters start from zero at each start.
    pub async fn metrics(&self) -> Result<Metrics> {
        Ok(Metrics::new(get_text(&self.0.direct, "/metrics").await?))
    }

    /// Shuts it down in good order, so that it withdraws from the EndpointSlice.
    pub async fn stop(&self) {
        self.process().terminate().await;
        self.0.link.refuse();
    }

    /// Its address stays in the EndpointSlice until its lease in etcd runs out.
    pub async fn kill(&self) {
        self.process().kill().await;
        self.0.link.refuse();
    }

    /// Starts it if it is down, and returns once it is ready and its link is restored.
    pub async fn start(&self) -> Result<()> {
        let server = &self.0;
        let process = {
            let mut current = server.process.lock().unwrap();
            match &*current {
                Some(process) if process.exit_status().is_none() => process.clone(),
                _ => current.insert(self.spawn()?).clone(),
            }
        };
        wait_until_ready(&process, &server.direct).await?;
        server.link.restore();
        Ok(())
    }

    pub async fn restart(&self) -> Result<()> {
        self.stop().await;
        self.start().await
    }

    /// Restarts it with a serving certificate from `ca`, which it keeps from then on.
    pub async fn restart_with(&self, ca: Ca) -> Result<()> {
        *self.0.ca.lock().unwrap() = ca;
        self.restart().await
    }

    fn spawn(&self) -> Result<Process> {
        let server = &self.0;
        let ca = *server.ca.lock().unwrap();
        let mut command = command(&server.site, server.bound, server.etcd_link.address(), ca)?;
        command.arg(format!("--advertise-address={}", self.address().ip()));
        // Open watches would otherwise hold up each stop for a minute.
        command
            .arg("--shutdown-watch-termination-grace-period=1s")
            .args(&server.flags);
        server.site.spawn(
            Role::Cluster,
            &format!("apiserver-{}", server.name),
            command,
        )
    }
}

/// Starts the server of the controller manager and the observer, which no client can discover.
pub(super) async fn start_private(site: &Site, etcd: SocketAddr, client: &Client) -> Result<()> {
    let address = site.addresses.private_server();
    let mut command = command(site, address, etcd, Ca::First)?;
    command
        .arg(format!("--advertise-address={}", address.ip()))
        .arg("--endpoint-reconciler-type=none");
    // Only this server issues tokens that are bound to a Node. The others accept them by default.
    if KubernetesVersion::selected()?.minor() < 31 {
        command.arg("--feature-gates=ServiceAccountTokenNodeBinding=true");
    }
    wait_until_ready(
        &site.spawn(Role::Cluster, "apiserver-private", command)?,
        client,
    )
    .await
}

async fn wait_until_ready(process: &Process, client: &Client) -> Result<()> {
    process
        .wait_until_ready(async || get_text(client, "/readyz").await.is_ok())
        .await
}

fn command(site: &Site, bound: SocketAddr, etcd: SocketAddr, ca: Ca) -> Result<Command> {
    let keys = &site.keys;
    let serving = match ca {
        Ca::First => &keys.first_serving,
        Ca::Second => &keys.second_serving,
    };
    let mut command = Program::ApiServer.command()?;
    command
        .args([
            format!("--bind-address={}", bound.ip()),
            format!("--secure-port={}", bound.port()),
            format!("--etcd-servers=http://{etcd}"),
            format!(
                "--service-cluster-ip-range={}",
                site.addresses.service_range()
            ),
            path_flag("tls-cert-file", serving),
            path_flag("tls-private-key-file", serving),
            path_flag("client-ca-file", &keys.ca_bundle),
            path_flag("kubelet-client-certificate", &keys.admin),
            path_flag("kubelet-client-key", &keys.admin),
            path_flag("service-account-signing-key-file", &keys.token_signing),
            path_flag("service-account-key-file", &keys.token_checking),
        ])
        .args([
            "--service-account-issuer=https://kubernetes.default.svc",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--kubelet-preferred-address-types=InternalIP",
            "--allow-privileged",
            "--profiling=false",
        ])
        // Trades memory for a cheaper start.
        .env("GOGC", "200");
    Ok(command)
}

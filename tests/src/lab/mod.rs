//! A real Kubernetes on one machine, with links that fail on demand. `docs/lab.md` is its manual.
//!
//! ```text
//! clients -> balancer or Service -> link -> API server A, B, ... -> link -> etcd
//! controller manager -> link -> private API server -> etcd
//! observer, scheduler, admin client -> private API server
//! ```

mod addresses;
mod api_server;
mod black_hole;
mod containerd;
mod controllers;
mod etcd;
mod haproxy;
mod identity;
mod image;
mod issuer;
mod kubeconfig;
mod kubelet;
mod link;
mod logs;
mod machine;
mod metrics;
mod observer;
mod pki;
mod process;
mod proxy;
mod sandbox;
mod serve;
mod site;
mod spec;
mod tools;
mod wait;
mod webhook;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use futures::future::try_join_all;
use kube::Client;
pub use nix::sys::signal::Signal;
use tokio::sync::OnceCell;

pub use self::addresses::{NODE_IP, unused_address};
pub use self::api_server::ApiServer;
pub use self::black_hole::BlackHole;
use self::containerd::Containerd;
pub use self::etcd::Etcd;
pub use self::haproxy::Haproxy;
pub use self::identity::{Identity, Kubeconfig};
pub use self::image::BUSYBOX_IMAGE;
use self::kubeconfig::Login;
pub use self::kubelet::Kubelet;
pub use self::link::Link;
use self::logs::Role;
pub use self::machine::Machine;
pub use self::metrics::Metrics;
pub use self::observer::{LeaseWrite, Observer, Ready, Transition};
pub use self::pki::Ca;
pub use self::process::Process;
pub use self::proxy::Proxy;
pub use self::sandbox::{
    Entrance, is_inside, path_from_outside, sandboxed, sandboxed_with_entrance,
};
use self::site::Site;
pub use self::spec::{Controller, Spec, Timers};
pub use self::wait::{wait_for, wait_until};
pub use crate::programs::holdfast_binary;
use crate::programs::{Cache, KubernetesVersion};

/// A running control plane. Dropping it kills all that it started.
pub struct Lab {
    spec: Spec,
    kubernetes: KubernetesVersion,
    site: Arc<Site>,
    etcd: Etcd,
    servers: Mutex<Vec<ApiServer>>,
    next_server: AtomicU8,
    balancer: Link,
    service: Link,
    controller_link: Link,
    shared_runtime: OnceCell<Containerd>,
    admin_kubeconfig: PathBuf,
    client: Client,
    observer: Observer,
}

impl Lab {
    /// Returns once the control plane is ready. It has no nodes yet.
    pub async fn start(spec: Spec) -> Result<Self> {
        let site = Arc::new(Site::new()?);
        // A start takes all the CPU it can get. One at a time leaves some for labs that are measuring.
        let _turn = tokio::task::spawn_blocking(|| Cache::of_user()?.lock("start")).await??;

        let etcd = Etcd::start(&site).await?;
        let private = site.addresses.private_server();
        let admin_kubeconfig = kubeconfig::for_admin(&site, private)?;
        let client = kubeconfig::client(&admin_kubeconfig).await?;
        // Alone at first, since servers that set up an empty etcd together trip over each other.
        api_server::start_private(&site, etcd.address(), &client).await?;

        let lab = Self {
            spec,
            kubernetes: KubernetesVersion::selected()?,
            etcd,
            servers: Mutex::default(),
            next_server: AtomicU8::default(),
            balancer: site.link(site.addresses.balancer(), Vec::new())?,
            service: site.link(site.addresses.service(), Vec::new())?,
            controller_link: site.link(unused_address(), vec![private])?,
            shared_runtime: OnceCell::new(),
            admin_kubeconfig,
            observer: Observer::start(client.clone()),
            client,
            site,
        };
        if lab.spec.scheduler {
            controllers::start_scheduler(&lab.site)?;
        }
        tokio::try_join!(
            try_join_all((0..lab.spec.servers).map(|_| lab.add_server())),
            controllers::start_controller_manager(
                &lab.site,
                &lab.spec,
                lab.controller_link.address(),
                lab.client()
            ),
        )?;
        Ok(lab)
    }

    /// Starts one more API server, and puts it behind the balancer and the Service address.
    pub async fn add_server(&self) -> Result<ApiServer> {
        let index = self.next_server.fetch_add(1, Ordering::Relaxed);
        let flags = self.spec.api_server_flags.clone();
        let server = ApiServer::new(self.site.clone(), index, self.etcd.address(), flags).await?;
        server.start().await?;
        self.balancer.add_target(server.address());
        self.service.add_target(server.address());
        let mut servers = self.servers.lock().unwrap();
        servers.push(server.clone());
        servers.sort_by_key(ApiServer::name);
        Ok(server)
    }

    /// Every server but the private one, running or not, in the order of their names.
    pub fn servers(&self) -> Vec<ApiServer> {
        self.servers.lock().unwrap().clone()
    }

    pub fn server(&self, index: usize) -> ApiServer {
        self.servers().swap_remove(index)
    }

    /// Spreads connections over the servers. It has no health checks, and skips only closed ports.
    pub fn balancer(&self) -> &Link {
        &self.balancer
    }

    /// A second balancer, on the address of the `kubernetes` Service, in kube-proxy's place.
    pub fn service(&self) -> &Link {
        &self.service
    }

    /// Between the controller manager and the private server.
    pub fn controller_link(&self) -> &Link {
        &self.controller_link
    }

    /// A new link to `target`, so that the one client that uses it can be cut off alone.
    pub fn link_to(&self, target: SocketAddr) -> Result<Link> {
        self.link_at(unused_address(), target)
    }

    /// As [`Lab::link_to`], on an address of the test's choice.
    pub fn link_at(&self, address: SocketAddr, target: SocketAddr) -> Result<Link> {
        self.site.link(address, vec![target])
    }

    pub fn etcd(&self) -> &Etcd {
        &self.etcd
    }

    pub fn observer(&self) -> &Observer {
        &self.observer
    }

    pub fn timers(&self) -> Timers {
        self.spec.timers.on(self.kubernetes)
    }

    pub(crate) fn has_default_timers(&self) -> bool {
        self.spec.timers == Timers::DEFAULT
    }

    /// The administrator's client, on the private server.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The administrator's kubeconfig, on the private server.
    pub fn admin_kubeconfig(&self) -> &Path {
        &self.admin_kubeconfig
    }

    /// Leads the entrance to the private server, which sees through faults, and returns a kubeconfig for the user's own shell.
    pub fn open_to_outside(&self, entrance: Entrance) -> Result<PathBuf> {
        let address = entrance.lead_to(self.site.addresses.private_server())?;
        let ca_file = path_from_outside(&self.site.keys.ca_bundle);
        let admin = path_from_outside(&self.site.keys.admin);
        let content = kubeconfig::render(address, &ca_file, Login::Certificate(&admin));
        Ok(path_from_outside(&self.write("kubeconfig", content)?))
    }

    pub fn ca_pem(&self, ca: Ca) -> String {
        self.site.authority(ca).pem()
    }

    /// Starts any program, with its output appended to a log called `name`.
    pub fn spawn(&self, name: &str, command: Command) -> Result<Process> {
        self.site.spawn(Role::Subject, name, command)
    }

    /// For the test's own files too. It is in memory, and ends with the sandbox.
    pub fn directory(&self) -> &Path {
        &self.site.directory
    }

    /// Holds the logs of all labs in the sandbox.
    pub fn log_directory(&self) -> PathBuf {
        logs::directory()
    }

    /// Writes a file under [`Lab::directory`], making the directories on the way.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        self.site.write(name, content)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.site.shut_down();
    }
}

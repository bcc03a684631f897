//! Real kubelets.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::sleep;

use super::addresses::{NODE_IP, unused_address};
use super::containerd::Containerd;
use super::kubeconfig::{self, Login};
use super::logs::Role;
use super::machine::Machine;
use super::pki::Ca;
use super::process::Process;
use super::site::{Site, path_flag};
use super::{Lab, image, sandbox};
use crate::programs::Program;

const DEFAULT_HEALTHZ_PORT: u16 = 10248;

/// A handle. The kubelet runs until it is killed, or its lab is dropped.
#[derive(Clone)]
pub struct Kubelet(Arc<Shared>);

struct Shared {
    site: Arc<Site>,
    name: String,
    flags: Vec<String>,
    healthz: SocketAddr,
    own_runtime: Option<Containerd>,
    machine: Option<Machine>,
    process: Mutex<Process>,
}

impl Lab {
    /// Starts a kubelet that reaches the API at `api`, and waits for its Lease and for `Ready`.
    /// It cannot run pods; see [`Lab::start_kubelet_for_pods`].
    pub async fn start_kubelet(&self, name: &str, api: SocketAddr) -> Result<Kubelet> {
        self.start_kubelet_with_lease(name, api, self.spec.timers.lease_duration)
            .await
    }

    /// As [`Lab::start_kubelet`], with a `nodeLeaseDurationSeconds` of its own.
    pub async fn start_kubelet_with_lease(
        &self,
        name: &str,
        api: SocketAddr,
        lease_duration: Duration,
    ) -> Result<Kubelet> {
        self.launch_kubelet(name, api, unused_address(), None, None, lease_duration)
            .await
    }

    /// Starts kubelets spread evenly over one renewal period, so that a fault meets every phase.
    pub async fn start_kubelets(
        &self,
        nodes: impl IntoIterator<Item = (impl AsRef<str>, SocketAddr)>,
    ) -> Result<Vec<Kubelet>> {
        let nodes: Vec<_> = nodes.into_iter().collect();
        let spacing = self.spec.timers.kubelet_period() / nodes.len().max(1) as u32;
        try_join_all((0..).zip(&nodes).map(|(turn, (name, api))| async move {
            sleep(spacing * turn).await;
            self.start_kubelet(name.as_ref(), *api).await
        }))
        .await
    }

    /// Starts a kubelet that runs `hostNetwork` pods, and has [`image::BUSYBOX_IMAGE`].
    ///
    /// It gets a containerd of its own, since a kubelet removes the containers that it does not
    /// know. The first in a sandbox answers on the usual health port, where pods expect it.
    pub async fn start_kubelet_for_pods(&self, name: &str, api: SocketAddr) -> Result<Kubelet> {
        static USUAL_PORT: Mutex<Option<u16>> = Mutex::new(Some(DEFAULT_HEALTHZ_PORT));
        let runtime = self.start_runtime(name, None).await?;
        let port = USUAL_PORT.lock().unwrap().take();
        let healthz = port.map_or_else(unused_address, |port| (Ipv4Addr::LOCALHOST, port).into());
        let lease = self.spec.timers.lease_duration;
        self.launch_kubelet(name, api, healthz, Some(runtime), None, lease)
            .await
    }

    /// As [`Lab::start_kubelet_for_pods`], on a [`Machine`] of its own with the usual health port.
    /// `api` must not be a loopback address.
    pub async fn start_machine(&self, name: &str, api: SocketAddr) -> Result<Kubelet> {
        let machine = Machine::start(&self.site, name).await?;
        let runtime = self.start_runtime(name, Some(&machine)).await?;
        let healthz = (Ipv4Addr::LOCALHOST, DEFAULT_HEALTHZ_PORT).into();
        let lease = self.spec.timers.lease_duration;
        self.launch_kubelet(name, api, healthz, Some(runtime), Some(machine), lease)
            .await
    }

    async fn start_runtime(&self, node: &str, machine: Option<&Machine>) -> Result<Containerd> {
        ensure!(
            sandbox::maps_many_users(),
            "pods need a range of user ids: install newuidmap (package uidmap) and give your user \
             65536 ids in /etc/subuid and /etc/subgid, or run as root"
        );
        let runtime = Containerd::start(&self.site, &format!("containerd-{node}"), machine).await?;
        let busybox = self.write(
            &format!("nodes/{node}/busybox.tar"),
            image::busybox_archive()?,
        )?;
        runtime.import(&busybox).await?;
        Ok(runtime)
    }

    /// A client with a kubelet's credentials, for a stand-in.
    pub async fn node_client(&self, name: &str, api: SocketAddr) -> Result<kube::Client> {
        kubeconfig::client(&write_kubeconfig(&self.site, name, api)?).await
    }

    async fn launch_kubelet(
        &self,
        name: &str,
        api: SocketAddr,
        healthz: SocketAddr,
        own_runtime: Option<Containerd>,
        machine: Option<Machine>,
        lease_duration: Duration,
    ) -> Result<Kubelet> {
        let site = self.site.clone();
        let runtime = match &own_runtime {
            Some(runtime) => runtime,
            None => {
                self.shared_runtime
                    .get_or_try_init(|| Containerd::start(&site, "containerd", None))
                    .await?
            }
        };
        let ip = machine.as_ref().map_or(NODE_IP, Machine::ip);
        let flags = vec![
            path_flag(
                "config",
                &write_config(&site, name, ip, healthz, runtime, lease_duration)?,
            ),
            path_flag("kubeconfig", &write_kubeconfig(&site, name, api)?),
            path_flag("root-dir", &root_directory(&site, name)),
            format!("--hostname-override={name}"),
            format!("--node-ip={ip}"),
        ];
        let process = spawn(&site, name, &flags, machine.as_ref())?;
        let is_up =
            async || self.observer.is_ready(name) && self.observer.last_write(name).is_some();
        process.wait_until_ready(is_up).await?;
        let process = Mutex::new(process);
        Ok(Kubelet(Arc::new(Shared {
            site,
            name: name.into(),
            flags,
            healthz,
            own_runtime,
            machine,
            process,
        })))
    }
}

impl Kubelet {
    /// Its node's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// `None` unless it is from [`Lab::start_machine`].
    pub fn machine(&self) -> Option<&Machine> {
        self.0.machine.as_ref()
    }

    /// Where it looks for the sockets of plugins.
    pub fn plugin_registry(&self) -> PathBuf {
        root_directory(&self.0.site, &self.0.name).join("plugins_registry")
    }

    pub fn healthz_address(&self) -> SocketAddr {
        self.0.healthz
    }

    pub fn healthz_url(&self) -> String {
        format!("http://{}/healthz", self.0.healthz)
    }

    /// The process of its latest start, for its pid and log.
    pub fn process(&self) -> Process {
        self.0.process.lock().unwrap().clone()
    }

    pub async fn kill(&self) {
        self.process().kill().await;
    }

    pub fn freeze(&self) {
        self.process().freeze();
    }

    pub fn thaw(&self) {
        self.process().thaw();
    }

    /// Kills it if it runs, and starts it again. Does not wait for it, as the API may be down.
    pub async fn restart(&self) -> Result<()> {
        self.kill().await;
        *self.0.process.lock().unwrap() =
            spawn(&self.0.site, &self.0.name, &self.0.flags, self.machine())?;
        Ok(())
    }

    /// Loads an OCI or `docker save` archive, for pods whose pull policy is not `Always`.
    pub async fn import_image(&self, archive: &Path) -> Result<()> {
        let runtime = self.0.own_runtime.as_ref();
        runtime
            .context("only a kubelet that runs pods has images")?
            .import(archive)
            .await
    }
}

fn root_directory(site: &Site, name: &str) -> PathBuf {
    site.directory.join(format!("nodes/{name}/root"))
}

fn spawn(site: &Site, name: &str, flags: &[String], machine: Option<&Machine>) -> Result<Process> {
    let kubelet = Program::Kubelet.path()?;
    let mut command = match machine {
        Some(machine) => machine.command(kubelet),
        None => with_own_sockets(&kubelet)?,
    };
    command.args(flags);
    site.spawn(Role::Cluster, &format!("kubelet-{name}"), command)
}

fn with_own_sockets(kubelet: &Path) -> Result<Command> {
    // Whatever its root directory, a kubelet binds a socket in /var/lib/kubelet, and exits if
    // another is just doing so. Its mounts elsewhere must still reach containerd.
    const WITH_OWN_SOCKETS: &str = r#"set -e
        "$0" mount --make-private /var/lib
        "$0" mkdir -p /var/lib/kubelet
        "$0" mount -t tmpfs tmpfs /var/lib/kubelet
        exec "$@""#;
    let busybox = Program::Busybox.path()?;
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "--propagation=unchanged"])
        .arg(&busybox)
        .args(["sh", "-c", WITH_OWN_SOCKETS])
        .arg(&busybox)
        .arg(kubelet);
    Ok(command)
}

fn write_kubeconfig(site: &Site, name: &str, api: SocketAddr) -> Result<PathBuf> {
    let credential = site
        .authority(Ca::First)
        .client(&format!("system:node:{name}"), "system:nodes")?;
    let credential = site.write(&format!("nodes/{name}/client.pem"), credential.pem())?;
    let content = kubeconfig::render(api, &site.keys.ca_bundle, Login::Certificate(&credential));
    site.write(&format!("nodes/{name}/kubeconfig"), content)
}

fn write_config(
    site: &Site,
    name: &str,
    ip: Ipv4Addr,
    healthz: SocketAddr,
    runtime: &Containerd,
    lease_duration: Duration,
) -> Result<PathBuf> {
    let serving = site.authority(Ca::First).server(vec![ip.to_string()])?;
    let serving = site.write(&format!("nodes/{name}/serving.pem"), serving.pem())?;
    let directory = site.directory.join("nodes").join(name);
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "nodeLeaseDurationSeconds": lease_duration.as_secs(),
        "containerRuntimeEndpoint": format!("unix://{}", runtime.socket.display()),
        "healthzPort": healthz.port(),
        "port": unused_address().port(),
        "tlsCertFile": serving,
        "tlsPrivateKeyFile": serving,
        "authentication": { "x509": { "clientCAFile": site.keys.ca_bundle }, "webhook": { "enabled": false } },
        "authorization": { "mode": "AlwaysAllow" },
        "podLogsDir": directory.join("pod-logs"),
        "volumePluginDir": directory.join("volume-plugins"),
        // The rest keeps it from managing, or depending on, the machine.
        "featureGates": { "KubeletInUserNamespace": true },
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "makeIPTablesUtilChains": false,
        "localStorageCapacityIsolation": false,
        "evictionHard": { "memory.available": "0%" },
        "imageGCHighThresholdPercent": 100,
        "oomScoreAdj": 0,
        "resolvConf": "",
    });
    site.write(&format!("nodes/{name}/config.json"), config.to_string())
}

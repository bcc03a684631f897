//! The container runtime under the kubelets.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::image::BUSYBOX_IMAGE;
use super::logs::Role;
use super::machine::Machine;
use super::site::{Site, path_flag};
use crate::command::run_async;
use crate::programs::Program;

/// The runtime reports itself ready only once it has some network configuration.
const NETWORK: &str = r#"{ "cniVersion": "0.3.1", "name": "lab", "type": "loopback" }"#;

#[derive(Clone)]
pub struct Containerd {
    pub socket: PathBuf,
}

impl Containerd {
    pub async fn start(site: &Site, name: &str, machine: Option<&Machine>) -> Result<Self> {
        let directory = site.directory.join(name);
        site.write(&format!("{name}/cni/lab.conf"), NETWORK)?;
        let config = site.write(&format!("{name}/config.toml"), config(&directory))?;
        let mut helpers = Vec::new();
        for program in [Program::RuncShim, Program::Runc] {
            helpers.extend(program.path()?.parent().map(PathBuf::from));
        }
        helpers.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        let program = Program::Containerd.path()?;
        let mut command = machine.map_or_else(|| Command::new(&program), |it| it.command(&program));
        command
            .arg(path_flag("config", &config))
            .env("PATH", env::join_paths(helpers)?);

        let socket = directory.join("sock");
        site.spawn(Role::Cluster, name, command)?
            .wait_until_ready(async || socket.exists())
            .await?;
        Ok(Self { socket })
    }

    pub async fn import(&self, archive: &Path) -> Result<()> {
        let mut ctr = self.ctr()?;
        ctr.args(["images", "import", "--snapshotter=native"])
            .arg(archive);
        run_async(ctr).await.map(drop)
    }

    fn ctr(&self) -> Result<Command> {
        let mut ctr = Program::Ctr.command()?;
        ctr.arg(path_flag("address", &self.socket))
            .arg("--namespace=k8s.io");
        Ok(ctr)
    }
}

/// The native snapshotter copies layers, and so works on a tmpfs under any kernel.
fn config(directory: &Path) -> String {
    let directory = directory.display();
    format!(
        r#"version = 2
root = "{directory}/root"
state = "{directory}/state"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[grpc]
address = "{directory}/sock"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX_IMAGE}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni.conf_dir = "{directory}/cni"
containerd.snapshotter = "native"
"#
    )
}

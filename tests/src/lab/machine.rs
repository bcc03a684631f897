//! A node's own network and files, so that its kubelet and pods can use the usual ports and paths.

use std::ffi::OsStr;
use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::Result;

use super::logs::Role;
use super::site::Site;
use crate::command::run_async;
use crate::programs::Program;

/// `$0` is busybox, `$1` the machine's number, and `$2` a process in the sandbox's own network.
const FURNISH: &str = r#"set -e
    "$0" mkdir -p /run/containerd
    for own in /var/lib /var/log /run/containerd; do "$0" mount -t tmpfs -o mode=755 tmpfs $own; done
    "$0" mount --make-rshared /
    "$0" ip link set lo up
    "$0" ip link add eth0 type veth
    "$0" ip link set veth0 name node$1
    "$0" ip link set node$1 netns $2
    "$0" ip address add 10.78.$1.2/24 dev eth0
    "$0" ip link set eth0 up
    "$0" ip route add default via 10.78.$1.1
    echo furnished
    exec "$0" sleep 2147483647"#;
const CONNECT: &str = r#"set -e
    "$0" ip address add 10.78.$1.1/24 dev node$1
    "$0" ip link set node$1 up"#;

/// It reaches every address of the lab but those on loopback, and no other machine.
#[derive(Clone)]
pub struct Machine {
    number: u8,
    /// The process that keeps its namespaces.
    pid: u32,
}

impl Machine {
    pub(super) async fn start(site: &Site, name: &str) -> Result<Self> {
        static MACHINES: AtomicU8 = AtomicU8::new(0);
        let number = MACHINES.fetch_add(1, Ordering::Relaxed) + 1;
        let busybox = Program::Busybox.path()?;
        let script = |command: &mut Command, script| {
            command.args(["sh", "-c", script]).arg(&busybox);
            command.args([number.to_string(), std::process::id().to_string()]);
        };

        let mut furnish = Command::new("unshare");
        furnish.args(["--net", "--mount", "--propagation=slave"]);
        script(furnish.arg(&busybox), FURNISH);
        let process = site.spawn(Role::Cluster, &format!("machine-{name}"), furnish)?;
        let is_furnished = async || process.log().contains("furnished");
        process.wait_until_ready(is_furnished).await?;

        let mut connect = Command::new(&busybox);
        script(&mut connect, CONNECT);
        run_async(connect).await?;
        let pid = process.pid();
        Ok(Self { number, pid })
    }

    pub fn ip(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 78, self.number, 2)
    }

    /// What is mounted on it, as the kernel lists it in `mountinfo`.
    pub fn mount_table(&self) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/mountinfo", self.pid))?)
    }

    /// Runs `program` on this machine, as its root.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--target={}", self.pid));
        command.args(["--net", "--mount"]).arg(program);
        command
    }
}

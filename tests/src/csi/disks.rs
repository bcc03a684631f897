//! Disks that are directories: mounting them on machines, and the record of that.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

use crate::command::run_async;
use crate::drain::Record;
use crate::lab::{Kubelet, Lab, Machine};
use crate::programs::Program;

/// Holds a directory for each disk. Its name marks their mounts in a mount table.
const DIRECTORY: &str = "csi-disks";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Stage,
    Publish,
    Unpublish,
    Unstage,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub step: Step,
    pub disk: String,
    pub node: String,
    /// When it ended.
    pub at: Instant,
    pub error: Option<String>,
    /// Whether the cloud then had the disk attached to the node.
    pub is_attached: bool,
    /// The nodes that then had the disk mounted, by the kernel's word.
    pub mounted_on: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    MountedTwice {
        disk: String,
        nodes: Vec<String>,
    },
    /// It was staged before its attach, or detached while it was mounted.
    NotAttached {
        disk: String,
        node: String,
    },
}

/// A handle. As CSI demands, each step may be repeated.
#[derive(Clone)]
pub struct Disks(Arc<Shared>);

struct Shared {
    directory: PathBuf,
    busybox: PathBuf,
    machines: BTreeMap<String, Machine>,
    cloud: watch::Receiver<Record>,
    /// One call at a time for each disk, so that no double mount ends before it is seen.
    turns: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>>,
    calls: Mutex<Vec<Call>>,
}

struct Mount {
    disk: String,
    point: PathBuf,
}

impl Disks {
    /// `cloud` says which disk is attached where.
    pub fn new(lab: &Lab, kubelets: &[&Kubelet], cloud: watch::Receiver<Record>) -> Result<Self> {
        let machines = kubelets.iter().map(|kubelet| {
            let machine = kubelet.machine().context("a disk needs a machine")?;
            Ok((kubelet.name().into(), machine.clone()))
        });
        Ok(Self(Arc::new(Shared {
            directory: lab.directory().join(DIRECTORY),
            busybox: Program::Busybox.path()?,
            machines: machines.collect::<Result<_>>()?,
            cloud,
            turns: Mutex::default(),
            calls: Mutex::default(),
        })))
    }

    /// Makes an empty disk on first use, as a driver formats a blank one.
    pub async fn stage(&self, node: &str, disk: &str, staging: &Path) -> Result<()> {
        self.record(Step::Stage, node, disk, async {
            let is_attached = self.is_attached(node, disk);
            ensure!(is_attached, "{disk} is not attached to {node}");
            let content = self.0.directory.join(disk);
            fs::create_dir_all(&content)?;
            self.mount(node, disk, &content, staging).await
        })
        .await
    }

    pub async fn publish(
        &self,
        node: &str,
        disk: &str,
        staging: &Path,
        target: &Path,
    ) -> Result<()> {
        self.record(Step::Publish, node, disk, async {
            let is_staged = self.is_mounted_at(node, disk, staging)?;
            ensure!(is_staged, "{disk} is not staged on {node}");
            self.mount(node, disk, staging, target).await
        })
        .await
    }

    pub async fn unpublish(&self, node: &str, disk: &str, target: &Path) -> Result<()> {
        let unmount = self.unmount(node, disk, target);
        self.record(Step::Unpublish, node, disk, unmount).await
    }

    pub async fn unstage(&self, node: &str, disk: &str, staging: &Path) -> Result<()> {
        let unmount = self.unmount(node, disk, staging);
        self.record(Step::Unstage, node, disk, unmount).await
    }

    /// In the order in which they ended.
    pub fn calls(&self) -> Vec<Call> {
        self.0.calls.lock().unwrap().clone()
    }

    /// Mounts change only in calls, so a look after each call misses none.
    pub fn violations(&self) -> BTreeSet<Violation> {
        let mut found = BTreeSet::new();
        for call in self.calls() {
            if call.mounted_on.len() > 1 {
                let (disk, nodes) = (call.disk.clone(), call.mounted_on);
                found.insert(Violation::MountedTwice { disk, nodes });
            }
            if !call.is_attached {
                let (disk, node) = (call.disk, call.node);
                found.insert(Violation::NotAttached { disk, node });
            }
        }
        found
    }

    /// The disks in the mount table of the node's machine.
    pub fn mounted(&self, node: &str) -> Result<BTreeSet<String>> {
        Ok(self.mounts(node)?.into_iter().map(|it| it.disk).collect())
    }

    /// The disks that the cloud has attached to the node.
    pub fn attached(&self, node: &str) -> BTreeSet<String> {
        let cloud = self.0.cloud.borrow();
        let here = cloud.attached.iter().filter(|(_, at)| at == node);
        here.map(|(disk, _)| disk.clone()).collect()
    }

    async fn record(
        &self,
        step: Step,
        node: &str,
        disk: &str,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let turn = Arc::clone(self.0.turns.lock().unwrap().entry(disk.into()).or_default());
        let _turn = turn.lock().await;
        let outcome = work.await;
        let mut mounted_on = Vec::new();
        for node in self.0.machines.keys() {
            if self.mounted(node)?.contains(disk) {
                mounted_on.push(node.clone());
            }
        }
        self.0.calls.lock().unwrap().push(Call {
            step,
            disk: disk.into(),
            node: node.into(),
            at: Instant::now(),
            error: outcome.as_ref().err().map(|error| format!("{error:#}")),
            is_attached: self.is_attached(node, disk),
            mounted_on,
        });
        outcome
    }

    async fn mount(&self, node: &str, disk: &str, source: &Path, point: &Path) -> Result<()> {
        if !self.is_mounted_at(node, disk, point)? {
            fs::create_dir_all(point)?;
            let mut mount = self.busybox(node)?;
            mount.args(["mount", "-o", "bind"]).args([source, point]);
            run_async(mount).await?;
        }
        Ok(())
    }

    async fn unmount(&self, node: &str, disk: &str, point: &Path) -> Result<()> {
        if self.is_mounted_at(node, disk, point)? {
            let mut unmount = self.busybox(node)?;
            unmount.arg("umount").arg(point);
            run_async(unmount).await?;
            fs::remove_dir(point)?;
        }
        Ok(())
    }

    fn is_attached(&self, node: &str, disk: &str) -> bool {
        self.attached(node).contains(disk)
    }

    fn is_mounted_at(&self, node: &str, disk: &str, point: &Path) -> Result<bool> {
        let mounts = self.mounts(node)?;
        Ok(mounts.iter().any(|it| it.disk == disk && it.point == point))
    }

    fn mounts(&self, node: &str) -> Result<Vec<Mount>> {
        let table = self.machine(node)?.mount_table()?;
        Ok(table.lines().filter_map(Mount::of_disk).collect())
    }

    fn busybox(&self, node: &str) -> Result<Command> {
        Ok(self.machine(node)?.command(&self.0.busybox))
    }

    fn machine(&self, node: &str) -> Result<&Machine> {
        let machine = self.0.machines.get(node);
        machine.with_context(|| format!("there is no node {node}"))
    }
}

impl Mount {
    /// The fourth field of a line of `mountinfo` is what is mounted, and the fifth is where.
    fn of_disk(line: &str) -> Option<Self> {
        let mut fields = line.split(' ').skip(3).map(Path::new);
        let (root, point) = (fields.next()?, fields.next()?);
        let disk = root.file_name()?.to_str()?;
        root.parent()?.ends_with(DIRECTORY).then(|| Self {
            disk: disk.into(),
            point: point.into(),
        })
    }
}

//! Finds the programs that the lab runs, fetching them at pinned versions when they are missing.

mod apt;
mod cache;
mod conda;
mod kubernetes;
mod linter;
mod package;
mod release;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub(crate) use cache::Cache;
pub use kubernetes::{KUBERNETES_VARIABLE, Kubernetes, KubernetesVersion};
pub use linter::Linter;
pub use package::ARCH;
use package::Package;

/// Names a directory whose programs are used in preference to fetched ones.
const DIRECTORY_VARIABLE: &str = "HOLDFAST_LAB_PROGRAMS";
/// Beside a fetched program: the unpacked packages of the shared libraries that it needs.
const LIBRARIES: &str = "libraries";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Kubelet,
    Kubectl,
    Helm,
    Containerd,
    Ctr,
    RuncShim,
    Runc,
    Busybox,
    /// Not fetched with the rest: ask for its path before entering a sandbox.
    Promtool,
    /// Likewise. Start it with [`Program::command`], which finds its libraries.
    Haproxy,
}

impl Program {
    const FOR_THE_LAB: [Self; 12] = [
        Self::Etcd,
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
        Self::Kubelet,
        Self::Kubectl,
        Self::Helm,
        Self::Containerd,
        Self::Ctr,
        Self::RuncShim,
        Self::Runc,
        Self::Busybox,
    ];

    pub fn file_name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Containerd => "containerd",
            Self::Ctr => "ctr",
            Self::RuncShim => "containerd-shim-runc-v2",
            Self::Runc => "runc",
            Self::Busybox => "busybox",
            Self::Promtool => "promtool",
            Self::Haproxy => "haproxy",
        }
    }

    /// Where the program is, after fetching it if need be.
    pub fn path(self) -> Result<PathBuf> {
        locate(
            self.file_name(),
            &Package::holding(self, KubernetesVersion::selected()?),
        )
    }

    pub fn command(self) -> Result<std::process::Command> {
        let path = self.path()?;
        let libraries = path
            .with_file_name(LIBRARIES)
            .join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH));
        let mut command = std::process::Command::new(path);
        if libraries.is_dir() {
            command.env("LD_LIBRARY_PATH", libraries);
        }
        Ok(command)
    }
}

/// Fetches all that a lab may need, since its sandbox has no network.
pub fn fetch_for_the_lab() -> Result<()> {
    Program::FOR_THE_LAB
        .into_iter()
        .try_for_each(|program| program.path().map(drop))
}

/// The `holdfast` binary under test: `HOLDFAST_BIN`, or the one built with this executable.
pub fn holdfast_binary() -> Result<PathBuf> {
    let path = match env::var_os("HOLDFAST_BIN") {
        Some(path) => std::path::absolute(path)?,
        None => {
            let mut directory = env::current_exe()?;
            directory.pop();
            if directory.ends_with("deps") {
                directory.pop();
            }
            directory.join("holdfast")
        }
    };
    ensure!(
        path.is_file(),
        "{} is missing: run `cargo build` first",
        path.display()
    );
    Ok(path)
}

/// Finds the program called `name`, which comes in `package`.
fn locate(name: &str, package: &Package) -> Result<PathBuf> {
    if let Some(directory) = env::var_os(DIRECTORY_VARIABLE) {
        let directory = std::path::absolute(directory)?;
        ensure!(
            directory.is_dir(),
            "{DIRECTORY_VARIABLE} names {}, which is not a directory",
            directory.display()
        );
        let path = directory.join(name);
        if path.is_file() {
            return Ok(path);
        }
    }
    let (label, programs) = (package.label(), package.file_names());
    let directory = Cache::of_user()?
        .get_or_fill(&label, &programs, |scratch| fetch(package, scratch))
        .with_context(|| {
            format!(
                "cannot fetch {label}; to supply `{name}` yourself, name its directory in {DIRECTORY_VARIABLE}"
            )
        })?;
    Ok(directory.join(name))
}

/// Unpacks the package somewhere under `scratch`, from the first source that offers it.
fn fetch(package: &Package, scratch: &Path) -> Result<()> {
    eprintln!("fetching {}", package.label());
    if !package.conda.is_empty() && on_path("micromamba").is_some() {
        return conda::unpack(package.conda, package.version, scratch);
    }
    if let Some(debian) = &package.debian
        && on_path("apt-get").is_some()
        && apt::unpack_if_offered(debian, scratch)?
    {
        return Ok(());
    }
    if package.releases.is_empty() {
        let installed =
            on_path(package.name).context("apt does not offer it, and it is not installed")?;
        std::fs::copy(installed, scratch.join(package.name))?;
    }
    package
        .releases
        .iter()
        .try_for_each(|release| release.unpack(scratch))
}

pub(crate) fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
}

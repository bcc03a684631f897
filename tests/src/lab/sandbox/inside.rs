//! Furnishing the new namespaces, and running the body in them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::{fs, io, process, thread};

use anyhow::{Context, Result, anyhow, ensure};
use nix::mount::{MsFlags, mount};
use nix::sys::statvfs::{FsFlags, statvfs};

use super::{BODY_SUCCEEDED, ROOT};
use crate::command;
use crate::lab::addresses::LOCAL_NETWORKS;
use crate::lab::logs;
use crate::programs::Program;

const NONE: Option<&str> = None;

/// Exits rather than returns, which makes the kernel end every other process in the sandbox.
pub fn run(body: impl AsyncFnOnce() -> Result<()>) -> ! {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1)
    });
    let outcome = furnish()
        .context("cannot set up the sandbox")
        .and_then(|()| {
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .worker_threads(2)
                .enable_all()
                .build()?;
            let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(body())));
            runtime.shutdown_background();
            outcome.unwrap_or_else(|panic| {
                let message = panic.downcast_ref::<String>().map(String::as_str);
                Err(anyhow!(
                    "panicked: {}",
                    message
                        .or(panic.downcast_ref().copied())
                        .unwrap_or("see above")
                ))
            })
        });
    if let Err(error) = logs::keep_if_asked() {
        eprintln!("cannot keep the logs: {error:#}");
    }
    let Err(error) = outcome else {
        process::exit(BODY_SUCCEEDED)
    };
    logs::print_tails();
    eprintln!("\nError: {error:?}");
    process::exit(1)
}

fn furnish() -> Result<()> {
    // A stray variable must not get the machine's own /run covered.
    let init = fs::read("/proc/1/cmdline")?;
    ensure!(
        String::from_utf8_lossy(&init).contains(super::INSIDE_VARIABLE),
        "{} is set, but this is no sandbox",
        super::INSIDE_VARIABLE
    );
    nix::unistd::sethostname("lab")?;
    protect_the_machine()?;
    // Kubelets and containerd write to fixed places under these.
    for directory in ["/run", "/var/log", "/var/lib"] {
        mount(
            Some("tmpfs"),
            directory,
            Some("tmpfs"),
            MsFlags::empty(),
            Some("mode=755"),
        )
        .with_context(|| format!("cannot mount a tmpfs on {directory}"))?;
    }
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SHARED, NONE)?;
    fs::create_dir_all(Path::new(ROOT).join("tmp"))?;

    command::run(
        Program::Busybox
            .command()?
            .args(["ip", "link", "set", "lo", "up"]),
    )?;
    for network in LOCAL_NETWORKS {
        command::run(
            Program::Busybox
                .command()?
                .args(["ip", "address", "add", network, "dev", "lo"]),
        )?;
    }
    Ok(())
}

/// A kubelet started by root would otherwise change the machine's sysctls and cgroups.
fn protect_the_machine() -> Result<()> {
    mount(Some("/proc/sys"), "/proc/sys", NONE, MsFlags::MS_BIND, NONE)?;
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    let points = mounts.lines().filter_map(|line| line.split(' ').nth(1));
    for point in points.filter(|point| *point == "/proc/sys" || point.starts_with("/sys/fs/cgroup"))
    {
        remount_read_only(point).with_context(|| format!("cannot make {point} read-only"))?;
    }
    Ok(())
}

fn remount_read_only(point: &str) -> nix::Result<()> {
    // A user namespace may not drop the restrictions that a mount came with.
    let current = statvfs(point)?.flags();
    let mut flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
    flags.set(MsFlags::MS_NOSUID, current.contains(FsFlags::ST_NOSUID));
    flags.set(MsFlags::MS_NODEV, current.contains(FsFlags::ST_NODEV));
    flags.set(MsFlags::MS_NOEXEC, current.contains(FsFlags::ST_NOEXEC));
    mount(NONE, point, NONE, flags, NONE)
}

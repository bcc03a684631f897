//! The sandbox protects the machine, and leaves nothing on it however it ends.
//!
//! These tests watch a sandbox's owner from outside. The owner is the same test, run again.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};
use holdfast_tests::lab::{self, Signal};
use holdfast_tests::programs::Program;
use nix::sys::signal::{kill, killpg};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::Pid;

/// Set for the owner, to a mark that it puts on the command line of what it starts.
const OWNER_VARIABLE: &str = "HOLDFAST_TEST_OWNER";
const PATIENCE: Duration = Duration::from_secs(20);

#[test]
fn sysctls_and_cgroups_are_read_only() -> Result<()> {
    lab::sandboxed(async || {
        let cgroups = fs::read_dir("/sys/fs/cgroup")?
            .flatten()
            .map(|entry| entry.path());
        for path in cgroups.chain(["/proc/sys/vm".into()]) {
            assert!(
                statvfs(&path)?.flags().contains(FsFlags::ST_RDONLY),
                "{path:?}"
            );
        }
        Ok(())
    })
}

#[test]
fn ctrl_c_leaves_nothing() -> Result<()> {
    assert_leaves_nothing(
        async || std::future::pending().await,
        |owner| killpg(owner, Signal::SIGINT),
    )
}

#[test]
fn killing_the_owner_leaves_nothing() -> Result<()> {
    assert_leaves_nothing(
        async || std::future::pending().await,
        |owner| kill(owner, Signal::SIGKILL),
    )
}

#[test]
fn a_panic_fails_the_test_and_leaves_nothing() -> Result<()> {
    assert_leaves_nothing(async || panic!("on purpose"), |_| Ok(()))
}

#[test]
fn forbidden_user_namespaces_come_with_advice() -> Result<()> {
    if env::var_os(OWNER_VARIABLE).is_some() {
        return lab::sandboxed(async || Ok(()));
    }
    // This limit belongs to the new user namespace; the machine's own stays as it is.
    let script = "echo 0 >/proc/sys/user/max_user_namespaces && exec \"$@\"";
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--user", "--map-root-user", "sh", "-c", script, "sh"])
        .arg(env::current_exe()?);
    let output = as_owner(&mut unshare).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success());
    assert!(
        complaint.contains("sysctl user.max_user_namespaces"),
        "{complaint}"
    );
    Ok(())
}

/// The owner's sandbox makes a mess and then runs `inside`, while `outside` is done to the owner.
fn assert_leaves_nothing(
    inside: impl AsyncFnOnce(),
    outside: impl FnOnce(Pid) -> nix::Result<()>,
) -> Result<()> {
    if env::var_os(OWNER_VARIABLE).is_some() {
        return lab::sandboxed(async || {
            // An orphan in a session of its own, which no signal to a process group reaches.
            let mark = env::var(OWNER_VARIABLE)?;
            let daemon = r#""$0" setsid sh -c '"$0" sleep 600; :' "$0" "$1" &"#;
            Command::new("sh")
                .args(["-c", daemon])
                .arg(Program::Busybox.path()?)
                .arg(&mark)
                .status()?;
            lab::wait_until("the daemon", PATIENCE, async || processes_marked(&mark) > 0).await?;
            println!("made {}", tempfile::tempdir()?.keep().display());
            inside().await;
            Ok(())
        });
    }
    // A script's background job ignores SIGINT, and so would all that it starts.
    let mut command = Command::new("env");
    command.arg("--default-signal=INT").arg(env::current_exe()?);
    let mut owner = as_owner(&mut command)
        .process_group(0)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut lines = BufReader::new(owner.stdout.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let directory = lines
        .find_map(|line| Some(line.split_once("made ")?.1.to_owned()))
        .context("no sandbox came up")?;

    outside(Pid::from_raw(owner.id() as i32))?;
    let deadline = Instant::now() + PATIENCE;
    while owner.try_wait()?.is_none() || processes_marked(&mark()) > 0 {
        if Instant::now() > deadline {
            owner.kill()?;
            bail!("the sandbox's owner, or a process in the sandbox, still runs");
        }
        thread::sleep(Duration::from_millis(20));
    }
    assert!(!owner.wait()?.success());
    assert!(!Path::new(&directory).exists());
    Ok(())
}

fn as_owner(command: &mut Command) -> &mut Command {
    command
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(OWNER_VARIABLE, mark())
}

fn mark() -> String {
    format!(
        "{}@{};",
        thread::current().name().unwrap(),
        std::process::id()
    )
}

fn processes_marked(mark: &str) -> usize {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let processes =
        processes.filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit());
    let command_lines = processes.filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    command_lines
        .filter(|line| String::from_utf8_lossy(line).contains(mark))
        .count()
}

//! Starting the sandbox, and waiting for it.

use std::cell::Cell;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};

use super::{BODY_SUCCEEDED, INSIDE_VARIABLE, ROOT, ids};
use crate::command::run;
use crate::programs;

const NAMESPACES: [&str; 9] = [
    "--user",
    "--net",
    "--mount",
    "--uts",
    "--ipc",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
];

const FORBIDDEN: &str = "\
the lab needs user namespaces, and this machine does not allow them. To allow them:
  Ubuntu 23.10 and later:  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
  older Debian:            sudo sysctl kernel.unprivileged_userns_clone=1
  elsewhere:               sudo sysctl user.max_user_namespaces=15000
  in a container:          start it with --privileged";

/// Settings that would lead clients away from the lab.
const MISLEADING_VARIABLES: [&str; 9] = [
    "KUBECONFIG",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
    "ALL_PROXY",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "all_proxy",
    "https_proxy",
    "http_proxy",
];

thread_local! {
    static LAUNCHED: Cell<bool> = const { Cell::new(false) };
}

pub struct Sandbox {
    unshare: Child,
    /// The inside ends when this closes, which the kernel sees to however this process ends.
    _lifeline: ChildStdin,
    test_output: Option<PipeReader>,
}

pub fn launch(variables: &[(&str, String)]) -> Result<Sandbox> {
    ensure!(
        !LAUNCHED.replace(true),
        "a test or command gets one sandbox; start several labs in it instead"
    );
    ensure!(
        programs::on_path("unshare").is_some(),
        "the lab needs `unshare`: install util-linux"
    );
    run(Command::new("unshare")
        .args(NAMESPACES)
        .args(["--map-root-user", "true"]))
    .context(FORBIDDEN)?;
    programs::fetch_for_the_lab()?;

    // The shell waits for its ids to be mapped, then stays on as pid 1 to reap orphans.
    let init = format!("read -r {INSIDE_VARIABLE} && export {INSIDE_VARIABLE} && \"$@\"; exit $?");
    let mut command = Command::new("unshare");
    command
        .args(NAMESPACES)
        .args(["sh", "-c", &init, "lab"])
        .arg(env::current_exe()?);
    command
        .stdin(Stdio::piped())
        .env("TMPDIR", format!("{ROOT}/tmp"))
        .envs(variables.iter().cloned());
    for variable in MISLEADING_VARIABLES {
        command.env_remove(variable);
    }
    let test_output = match thread::current()
        .name()
        .context("call `sandboxed` from a test's thread or `main`")?
    {
        "main" => {
            command.args(env::args_os().skip(1).collect::<Vec<OsString>>());
            None
        }
        test => {
            let (reader, writer) = io::pipe()?;
            command.args([
                test,
                "--exact",
                "--include-ignored",
                "--nocapture",
                "--quiet",
            ]);
            command.stdout(writer.try_clone()?).stderr(writer);
            Some(reader)
        }
    };

    let mut unshare = command.spawn()?;
    let mut lifeline = unshare.stdin.take().expect("stdin is piped");
    wait_for_user_namespace(&mut unshare)?;
    ids::map(unshare.id()).context("cannot map the sandbox's user ids")?;
    writeln!(lifeline, "{}", unshare.id())?;
    Ok(Sandbox {
        unshare,
        _lifeline: lifeline,
        test_output,
    })
}

fn wait_for_user_namespace(unshare: &mut Child) -> Result<()> {
    let ours = fs::read_link("/proc/self/ns/user")?;
    let theirs = format!("/proc/{}/ns/user", unshare.id());
    while !fs::read_link(&theirs).is_ok_and(|namespace| namespace != ours) {
        if let Some(status) = unshare.try_wait()? {
            bail!("unshare ended with {status}");
        }
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

impl Sandbox {
    pub fn pid(&self) -> u32 {
        self.unshare.id()
    }

    pub fn wait(mut self) -> Result<()> {
        if let Some(output) = self.test_output.take() {
            // The test harness captures only what goes through `println!`.
            for line in BufReader::new(output).split(b'\n') {
                println!("{}", String::from_utf8_lossy(&line?));
            }
        }
        let status = self.unshare.wait()?;
        match status.code() {
            Some(BODY_SUCCEEDED) => Ok(()),
            Some(0) => bail!("the run inside the sandbox never reached `sandboxed`"),
            _ => bail!("the run inside the sandbox failed ({status}); its output says why"),
        }
    }
}

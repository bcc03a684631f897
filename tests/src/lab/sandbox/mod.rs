//! One set of namespaces around a whole lab, so that it clashes with nothing and leaves nothing.
//!
//! A threaded process cannot enter a user namespace, so the executable is run a second time,
//! inside. That run reaches the same call, sees that it is inside, and runs the body.

mod entrance;
mod ids;
mod inside;
mod outside;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use entrance::Entrance;
pub(super) use ids::maps_many_users;

/// Holds every file of the sandbox's labs. It is on a tmpfs that ends with the sandbox.
pub(super) const ROOT: &str = "/run/lab";

/// Set inside only, to the pid that a process in the sandbox's namespaces has outside.
const INSIDE_VARIABLE: &str = "HOLDFAST_LAB_SANDBOX";

/// Not zero, so that a run which never reached the body cannot pass for a success.
const BODY_SUCCEEDED: i32 = 77;

/// Runs `body` in a sandbox, and fails if it fails or panics.
///
/// Call it once, from a test's own thread or from `main`. Code before the call runs twice, outside
/// and then inside; code after it runs only outside. A sandbox can hold several labs.
pub fn sandboxed(body: impl AsyncFnOnce() -> Result<()>) -> Result<()> {
    if is_inside() {
        inside::run(body)
    }
    outside::launch(&[])?.wait()
}

/// As [`sandboxed`], with a port on the machine's loopback that leads inside.
pub fn sandboxed_with_entrance(body: impl AsyncFnOnce(Entrance) -> Result<()>) -> Result<()> {
    if is_inside() {
        inside::run(async || body(Entrance::from_inside()?).await)
    }
    entrance::launch_and_serve()
}

pub fn is_inside() -> bool {
    std::env::var_os(INSIDE_VARIABLE).is_some()
}

/// Where the user's own shell finds a file of this sandbox, for as long as the sandbox runs.
pub fn path_from_outside(path: &Path) -> PathBuf {
    match std::env::var(INSIDE_VARIABLE) {
        Ok(pid) => through_process(pid, path),
        Err(_) => path.into(),
    }
}

fn through_process(pid: impl std::fmt::Display, path: &Path) -> PathBuf {
    format!("/proc/{pid}/root{}", path.display()).into()
}

//! Running cargo from a program that cargo started.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// The top of the repository.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("this package is in the workspace")
}

/// The target directory that this executable was built in.
pub fn target_directory() -> Result<PathBuf> {
    let executable = env::current_exe()?;
    let mut directories = executable
        .ancestors()
        .skip(1)
        .skip_while(|directory| directory.ends_with("deps"));
    let target = directories.nth(1).context("no target directory")?;
    Ok(target.to_owned())
}

/// cargo, at the top of the repository.
pub fn command() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(workspace());
    // cargo set these for this program. ring's build script watches them, and would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Reuses the compiled dependencies, but puts its binaries in `output`, so that it does not replace
/// the one that other tests are running.
pub fn command_with_output_in(output: &Path) -> Result<Command> {
    let mut cargo = command();
    cargo
        .env("CARGO_BUILD_BUILD_DIR", target_directory()?)
        .env("CARGO_TARGET_DIR", output);
    Ok(cargo)
}

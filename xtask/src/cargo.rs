//! Running cargo on this workspace.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Runs `cargo <subcommand> --workspace <args>`.
///
/// Always on the whole workspace, since a narrower choice of packages gives the dependencies
/// other features, and so builds them again.
pub fn run(subcommand: &str, args: &[&str]) -> Result<()> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo
        .args([subcommand, "--workspace"])
        .args(args)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    // `cargo run` sets these for xtask. ring's build script watches them, and would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    let status = cargo.status().context("cannot run cargo")?;
    ensure!(status.success(), "cargo {subcommand} failed");
    Ok(())
}

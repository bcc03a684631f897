//! Running cargo on this workspace.

use anyhow::{Context, Result, ensure};

/// Runs `cargo <subcommand> --workspace <args>`.
///
/// Always on the whole workspace, since a narrower choice of packages gives the dependencies
/// other features, and so builds them again.
pub fn run(subcommand: &str, args: &[&str]) -> Result<()> {
    let mut cargo = holdfast_tests::cargo::command();
    cargo.args([subcommand, "--workspace"]).args(args);
    let status = cargo.status().context("cannot run cargo")?;
    ensure!(status.success(), "cargo {subcommand} failed");
    Ok(())
}

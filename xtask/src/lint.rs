//! `cargo xtask lint`

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use holdfast_tests::cargo::workspace;
use holdfast_tests::programs::Linter;

pub fn run() -> Result<()> {
    // Not `advisories`: its database changes daily, and would fail a commit that once passed.
    let mut deny = Command::new(Linter::CargoDeny.path()?);
    deny.args(["--locked", "check", "bans", "licenses", "sources"]);
    passes("cargo-deny", &mut deny)?;

    let mut actionlint = Command::new(Linter::Actionlint.path()?);
    actionlint
        .arg("-shellcheck")
        .arg(Linter::Shellcheck.path()?);
    // By itself it finds them only in a git checkout.
    for workflow in fs::read_dir(workspace().join(".github/workflows"))? {
        actionlint.arg(workflow?.path());
    }
    passes("actionlint", &mut actionlint)?;
    println!("workflows ok");
    Ok(())
}

fn passes(name: &str, linter: &mut Command) -> Result<()> {
    let status = linter.current_dir(workspace()).status();
    let status = status.with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} failed");
    Ok(())
}

//! conda-forge as a source of programs.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::command::run;

pub fn unpack(packages: &[&str], version: &str, scratch: &Path) -> Result<()> {
    run(Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--no-deps"])
        .args(["--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(scratch.join("environment"))
        .args(packages.iter().map(|name| format!("{name}=={version}")))
        // The lab keeps its own copy, so spare the user's package cache a second one.
        .env("MAMBA_ROOT_PREFIX", scratch.join(".mamba"))
        .env("CONDA_PKGS_DIRS", scratch.join(".mamba/pkgs")))
    .map(drop)
}

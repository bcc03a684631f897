//! The packaged chart.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use holdfast_tests::programs::Program;
use holdfast_tests::{command, deploy};

/// What the chart in the repository pulls from.
pub const LOCAL_REPOSITORY: &str = "localhost/holdfast";

/// The chart, with `repository:version` as its default image.
pub fn package(repository: &str, version: &str) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir()?;
    let chart = scratch.path().join("chart");
    command::run(
        Command::new("cp")
            .arg("-R")
            .arg(deploy::path("chart"))
            .arg(&chart),
    )?;

    // As text, so that `helm show values` keeps the comments.
    let setting = |repository| format!("  repository: {repository}");
    let (file, local) = (chart.join("values.yaml"), setting(LOCAL_REPOSITORY));
    let values = fs::read_to_string(&file)?;
    ensure!(
        values.contains(&local),
        "the chart's values.yaml has no line {local:?}"
    );
    fs::write(file, values.replace(&local, &setting(repository)))?;

    command::run(
        Program::Helm
            .command()?
            .args([
                "package",
                "chart",
                "--version",
                version,
                "--app-version",
                version,
            ])
            .current_dir(&scratch),
    )?;
    Ok(fs::read(
        scratch.path().join(format!("holdfast-{version}.tgz")),
    )?)
}

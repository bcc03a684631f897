//! apt as a source of programs. Nothing is installed, so it needs no root.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::LIBRARIES;
use crate::command::run;

pub struct DebianPackage {
    pub name: &'static str,
    /// The makers' version, whatever the distribution's revision of it.
    pub version: Option<&'static str>,
    /// The packages of the libraries that it needs and a base system lacks.
    pub libraries: &'static [&'static str],
}

/// Returns false if the distribution has only other versions of the package.
pub fn unpack_if_offered(package: &DebianPackage, scratch: &Path) -> Result<bool> {
    if let Ok(true) = unpack_listed(package, None, scratch) {
        return Ok(true);
    }
    // The machine's lists may be empty or stale, and are not ours to update.
    let state = scratch.join(".apt");
    fs::create_dir_all(state.join("lists/partial"))?;
    let config = state.join("apt.conf");
    let settings = format!(
        "Dir::State::Lists \"{0}/lists\";\nDir::Cache \"{0}\";\nAcquire::Retries \"0\";\n\
         #clear APT::Update;\n#clear Acquire::IndexTargets::deb::DEP-11;\n",
        state.display()
    );
    fs::write(&config, settings)?;
    // One broken third-party source fails the update, yet the lists that matter may have come.
    let update = run(apt("apt-get", Some(&config)).arg("update"));
    unpack_listed(package, Some(&config), scratch).map_err(|error| match update {
        Ok(_) => error,
        Err(update) => update.context(error),
    })
}

fn unpack_listed(package: &DebianPackage, config: Option<&Path>, scratch: &Path) -> Result<bool> {
    let table = run(apt("apt-cache", config).args(["madison", package.name]))?;
    ensure!(
        !table.trim().is_empty(),
        "apt lists no package {}",
        package.name
    );
    let mut offered = table
        .lines()
        .filter_map(|row| Some(row.split('|').nth(1)?.trim()));
    let Some(version) =
        offered.find(|offer| package.version.is_none_or(|pin| pin == upstream(offer)))
    else {
        return Ok(false);
    };
    let pinned = format!("{}={version}", package.name);
    download(&pinned, config, scratch, "unpacked")?;
    for library in package.libraries {
        download(library, config, scratch, LIBRARIES)?;
    }
    Ok(true)
}

/// Unpacks one package into `directory`, under `scratch`.
fn download(package: &str, config: Option<&Path>, scratch: &Path, directory: &str) -> Result<()> {
    let downloads = tempfile::tempdir_in(scratch)?;
    run(apt("apt-get", config)
        .args(["download", package])
        .current_dir(&downloads))?;
    let archive = fs::read_dir(&downloads)?
        .next()
        .context("apt-get downloaded nothing")??;
    run(Command::new("dpkg")
        .arg("-x")
        .arg(archive.path())
        .arg(scratch.join(directory)))
    .map(drop)
}

fn apt(program: &str, config: Option<&Path>) -> Command {
    let mut command = Command::new(program);
    if let Some(config) = config {
        command.arg("--config-file").arg(config);
    }
    command
}

/// `1:1.6.20~ds1-1+deb12u3` is `1.6.20`.
fn upstream(version: &str) -> &str {
    let version = version
        .split_once(':')
        .map_or(version, |(_epoch, rest)| rest);
    version.split(['~', '+', '-']).next().unwrap_or(version)
}

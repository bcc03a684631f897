//! The logs of a sandbox's processes, which vanish with it unless shown or kept.

use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::Result;

use super::sandbox::ROOT;

/// Names a directory into which each sandbox copies its logs as it ends.
const KEEP_VARIABLE: &str = "HOLDFAST_LAB_LOGS";

#[derive(Clone, Copy)]
pub enum Role {
    /// Part of Kubernetes.
    Cluster,
    /// Started by the test, and so more likely to explain a failure.
    Subject,
}

impl Role {
    pub fn directory(self) -> PathBuf {
        directory().join(match self {
            Self::Cluster => "cluster",
            Self::Subject => "subject",
        })
    }

    fn files(self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.directory())
            .into_iter()
            .flatten()
            .flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
        files.sort();
        files
    }
}

pub fn directory() -> PathBuf {
    Path::new(ROOT).join("logs")
}

pub fn read(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

pub fn tail(log: &Path, count: usize) -> String {
    let text = read(log);
    let lines: Vec<_> = text
        .lines()
        .map(|line| &line[..line.floor_char_boundary(400)])
        .collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

pub fn print_tails() {
    for (role, count) in [(Role::Cluster, 4), (Role::Subject, 30)] {
        for log in role.files() {
            eprintln!(
                "--- {}\n{}",
                log.file_name().unwrap_or_default().display(),
                tail(&log, count)
            );
        }
    }
    eprintln!("--- set {KEEP_VARIABLE} to a directory to keep the whole logs");
}

pub fn keep_if_asked() -> Result<()> {
    let Some(directory) = env::var_os(KEEP_VARIABLE) else {
        return Ok(());
    };
    let directory = Path::new(&directory).join(thread::current().name().unwrap_or_default());
    fs::create_dir_all(&directory)?;
    for log in [Role::Cluster, Role::Subject]
        .into_iter()
        .flat_map(Role::files)
    {
        fs::copy(&log, directory.join(log.file_name().unwrap_or_default()))?;
    }
    Ok(())
}

//! `holdfast state-dir`: makes the host path usable for an agent that is not root, or empties it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::Context;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Work {
    /// Let this process's group write the directory. Its owner needs no capability for that
    Share,
    /// Remove the agent's stores from it
    Erase,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    work: Work,
    directory: PathBuf,
}

pub fn run(Args { work, directory }: &Args) -> anyhow::Result<()> {
    let name = directory.display();
    match work {
        Work::Share => {
            // A failure would keep the agent from starting, and it can renew without a store.
            if let Err(error) = share(directory) {
                eprintln!("warning: cannot share {name} with the agent: {error}");
            }
            Ok(())
        }
        Work::Erase => erase(directory).with_context(|| format!("cannot erase {name}")),
    }
}

fn share(directory: &Path) -> io::Result<()> {
    chown(directory, None, Some(nix::unistd::getegid().as_raw()))?;
    fs::set_permissions(directory, Permissions::from_mode(0o770))
}

fn erase(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.file_stem().is_some_and(|stem| stem == "store") {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn erasing_leaves_what_is_not_a_store() -> io::Result<()> {
        let directory = tempfile::tempdir()?;
        for name in ["store/blobs", "store.corrupt", "storage"] {
            fs::create_dir_all(directory.path().join(name))?;
        }
        erase(directory.path())?;
        let left = fs::read_dir(&directory)?.map(|entry| entry.unwrap().file_name());
        assert_eq!(left.collect::<Vec<_>>(), ["storage"]);
        Ok(())
    }
}

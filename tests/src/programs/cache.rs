//! The directory of fetched programs, shared by all of a user's labs.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::LIBRARIES;

pub struct Cache(PathBuf);

impl Cache {
    pub fn of_user() -> Result<Self> {
        let base = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .context("set HOME or XDG_CACHE_HOME, so that the lab can keep its programs")?;
        Ok(Self(base.join("holdfast")))
    }

    /// Waits for the named lock, which is held until the file is closed.
    pub fn lock(&self, name: &str) -> Result<File> {
        let path = self.0.join(format!("{name}.lock"));
        let file = fs::create_dir_all(&self.0)
            .and_then(|()| File::create(&path))
            .with_context(|| format!("cannot create {}", path.display()))?;
        file.lock()?;
        Ok(file)
    }

    /// The entry's directory, which appears whole or not at all. To make it, `unpack` puts the
    /// programs anywhere under the directory that it is given, except in `etc` or a hidden one.
    pub(super) fn get_or_fill(
        &self,
        entry: &str,
        programs: &[&str],
        unpack: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let directory = self.0.join(entry);
        if directory.exists() {
            return Ok(directory);
        }
        let _lock = self.lock("fetch")?;
        if directory.exists() {
            return Ok(directory);
        }
        // One fixed name, so that the next fetch clears what an interrupted one left.
        let scratch = self.0.join("partial");
        if scratch.exists() {
            fs::remove_dir_all(&scratch)?;
        }
        let staged = scratch.join(".staged");
        fs::create_dir_all(&staged)?;
        unpack(&scratch)?;
        for name in programs {
            let found = find_executable(&scratch, name)?
                .with_context(|| format!("{entry} holds no {name}"))?;
            fs::rename(found, staged.join(name))?;
        }
        if scratch.join(LIBRARIES).is_dir() {
            fs::rename(scratch.join(LIBRARIES), staged.join(LIBRARIES))?;
        }
        fs::rename(staged, &directory)?;
        fs::remove_dir_all(scratch)?;
        Ok(directory)
    }
}

fn find_executable(directory: &Path, name: &str) -> Result<Option<PathBuf>> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if metadata.is_file()
            && entry.file_name() == name
            && metadata.permissions().mode() & 0o100 != 0
        {
            return Ok(Some(entry.path()));
        }
        // An init script in `etc` has the name of its program.
        if metadata.is_dir()
            && entry.file_name() != "etc"
            && !entry.file_name().as_encoded_bytes().starts_with(b".")
            && let Some(found) = find_executable(&entry.path(), name)?
        {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;
    use std::time::Duration;

    use super::*;

    fn unpack_etcd(scratch: &Path) -> Result<()> {
        fs::create_dir(scratch.join("bin"))?;
        fs::write(scratch.join("bin/etcd"), "etcd")?;
        Ok(fs::set_permissions(
            scratch.join("bin/etcd"),
            PermissionsExt::from_mode(0o755),
        )?)
    }

    #[test]
    fn parallel_callers_share_one_fetch() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache(home.path().into());
        let fetches = AtomicUsize::new(0);
        let slowly = |scratch: &Path| {
            fetches.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(50));
            unpack_etcd(scratch)
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let entry = cache.get_or_fill("etcd-1", &["etcd"], slowly).unwrap();
                    assert!(entry.join("etcd").is_file());
                });
            }
        });
        assert_eq!(fetches.into_inner(), 1);
    }

    #[test]
    fn an_incomplete_fetch_is_not_kept() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache(home.path().into());
        let error = cache
            .get_or_fill("both-1", &["etcd", "helm"], unpack_etcd)
            .unwrap_err();
        assert_eq!(error.to_string(), "both-1 holds no helm");
        assert!(!home.path().join("both-1").exists());

        cache.get_or_fill("etcd-1", &["etcd"], unpack_etcd).unwrap();
        assert!(!home.path().join("partial").exists());
    }
}

//! The sled database in the state directory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use sled::Transactional;
use sled::transaction::TransactionError;

use super::write_count;

pub type Records = BTreeMap<Vec<u8>, Vec<u8>>;

const LIVE: &str = "store";
const REBUILT: &str = "store.new";
const SET_ASIDE: &str = "store.corrupt";

#[derive(Debug, thiserror::Error)]
pub enum DiskError {
    /// The files are damaged, and will stay so.
    #[error("{0}")]
    Corrupt(String),
    /// The disk is full or read-only, or another process holds the lock. The files may be fine.
    #[error(transparent)]
    Unavailable(#[from] io::Error),
}

impl From<sled::Error> for DiskError {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error)
                if !matches!(
                    error.kind(),
                    ErrorKind::InvalidData | ErrorKind::UnexpectedEof
                ) =>
            {
                Self::Unavailable(error)
            }
            other => Self::Corrupt(other.to_string()),
        }
    }
}

pub struct Disk {
    directory: PathBuf,
    database: sled::Db,
    writes: u64,
}

impl Disk {
    pub fn open(directory: &Path) -> Result<(Self, Records), DiskError> {
        without_panic(|| {
            let live = directory.join(LIVE);
            let had_data = fs::metadata(live.join("db")).is_ok_and(|file| file.len() > 0);
            let database = open_database(&live)?;
            let pairs = database
                .iter()
                .map(|pair| pair.map(|(key, value)| (key.to_vec(), value.to_vec())));
            let records = pairs.collect::<Result<_, _>>()?;
            // sled takes a log that it cannot read for an empty one.
            if had_data && !database.was_recovered() {
                return Err(DiskError::Corrupt("its log is unreadable".into()));
            }
            let stored = database
                .open_tree(write_count::KEY)?
                .get(write_count::KEY)?;
            let writes = stored.and_then(|bytes| write_count::decode(&bytes));
            let writes = writes.unwrap_or(0);
            if let Some(expected) = write_count::read(&live).filter(|count| *count > writes) {
                return Err(DiskError::Corrupt(format!(
                    "it holds only {writes} of its {expected} writes"
                )));
            }
            sync(&database, &live)?;
            Ok((
                Self {
                    directory: directory.to_owned(),
                    database,
                    writes,
                },
                records,
            ))
        })
    }

    /// Moves the database out of the way, in place of any that was set aside before.
    pub fn set_aside(directory: &Path) -> io::Result<PathBuf> {
        let aside = directory.join(SET_ASIDE);
        remove_if_there(&aside)?;
        fs::rename(directory.join(LIVE), &aside)?;
        Ok(aside)
    }

    /// Brings `keys` on disk in line with `records`.
    pub fn write<'a>(
        &mut self,
        keys: impl Iterator<Item = &'a [u8]>,
        records: &Records,
    ) -> Result<(), DiskError> {
        without_panic(|| {
            let live = self.directory.join(LIVE);
            self.writes += 1;
            if self.size() > size_limit(records) {
                self.rebuild(records)?;
            } else {
                commit(&self.database, keys, records, self.writes)?;
                sync(&self.database, &live)?;
            }
            Ok(write_count::write(&live, self.writes)?)
        })
    }

    pub fn size(&self) -> u64 {
        let files = |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
        let live = self.directory.join(LIVE);
        files(live.join("blobs"))
            .chain(files(live))
            .filter_map(|file| Some(file.metadata().ok()?.len()))
            .sum()
    }

    fn rebuild(&mut self, records: &Records) -> Result<(), DiskError> {
        let (live, rebuilt) = (self.directory.join(LIVE), self.directory.join(REBUILT));
        remove_if_there(&rebuilt)?;
        let database = open_database(&rebuilt)?;
        let keys = records.keys().map(Vec::as_slice);
        commit(&database, keys, records, self.writes)?;
        sync(&database, &rebuilt)?;
        drop(database);
        // One atomic swap, so that a crash finds either the old database or the new.
        renameat2(
            AT_FDCWD,
            &rebuilt,
            AT_FDCWD,
            &live,
            RenameFlags::RENAME_EXCHANGE,
        )
        .map_err(io::Error::from)?;
        File::open(&self.directory)?.sync_all()?;
        self.database = open_database(&live)?;
        Ok(remove_if_there(&rebuilt)?)
    }
}

/// Stores `keys` and the write count atomically. The count has a tree of its own, or sled would
/// rewrite the page of records twice as often.
fn commit<'a>(
    database: &sled::Db,
    keys: impl Iterator<Item = &'a [u8]>,
    records: &Records,
    writes: u64,
) -> sled::Result<()> {
    let mut batch = sled::Batch::default();
    for key in keys {
        match records.get(key) {
            Some(value) => batch.insert(key, value.as_slice()),
            None => batch.remove(key),
        }
    }
    let count_tree = database.open_tree(write_count::KEY)?;
    let committed = (&**database, &count_tree).transaction(|(records, count)| {
        records.apply_batch(&batch)?;
        count.insert(write_count::KEY, write_count::encode(writes))?;
        Ok(())
    });
    committed.map_err(|(TransactionError::Abort(error) | TransactionError::Storage(error))| error)
}

/// sled reclaims space late and unpredictably, so a database past this size is written afresh.
fn size_limit(records: &Records) -> u64 {
    let in_use: usize = records.values().map(Vec::len).sum();
    (32 << 10) + 4 * in_use as u64
}

pub(super) fn open_database(path: &Path) -> sled::Result<sled::Db> {
    let config = sled::Config::new()
        .path(path)
        .cache_capacity(256 << 10)
        // Opening pads the file to a whole segment, which must stay well below the size limit.
        .segment_size(16 << 10)
        .flush_every_ms(None);
    // The lock outlives a dropped database, and a killed predecessor, by a moment.
    for _ in 0..25 {
        match config.open() {
            Err(sled::Error::Io(error)) if error.kind() == ErrorKind::Other => {
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            opened => return opened,
        }
    }
    config.open()
}

/// sled's own flush does not survive a power cut, and leaves out large values, which it keeps in
/// files of their own.
fn sync(database: &sled::Db, path: &Path) -> Result<(), DiskError> {
    database.flush()?;
    // sled frees old pages in passing, which takes hundreds of writes. Two epochs free them now.
    (0..3).for_each(|_| crossbeam_epoch::pin().flush());
    let blobs = path.join("blobs");
    let large_values = fs::read_dir(&blobs)?.flatten().map(|blob| blob.path());
    // sled may remove a blob at any time.
    for file in large_values
        .chain([blobs, path.to_owned()])
        .filter_map(|path| File::open(path).ok())
    {
        file.sync_all()?;
    }
    Ok(File::open(path.join("db"))?.sync_all()?)
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    fs::remove_dir_all(path).or_else(|error| {
        if error.kind() == ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// sled panics on some damaged files.
fn without_panic<T>(work: impl FnOnce() -> Result<T, DiskError>) -> Result<T, DiskError> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(DiskError::Corrupt("sled panicked on it".into())))
}

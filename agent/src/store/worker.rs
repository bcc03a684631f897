//! The store's thread: serves records from memory, and keeps trying to get them onto the disk.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use holdfast_common::status::StoreStatus;
use tokio::sync::{oneshot, watch};

use super::disk::{Disk, DiskError, Records};

const RETRY_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub(super) String);

pub enum Job {
    /// Writes what is unwritten, and updates the status.
    Sync,
    Load {
        key: &'static str,
        reply: oneshot::Sender<Option<Vec<u8>>>,
    },
    Change {
        key: &'static str,
        value: Option<Vec<u8>>,
        reply: oneshot::Sender<Result<(), StoreError>>,
    },
}

pub struct Worker {
    directory: PathBuf,
    disk: Option<Disk>,
    records: Records,
    unwritten: BTreeSet<Vec<u8>>,
    status: watch::Sender<StoreStatus>,
}

impl Worker {
    pub fn new(directory: PathBuf, status: watch::Sender<StoreStatus>) -> Self {
        Self {
            directory,
            disk: None,
            records: Records::new(),
            unwritten: BTreeSet::new(),
            status,
        }
    }

    pub fn serve(mut self, jobs: Receiver<Job>) {
        let _ = self.sync();
        loop {
            let timeout = if self.disk.is_some() {
                Duration::MAX
            } else {
                RETRY_EVERY
            };
            match jobs.recv_timeout(timeout) {
                Ok(Job::Load { key, reply }) => {
                    drop(reply.send(self.records.get(key.as_bytes()).cloned()))
                }
                Ok(Job::Change { key, value, reply }) => {
                    self.change(key.into(), value);
                    let _ = reply.send(self.sync());
                }
                Ok(Job::Sync) | Err(RecvTimeoutError::Timeout) => drop(self.sync()),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn change(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        if self.disk.is_some() && self.records.get(&key) == value.as_ref() {
            return;
        }
        self.unwritten.insert(key.clone());
        match value {
            Some(value) => self.records.insert(key, value),
            None => self.records.remove(&key),
        };
    }

    fn sync(&mut self) -> Result<(), StoreError> {
        let written = match self.write() {
            Err(DiskError::Corrupt(why)) => self.replace_corrupt(&why),
            other => other,
        };
        let error = written.err().map(|error| error.to_string());
        let before = self.status.borrow().error.clone();
        match (&before, &error) {
            (None, Some(error)) => {
                tracing::warn!(directory = %self.directory.display(), error, "cannot keep state on disk; renewals go on");
            }
            (Some(_), None) => tracing::info!("state is on disk again"),
            _ => {}
        }
        let bytes = self.disk.as_ref().map_or(0, Disk::size);
        self.status
            .send_modify(|status| (status.error, status.bytes) = (error.clone(), bytes));
        error.map_or(Ok(()), |error| Err(StoreError(error)))
    }

    fn replace_corrupt(&mut self, why: &str) -> Result<(), DiskError> {
        let aside = Disk::set_aside(&self.directory)?.display().to_string();
        tracing::warn!(
            why,
            aside,
            "the store is corrupt: set it aside and started a new one"
        );
        self.status
            .send_modify(|status| status.set_aside = Some(aside));
        self.unwritten.extend(self.records.keys().cloned());
        self.write()
    }

    /// Leaves the database closed after any failure, since sled does not recover from one.
    fn write(&mut self) -> Result<(), DiskError> {
        let mut disk = match self.disk.take() {
            Some(disk) => disk,
            None => {
                let (disk, stored) = Disk::open(&self.directory)?;
                self.records.extend(
                    stored
                        .into_iter()
                        .filter(|(key, _)| !self.unwritten.contains(key)),
                );
                disk
            }
        };
        if !self.unwritten.is_empty() {
            disk.write(self.unwritten.iter().map(Vec::as_slice), &self.records)?;
            self.unwritten.clear();
        }
        self.disk = Some(disk);
        Ok(())
    }
}

//! What a restart must not lose, kept in sled on a thread of its own.
//!
//! Records also live in memory, so a failing disk loses nothing while the agent runs.

mod disk;
#[cfg(test)]
mod golden;
#[cfg(test)]
mod tests;
mod worker;
mod write_count;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

pub use self::worker::StoreError;
use self::worker::{Job, Worker};
pub use holdfast_common::status::StoreStatus;

const LOAD_TIMEOUT: Duration = Duration::from_secs(5);

/// One value under one key.
pub trait Record: Serialize + DeserializeOwned {
    const KEY: &'static str;
    /// Raise this, and migrate the older form, whenever a released record changes its shape.
    const VERSION: u32;
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

/// The last value that this process gave each key. `None` is a removal.
type Changes = BTreeMap<&'static str, Option<Vec<u8>>>;

#[derive(Clone)]
pub struct Store {
    jobs: mpsc::Sender<Job>,
    status: watch::Sender<StoreStatus>,
    /// Readable while the disk blocks the store's thread.
    changes: Arc<Mutex<Changes>>,
}

impl Store {
    /// Returns at once. Trouble with the directory shows in [`Store::status`].
    pub fn open(directory: PathBuf) -> Self {
        let (jobs, queue) = mpsc::channel();
        let first = StoreStatus {
            directory: directory.display().to_string(),
            ..StoreStatus::default()
        };
        let status = watch::Sender::new(first);
        let worker = Worker::new(directory, status.clone());
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || worker.serve(queue))
            .expect("a thread for the store");
        Self {
            jobs,
            status,
            changes: Arc::default(),
        }
    }

    /// `None` if the record was never saved, is of a version that this release cannot read, or
    /// is on a disk that does not answer within 5 s. The last shows in [`Store::status`].
    pub async fn load<R: Record>(&self) -> Option<R> {
        let bytes = self.read(R::KEY).await?;
        let read =
            serde_json::from_slice(&bytes).and_then(|stored: Versioned<serde_json::Value>| {
                if stored.version != R::VERSION {
                    return Err(serde::de::Error::custom(format!(
                        "it has version {}",
                        stored.version
                    )));
                }
                serde_json::from_value(stored.record)
            });
        read.inspect_err(
            |error| tracing::warn!(key = R::KEY, %error, "cannot read a stored record"),
        )
        .ok()
    }

    /// Returns once the record would survive a power cut. An unchanged record is not written.
    pub async fn save<R: Record>(&self, record: &R) -> Result<(), StoreError> {
        let bytes = serde_json::to_vec(&Versioned {
            version: R::VERSION,
            record,
        });
        self.change(
            R::KEY,
            Some(bytes.map_err(|error| StoreError(error.to_string()))?),
        )
        .await
    }

    pub async fn remove<R: Record>(&self) -> Result<(), StoreError> {
        self.change(R::KEY, None).await
    }

    pub fn status(&self) -> StoreStatus {
        self.status.borrow().clone()
    }

    async fn read(&self, key: &'static str) -> Option<Vec<u8>> {
        if let Some(value) = self.changes().get(key) {
            return value.clone();
        }
        let reply = self.ask(|reply| Job::Load { key, reply });
        if let Ok(value) = tokio::time::timeout(LOAD_TIMEOUT, reply).await {
            return value?;
        }
        let error = format!("the disk did not answer within {LOAD_TIMEOUT:?}");
        tracing::warn!(key, error, "going on without a stored record");
        self.status.send_modify(|status| status.error = Some(error));
        // Clears the error once the disk answers.
        let _ = self.jobs.send(Job::Sync);
        None
    }

    fn changes(&self) -> MutexGuard<'_, Changes> {
        self.changes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn change(&self, key: &'static str, value: Option<Vec<u8>>) -> Result<(), StoreError> {
        self.changes().insert(key, value.clone());
        let written = self.ask(|reply| Job::Change { key, value, reply }).await;
        written.unwrap_or_else(|| Err(StoreError("the store's thread has ended".into())))
    }

    async fn ask<T>(&self, job: impl FnOnce(oneshot::Sender<T>) -> Job) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.jobs.send(job(reply)).ok()?;
        answer.await.ok()
    }
}

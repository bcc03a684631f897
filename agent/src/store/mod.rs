//! What a restart must not lose, kept in sled on a thread of its own.
//!
//! Records also live in memory, so a failing disk loses nothing while the agent runs.

mod disk;
#[cfg(test)]
mod tests;
mod worker;

use std::path::PathBuf;
use std::sync::mpsc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

use self::worker::{Job, Worker};
pub use holdfast_common::status::StoreStatus;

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

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(String);

#[derive(Clone)]
pub struct Store {
    jobs: mpsc::Sender<Job>,
    status: watch::Receiver<StoreStatus>,
}

impl Store {
    /// Returns at once. Trouble with the directory shows in [`Store::status`].
    pub fn open(directory: PathBuf) -> Self {
        let (jobs, queue) = mpsc::channel();
        let first = StoreStatus {
            directory: directory.display().to_string(),
            ..StoreStatus::default()
        };
        let (publish, status) = watch::channel(first);
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || Worker::new(directory, publish).serve(queue))
            .expect("a thread for the store");
        Self { jobs, status }
    }

    /// `None` if the record was never saved, or is of a version that this release cannot read.
    pub async fn load<R: Record>(&self) -> Option<R> {
        let bytes = self.ask(|reply| Job::Load { key: R::KEY, reply }).await??;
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

    async fn change(&self, key: &'static str, value: Option<Vec<u8>>) -> Result<(), StoreError> {
        let written = self.ask(|reply| Job::Change { key, value, reply }).await;
        written.unwrap_or_else(|| Err(StoreError("the store's thread has ended".into())))
    }

    async fn ask<T>(&self, job: impl FnOnce(oneshot::Sender<T>) -> Job) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.jobs.send(job(reply)).ok()?;
        answer.await.ok()
    }
}

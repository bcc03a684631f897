//! The drain's journal in the store.

use holdfast_common::drain::Journal;
use holdfast_common::k8s::ApiError;
use holdfast_common::time::BootId;
use serde::{Deserialize, Serialize};

use crate::store::{Record, Store};

#[derive(Serialize, Deserialize)]
pub struct StoredJournal {
    boot_id: BootId,
    journal: Journal,
}

impl Record for StoredJournal {
    const KEY: &'static str = "drain-journal";
    const VERSION: u32 = 1;
}

/// A journal from another boot comes without its times.
pub async fn load(store: &Store, boot_id: &BootId) -> Option<Journal> {
    let stored = store.load::<StoredJournal>().await?;
    Some(if stored.boot_id == *boot_id {
        stored.journal
    } else {
        stored.journal.after_reboot()
    })
}

/// `None` removes it.
pub async fn save(
    store: &Store,
    boot_id: BootId,
    journal: Option<Journal>,
) -> Result<(), ApiError> {
    let saved = match journal {
        Some(journal) => store.save(&StoredJournal { boot_id, journal }).await,
        None => store.remove::<StoredJournal>().await,
    };
    saved.map_err(ApiError::without_reply)
}

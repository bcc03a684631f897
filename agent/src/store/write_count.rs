//! Counts the store's writes in a file beside the database, to detect a rollback.
//!
//! sled opens a truncated log as an older state, without an error. Each write therefore stores its
//! number under [`KEY`], and then in this file. The file is inside the database's directory, so
//! a release that knows of neither moves or drops it together with the database.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Names both the count's tree and its key.
pub const KEY: &[u8] = b"write-count";
const FILE: &str = "write-count";

/// The count and its complement, so that a torn write is not read as another count.
pub fn encode(count: u64) -> Vec<u8> {
    [count.to_be_bytes(), (!count).to_be_bytes()].concat()
}

pub fn decode(bytes: &[u8]) -> Option<u64> {
    let count = u64::from_be_bytes(*bytes.first_chunk()?);
    (encode(count) == bytes).then_some(count)
}

/// `None` if the file is missing or damaged, which says nothing about the database.
pub fn read(directory: &Path) -> Option<u64> {
    decode(&fs::read(directory.join(FILE)).ok()?)
}

/// Call it only once the database has been synced, so that the file is never ahead.
pub fn write(directory: &Path, count: u64) -> io::Result<()> {
    let bytes = encode(count);
    // Overwritten in place: a kill after a truncation would leave no count.
    let mut file = File::options()
        .create(true)
        .write(true)
        .truncate(false)
        .open(directory.join(FILE))?;
    file.write_all(&bytes)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_data()
}

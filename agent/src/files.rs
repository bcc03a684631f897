//! Notices when files change.
//!
//! It polls and compares, because the kubelet swaps a mounted ConfigMap or token by renaming a
//! directory, which a watch on the file would miss.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use holdfast_common::config::MAX_BYTES;

const POLL_EVERY: Duration = Duration::from_secs(2);
/// An editor empties a file before it fills it, so a change counts only once it has held this long.
const SETTLE: Duration = Duration::from_millis(100);

/// What a file holds, or why it cannot be read.
pub type Content = Result<Vec<u8>, String>;

/// Reads one byte past the config's size limit at most, which is enough to refuse it.
pub fn read_capped(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn content(path: &Path) -> Content {
    File::open(path)
        .and_then(read_capped)
        .map_err(|error| format!("cannot read it: {error}"))
}

/// Waits until the files hold something other than `known`, and returns that.
pub async fn changed(paths: &[PathBuf], known: &[Content]) -> Vec<Content> {
    loop {
        tokio::time::sleep(POLL_EVERY).await;
        let first = read_all(paths).await;
        if first != known {
            tokio::time::sleep(SETTLE).await;
            if read_all(paths).await == first {
                return first;
            }
        }
    }
}

async fn read_all(paths: &[PathBuf]) -> Vec<Content> {
    let paths = paths.to_vec();
    let reading =
        tokio::task::spawn_blocking(move || paths.iter().map(|path| content(path)).collect());
    reading.await.expect("reading a file does not panic")
}

//! `holdfast check-config`

use std::io::{self, Write};
use std::path::Path;

use anyhow::anyhow;
use holdfast_common::config::{ConfigFile, Labels};
use holdfast_common::text::printable;

use crate::files;

pub fn check(path: &Path) -> anyhow::Result<()> {
    let bytes = if path == Path::new("-") {
        Ok(files::read_capped(io::stdin())?)
    } else {
        files::content(path)
    };
    // What a failed `kubectl get` leaves in a pipe.
    if bytes.as_ref().is_ok_and(Vec::is_empty) {
        eprintln!("warning: the input is empty, so these are the defaults");
    }
    let found = bytes.and_then(|bytes| ConfigFile::find(&bytes).map_err(|error| error.to_string()));
    let (file, source) = found.map_err(|why| anyhow!("{}: {why}", path.display()))?;
    let mut out = io::stdout().lock();
    write!(
        out,
        "# {source} is valid. Its settings:\n{}",
        serde_saphyr::to_string(file.for_node(&Labels::new()).0)?
    )?;
    for (name, config) in file.overrides() {
        write!(
            out,
            "---\n# Where the override {} applies:\n{}",
            printable(name),
            serde_saphyr::to_string(config)?
        )?;
    }
    Ok(())
}

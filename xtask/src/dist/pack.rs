//! From binaries to the files of a release.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use holdfast_tests::deploy::Image;
use holdfast_tests::digest::sha256;

use super::binary::Binary;
use super::platform::Os;
use super::{archive, chart, krew};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
}

pub fn files(
    binaries: &[Binary],
    repository: &str,
    download_url: Option<&str>,
) -> Result<Vec<File>> {
    // The index's digest must not depend on the order of the arguments.
    let mut binaries: Vec<_> = binaries.iter().collect();
    binaries.sort_by_key(|binary| binary.platform);

    let for_nodes: Vec<_> = (binaries.iter())
        .filter(|binary| binary.platform.os == Os::Linux)
        .map(|binary| (binary.platform.arch.name(), &binary.bytes[..]))
        .collect();
    let mut files = vec![
        File {
            name: format!("holdfast-{VERSION}-image.tar"),
            bytes: Image::index(&format!("{repository}:{VERSION}"), &for_nodes)?,
        },
        File {
            name: format!("holdfast-{VERSION}.tgz"),
            bytes: chart::package(repository, VERSION)?,
        },
    ];

    let mut downloads = Vec::new();
    for binary in binaries {
        let (extension, bytes) = archive::of(binary)?;
        let name = format!("holdfast-{VERSION}-{}.{extension}", binary.platform);
        let uri = download_url.map_or(name.clone(), |url| format!("{url}/{name}"));
        downloads.push(krew::Download::new(binary.platform, uri, sha256(&bytes)));
        files.push(File { name, bytes });
    }
    files.push(File {
        name: krew::FILE_NAME.into(),
        bytes: krew::manifest(VERSION, &downloads)?.into(),
    });

    let line = |file: &File| format!("{}  {}\n", sha256(&file.bytes), file.name);
    files.push(File {
        name: "SHA256SUMS".into(),
        bytes: files.iter().map(line).collect::<String>().into(),
    });
    Ok(files)
}

/// Leaves nothing of an earlier run in `directory`, since all of it gets published.
pub fn replace(directory: &Path, files: &[File]) -> Result<()> {
    let write = || {
        if directory.exists() {
            fs::remove_dir_all(directory)?;
        }
        fs::create_dir_all(directory)?;
        (files.iter()).try_for_each(|file| fs::write(directory.join(&file.name), &file.bytes))
    };
    write().with_context(|| format!("cannot write {}", directory.display()))
}

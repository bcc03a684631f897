//! The command line's archive for one platform. The same binary gives the same bytes.

use std::io::{Cursor, Write};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::binary::Binary;
use super::platform::Os;

const LICENSE: &[u8] = include_bytes!("../../../LICENSE");

/// A name, a mode and the content.
type Entry<'a> = (&'a str, u32, &'a [u8]);

/// Returns the extension of its file name, and its bytes.
pub fn of(binary: &Binary) -> Result<(&'static str, Vec<u8>)> {
    let os = binary.platform.os;
    let entries = [
        (os.binary_name(), 0o755, &binary.bytes[..]),
        ("LICENSE", 0o644, LICENSE),
    ];
    Ok(match os {
        Os::Linux | Os::Darwin => ("tar.gz", tar_gz(&entries)?),
        Os::Windows => ("zip", zip(&entries)?),
    })
}

fn tar_gz(entries: &[Entry]) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for &(name, mode, content) in entries {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, name, content)?;
    }
    Ok(archive.into_inner()?.finish()?)
}

fn zip(entries: &[Entry]) -> Result<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for &(name, mode, content) in entries {
        archive.start_file(name, SimpleFileOptions::DEFAULT.unix_permissions(mode))?;
        archive.write_all(content)?;
    }
    Ok(archive.finish()?.into_inner())
}

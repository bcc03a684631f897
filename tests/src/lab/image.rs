//! The one image that every lab has: a static busybox that sleeps.

use std::fs;

use anyhow::Result;
use serde_json::json;
use tar::{Builder, Header};

use crate::digest::sha256;
use crate::programs::{ARCH, Program};

/// Holds `/bin/busybox` alone, so commands are written `["busybox", "sh", "-c", ...]`.
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:lab";

/// The image, in the format of `docker save`.
pub(super) fn busybox_archive() -> Result<Vec<u8>> {
    let layer = archive(&[("bin/busybox", &fs::read(Program::Busybox.path()?)?)])?;
    let config = json!({
        "architecture": ARCH,
        "os": "linux",
        "config": { "Env": ["PATH=/bin"], "Cmd": ["/bin/busybox", "sleep", "2147483647"] },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))] },
    });
    let manifest =
        json!([{ "Config": "config.json", "RepoTags": [BUSYBOX_IMAGE], "Layers": ["layer.tar"] }]);
    archive(&[
        ("layer.tar", &layer),
        ("config.json", config.to_string().as_bytes()),
        ("manifest.json", manifest.to_string().as_bytes()),
    ])
}

fn archive(files: &[(&str, &[u8])]) -> Result<Vec<u8>> {
    let mut archive = Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, path, *content)?;
    }
    Ok(archive.into_inner()?)
}

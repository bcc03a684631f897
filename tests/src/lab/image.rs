//! The one image that every lab has: a static busybox that sleeps.

use std::fs;

use anyhow::Result;
use serde_json::json;

use crate::oci;
use crate::programs::Program;

/// Holds `/bin/busybox` alone, so commands are written `["busybox", "sh", "-c", ...]`.
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:lab";

pub(super) fn busybox_archive() -> Result<Vec<u8>> {
    let settings = json!({ "Env": ["PATH=/bin"], "Cmd": ["/bin/busybox", "sleep", "2147483647"] });
    let busybox = fs::read(Program::Busybox.path()?)?;
    oci::archive(BUSYBOX_IMAGE, "bin/busybox", &busybox, settings)
}

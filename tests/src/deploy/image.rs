//! Holdfast's image: the static binary, and nothing else.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{cargo, lab, oci};

/// What the chart asks for by default.
pub const IMAGE_NAME: &str = concat!("localhost/holdfast:", env!("CARGO_PKG_VERSION"));

/// Builds the binary for the lab's tests with this profile: `dev` or `release`.
const PROFILE_VARIABLE: &str = "HOLDFAST_IMAGE_PROFILE";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// Takes little more than a link, once the tests are built.
    Dev,
    Release,
}

impl Profile {
    pub fn for_tests() -> Result<Self> {
        match std::env::var(PROFILE_VARIABLE).as_deref() {
            Err(_) | Ok("dev") => Ok(Self::Dev),
            Ok("release") => Ok(Self::Release),
            Ok(other) => anyhow::bail!("{PROFILE_VARIABLE} is dev or release, not {other:?}"),
        }
    }

    /// The arguments that make cargo build the static binary. The flags after `--` reach only the
    /// last crate, so no dependency is built again for them.
    pub fn cargo_args(self) -> String {
        let name = match self {
            Self::Dev => "dev",
            Self::Release => "release",
        };
        format!(
            "rustc --locked --package holdfast --bin holdfast --profile {name} \
             -- -C target-feature=+crt-static -C strip=symbols"
        )
    }
}

pub struct Image {
    pub binary: PathBuf,
    /// For `ctr images import`, `docker load` or `skopeo copy oci-archive:`.
    pub archive: PathBuf,
}

impl Image {
    /// Call it before [`lab::sandboxed`]. Inside, it only finds what the run outside has built.
    pub fn build(profile: Profile) -> Result<Self> {
        Self::build_named(profile, IMAGE_NAME)
    }

    pub fn build_named(profile: Profile, name: &str) -> Result<Self> {
        let output = cargo::target_directory()?.join("image");
        let directory = output.join(match profile {
            Profile::Dev => "debug",
            Profile::Release => "release",
        });
        let image = Self {
            binary: directory.join("holdfast"),
            archive: directory.join("holdfast.tar"),
        };
        if lab::is_inside() {
            return Ok(image);
        }
        let mut cargo = cargo::command_with_output_in(&output)?;
        let status = cargo.args(profile.cargo_args().split(' ')).status();
        ensure!(
            status.context("cannot run cargo")?.success(),
            "cannot build the static binary; linking it needs glibc's libc.a"
        );

        let archive =
            oci::archive_with_net_admin(name, "holdfast", &fs::read(&image.binary)?, settings())?;
        // Another test may be reading the last one.
        let mut file = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o644))
            .tempfile_in(&directory)?;
        file.write_all(&archive)?;
        file.persist(&image.archive)?;
        Ok(image)
    }

    /// The archive of one image index, from a static binary for each architecture.
    pub fn index(name: &str, binaries: &[(&str, &[u8])]) -> Result<Vec<u8>> {
        oci::index_with_net_admin(name, "holdfast", binaries, settings())
    }
}

fn settings() -> Value {
    json!({
        "Env": ["PATH=/"],
        "User": "65532:65532",
        "Entrypoint": ["/holdfast"],
        "Cmd": ["run"],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_containerfile_builds_the_binary_the_same_way() {
        let line = format!("\nRUN cargo {}\n", Profile::Release.cargo_args());
        assert!(include_str!("../../../deploy/Containerfile").contains(&line));
    }
}

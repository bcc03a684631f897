//! What is under `deploy/`: the image, the chart, and the files that are generated.

pub mod generated;
mod image;
mod prometheus;
mod reference;
mod rights;

use std::path::PathBuf;

use anyhow::Result;

pub use self::image::{IMAGE_NAME, Image, Profile};
pub use self::prometheus::{check_metrics, check_queries_find_data, test_rules};
pub use self::rights::{grant_shipped_rights, grant_shipped_rights_with};
use crate::programs::Program;
use crate::{cargo, command};

pub fn path(name: &str) -> PathBuf {
    cargo::workspace().join("deploy").join(name)
}

/// The chart's manifests, from `helm template` with these further arguments.
pub fn render(namespace: &str, args: &[&str]) -> Result<String> {
    command::run(
        Program::Helm
            .command()?
            .args(["template", "holdfast", "--namespace", namespace])
            .arg(path("chart"))
            .args(args),
    )
}

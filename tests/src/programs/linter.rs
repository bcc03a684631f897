//! The programs of `cargo xtask lint`, which no lab runs.

use std::env;
use std::path::PathBuf;

use anyhow::Result;

use super::apt::DebianPackage;
use super::package::{ARCH, Package, github};
use super::release::{Form, Release};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Linter {
    Actionlint,
    CargoDeny,
    Shellcheck,
}

impl Linter {
    /// Where the program is, after fetching it if need be.
    pub fn path(self) -> Result<PathBuf> {
        let package = match self {
            Self::Actionlint => actionlint("1.7.12"),
            Self::CargoDeny => cargo_deny("0.19.0"),
            Self::Shellcheck => shellcheck("0.9.0"),
        };
        super::locate(package.name, &package)
    }
}

fn actionlint(version: &'static str) -> Package {
    Package {
        name: "actionlint",
        version,
        conda: &["actionlint"],
        releases: vec![Release {
            directory: github("rhysd/actionlint", version),
            file: format!("actionlint_{version}_linux_{ARCH}.tar.gz"),
            checksums: format!("actionlint_{version}_checksums.txt"),
            form: Form::Tarball,
        }],
        ..Package::default()
    }
}

fn cargo_deny(version: &'static str) -> Package {
    let arch = env::consts::ARCH;
    let file = format!("cargo-deny-{version}-{arch}-unknown-linux-musl.tar.gz");
    Package {
        name: "cargo-deny",
        version,
        conda: &["cargo-deny"],
        releases: vec![Release {
            // Its tags have no `v`.
            directory: format!(
                "https://github.com/EmbarkStudios/cargo-deny/releases/download/{version}"
            ),
            checksums: format!("{file}.sha256"),
            file,
            form: Form::Tarball,
        }],
        ..Package::default()
    }
}

/// Its makers publish no checksums.
fn shellcheck(version: &'static str) -> Package {
    Package {
        name: "shellcheck",
        version,
        conda: &["shellcheck"],
        debian: Some(DebianPackage {
            name: "shellcheck",
            version: Some(version),
            libraries: &[],
        }),
        ..Package::default()
    }
}

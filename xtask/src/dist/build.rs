//! Builds the static Linux binary, for this machine's architecture or the other.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use holdfast_tests::deploy::Profile;
use holdfast_tests::{cargo, command};

use super::platform::Arch;

pub struct Toolchain {
    target: String,
    /// The variable that tells cargo the linker, and its value. Not for this machine's own target:
    /// there it applies to the macros too, so each of the two builds would compile them anew.
    cross_linker: Option<(String, OsString)>,
}

impl Toolchain {
    /// Links an empty program, and says what to install if that fails.
    pub fn checked(arch: Arch) -> Result<Self> {
        let target = format!("{}-unknown-linux-gnu", arch.cpu());
        let libraries = command::run(rustc(&target).args(["--print", "target-libdir"]))?;
        ensure!(
            Path::new(libraries.trim()).is_dir(),
            "Rust's standard library for {target} is missing: run `rustup target add {target}`"
        );

        let is_native = arch.cpu() == env::consts::ARCH;
        let (default, packages) = if is_native {
            ("cc".into(), "gcc and libc6-dev".into())
        } else {
            let gcc = format!("gcc-{}-linux-gnu", arch.cpu().replace('_', "-"));
            (
                format!("{}-linux-gnu-gcc", arch.cpu()),
                format!("{gcc} and libc6-dev-{}-cross", arch.name()),
            )
        };
        let linker_variable =
            format!("CARGO_TARGET_{}_LINKER", target.replace('-', "_")).to_uppercase();
        let linker = env::var_os(&linker_variable).unwrap_or(default.into());

        let scratch = tempfile::tempdir()?;
        let source = scratch.path().join("empty.rs");
        fs::write(&source, "fn main() {}")?;
        command::run(
            rustc(&target)
                .arg(source)
                .arg("--out-dir")
                .arg(scratch.path())
                .arg("-Ctarget-feature=+crt-static")
                .arg(format!("-Clinker={}", linker.display())),
        )
        .with_context(|| {
            format!(
                "{} cannot link a static program for {target}: install {packages} \
                 (Debian's and Ubuntu's names), or name another linker in {linker_variable}",
                linker.display()
            )
        })?;
        Ok(Self {
            target,
            cross_linker: (!is_native).then_some((linker_variable, linker)),
        })
    }

    /// Returns where the binary is.
    pub fn build(&self) -> Result<PathBuf> {
        let output = cargo::target_directory()?.join("image");
        let status = cargo::command_with_output_in(&output)?
            .args(Profile::Release.cargo_args().split(' '))
            .env("CARGO_BUILD_TARGET", &self.target)
            .envs(self.cross_linker.clone())
            .status();
        ensure!(
            status.context("cannot run cargo")?.success(),
            "cannot build the binary for {}",
            self.target
        );
        Ok(output.join(&self.target).join("release/holdfast"))
    }
}

/// The compiler that cargo would run.
fn rustc(target: &str) -> Command {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--target", target]);
    rustc
}

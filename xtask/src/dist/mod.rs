//! `cargo xtask dist`

mod archive;
mod binary;
mod build;
mod chart;
mod krew;
mod pack;
mod platform;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use holdfast_tests::cargo::target_directory;
use holdfast_tests::programs::Program;

use self::binary::Binary;
use self::build::Toolchain;
use self::platform::{Os, Platform};

#[derive(clap::Args)]
pub struct Args {
    /// Where the archives will be published. Without it, the krew manifest has only their file names
    #[arg(long, value_name = "URL", value_parser = web_address)]
    download_url: Option<String>,
    /// Where the image will be pushed. The packaged chart pulls from there
    #[arg(long, value_name = "REPOSITORY", default_value = chart::LOCAL_REPOSITORY, value_parser = repository)]
    repository: String,
    /// Binaries built elsewhere, for macOS, Windows or Linux. Those for Linux that are not given are built
    #[arg(long = "binary", value_name = "FILE", num_args = 1..)]
    binaries: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    // All that can be missing is looked for before the builds, which take minutes.
    let mut binaries = binary::read_all(&args.binaries)?;
    let toolchains: Vec<_> = lacking(&binaries)
        .filter(|platform| platform.os == Os::Linux)
        .map(|platform| Toolchain::checked(platform.arch))
        .collect::<Result<_>>()?;
    Program::Helm.path()?;
    for toolchain in toolchains {
        binaries.push(Binary::read(&toolchain.build()?)?);
    }

    let files = pack::files(&binaries, &args.repository, args.download_url.as_deref())?;
    let directory = target_directory()?.join("dist");
    pack::replace(&directory, &files)?;
    for file in &files {
        eprintln!("{:5.1} MB  {}", file.bytes.len() as f64 / 1e6, file.name);
    }
    for platform in lacking(&binaries) {
        eprintln!("no archive for {platform}: build it there, and pass it with --binary");
    }
    if args.download_url.is_none() {
        eprintln!("no --download-url: krew can use the manifest only with --archive");
    }
    println!("{}", directory.display());
    Ok(())
}

fn lacking(binaries: &[Binary]) -> impl Iterator<Item = Platform> {
    (Platform::USUAL.into_iter()).filter(|&it| binaries.iter().all(|binary| binary.platform != it))
}

/// Returns it without a final slash.
fn web_address(text: &str) -> Result<String> {
    let text = text.trim_end_matches('/');
    let rest = (text.strip_prefix("https://")).or(text.strip_prefix("http://"));
    let is_plain = |c: char| c.is_ascii_graphic() && !"?#".contains(c);
    ensure!(
        rest.is_some_and(|rest| !rest.starts_with('/') && rest.chars().all(is_plain)),
        "write the http:// or https:// address of a directory, with no query"
    );
    Ok(text.into())
}

fn repository(text: &str) -> Result<String> {
    let is_name = |part: &str| {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        part.starts_with(is_plain) && part.chars().all(|c| is_plain(c) || "._-".contains(c))
    };
    let (registry, path) = text.split_once('/').unwrap_or_default();
    let (host, port) = registry.split_once(':').unwrap_or((registry, "443"));
    ensure!(
        is_name(host) && port.parse::<u16>().is_ok() && path.split('/').all(is_name),
        "write a registry and a path, in lower case and with no tag, such as registry.example/holdfast"
    );
    Ok(text.into())
}

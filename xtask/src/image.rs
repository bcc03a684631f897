//! `cargo xtask image`

use std::fs;

use anyhow::Result;
use holdfast_tests::deploy::{IMAGE_NAME, Image, Profile};

#[derive(clap::Args)]
pub struct Args {
    /// What to call the image
    #[arg(long, value_name = "REPOSITORY:TAG", default_value = IMAGE_NAME, value_parser = tagged_name)]
    name: String,
}

fn tagged_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |part: &str, marks: &str| {
        !part.is_empty()
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    text.rsplit_once(':')
        .filter(|(repository, tag)| is_plain(repository, "._-/:") && is_plain(tag, "._-"))
        .map(|_| text.into())
        .ok_or("write a repository and a tag, such as registry.example/holdfast:0.1.0")
}

pub fn run(args: Args) -> Result<()> {
    let image = Image::build_named(Profile::Release, &args.name)?;
    let megabytes = fs::metadata(&image.archive)?.len() as f64 / 1e6;
    eprintln!("{}, {megabytes:.1} MB uncompressed, is in", args.name);
    println!("{}", image.archive.display());
    Ok(())
}

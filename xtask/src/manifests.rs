//! `cargo xtask manifests`

use std::fs;

use anyhow::Result;
use holdfast_tests::deploy::generated;

pub fn run() -> Result<()> {
    for file in generated::files() {
        let content = (file.generate)()?;
        if fs::read_to_string(&file.path).ok().as_ref() != Some(&content) {
            fs::write(&file.path, content)?;
            println!("wrote {}", file.path.display());
        }
    }
    Ok(())
}

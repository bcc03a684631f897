//! The files that `cargo xtask manifests` writes. A test fails when one is stale.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use holdfast_common::config;
use serde_json::Value;

use super::{path, reference, render};
use crate::cargo;

/// The rest of docs/config.md, from this heading on, is generated.
const REFERENCE_HEADING: &str = "\n## Reference\n";

pub struct File {
    pub path: PathBuf,
    pub generate: fn() -> Result<String>,
}

/// In the order to write them: helm reads the values' schema.
pub fn files() -> [File; 4] {
    let file = |path, generate| File { path, generate };
    [
        file(path("config.schema.json"), config_schema),
        file(path("chart/values.schema.json"), values_schema),
        file(path("kustomize/holdfast.yaml"), kustomize_base),
        file(config_page_path(), config_page),
    ]
}

fn config_schema() -> Result<String> {
    Ok(format!("{:#}\n", config::schema().to_value()))
}

fn values_schema() -> Result<String> {
    let source = fs::read_to_string(path("values.schema.yaml"))?;
    let mut values: Value = serde_saphyr::from_str(&source)?;
    let mut config = config::schema();
    config.remove("$schema");
    values["definitions"] = config.remove("definitions").unwrap_or_default();
    values["properties"]["config"] = config.to_value();
    Ok(format!("{values:#}\n"))
}

fn kustomize_base() -> Result<String> {
    let notice =
        "# Rendered from ../chart by `cargo xtask manifests`. Change it with an overlay.\n";
    Ok(notice.to_owned() + &render("holdfast", &[])?)
}

fn config_page_path() -> PathBuf {
    cargo::workspace().join("docs/config.md")
}

fn config_page() -> Result<String> {
    let page = fs::read_to_string(config_page_path())?;
    let (prose, _) = page
        .split_once(REFERENCE_HEADING)
        .context("docs/config.md has lost its heading \"Reference\"")?;
    Ok(format!(
        "{prose}{REFERENCE_HEADING}\n<!-- `cargo xtask manifests` writes the rest, from common/src/config. -->\n{}",
        reference::tables(&config::schema().to_value())
    ))
}

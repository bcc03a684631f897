//! The manifest from which krew installs `kubectl holdfast`.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::platform::Platform;

/// krew wants the file to have the plugin's name.
pub const FILE_NAME: &str = "holdfast.yaml";

const DESCRIPTION: &str = "\
Holdfast's agents keep healthy nodes Ready through control-plane outages.
This plugin shows what they see across the cluster, and has them drain nodes.
The agents must be installed first, from Holdfast's Helm chart.
";

/// With no `files`, krew installs all that the archive holds.
#[derive(Serialize)]
pub struct Download {
    selector: Value,
    uri: String,
    sha256: String,
    bin: &'static str,
}

impl Download {
    pub fn new(Platform { os, arch }: Platform, uri: String, sha256: String) -> Self {
        Self {
            selector: json!({ "matchLabels": { "os": os.name(), "arch": arch.name() } }),
            uri,
            sha256,
            bin: os.binary_name(),
        }
    }
}

pub fn manifest(version: &str, downloads: &[Download]) -> Result<String> {
    Ok(serde_saphyr::to_string(&json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": { "name": "holdfast" },
        "spec": {
            "version": format!("v{version}"),
            "shortDescription": "Show control-plane outages, and drain nodes fast",
            "description": DESCRIPTION,
            "platforms": downloads,
        },
    }))?)
}

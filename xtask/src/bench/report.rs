//! The output directory: one `result.json` for all parts, and their charts.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::{Context, Result};
use holdfast_tests::programs::KubernetesVersion;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Entry {
    date: String,
    machine: String,
    kubernetes: String,
    /// Untyped, so that a part whose shape has changed does not block the others.
    figures: serde_json::Value,
}

pub struct Report {
    directory: PathBuf,
    part: String,
}

impl Report {
    pub fn new(directory: &Path, part: String) -> Result<Self> {
        fs::create_dir_all(directory)
            .with_context(|| format!("cannot make {}", directory.display()))?;
        let report = Self {
            directory: directory.into(),
            part,
        };
        // A damaged file should fail the run now, and not after the measurement.
        report.entries()?;
        Ok(report)
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Prints the part's figures and saves them. Call it before checking their targets.
    pub fn record(&self, figures: &(impl Serialize + Display)) -> Result<()> {
        println!("{figures}");
        let entry = Entry {
            date: jiff::Timestamp::now().strftime("%F").to_string(),
            machine: format!(
                "{} cores, {}",
                thread::available_parallelism()?,
                env::consts::ARCH
            ),
            kubernetes: KubernetesVersion::selected()?.version().into(),
            figures: serde_json::to_value(figures)?,
        };
        let mut entries = self.entries()?;
        entries.insert(self.part.clone(), entry);
        self.write(
            "result.json",
            serde_json::to_string_pretty(&entries)? + "\n",
        )
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.directory.join(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))
    }

    fn entries(&self) -> Result<BTreeMap<String, Entry>> {
        let path = self.directory.join("result.json");
        let entries = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
            bytes => serde_json::from_slice(&bytes?),
        };
        entries.with_context(|| format!("{} is no benchmark result", path.display()))
    }
}

//! Tells apart the kinds of file that `holdfast check-config` takes.

use std::fmt;

use super::yaml::Yaml;
use super::{ConfigError, ConfigFile, manifest, values};

/// What held a config.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    File,
    ConfigMap,
    Values,
}

impl ConfigFile {
    /// As [`Self::parse`], and also from a ConfigMap or the chart's values. An error's line is one
    /// of `bytes`.
    pub fn find(bytes: &[u8]) -> Result<(Self, Source), ConfigError> {
        let yaml = Yaml::new(bytes)?;
        let documents = yaml.documents()?;
        if documents.iter().any(manifest::is_manifest) {
            return Ok((manifest::parse(yaml, &documents)?, Source::ConfigMap));
        }
        match documents
            .into_iter()
            .find_map(|it| values::telling_key(&it))
        {
            Some(key) => Ok((values::parse(yaml, key)?, Source::Values)),
            None => Ok((Self::parse(bytes)?, Source::File)),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::File => "The config",
            Self::ConfigMap => "The config in this ConfigMap",
            Self::Values => "The config in these values",
        })
    }
}

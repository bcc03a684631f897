//! Why a config is refused.

use std::fmt;

use crate::text::{clipped, printable};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    pub key: Option<String>,
    pub line: Option<u64>,
    pub advice: String,
}

impl ConfigError {
    pub(super) fn of_file(advice: impl Into<String>) -> Self {
        Self {
            key: None,
            line: None,
            advice: advice.into(),
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        if let Some(key) = &self.key {
            write!(f, "{}: ", printable(&clipped(key, 200)))?;
        }
        f.write_str(&printable(&clipped(&self.advice, 600)))
    }
}

//! The config of a running agent, as the file is edited and the node's labels change.

use serde::{Deserialize, Serialize};

use super::{Config, ConfigFile, Labels};

/// The store's `config` record, whose field names are fixed. With it an agent starts although the
/// file is invalid, and picks its override while the API is unreachable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LastGood {
    pub text: String,
    /// Only those that the overrides look at.
    pub labels: Option<Labels>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigStatus {
    pub file: Option<String>,
    /// The settings that this node runs with, as the config file would spell them. Left untyped so
    /// that any release of `holdfast status` can read any agent's.
    pub in_force: serde_json::Value,
    /// The name of the override that applies to this node.
    pub r#override: Option<String>,
    /// Why the file on disk is not in force.
    pub refused: Option<String>,
    /// Keys whose new values wait for a restart.
    pub needs_restart: Vec<String>,
}

/// How the status and the Event report [`ConfigStatus::refused`].
pub fn refusal_sentence(why: &str) -> String {
    format!("The config is refused, and the last good one is in force: {why}")
}

#[derive(Clone, Debug)]
pub struct LiveConfig {
    path: Option<String>,
    file: ConfigFile,
    text: String,
    labels: Option<Labels>,
    refused: Option<String>,
    started_with: Config,
}

impl LiveConfig {
    pub fn start(path: Option<String>, bytes: &[u8]) -> Result<Self, super::ConfigError> {
        let file = ConfigFile::parse(bytes)?;
        let text = String::from_utf8_lossy(bytes).into_owned();
        Ok(Self {
            path,
            started_with: file.for_unknown_node(),
            file,
            text,
            labels: None,
            refused: None,
        })
    }

    /// Takes the file's new content, or why it cannot be read. Returns why it is refused.
    pub fn edited(&mut self, content: Result<&[u8], String>) -> Option<&str> {
        match content.and_then(|bytes| Self::start(None, bytes).map_err(|error| error.to_string()))
        {
            Ok(edited) => (self.file, self.text, self.refused) = (edited.file, edited.text, None),
            Err(why) => self.refused = Some(why),
        }
        self.refused.as_deref()
    }

    pub fn labels_seen(&mut self, labels: Labels) {
        self.labels = Some(labels);
    }

    /// Stored labels stand in until the Node has been read, if they were picked for this file.
    pub fn recall(&mut self, stored: LastGood) {
        if self.labels.is_none() && stored.text == self.text {
            self.labels = stored.labels;
        }
    }

    /// The listeners stay as they were at the start.
    pub fn in_force(&self) -> Config {
        let Config {
            status, metrics, ..
        } = self.started_with.clone();
        Config {
            status,
            metrics,
            ..self.wanted()
        }
    }

    fn wanted(&self) -> Config {
        self.labels.as_ref().map_or_else(
            || self.file.for_unknown_node(),
            |labels| self.file.for_node(labels).0.clone(),
        )
    }

    pub fn last_good(&self) -> LastGood {
        let used = |mut labels: Labels| {
            labels.retain(|key, _| self.file.uses_label(key));
            labels
        };
        LastGood {
            text: self.text.clone(),
            labels: self.labels.clone().map(used),
        }
    }

    pub fn status(&self) -> ConfigStatus {
        ConfigStatus {
            file: self.path.clone(),
            in_force: serde_json::to_value(self.in_force()).unwrap_or_default(),
            r#override: self
                .labels
                .as_ref()
                .and_then(|labels| self.file.for_node(labels).1)
                .map(str::to_owned),
            refused: self.refused.clone(),
            needs_restart: self
                .wanted()
                .needs_restart(&self.started_with)
                .into_iter()
                .map(str::to_owned)
                .collect(),
        }
    }
}

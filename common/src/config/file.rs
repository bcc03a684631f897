//! Reads the whole file, and picks the settings for one node.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::key_index::KeyIndex;
use super::{
    ApiConfig, Config, Conflict, DrainConfig, HeartbeatConfig, MetricsConfig, Mode, StatusConfig,
};
use crate::text::{clipped, printable};

/// A ConfigMap can hold no more than this.
pub const MAX_BYTES: usize = 1 << 20;

pub type Labels = BTreeMap<String, String>;

/// Holdfast's config file. Every key is optional.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "Holdfast config")]
struct Document {
    #[serde(deserialize_with = "super::or_default")]
    heartbeat: HeartbeatConfig,
    #[serde(deserialize_with = "super::or_default")]
    api: ApiConfig,
    #[serde(deserialize_with = "super::or_default")]
    drain: DrainConfig,
    #[serde(deserialize_with = "super::or_default")]
    status: StatusConfig,
    #[serde(deserialize_with = "super::or_default")]
    metrics: MetricsConfig,
    /// Other settings for some nodes. The first entry that matches a node applies, and changes
    /// only the `heartbeat`, `api` and `drain` keys that it names.
    #[serde(deserialize_with = "super::or_default")]
    overrides: Vec<Override>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Override {
    /// What status calls this override.
    name: Option<String>,
    /// The labels that a node must all carry.
    match_labels: Labels,
    heartbeat: Option<HeartbeatConfig>,
    api: Option<ApiConfig>,
    drain: Option<DrainConfig>,
}

/// Which keys each override spells out. The typed sections cannot tell that from a default.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenKeys {
    #[serde(deserialize_with = "super::or_default")]
    overrides: Vec<Value>,
}

/// The file's JSON schema, in the draft that Helm and editors read.
pub fn schema() -> schemars::Schema {
    schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<Document>()
}

/// A file that has passed every check, for every node that it could apply to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigFile {
    base: Config,
    variants: Vec<Variant>,
}

#[derive(Clone, Debug, PartialEq)]
struct Variant {
    name: String,
    labels: Labels,
    config: Config,
}

impl ConfigFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        if bytes.len() > MAX_BYTES {
            return Err(ConfigError::of_file("the file is over the limit of 1 MiB"));
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            ConfigError::of_file(format!("the file must be saved as UTF-8: {error}"))
        })?;
        let Document {
            heartbeat,
            api,
            drain,
            status,
            metrics,
            overrides,
        } = read(text)?;
        let base = Config {
            heartbeat,
            api,
            drain,
            status,
            metrics,
        };
        base.check()
            .map_err(|conflict| ConfigError::of_conflict(text, "", conflict))?;

        let written = read::<WrittenKeys>(text)?.overrides;
        let mut variants = Vec::new();
        for (index, (entry, written)) in overrides.into_iter().zip(written).enumerate() {
            let place = format!("overrides[{index}]");
            let refuse = |conflict| ConfigError::of_conflict(text, &format!("{place}."), conflict);
            if entry.match_labels.is_empty() {
                let advice = "this would match every node: name at least one label".into();
                return Err(refuse(Conflict {
                    key: "matchLabels",
                    advice,
                }));
            }
            let config = entry
                .apply(&base, &written)
                .map_err(|error| ConfigError::of_file(format!("{place}: {error}")))?;
            config.check().map_err(refuse)?;
            variants.push(Variant {
                name: entry.name.unwrap_or(place),
                labels: entry.match_labels,
                config,
            });
        }
        Ok(Self { base, variants })
    }

    /// The settings for a node with these labels, and the name of the override that gave them.
    pub fn for_node(&self, labels: &Labels) -> (&Config, Option<&str>) {
        let matches = |variant: &&Variant| {
            variant
                .labels
                .iter()
                .all(|(key, value)| labels.get(key) == Some(value))
        };
        self.variants
            .iter()
            .find(matches)
            .map_or((&self.base, None), |variant| {
                (&variant.config, Some(&variant.name))
            })
    }

    /// The settings for a node whose labels are not known yet: it writes only if every node may.
    pub fn for_unknown_node(&self) -> Config {
        let mut config = self.base.clone();
        if config.heartbeat.mode == Mode::Renew
            && self
                .variants
                .iter()
                .any(|variant| variant.config.heartbeat.mode != Mode::Renew)
        {
            config.heartbeat.mode = Mode::Observe;
        }
        config
    }

    pub fn overrides(&self) -> impl Iterator<Item = (&str, &Config)> {
        self.variants
            .iter()
            .map(|variant| (variant.name.as_str(), &variant.config))
    }

    /// Whether any override looks at this label.
    pub fn uses_label(&self, key: &str) -> bool {
        self.variants
            .iter()
            .any(|variant| variant.labels.contains_key(key))
    }
}

impl Override {
    fn apply(&self, base: &Config, written: &Value) -> serde_json::Result<Config> {
        let mut merged = serde_json::to_value(base)?;
        let own = serde_json::json!({ "heartbeat": self.heartbeat, "api": self.api, "drain": self.drain });
        copy_written(&own, written, &mut merged);
        serde_json::from_value(merged)
    }
}

fn copy_written(from: &Value, written: &Value, to: &mut Value) {
    match (from, written) {
        (_, Value::Null) => {}
        (Value::Object(from), _) => {
            for (key, value) in from {
                copy_written(value, &written[key], &mut to[key]);
            }
        }
        _ => *to = from.clone(),
    }
}

fn read<T: DeserializeOwned + Default>(text: &str) -> Result<T, ConfigError> {
    let options = serde_saphyr::options! { strict_booleans: true };
    match serde_saphyr::from_str_with_options::<Option<T>>(text, options) {
        Ok(document) => Ok(document.unwrap_or_default()),
        Err(error) => Err(ConfigError::of_yaml(text, &error)),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    pub key: Option<String>,
    pub line: Option<u64>,
    pub advice: String,
}

impl ConfigError {
    fn of_file(advice: impl Into<String>) -> Self {
        Self {
            key: None,
            line: None,
            advice: advice.into(),
        }
    }

    fn of_yaml(text: &str, error: &serde_saphyr::Error) -> Self {
        use serde_saphyr::MessageFormatter;
        let location = error.location();
        Self {
            key: location
                .and_then(|location| KeyIndex::of(text).key_at(location).map(str::to_owned)),
            line: location.map(|location| location.line()),
            advice: serde_saphyr::UserMessageFormatter
                .format_message(error.without_snippet())
                .into_owned(),
        }
    }

    fn of_conflict(text: &str, prefix: &str, conflict: Conflict) -> Self {
        let key_index = KeyIndex::of(text);
        let key = format!("{prefix}{}", conflict.key);
        // The key may be inherited or a default. Then the line of its section is the nearest there is.
        let line = key_index
            .line_of(&key)
            .or_else(|| key_index.line_of(key.rsplit_once('.')?.0));
        Self {
            key: Some(key),
            line,
            advice: conflict.advice,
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

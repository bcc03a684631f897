//! Reads the whole file, and picks the settings for one node.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::yaml::{MAX_BYTES, Yaml};
use super::{
    ApiConfig, Config, ConfigError, Conflict, DrainConfig, HeartbeatConfig, MetricsConfig, Mode,
    StatusConfig,
};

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

/// Where the config stands in a YAML document.
pub(super) trait Layout {
    /// What comes before the config's own dotted keys.
    const PREFIX: &str;

    fn read<T: DeserializeOwned + Default>(yaml: Yaml) -> Result<T, ConfigError>;
}

struct WholeFile;

impl Layout for WholeFile {
    const PREFIX: &str = "";

    fn read<T: DeserializeOwned + Default>(yaml: Yaml) -> Result<T, ConfigError> {
        yaml.read()
    }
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
        Self::parse_in::<WholeFile>(Yaml::new(bytes)?)
    }

    pub(super) fn parse_in<L: Layout>(yaml: Yaml) -> Result<Self, ConfigError> {
        let refuse = |place: &str, Conflict { key, advice }| {
            yaml.refuse(format!("{}{place}{key}", L::PREFIX), advice)
        };
        let Document {
            heartbeat,
            api,
            drain,
            status,
            metrics,
            overrides,
        } = L::read(yaml)?;
        let base = Config {
            heartbeat,
            api,
            drain,
            status,
            metrics,
        };
        (base.check())
            .and_then(|()| check_copies(&base, overrides.len()))
            .map_err(|conflict| refuse("", conflict))?;

        let written = L::read::<WrittenKeys>(yaml)?.overrides;
        let mut variants = Vec::new();
        for (index, (entry, written)) in overrides.into_iter().zip(written).enumerate() {
            let place = format!("overrides[{index}]");
            let refuse = |conflict| refuse(&format!("{place}."), conflict);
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

    pub(super) fn change_all(&mut self, change: impl Fn(&mut Config)) {
        change(&mut self.base);
        (self.variants.iter_mut()).for_each(|variant| change(&mut variant.config));
    }

    /// Whether any override looks at this label.
    pub fn uses_label(&self, key: &str) -> bool {
        self.variants
            .iter()
            .any(|variant| variant.labels.contains_key(key))
    }
}

/// Each override holds a copy of the settings, so the two multiply.
fn check_copies(base: &Config, overrides: usize) -> Result<(), Conflict> {
    let bytes = serde_json::to_vec(base).map_or(0, |json| json.len());
    if bytes * overrides > MAX_BYTES {
        let advice = format!(
            "{overrides} copies of {bytes} bytes of settings are over the limit of 1 MiB: \
             use at most {} overrides, or shorter lists",
            MAX_BYTES / bytes
        );
        return Err(Conflict {
            key: "overrides",
            advice,
        });
    }
    Ok(())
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

//! Which versions and configs are in force, and on which nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::survey::Survey;
use crate::config::Config;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VersionGroup {
    /// Absent if the agents gave no status.
    pub version: Option<String>,
    pub image: Option<String>,
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigGroup {
    pub r#override: Option<String>,
    /// Each `key=value` that differs from this release's defaults.
    pub settings: Vec<String>,
    pub nodes: Vec<String>,
}

pub(super) fn versions(survey: &Survey) -> Vec<VersionGroup> {
    let versions = survey.nodes.iter().filter_map(|node| {
        let version = node.status().map(|it| it.version.clone());
        let is_known = version.is_some() || node.image.is_some();
        is_known.then(|| ((version, node.image.clone()), &node.name))
    });
    let group = |((version, image), nodes)| VersionGroup {
        version,
        image,
        nodes,
    };
    grouped(versions).into_iter().map(group).collect()
}

pub(super) fn configs(survey: &Survey) -> Vec<ConfigGroup> {
    let defaults = serde_json::to_value(Config::default()).unwrap_or_default();
    let configs = survey.statuses().map(|status| {
        let settings = differences("", &status.config.in_force, &defaults);
        ((status.config.r#override.clone(), settings), &status.node)
    });
    let group = |((r#override, settings), nodes)| ConfigGroup {
        r#override,
        settings,
        nodes,
    };
    grouped(configs).into_iter().map(group).collect()
}

/// The nodes that share each key, largest group first.
pub(super) fn grouped<'a, K: Ord>(
    nodes: impl Iterator<Item = (K, &'a String)>,
) -> Vec<(K, Vec<String>)> {
    let mut groups = BTreeMap::<K, Vec<String>>::new();
    for (key, node) in nodes {
        groups.entry(key).or_default().push(node.clone());
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
    groups
}

fn differences(key: &str, value: &Value, default: &Value) -> Vec<String> {
    match value {
        _ if value == default => Vec::new(),
        Value::Object(fields) => {
            let dot = if key.is_empty() { "" } else { "." };
            let of_field = |(name, value): (&String, _)| {
                differences(&format!("{key}{dot}{name}"), value, &default[name])
            };
            fields.iter().flat_map(of_field).collect()
        }
        Value::String(text) => vec![format!("{key}={text}")],
        _ => vec![format!("{key}={value}")],
    }
}

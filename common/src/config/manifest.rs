//! Finds the config in Kubernetes manifests, as `kubectl get` or `helm template` prints them.

use super::outline::Outline;
use super::yaml::Yaml;
use super::{ConfigError, ConfigFile};

const KEY: &str = "config.yaml";

pub fn is_manifest(document: &Outline) -> bool {
    document.entry("apiVersion").is_some() || document.entry("kind").is_some()
}

pub fn parse(yaml: Yaml, documents: &[Outline]) -> Result<ConfigFile, ConfigError> {
    let listed = documents.iter().filter_map(|it| it.get("items"));
    let objects = documents.iter().chain(listed.flat_map(Outline::items));
    let mut maps: Vec<_> = objects
        .filter(|object| object.text("kind") == Some("ConfigMap"))
        .filter_map(|map| Some((map.text("metadata.name"), map.get("data")?.entry(KEY)?)))
        .collect();
    if maps.len() > 1 {
        // Kustomize adds a hash to the name.
        maps.retain(|(name, _)| name.is_some_and(|name| name.starts_with("holdfast")));
    }
    let [(_, entry)] = maps[..] else {
        return Err(ConfigError::of_file(format!(
            "expected one ConfigMap named holdfast, with the key {KEY} in its data, and found {}",
            maps.len()
        )));
    };
    let at_key = |advice| ConfigError {
        key: Some(KEY.into()),
        line: Some(entry.line),
        advice,
    };
    let Outline::Text(config) = &entry.value else {
        return Err(at_key(format!("a ConfigMap holds text: write `{KEY}: |`")));
    };
    ConfigFile::parse(config.as_bytes()).map_err(|error| {
        // A `|` block keeps its lines, below its key. A quoted text does not.
        let in_block = |line| line_of(yaml.text, entry.line + line) == line_of(config, line);
        match error.line.filter(|line| in_block(*line)) {
            Some(line) => ConfigError {
                line: Some(entry.line + line),
                ..error
            },
            None => at_key(format!("in its text, {error}")),
        }
    })
}

fn line_of(text: &str, number: u64) -> Option<&str> {
    let mut lines = (1..).zip(text.lines());
    lines.find_map(|(at, line)| (at == number).then_some(line.trim()))
}

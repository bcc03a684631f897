//! Reads YAML within limits that keep the agent's memory small, and places errors in it.

use serde::de::DeserializeOwned;
use serde_saphyr::{MessageFormatter, Options, UserMessageFormatter};

use super::ConfigError;
use super::outline::Outline;

/// A ConfigMap can hold no more than this.
pub const MAX_BYTES: usize = 1 << 20;
/// Keys, values, lists and maps. An alias counts as all that it stands for.
const MAX_NODES: usize = 30_000;

#[derive(Clone, Copy)]
pub struct Yaml<'a> {
    pub text: &'a str,
    strict_booleans: bool,
}

impl<'a> Yaml<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, ConfigError> {
        if bytes.len() > MAX_BYTES {
            return Err(ConfigError::of_file("the file is over the limit of 1 MiB"));
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            ConfigError::of_file(format!("the file must be saved as UTF-8: {error}"))
        })?;
        Ok(Self {
            text,
            strict_booleans: true,
        })
    }

    /// Helm takes `yes`, `no`, `on` and `off` for booleans.
    pub fn as_helm_reads_it(self) -> Self {
        Self {
            strict_booleans: false,
            ..self
        }
    }

    pub fn read<T: DeserializeOwned + Default>(self) -> Result<T, ConfigError> {
        serde_saphyr::from_str_with_options::<Option<T>>(self.text, self.options())
            .map(Option::unwrap_or_default)
            .map_err(|error| self.explain(&error))
    }

    pub fn documents(self) -> Result<Vec<Outline>, ConfigError> {
        serde_saphyr::from_multiple_with_options(self.text, self.options())
            .map_err(|error| self.explain(&error))
    }

    /// An error about a dotted key.
    pub fn refuse(self, key: String, advice: String) -> ConfigError {
        let outline = self.outline();
        // The key may be inherited or a default. Then the line of its section is the nearest there is.
        let line = (outline.line_of(&key)).or_else(|| outline.line_of(key.rsplit_once('.')?.0));
        ConfigError {
            key: Some(key),
            line,
            advice,
        }
    }

    /// Empty where the text is not one YAML document.
    fn outline(self) -> Outline {
        serde_saphyr::from_str_with_options(self.text, self.options()).unwrap_or_default()
    }

    fn options(self) -> Options {
        serde_saphyr::options! {
            strict_booleans: self.strict_booleans,
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_nodes: MAX_NODES,
                max_total_scalar_bytes: MAX_BYTES,
                max_recorded_anchor_events: MAX_NODES,
                max_recorded_anchor_bytes: MAX_BYTES,
            },
        }
    }

    fn explain(self, error: &serde_saphyr::Error) -> ConfigError {
        let location = error.location();
        ConfigError {
            key: location.and_then(|location| self.outline().key_at(location)),
            line: location.map(|location| location.line()),
            advice: self.advice(error),
        }
    }

    fn advice(self, error: &serde_saphyr::Error) -> String {
        if is_over_budget(error) {
            return format!(
                "the file is over a limit on its YAML, such as {MAX_NODES} keys and values, \
                 or 1 MiB of text with its aliases expanded"
            );
        }
        let message = UserMessageFormatter.format_message(error);
        // Text from a web page has them. They look like spaces, and YAML takes them for letters.
        let is_suspect = |line: &str| {
            line.split('#')
                .next()
                .is_some_and(|it| it.contains('\u{a0}'))
        };
        match self.text.lines().position(is_suspect) {
            Some(index) => format!("{message}; line {} has a no-break space", index + 1),
            None => message.into_owned(),
        }
    }
}

fn is_over_budget(error: &serde_saphyr::Error) -> bool {
    match error {
        serde_saphyr::Error::Budget { .. } => true,
        serde_saphyr::Error::AliasError { error, .. } => is_over_budget(error),
        _ => false,
    }
}

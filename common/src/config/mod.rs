//! The config file: its keys, their defaults, and the one parser behind checking, starting and
//! reloading. The doc comments on the keys become the schema and the reference page.

mod api;
mod auto;
mod drain;
mod file;
mod heartbeat;
mod live;
mod outline;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::api::{ApiConfig, Endpoint, PlainHttpUrl};
pub use self::auto::Auto;
pub use self::drain::*;
pub use self::file::{ConfigError, ConfigFile, Labels, MAX_BYTES, schema};
pub use self::heartbeat::{HeartbeatConfig, Mode};
pub use self::live::{LastGood, LiveConfig};

/// The settings of one node, after its override.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub heartbeat: HeartbeatConfig,
    pub api: ApiConfig,
    pub drain: DrainConfig,
    pub status: StatusConfig,
    pub metrics: MetricsConfig,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StatusConfig {
    /// Where `/status`, `/healthz`, `/readyz` and `/metrics` are served. A change needs a restart.
    pub listen: SocketAddr,
}

impl Default for StatusConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 9847).into(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsConfig {
    /// A second listener for the same routes. A change needs a restart. Where this is unset, the
    /// flags `--metrics-ip` and `--metrics-port` apply. The chart gives the node's address and 9848.
    pub listen: Option<SocketAddr>,
}

/// Reads a section whose keys are all commented out as one that is not there.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    section: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(section)?.unwrap_or_default())
}

/// A value that is well formed, but cannot work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The dotted key, such as `heartbeat.rideThrough`.
    pub key: &'static str,
    /// What is wrong, and what would be right.
    pub advice: String,
}

impl Config {
    fn check(&self) -> Result<(), Conflict> {
        self.heartbeat.check()?;
        self.api.check()?;
        self.drain.check()?;
        let status = self.status.listen;
        let clashes = |metrics: SocketAddr| {
            let any_address = metrics.ip().is_unspecified() || status.ip().is_unspecified();
            metrics.port() == status.port()
                && status.port() != 0
                && (any_address || metrics.ip() == status.ip())
        };
        if self.metrics.listen.is_some_and(clashes) {
            let advice = format!("status.listen already takes {status}: use another port, or null");
            return Err(Conflict {
                key: "metrics.listen",
                advice,
            });
        }
        Ok(())
    }

    /// The keys that differ from `started_with` and take effect only after a restart.
    fn needs_restart(&self, started_with: &Self) -> Vec<&'static str> {
        [
            ("status.listen", self.status != started_with.status),
            ("metrics.listen", self.metrics != started_with.metrics),
        ]
        .into_iter()
        .filter_map(|(key, changed)| changed.then_some(key))
        .collect()
    }
}

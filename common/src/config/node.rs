//! The settings of one node, and the two sections that name its listeners.

use std::net::{Ipv4Addr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiConfig, Conflict, DrainConfig, HeartbeatConfig};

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

impl Config {
    pub(super) fn check(&self) -> Result<(), Conflict> {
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
    pub(super) fn needs_restart(&self, started_with: &Self) -> Vec<&'static str> {
        [
            ("status.listen", self.status != started_with.status),
            ("metrics.listen", self.metrics != started_with.metrics),
        ]
        .into_iter()
        .filter_map(|(key, changed)| changed.then_some(key))
        .collect()
    }
}

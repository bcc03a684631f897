//! The config file: its keys, their defaults, and the one parser behind checking, starting and
//! reloading. The doc comments on the keys become the schema and the reference page.

mod api;
mod auto;
mod drain;
mod file;
mod heartbeat;
mod key_index;
mod live;
mod node;
mod section;
#[cfg(test)]
mod tests;

pub use self::api::{ApiConfig, Endpoint, PlainHttpUrl};
pub use self::auto::Auto;
pub use self::drain::*;
pub use self::file::{ConfigError, ConfigFile, Labels, MAX_BYTES, schema};
pub use self::heartbeat::{HeartbeatConfig, Mode};
pub use self::live::{ConfigStatus, LastGood, LiveConfig};
pub use self::node::{Config, MetricsConfig, StatusConfig};
pub use self::section::Conflict;
use self::section::or_default;

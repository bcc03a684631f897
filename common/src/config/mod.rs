//! The config file: its keys, their defaults, and the one parser behind checking, starting and
//! reloading. The doc comments on the keys become the schema and the reference page.

mod api;
mod auto;
mod drain;
mod error;
mod file;
mod heartbeat;
mod live;
mod manifest;
mod node;
mod outline;
mod section;
mod source;
#[cfg(test)]
mod tests;
mod values;
mod yaml;

pub use self::api::{ApiConfig, Endpoint, PlainHttpUrl};
pub use self::auto::Auto;
pub use self::drain::*;
pub use self::error::ConfigError;
pub use self::file::{ConfigFile, Labels, schema};
pub use self::heartbeat::{HeartbeatConfig, Mode};
pub use self::live::{ConfigStatus, LastGood, LiveConfig, refusal_sentence};
pub use self::node::{Config, MetricsConfig, StatusConfig};
pub use self::section::Conflict;
use self::section::or_default;
pub use self::source::Source;
pub use self::yaml::MAX_BYTES;

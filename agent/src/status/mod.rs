//! The read-only status port, and `holdfast status`, which reads it.

pub mod cli;
mod metrics;
mod routes;
mod server;
mod sources;

pub use self::metrics::Metrics;
pub use self::server::serve;
pub(crate) use self::server::{serve_on, serve_once_free};
pub use self::sources::Sources;

//! The read-only status port, and `holdfast status`, which reads it.

pub mod cli;
#[cfg(target_os = "linux")]
mod metrics;
#[cfg(target_os = "linux")]
mod routes;
#[cfg(target_os = "linux")]
mod server;
#[cfg(target_os = "linux")]
mod sources;

#[cfg(target_os = "linux")]
pub(crate) use self::server::{serve_on, serve_once_free};
#[cfg(target_os = "linux")]
pub use self::{metrics::Metrics, server::serve, sources::Sources};

//! When to call, dial and reopen: the rules that every request to the API shares.
//!
//! [`crate::heartbeat::Heartbeat`] applies them, since only its Lease shows which server works.

mod connection_id;
pub(crate) mod jobs;
pub(crate) mod limiter;
pub(crate) mod path_status;
pub(crate) mod paths;
mod reopen;
mod retry_after;
pub(crate) mod round_trip;

pub use self::connection_id::ConnectionId;
pub use self::jobs::Job;
pub use self::reopen::Reopen;
pub use self::retry_after::retry_after;

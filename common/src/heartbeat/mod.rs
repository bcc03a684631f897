//! Keeps a healthy node's Lease fresh, and never a dead one's.
//!
//! [`Heartbeat`] is the state machine. Feed it [`Event`]s, carry out the [`Action`]s that it
//! returns, and send [`Event::Wake`] at [`Heartbeat::next_wake`]. It also decides on every
//! connection, and on each [`crate::client::Job`].

mod attempts;
mod cluster;
mod connection;
mod health_check;
mod history;
mod lease;
mod machine;
mod memory;
mod outage;
mod pace;
mod protocol;
mod reconnects;
mod record;
mod reported;
mod round;
pub mod sockets;
#[cfg(test)]
mod tests;
mod watch;

pub use self::cluster::Cluster;
pub use self::health_check::HEALTH_CHECK_TIMEOUT;
pub use self::lease::{Lease, Renewal};
pub use self::machine::Heartbeat;
pub use self::memory::Memory;
pub use self::protocol::{Action, AttemptId, Event, Notice, Outcome, Request, Route};
pub use crate::client::limiter::{Allowance, FLEET_REQUESTS_PER_SECOND};
pub use crate::keys::{COVERED_TAINT, RENEWAL_ANNOTATION};
pub use crate::retry::Failure;

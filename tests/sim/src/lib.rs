//! Runs the shipped heartbeat against a model of a cluster, on a clock of its own.
//!
//! A [`Scenario`] says what goes wrong and when. Running it gives one [`Journal`] for each node,
//! and the [`judge`] holds each journal to the invariants. Nothing here reads a clock or an
//! unseeded random number, so a scenario always runs the same way.
//!
//! [`drain`] does the same for the drain, with models of its own.

pub mod chaos;
pub mod cloud;
pub mod drain;
pub mod failover;
pub mod fleet;
pub mod harm;
pub mod journal;
pub mod judge;
pub mod moving;
pub mod scenario;
pub mod sweep;
mod world;

use std::time::Duration;

pub use self::journal::Journal;
pub use self::scenario::Scenario;
pub use self::world::{EVENT_COST, PING_COST, READ_COST, WATCH_COST, WRITE_COST};

pub const HANDSHAKE_COST: Duration =
    Duration::from_micros(scenario::Capacity::FULL.handshake_micros);

/// A point in a run, counted from its start.
pub type Time = Duration;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn between(least: Duration, most: Duration, rng: &mut fastrand::Rng) -> Duration {
    Duration::from_micros(rng.u64(least.as_micros() as u64..=most.as_micros() as u64))
}

//! What `holdfast fleet` is run against.

mod bench;
mod operator;
mod stand_ins;

pub use self::bench::FleetCommand;
pub use self::operator::Operator;
pub use self::stand_ins::{StandInFleet, agent_pod, create_daemon_set};

//! The pods that are on their way: their evictions, their volumes and their replacements.

mod cloud;
mod cloud_call;
mod eviction;
mod in_flight;
mod leaving_pod;
mod replacement;
mod replacements;
mod search;
mod transfer;
mod verdict;

pub use self::eviction::Permission;
pub use self::in_flight::{Move, Moves, Permit};
pub use self::leaving_pod::LeavingPod;
pub use self::replacements::Replacements;
pub use self::transfer::Gauge;
pub use self::verdict::Refusal;

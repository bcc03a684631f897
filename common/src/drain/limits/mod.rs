//! How many nodes may drain, and how many volumes may move. Nothing here knows of pods.

mod admission;
mod leases;
mod ledger;
mod load;
mod refusals;
mod room;
mod size;
mod timing;
mod window;
mod windows;

pub use self::admission::Admission;
pub use self::leases::Wanted;
#[cfg(test)]
pub use self::load::DriverLoad;
pub use self::load::{CloudEvent, CloudFeedback, Load, Operation, TimedCall, Traffic};
pub use self::room::Room;
pub use self::windows::Windows;

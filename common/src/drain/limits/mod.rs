//! How many nodes may drain, and how many volumes may move. Nothing here knows of pods.

mod admission;
mod leases;
mod ledger;
mod window;

pub use self::admission::{Admission, CloudFeedback, Load, Room};
pub use self::leases::Wanted;

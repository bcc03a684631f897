//! A model of the CSI external attacher and the cloud behind it.
//!
//! It does no I/O and reads no clock, so the drain simulator and the lab both run it. Tell it of
//! each VolumeAttachment with [`Cloud::create`] and [`Cloud::delete`]. Call [`Cloud::advance`]
//! whenever [`Cloud::next_wake`] has come, and write each [`Outcome`] to its VolumeAttachment.

mod attacher;
mod config;
mod provider;
#[cfg(test)]
mod tests;
mod timers;

pub use self::attacher::Cloud;
pub use self::config::{Bucket, CloudConfig, Preset, Queueing};
use crate::Time;

/// The answer to a call over the quota, and to one that is refused at random.
pub const THROTTLED: &str =
    "rpc error: code = Internal desc = StatusCode: 503, api error RequestLimitExceeded";
/// The answer to an attach of a single-attach disk that another machine has.
pub const IN_USE: &str = "rpc error: code = Internal desc = StatusCode: 400, \
    api error VolumeInUse: the volume is already attached to an instance";
/// The answer to a detach while the cloud is still attaching, or the reverse.
pub const ABORTED: &str =
    "rpc error: code = Aborted desc = An operation with the given Volume already exists";
/// What the attacher writes when it stops waiting for a call.
pub const DEADLINE_EXCEEDED: &str =
    "rpc error: code = DeadlineExceeded desc = context deadline exceeded";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Attach,
    Detach,
}

/// Names a VolumeAttachment. `Id` is whatever the caller names volumes and nodes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attachment<Id> {
    pub volume: Id,
    pub node: Id,
}

/// How one call of the attacher ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome<Id> {
    pub at: Time,
    pub attachment: Attachment<Id>,
    pub operation: Operation,
    /// After an attach the VolumeAttachment is `attached`, and after a detach it is gone. After a
    /// failure it shows the message, and the attacher will try again.
    pub result: Result<(), Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The cloud did nothing.
    Refused(String),
    /// The cloud carries on.
    TimedOut,
}

impl Failure {
    pub fn message(&self) -> &str {
        match self {
            Self::Refused(message) => message,
            Self::TimedOut => DEADLINE_EXCEEDED,
        }
    }
}

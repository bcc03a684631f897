//! What goes wrong, and when.

use std::num::NonZeroU32;
use std::time::Duration;

use holdfast_common::time::Uptime;

use crate::cloud::Operation;

pub const THROTTLED: &str = "api error RequestLimitExceeded";
pub const PERMANENT: &str = "AttachmentLimitExceeded";
/// The length of a fault that never ends.
pub const FOREVER: Duration = Duration::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// For one node, or for all. Calls hang, or fail at once.
    Outage {
        node: Option<usize>,
        hangs: bool,
    },
    /// This share of calls is lost, loses its reply, commits late or is throttled.
    Flaky(f64),
    /// A proxy answers this share of calls with 404.
    ProxyNotFound(f64),
    /// Evictions get a 404: from a proxy, or about a budget that was just deleted.
    EvictionsNotFound,
    /// Evictions happen, and their replies are lost.
    EvictionsUnanswered,
    EvictionsThrottled,
    /// Lists and watches of pods are this far behind. Watches list again when it begins.
    LaggingCache(Duration),
    /// Watches deliver one pod at a time, with pauses.
    SlowWatch,
    Crash {
        node: usize,
        store: Store,
        /// The agent comes back with a new clock.
        reboots: bool,
    },
    FullDisk {
        node: usize,
    },
    /// The request is removed, and a new one made at the end.
    Cancel {
        node: usize,
    },
    /// A new request is made at the end. It replaces one that is there.
    Rerun {
        node: usize,
    },
    /// Another party uncordons the node, and may cordon it again at the end.
    Uncordon {
        node: usize,
        cordons_again: bool,
    },
    /// The settings change for good when it begins.
    Reload(Reload),
    /// `drain.enabled` is false.
    Disabled,
    /// Another party deletes one of the node's pods when it begins.
    OtherEvictor {
        node: usize,
    },
    /// No pod starts or stops on the node.
    DeadKubelet {
        node: usize,
    },
    /// No node has room for a pod, until one is added at the end.
    NoRoom,
    Cloud(Operation, &'static str),
    Quota(usize),
}

/// What a crash leaves of the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Kept,
    Lost,
    /// It is back to what it was halfway through its saves.
    RolledBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reload {
    NodeLimit(NonZeroU32),
    ClusterLimit(NonZeroU32),
    Turns(NonZeroU32),
    RequireReplacements(bool),
}

#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub fault: Fault,
    pub from: Uptime,
    /// `None` if it never ends.
    pub until: Option<Uptime>,
}

impl Fault {
    pub fn during(self, from: Duration, length: Duration) -> Window {
        let from = Uptime::ZERO + from;
        Window {
            fault: self,
            from,
            until: (length != FOREVER).then(|| from + length),
        }
    }

    /// Whether it can fail any of this node's calls.
    pub fn fails_calls_of(self, node: usize) -> bool {
        match self {
            Self::Outage { node: cut_off, .. } => cut_off.is_none_or(|it| it == node),
            Self::Flaky(_) | Self::ProxyNotFound(_) => true,
            Self::EvictionsNotFound | Self::EvictionsUnanswered | Self::EvictionsThrottled => true,
            _ => false,
        }
    }
}

impl Window {
    pub fn contains(&self, time: Uptime) -> bool {
        self.from <= time && self.until.is_none_or(|until| time < until)
    }

    pub fn delayed(self, by: Duration) -> Self {
        Self {
            from: self.from + by,
            until: self.until.map(|until| until + by),
            ..self
        }
    }
}

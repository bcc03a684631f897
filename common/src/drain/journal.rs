//! The stored record that lets a restarted agent carry on.
//!
//! Every field's name is part of the store's format, version 1, and so are those of the exported
//! types that it holds. A new field needs a default.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::api::CallTimes;
use super::wave::Wave;
use crate::k8s::{Mount, ObjectName, Selector, Uid, Volume};
use crate::time::Uptime;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    /// `None` once the request has ended.
    #[serde(rename = "job")]
    pub(super) run: Option<RunRecord>,
    pub(super) moves: Vec<MoveRecord>,
    pub(super) window: WindowRecord,
    pub(super) forgotten_slots: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) replacements: Vec<ReplacementRecord>,
}

impl Journal {
    /// A move can be saved before the cordon's time or the pod's deletion is known. No replacement
    /// of an evicted pod is older than the cordon, whose taint can be a moment late.
    pub(super) fn evicted_after(&mut self, cordoned_at: Timestamp) {
        let earliest = cordoned_at.checked_sub(SignedDuration::from_secs(1));
        let earliest = earliest.unwrap_or(cordoned_at);
        let pods = self.moves.iter_mut().flat_map(|it| &mut it.pods);
        let owners = pods.filter_map(|pod| pod.owner.as_mut());
        for owner in owners.filter(|it| !it.was_terminating) {
            owner.since = owner.since.max(earliest);
        }
    }

    /// Drops the times, which mean nothing on another boot's clock.
    pub fn after_reboot(mut self) -> Self {
        self.window.paused_until = Uptime::ZERO;
        if let Some(run) = &mut self.run {
            run.started = None;
        }
        self
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    pub request: String,
    /// When the node got its turn.
    pub started: Option<Uptime>,
    pub cordoned: bool,
    pub moved: u32,
    /// By the controller's UID.
    pub originals: BTreeMap<Uid, RoundRecord>,
    /// The run only checks an earlier `Done`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_done: bool,
}

/// The pods that a controller had on the node when its latest round of evictions began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoundRecord {
    pub pods: BTreeSet<Uid>,
    pub rounds: u32,
}

/// The first release has one window for all drivers. After a downgrade it gets the narrowest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowRecord {
    pub size: u32,
    pub clean_moves: u32,
    pub refused_at: Option<u32>,
    pub paused_until: Uptime,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub drivers: BTreeMap<String, DriverRecord>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DriverRecord {
    pub size: u32,
    pub finding: Finding,
    pub step: Option<u32>,
    pub unqueued: CallTimes,
}

/// Why a driver's window has its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finding {
    Probing,
    Room,
    Queueing,
    Refusing,
    RefusingElsewhere,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MoveRecord {
    pub wave: Wave,
    pub pods: Vec<PodRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodRecord {
    pub name: ObjectName,
    pub uid: Uid,
    pub volumes: Vec<(Mount, Volume)>,
    /// The first release has this in place of `owner`.
    pub successor: Option<SuccessorRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<OwnerRecord>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_be_counted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SuccessorRecord {
    SameName,
    Selected(Selector),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnerRecord {
    pub uid: Option<Uid>,
    pub keeps_names: bool,
    pub since: Timestamp,
    pub was_terminating: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplacementRecord {
    pub pod: PodRecord,
    pub progress: ProgressRecord,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProgressRecord {
    Moving,
    Pending,
    Moved,
}

//! What goes into the drain's state machine, and what comes out.

use std::time::Duration;

use super::api::{CallTimesByDriver, LeaseId, LeaseView, LeaseWrite, NodePatch, NodeView};
use super::journal::Journal;
use super::pod_query::PodQuery;
use crate::config::{Auto, CloudErrorClass, DrainConfig};
use crate::k8s::{ApiError, Attachment, Budget, ObjectName, Pod, Selector, Uid, Volume};
use crate::time::Span;

/// The API server gives up on a write after this long.
pub const MAX_WRITE_TIME: Duration = Duration::from_secs(34);
/// The API server gives up on a read after this long.
const MAX_READ_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub enum Event {
    Wake,
    Config(DrainConfig),
    Node(NodeView),
    Pods(PodChange),
    /// Every call gets exactly one reply, a failure at its deadline if need be.
    Reply(CallId, Result<Answer, ApiError>),
}

/// From the watch on this node's pods.
#[derive(Clone, Debug)]
pub enum PodChange {
    Listed(Vec<Pod>),
    Changed(Box<Pod>),
    Deleted(Uid),
    Interrupted(ApiError),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Call(CallId, Call),
    /// Start or stop sending [`Event::Pods`].
    WatchPods(bool),
    Notice(Notice),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub(super) u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// Stores the journal durably, or removes it. Answer: `Done`.
    Save(Option<Box<Journal>>),
    /// Answer: `Node`, as it is afterwards, even if the patch was out of date and did not apply.
    PatchNode(NodePatch),
    /// Removes the request and its options from this `version` of the Node. Answer: as above.
    WithdrawRequest { version: u64 },
    /// Answer: `Volume`, if the claim is bound to one that attaches.
    ReadClaim(ObjectName),
    /// Answer: `Exists`.
    ReadDaemonSet(ObjectName),
    /// Answer: `Budgets`.
    ListBudgets { namespace: String },
    /// Answer: `Done`.
    Evict {
        pod: ObjectName,
        uid: Uid,
        grace_period: Option<u32>,
    },
    /// Answer: `Pods`, with one or none. Never from a cache.
    ReadPod(ObjectName),
    /// Answer: `Pods`, from any node. The machine sends `FindReplacements` instead.
    FindPods {
        namespace: String,
        selector: Selector,
    },
    /// Answer: `Pods`, those that [`PodQuery::collect`] keeps of a list. It may come from a cache.
    FindReplacements(PodQuery),
    /// Answer: `Attachments`, with one or none. Never from a cache.
    ReadAttachment(String),
    /// Answer: `Pods`, those of this node. Never from a cache.
    ScanPods,
    /// Answer: `Attachments`, those of this node. Never from a cache.
    ScanAttachments,
    /// Answer: `LeasesWithTimes`, or `Leases` if none has call times.
    ListLeases,
    /// Answer: `Version`.
    WriteLease(LeaseWrite),
    /// The same, with call times. `WriteLease` removes those.
    WriteLeaseWithTimes(LeaseWrite, CallTimesByDriver),
    /// Answer: `Done`.
    DeleteLease { lease: LeaseId, version: String },
}

impl Call {
    /// `None` for a scan, whose deadline is [`scan_allowance`].
    pub fn deadline(&self, config: &DrainConfig) -> Option<Duration> {
        match self {
            Self::ScanPods | Self::ScanAttachments => None,
            Self::Save(_) => Some(Duration::from_secs(10)),
            // A call that hangs must leave time for another before the Leases expire.
            Self::ListLeases
            | Self::WriteLease(_)
            | Self::WriteLeaseWithTimes(..)
            | Self::DeleteLease { .. } => Some(config.slot_timeout.0 / 3),
            Self::FindReplacements(_) => Some(MAX_READ_TIME + Duration::from_secs(5)),
            _ => Some(MAX_WRITE_TIME + Duration::from_secs(1)),
        }
    }

    /// Completes "cannot ...".
    pub fn purpose(&self) -> &'static str {
        match self {
            Self::Save(_) => "save the journal",
            Self::PatchNode(_) | Self::WithdrawRequest { .. } => "patch the Node",
            Self::ReadClaim(_) => "look up a claim",
            Self::ReadDaemonSet(_) => "read a DaemonSet",
            Self::ListBudgets { .. } => "list disruption budgets",
            Self::Evict { .. } => "evict a pod",
            Self::ReadPod(_) => "read a pod",
            Self::FindPods { .. } | Self::FindReplacements(_) => "find a replacement pod",
            Self::ReadAttachment(_) => "read a VolumeAttachment",
            Self::ScanPods => "list the node's pods",
            Self::ScanAttachments => "scan the VolumeAttachments",
            Self::ListLeases => "list the drain's Leases",
            Self::WriteLease(_) | Self::WriteLeaseWithTimes(..) => "write a Lease",
            Self::DeleteLease { .. } => "release a Lease",
        }
    }
}

/// How long a scan may have taken by the time that it reads the page after `pages_read`.
pub fn scan_allowance(scan_timeout: Auto<Span>, pages_read: u32) -> Duration {
    match scan_timeout {
        Auto::Fixed(Span(total)) => total,
        Auto::Auto => MAX_READ_TIME.saturating_mul(pages_read.saturating_add(1)),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Done,
    Node(NodeView),
    Volume(Option<Volume>),
    Exists(bool),
    Budgets(Vec<Budget>),
    Pods(Vec<Pod>),
    Attachments(Vec<Attachment>),
    Leases(Vec<LeaseView>),
    LeasesWithTimes(Vec<(LeaseView, CallTimesByDriver)>),
    Version(String),
}

/// Something that happened, for logs, metrics and Events.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Started {
        request: String,
    },
    Done(String),
    Failed(String),
    Cancelled {
        request: String,
    },
    Blocked(String),
    Warning(String),
    Throttled {
        slots: u32,
    },
    Evicted,
    Refused(RefusalKind),
    CloudError(CloudErrorClass),
    /// A volume move ended, and gave its slot back.
    Moved,
}

/// Why an eviction was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Budget,
    OverlappingBudgets,
    /// The API server's own throttling, which says nothing about the cloud.
    Overload,
    /// Authorization or admission.
    Denied,
}

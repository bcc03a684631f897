//! Moves a node's pods away, as fast as the cloud allows.
//!
//! [`Drain`] is the state machine. After every event it compares what it wants with what it knows,
//! so a resumed drain takes the same path as a new one.

mod agenda;
mod budget;
mod call;
mod cloud;
mod cursor;
mod departure;
mod final_check;
mod inventory;
mod job;
mod journal;
mod leases;
mod machine;
mod moves;
mod node;
mod originals;
mod plan;
mod pod;
mod query;
mod queue;
mod request;
mod selector;
mod status;
mod transfer;
mod volume;
mod window;

pub use self::budget::{Budget, budget_obstacle};
pub use self::call::{Action, Answer, Call, CallId, Event, Notice, PodChange, scan_allowance};
pub use self::cloud::CloudErrorClass;
pub use self::cursor::{WatchCursor, WatchEnd};
pub use self::departure::RefusalKind;
pub use self::inventory::Inventory;
pub use self::journal::Journal;
pub use self::leases::{
    LEASE_LABEL, LeaseId, LeaseKind, LeaseView, LeaseWrite, THROTTLED_ANNOTATION,
};
pub use self::machine::Drain;
pub use self::node::{
    CORDON_ANNOTATION, CORDON_TAINT, CordonChange, NODE_ANNOTATIONS, NodePatch, NodeView,
    OPTIONS_ANNOTATION, REQUEST_ANNOTATION, STATUS_ANNOTATION,
};
pub use self::plan::{Group, Objection, Plan, Stay, Tier, Wave};
pub use self::pod::{
    Controller, Labels, Lifecycle, ORDER_ANNOTATION, ObjectName, Pod, SKIP_ANNOTATION, Uid, Wishes,
};
pub use self::query::PodQuery;
pub use self::request::Options;
pub use self::selector::{Requirement, Selector, Test};
pub use self::status::{
    DrainPhase, DrainStatus, Keepalive, PendingPod, PodPhase, PodStatus, Slots,
};
pub use self::volume::{Attachment, InTreeDisk, Mount, Volume, VolumeError};
pub use crate::k8s::{ApiError as Failure, Cause};

//! What a drain keeps in the cluster: the annotations on its Node, and the Leases.

mod call_times;
mod lease;
mod node;
mod request;
mod status;

pub use self::call_times::{CALL_TIMES_ANNOTATION, CallTimes, CallTimesByDriver};
pub use self::lease::{
    LEASE_LABEL, LeaseId, LeaseKind, LeaseView, LeaseWrite, THROTTLED_ANNOTATION,
};
pub use self::node::{
    CORDON_ANNOTATION, CordonChange, NODE_ANNOTATIONS, NodePatch, NodeView, OPTIONS_ANNOTATION,
    REQUEST_ANNOTATION, STATUS_ANNOTATION,
};
pub use self::request::{Options, Request};
pub use self::status::{
    DrainPhase, DrainStatus, DriverSlots, Keepalive, PendingPod, PodPhase, PodStatus, Slots, listed,
};

//! The annotations on a Node, and the Node as the drain reads and patches it.

/// Asks for a drain. Its value identifies the request.
pub const REQUEST_ANNOTATION: &str = "holdfast/drain";
/// The request's `Options`, as JSON.
pub const OPTIONS_ANNOTATION: &str = "holdfast/drain-options";
/// The agent's answer: an abridged `DrainStatus`, as JSON.
pub const STATUS_ANNOTATION: &str = "holdfast/drain-status";
/// Present while the node's cordon is Holdfast's own.
pub const CORDON_ANNOTATION: &str = "holdfast/cordon";
/// Every annotation that a drain puts on a Node.
pub const NODE_ANNOTATIONS: [&str; 4] = [
    REQUEST_ANNOTATION,
    OPTIONS_ANNOTATION,
    STATUS_ANNOTATION,
    CORDON_ANNOTATION,
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    /// The `resourceVersion`.
    pub version: u64,
    pub unschedulable: bool,
    /// It has [`CORDON_ANNOTATION`].
    pub own_cordon: bool,
    /// By `managedFields`, whoever set `spec.unschedulable` did not set [`CORDON_ANNOTATION`].
    pub foreign_cordon: bool,
    /// The `timeAdded` of the cordon's taint.
    pub cordoned_at: Option<jiff::Timestamp>,
    /// The keys of its taints.
    pub taints: Vec<String>,
    pub request: Option<String>,
    pub options: Option<String>,
    pub status: Option<String>,
}

/// Applies only to `version`, so that it cannot claim another's cordon, or land late.
#[derive(Clone, Debug, PartialEq)]
pub struct NodePatch {
    pub version: u64,
    pub cordon: Option<CordonChange>,
    /// `None` removes the annotation.
    pub status: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CordonChange {
    /// Cordon the node, and mark the cordon as Holdfast's.
    Set,
    /// Uncordon the node, and remove the mark.
    Lift,
    /// Remove the mark, and leave the cordon: somebody else has set it since.
    Disown,
}

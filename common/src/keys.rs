//! The keys that the heartbeat writes on Kubernetes objects.

/// The key of the `NoSchedule` taint on a node that stays covered.
pub const COVERED_TAINT: &str = "holdfast/covered";

/// The Lease's annotation, which holds a [`crate::heartbeat::Renewal`] as JSON.
pub const RENEWAL_ANNOTATION: &str = "holdfast/renewal";

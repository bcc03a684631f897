//! What a pod's labels and annotations ask of a drain.

use std::time::Duration;

use super::meta::Labels;
use crate::text::clipped;
use crate::time::{Span, Uptime};

/// On a pod: a whole number. Lower numbers leave first, and the default is 0.
pub const ORDER_ANNOTATION: &str = "holdfast/drain-order";
/// On a pod: `"true"` leaves it on the node.
pub const SKIP_ANNOTATION: &str = "holdfast/drain-skip";
const CLUSTER_API_LABEL: &str = "cluster.x-k8s.io/drain";
pub(super) const KARPENTER_ANNOTATION: &str = "karpenter.sh/do-not-disrupt";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wishes {
    pub order: i32,
    pub skip: bool,
    pub wait_completed: bool,
    pub protected_until: Option<Uptime>,
    /// Values that mean nothing. They are reported, but one typo does not stop a node's drain.
    pub ignored: Vec<String>,
}

impl Wishes {
    /// `age` is the time since the pod started, if it has.
    pub fn read(labels: &Labels, annotations: &Labels, age: Option<Duration>, now: Uptime) -> Self {
        let mut wishes = Self::default();
        let mut ignored = Vec::new();
        let mut ignore = |key: &str, value: &str, right: &str| {
            ignored.push(format!(
                "{key}: {:?} is ignored: use {right}",
                clipped(value, 40)
            ));
        };
        if let Some(value) = annotations.get(ORDER_ANNOTATION) {
            match value.parse() {
                Ok(order) => wishes.order = order,
                Err(_) => ignore(ORDER_ANNOTATION, value, "a whole number"),
            }
        }
        if let Some(value) = annotations.get(SKIP_ANNOTATION) {
            match value.parse() {
                Ok(skip) => wishes.skip = skip,
                Err(_) => ignore(SKIP_ANNOTATION, value, "true or false"),
            }
        }
        match labels
            .get(CLUSTER_API_LABEL)
            .map(|value| value.to_ascii_lowercase())
            .as_deref()
        {
            None => {}
            Some("skip") => wishes.skip = true,
            Some("wait-completed" | "waitcompleted") => wishes.wait_completed = true,
            Some(value) => ignore(CLUSTER_API_LABEL, value, "skip or wait-completed"),
        }
        let never = now + Duration::MAX;
        match annotations.get(KARPENTER_ANNOTATION).map(String::as_str) {
            None | Some("false") => {}
            Some("true") => wishes.protected_until = Some(never),
            Some(value) => match value.parse() {
                Ok(Span(span)) => {
                    let until = age.map_or(never, |age| now + span.saturating_sub(age));
                    wishes.protected_until = Some(until);
                }
                Err(_) => ignore(KARPENTER_ANNOTATION, value, "true or a duration"),
            },
        }
        Self { ignored, ..wishes }
    }
}

//! Who asks for a drain, and how.

use serde::{Deserialize, Serialize};

use super::node::{NodeView, OPTIONS_ANNOTATION};
use super::selector::Selector;
use crate::config::DrainTriggers;
use crate::text::clipped;
use crate::time::Span;

const LONGEST_ID: usize = 128;

/// The flags of `kubectl drain`. A request carries them as JSON in an annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Options {
    pub force: bool,
    pub delete_empty_dir_data: bool,
    /// Seconds that each pod has to stop, instead of its own time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period: Option<u32>,
    /// Replaces `drain.timeout`. Zero means none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<Selector>,
    /// `Done` waits until the replacements are Ready. Left out if false: older agents refuse it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub require_replacements: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub id: String,
    /// The error is why the request cannot be carried out.
    pub options: Result<Options, String>,
}

impl Request {
    /// The annotation outranks a taint, and a taint outranks a cordon.
    pub fn on(node: &NodeView, triggers: &DrainTriggers) -> Option<Self> {
        if let Some(id) = &node.request {
            let options = node
                .options
                .as_deref()
                .map(serde_json::from_str)
                .transpose();
            return Some(Self {
                id: clipped(id, LONGEST_ID),
                options: options.map(Option::unwrap_or_default).map_err(|error| {
                    format!("the annotation {OPTIONS_ANNOTATION} is not valid: {error}")
                }),
            });
        }
        let taint = triggers.taints.iter().find(|key| node.taints.contains(key));
        let cordoned = triggers.cordon && node.unschedulable && !node.own_cordon;
        let id = taint
            .map(|key| format!("taint:{key}"))
            .or(cordoned.then(|| "cordon".into()))?;
        let options = Options {
            force: triggers.force,
            delete_empty_dir_data: triggers.delete_empty_dir_data,
            ..Options::default()
        };
        Some(Self {
            id,
            options: Ok(options),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_configured_triggers_ask_and_holdfasts_own_cordon_never_does() {
        let triggers = DrainTriggers {
            cordon: true,
            taints: vec!["retire".into()],
            ..Default::default()
        };
        let id = |node: &NodeView, triggers| Request::on(node, triggers).map(|request| request.id);
        let cordoned = NodeView {
            unschedulable: true,
            ..NodeView::default()
        };
        let tainted = NodeView {
            taints: vec!["retire".into()],
            ..cordoned.clone()
        };
        assert_eq!(id(&cordoned, &triggers).unwrap(), "cordon");
        assert_eq!(id(&tainted, &triggers).unwrap(), "taint:retire");
        assert_eq!(
            id(
                &NodeView {
                    own_cordon: true,
                    ..cordoned
                },
                &triggers
            ),
            None
        );
        assert_eq!(id(&tainted, &DrainTriggers::default()), None);
    }

    #[test]
    fn an_unknown_option_is_named() {
        let node = NodeView {
            request: Some("1".into()),
            options: Some(r#"{"forse": true}"#.into()),
            ..NodeView::default()
        };
        let error = Request::on(&node, &DrainTriggers::default())
            .unwrap()
            .options
            .unwrap_err();
        assert!(error.contains("unknown field `forse`"), "{error}");
    }
}

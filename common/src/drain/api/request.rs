//! Who asks for a drain, and how.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::node::{NodeView, OPTIONS_ANNOTATION, REQUEST_ANNOTATION};
use super::status::{DrainPhase, DrainStatus};
use crate::config::DrainTriggers;
use crate::k8s::Selector;
use crate::text::clipped;
use crate::time::Span;

const MAX_ID_CHARS: usize = 128;
/// The refusal of a longer id repeats it, so that a script that waits for it sees the refusal.
const MAX_ECHOED_CHARS: usize = 512;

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
    /// A pod is left behind this many seconds after its `deletionTimestamp`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_wait_for_delete_timeout: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub id: String,
    /// The error is why the request cannot be carried out.
    pub options: Result<Options, String>,
}

impl Request {
    /// The id of a request that a cordon makes.
    pub const BY_CORDON: &str = "cordon";
    const BY_TAINT: &str = "taint:";

    /// The annotation outranks a taint, and a taint outranks a cordon.
    pub fn on(node: &NodeView, triggers: &DrainTriggers) -> Option<Self> {
        if let Some(id) = &node.request {
            return Some(Self {
                id: clipped(id, MAX_ECHOED_CHARS),
                options: check_id(id).and_then(|()| parse_options(node.options.as_deref())),
            });
        }
        let taint = triggers.taints.iter().find(|key| node.taints.contains(key));
        let cordoned = triggers.cordon && node.unschedulable && !node.own_cordon;
        let id = taint
            .map(|key| format!("{}{key}", Self::BY_TAINT))
            .or(cordoned.then(|| Self::BY_CORDON.into()))?;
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

/// What a command can tell about a Node's drain, without the agent's config.
impl NodeView {
    pub fn drain_status(&self) -> Option<DrainStatus> {
        DrainStatus::from_annotation(self.status.as_deref()?)
    }

    /// The id of the request in force: the annotation's, or that of a trigger that was answered.
    pub fn request_in_force(&self) -> Option<String> {
        let is_trigger =
            |id: &String| id == Request::BY_CORDON || id.starts_with(Request::BY_TAINT);
        let triggered = || Some(self.drain_status()?.request).filter(is_trigger);
        self.request.clone().or_else(triggered)
    }

    /// `None` unless the annotations hold a valid request.
    pub fn requested_options(&self) -> Option<Options> {
        check_id(self.request.as_ref()?).ok()?;
        parse_options(self.options.as_deref()).ok()
    }

    /// The annotation's request, if it has not ended and `wanted` asks for nothing else.
    pub fn request_to_join(&self, wanted: &Options) -> Option<&str> {
        let (id, options) = (self.request.as_deref()?, self.requested_options()?);
        let answer = self.drain_status().filter(|status| status.request == id);
        let has_ended =
            answer.is_some_and(|it| it.phase.is_final() || it.phase == DrainPhase::Cancelled);
        (!has_ended && (*wanted == options || *wanted == Options::default())).then_some(id)
    }
}

fn check_id(id: &str) -> Result<(), String> {
    match id.chars().count() {
        ..=MAX_ID_CHARS => Ok(()),
        chars => Err(format!(
            "the annotation {REQUEST_ANNOTATION} has {chars} characters: use at most {MAX_ID_CHARS}"
        )),
    }
}

fn parse_options(text: Option<&str>) -> Result<Options, String> {
    // Read directly, a struct would also take an array, field by field.
    serde_json::from_str::<Map<String, Value>>(text.unwrap_or("{}"))
        .and_then(Options::deserialize)
        .map_err(|error| {
            format!(
                "the annotation {OPTIONS_ANNOTATION} is not valid: {error}; \
                 write a JSON object such as {{\"force\": true}}"
            )
        })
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

    fn annotated(id: &str, options: &str) -> Request {
        let node = NodeView {
            request: Some(id.into()),
            options: Some(options.into()),
            ..NodeView::default()
        };
        Request::on(&node, &DrainTriggers::default()).unwrap()
    }

    #[test]
    fn options_are_an_object_with_known_fields() {
        for (options, cause) in [
            (r#"{"forse": true}"#, "unknown field `forse`"),
            ("[true,true]", "expected a map"),
            ("[]", "expected a map"),
            ("true", "expected a map"),
        ] {
            let error = annotated("1", options).options.unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        let options = annotated("1", "{\r\n \"force\": true\r\n}\r\n").options;
        assert!(options.unwrap().force);
    }

    #[test]
    fn only_a_running_request_with_no_other_options_is_joined() {
        let [plain, forced, patient] = ["{}", r#"{"force":true}"#, r#"{"timeout":"9h"}"#]
            .map(|text| parse_options(Some(text)).unwrap());
        for (answer, wanted, joins) in [
            (None, &plain, true),
            (Some(("1", "Draining")), &plain, true),
            (Some(("1", "Waiting")), &forced, true),
            (Some(("0", "Done")), &plain, true),
            (Some(("1", "Draining")), &patient, false),
            (Some(("1", "Done")), &plain, false),
            (Some(("1", "Failed")), &plain, false),
            (Some(("1", "Cancelled")), &plain, false),
        ] {
            let status = |(id, phase)| format!(r#"{{"request":"{id}","phase":"{phase}"}}"#);
            let node = NodeView {
                request: Some("1".into()),
                options: Some(r#"{"force":true}"#.into()),
                status: answer.map(status),
                ..NodeView::default()
            };
            assert_eq!(node.request_to_join(wanted).is_some(), joins, "{answer:?}");
        }
    }

    #[test]
    fn a_long_id_is_refused_under_its_own_name() {
        assert!(annotated(&"é".repeat(128), "{}").options.is_ok());
        let request = annotated(&"é".repeat(129), "{}");
        assert_eq!(request.id, "é".repeat(129));
        assert!(request.options.unwrap_err().contains("129 characters"));
    }

    #[test]
    fn default_options_hold_nothing_that_the_first_release_refuses() {
        let text = serde_json::to_string(&Options::default()).unwrap();
        assert_eq!(text, r#"{"force":false,"deleteEmptyDirData":false}"#);
    }
}

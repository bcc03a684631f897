//! Kubernetes Events about the agent's own Node.

use std::time::Duration;

use holdfast_common::k8s::ApiError;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

use crate::clock;
use crate::objects::Objects;
use crate::retry::within;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    Normal,
    Warning,
}

pub(crate) struct NodeEvent {
    /// The API server appends a random suffix.
    pub name_prefix: &'static str,
    pub node_name: String,
    pub node_uid: Option<String>,
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
    /// When it began, if that was before now.
    pub since: Option<Timestamp>,
}

impl NodeEvent {
    /// Tries once: an Event is not worth a retry.
    pub async fn post(self, client: &kube::Client, deadline: Duration) -> Result<(), ApiError> {
        within(deadline, self.create(client)).await
    }

    /// As [`Self::post`], for a caller that keeps the deadline.
    pub async fn create(self, client: &kube::Client) -> Result<(), ApiError> {
        // Events about an object with no namespace belong in `default`.
        let events = Objects::<Event>::namespaced(client, "default");
        let event = self.into_event(clock::now().wall);
        events.create(&event).await.map(drop)
    }

    fn into_event(self, now: Timestamp) -> Event {
        let severity = match self.severity {
            Severity::Normal => "Normal",
            Severity::Warning => "Warning",
        };
        Event {
            metadata: ObjectMeta {
                generate_name: Some(self.name_prefix.into()),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Node".into()),
                name: Some(self.node_name.clone()),
                uid: self.node_uid,
                ..ObjectReference::default()
            },
            type_: Some(severity.into()),
            reason: Some(self.reason.into()),
            message: Some(self.message),
            source: Some(EventSource {
                component: Some("holdfast".into()),
                host: Some(self.node_name),
            }),
            first_timestamp: Some(Time(self.since.unwrap_or(now))),
            last_timestamp: Some(Time(now)),
            count: Some(1),
            ..Event::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_event_names_its_node_its_source_and_its_times() {
        let event = NodeEvent {
            name_prefix: "holdfast-",
            node_name: "a".into(),
            node_uid: Some("1".into()),
            severity: Severity::Warning,
            reason: "Why",
            message: "what".into(),
            since: Some(Timestamp::UNIX_EPOCH),
        };
        let expected = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": { "generateName": "holdfast-" },
            "involvedObject": { "apiVersion": "v1", "kind": "Node", "name": "a", "uid": "1" },
            "source": { "component": "holdfast", "host": "a" },
            "type": "Warning", "reason": "Why", "message": "what", "count": 1,
            "firstTimestamp": "1970-01-01T00:00:00Z", "lastTimestamp": "1970-01-01T00:01:00Z",
        });
        let now = Timestamp::from_second(60).unwrap();
        assert_eq!(json!(event.into_event(now)), expected);
    }
}

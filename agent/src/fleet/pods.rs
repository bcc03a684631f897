//! What an agent's pod tells: where to ask it, and why it may not answer.

use holdfast_common::fleet::Agent;
use holdfast_common::text::clipped;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::ResourceExt;

const PORT_NAME: &str = "metrics";

pub(super) struct AgentPod {
    pub node: String,
    pub image: Option<String>,
    pub is_leaving: bool,
    /// The path of its status through the API server's proxy.
    pub status_path: Option<String>,
    /// Why its container does not run.
    trouble: Option<String>,
}

impl AgentPod {
    /// `None` for a pod that is tied to no node.
    pub fn of(pod: Pod) -> Option<Self> {
        let container = pod.spec.as_ref()?.containers.first()?;
        let mut ports = container.ports.iter().flatten();
        let port = ports.find(|port| port.name.as_deref() == Some(PORT_NAME));
        let (namespace, name) = (pod.namespace()?, pod.name_any());
        Some(Self {
            node: node_of(&pod)?.clone(),
            image: container.image.clone(),
            is_leaving: pod.metadata.deletion_timestamp.is_some(),
            status_path: port.map(|port| {
                let port = port.container_port;
                format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/status")
            }),
            trouble: pod.status.as_ref().and_then(trouble),
        })
    }

    /// What it means that asking failed with `error`.
    pub fn without_status(&self, error: String) -> Agent {
        match &self.trouble {
            Some(trouble) => Agent::Missing(format!("its pod does not run: {trouble}")),
            None => Agent::Unreachable(error),
        }
    }
}

/// Until it is scheduled, a DaemonSet's pod names its node only in its affinity.
fn node_of(pod: &Pod) -> Option<&String> {
    let spec = pod.spec.as_ref()?;
    spec.node_name.as_ref().or_else(|| {
        let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
        let required = (affinity.required_during_scheduling_ignored_during_execution).as_ref()?;
        let fields = required.node_selector_terms.first()?.match_fields.as_ref();
        fields?.first()?.values.as_ref()?.first()
    })
}

fn trouble(status: &PodStatus) -> Option<String> {
    let mut conditions = status.conditions.iter().flatten();
    let unscheduled = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let containers = [&status.init_container_statuses, &status.container_statuses];
    (unscheduled.and_then(|it| it.reason.clone()))
        .or_else(|| containers.into_iter().flatten().flatten().find_map(stopped))
        .or_else(|| status.phase.clone().filter(|phase| phase != "Running"))
}

/// With the last line of its log, which is the error of an agent that refuses to start.
fn stopped(container: &ContainerStatus) -> Option<String> {
    let state = container.state.as_ref()?;
    let failed = state.terminated.as_ref().filter(|it| it.exit_code != 0);
    let reason = match &state.waiting {
        Some(waiting) => waiting.reason.as_ref()?,
        None => failed?.reason.as_ref()?,
    };
    let ended = failed.or_else(|| container.last_state.as_ref()?.terminated.as_ref());
    let last_words = ended.and_then(|it| it.message.as_ref()?.lines().last());
    Some(last_words.map_or(reason.clone(), |it| {
        format!("{reason}: {}", clipped(it, 300))
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn verdict(status: Value) -> String {
        let fields = json!([{ "key": "metadata.name", "operator": "In", "values": ["a"] }]);
        let required = json!({ "nodeSelectorTerms": [{ "matchFields": fields }] });
        let pod = json!({
            "metadata": { "namespace": "holdfast", "name": "holdfast-x" },
            "spec": {
                "containers": [{ "name": "holdfast" }],
                "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": required } },
            },
            "status": status,
        });
        let pod = AgentPod::of(serde_json::from_value(pod).unwrap()).unwrap();
        assert_eq!(pod.node, "a");
        format!("{:?}", pod.without_status("refused".into()))
    }

    #[test]
    fn a_silent_agent_is_missing_only_if_its_pod_does_not_run() {
        let with_container = |state, last| {
            let container =
                json!({ "name": "holdfast", "state": state, "lastState": { "terminated": last } });
            verdict(json!({ "phase": "Running", "containerStatuses": [container] }))
        };
        let crash = json!({ "exitCode": 1, "message": "starting\nerror: line 3: bad key\n" });
        assert_eq!(
            with_container(json!({ "running": {} }), crash.clone()),
            r#"Unreachable("refused")"#
        );
        assert_eq!(
            with_container(
                json!({ "waiting": { "reason": "CrashLoopBackOff" } }),
                crash
            ),
            r#"Missing("its pod does not run: CrashLoopBackOff: error: line 3: bad key")"#
        );
        let full = json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
        assert_eq!(
            verdict(json!({ "phase": "Pending", "conditions": [full] })),
            r#"Missing("its pod does not run: Unschedulable")"#
        );
    }
}

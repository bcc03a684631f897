//! Which nodes a DaemonSet is meant to run on, so that only those count as missing an agent.

use holdfast_common::k8s::{Requirement, Selector, Test};
use k8s_openapi::api::core::v1::{Node, NodeSelectorRequirement, PodSpec, Taint, Toleration};
use kube::ResourceExt;

/// Taints for a node's conditions, which pass. The DaemonSet controller tolerates them by itself.
const CONDITION_TAINTS: &str = "node.kubernetes.io/";

/// `matchFields` is not read, so a DaemonSet that uses it is taken to want more nodes than it does.
pub(super) fn is_meant_for(pod: &PodSpec, node: &Node) -> bool {
    let labels = node.labels();
    let affinity = (pod.affinity.as_ref()).and_then(|it| it.node_affinity.as_ref());
    let required = affinity.and_then(|it| {
        it.required_during_scheduling_ignored_during_execution
            .as_ref()
    });
    let has_affinity = required.is_none_or(|required| {
        required.node_selector_terms.iter().any(|term| {
            let requirements = term.match_expressions.iter().flatten().map(requirement);
            (requirements.collect::<Option<_>>()).is_some_and(|it| Selector(it).matches(labels))
        })
    });
    let is_tolerated = |taint: &Taint| {
        taint.effect == "PreferNoSchedule"
            || taint.key.starts_with(CONDITION_TAINTS)
            || (pod.tolerations.iter().flatten()).any(|it| tolerates(it, taint))
    };
    let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
    (pod.node_selector.iter()).all(|it| Selector::exactly(it).matches(labels))
        && has_affinity
        && taints.all(is_tolerated)
}

fn requirement(source: &NodeSelectorRequirement) -> Option<Requirement> {
    let values = source.values.clone().unwrap_or_default();
    let test = match source.operator.as_str() {
        "In" => Test::In(values),
        "NotIn" => Test::NotIn(values),
        "Exists" => Test::Exists,
        "DoesNotExist" => Test::Absent,
        "Gt" => Test::Above(values.first()?.parse().ok()?),
        "Lt" => Test::Below(values.first()?.parse().ok()?),
        _ => return None,
    };
    let key = source.key.clone();
    Some(Requirement { key, test })
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let allows = |field: &Option<String>, value: &str| {
        (field.as_deref()).is_none_or(|it| it.is_empty() || it == value)
    };
    allows(&toleration.effect, &taint.effect)
        && allows(&toleration.key, &taint.key)
        && (toleration.operator.as_deref() == Some("Exists") || toleration.value == taint.value)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn wants(mut pod: Value, labels: Value, taints: Value) -> bool {
        pod["containers"] = json!([]);
        let node = json!({ "metadata": { "labels": labels }, "spec": { "taints": taints } });
        is_meant_for(&from_value(pod).unwrap(), &from_value(node).unwrap())
    }

    #[test]
    fn the_selector_and_one_term_of_the_affinity_must_match() {
        let term = |key, operator, value| json!({ "matchExpressions": [{ "key": key, "operator": operator, "values": [value] }] });
        let terms = [term("type", "NotIn", "fargate"), term("cores", "Gt", "8")];
        let pod = json!({
            "nodeSelector": { "os": "linux" },
            "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } } },
        });
        let wants = |labels| wants(pod.clone(), labels, json!([]));
        assert!(wants(json!({ "os": "linux" })));
        assert!(!wants(json!({ "os": "windows" })));
        assert!(!wants(json!({ "os": "linux", "type": "fargate" })));
        assert!(wants(
            json!({ "os": "linux", "type": "fargate", "cores": "16" })
        ));
    }

    #[test]
    fn a_taint_keeps_the_agent_off_unless_it_is_tolerated_or_a_condition() {
        let wants = |tolerations, key, effect| {
            let taints = json!([{ "key": key, "value": "a", "effect": effect }]);
            wants(json!({ "tolerations": tolerations }), json!({}), taints)
        };
        let gpu = |tolerations| wants(tolerations, "gpu", "NoSchedule");
        assert!(gpu(json!([{ "operator": "Exists" }])));
        assert!(gpu(json!([{ "key": "gpu", "value": "a" }])));
        assert!(!gpu(json!([{ "key": "gpu", "value": "b" }])));
        assert!(!gpu(
            json!([{ "operator": "Exists", "effect": "NoExecute" }])
        ));
        assert!(wants(json!([]), "gpu", "PreferNoSchedule"));
        assert!(wants(
            json!([]),
            "node.kubernetes.io/unreachable",
            "NoExecute"
        ));
    }
}

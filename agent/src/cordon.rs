//! Who cordoned a Node, by its `managedFields`.
//!
//! An agent sets `spec.unschedulable` and its annotation in one patch, so one manager owns both.
//! An uncordon ends that ownership, and whoever cordons next owns `spec.unschedulable` alone.

use holdfast_common::drain::CORDON_ANNOTATION;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::ResourceExt;

fn owns_cordon(entry: &ManagedFieldsEntry) -> bool {
    let fields = entry.fields_v1.as_ref();
    fields.is_some_and(|fields| fields.0.pointer("/f:spec/f:unschedulable").is_some())
}

fn owns_annotation(entry: &ManagedFieldsEntry) -> bool {
    let fields = entry.fields_v1.as_ref();
    let annotations = fields.and_then(|fields| fields.0.pointer("/f:metadata/f:annotations"));
    annotations.is_some_and(|all| all.get(format!("f:{CORDON_ANNOTATION}")).is_some())
}

/// False if the cordon has no owner: the annotation is then the only evidence.
pub fn is_foreign(node: &Node) -> bool {
    let mut owners = node.managed_fields().iter().filter(|it| owns_cordon(it));
    owners.clone().next().is_some() && !owners.any(owns_annotation)
}

/// Drops the entries that [`is_foreign`] does not read.
pub fn trim_managed_fields(node: &mut Node) {
    node.managed_fields_mut().retain(owns_cordon);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_cordon_is_foreign_if_none_of_its_owners_owns_the_annotation() {
        let cordon = json!({ "f:spec": { "f:unschedulable": {} } });
        let mark = json!({ "f:metadata": { "f:annotations": { "f:holdfast/cordon": {} } } });
        let both = json!({ "f:spec": cordon["f:spec"], "f:metadata": mark["f:metadata"] });
        for (owned, expected) in [
            (vec![], false),
            (vec![&mark], false),
            (vec![&both], false),
            (vec![&cordon, &both], false),
            (vec![&cordon], true),
            (vec![&mark, &cordon], true),
        ] {
            let entries: Vec<Value> = owned.iter().map(|it| json!({ "fieldsV1": it })).collect();
            let node = json!({ "metadata": { "managedFields": entries } });
            let mut node: Node = serde_json::from_value(node).unwrap();
            assert_eq!(is_foreign(&node), expected, "{owned:?}");
            trim_managed_fields(&mut node);
            assert_eq!(is_foreign(&node), expected, "{owned:?}");
        }
    }
}

//! The taint on a node that stays covered.

use holdfast_common::heartbeat::COVERED_TAINT;
use holdfast_common::k8s::ApiError;
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use serde_json::json;

use crate::objects::Objects;

fn all(node: &Node) -> Option<&Vec<Taint>> {
    node.spec.as_ref()?.taints.as_ref()
}

/// The admission policy lets an agent touch no taint of another effect, whatever its key.
fn is_ours(taint: &Taint) -> bool {
    taint.key == COVERED_TAINT && taint.effect == "NoSchedule"
}

pub fn is_on(node: &Node) -> bool {
    all(node).into_iter().flatten().any(is_ours)
}

pub fn others(node: &Node) -> Vec<Taint> {
    let taints = all(node).into_iter().flatten();
    taints.filter(|it| !is_ours(it)).cloned().collect()
}

/// Fails if the taints are no longer those of `known`, since the list is replaced whole. A test of
/// the version would also fail on each status that a returning kubelet posts.
pub async fn set(client: &kube::Client, known: &Node, wanted: bool) -> Result<Node, ApiError> {
    let mut taints = others(known);
    taints.extend(wanted.then(|| Taint {
        key: COVERED_TAINT.into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    }));
    let operations = json!([
        { "op": "test", "path": "/spec/taints", "value": all(known) },
        { "op": "add", "path": "/spec/taints", "value": taints },
    ]);
    (Objects::all(client).json_patch(&known.name_any(), &operations)).await
}

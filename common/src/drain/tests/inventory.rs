//! Lists that disagree with what is known.

use super::rig::*;
use crate::drain::{Inventory, Pod};
use crate::k8s::ApiError;

fn settle(inventory: &mut Inventory, api: &mut Api) -> Timeline {
    let mut timeline = Timeline::new("here", "");
    timeline.run_until(5.0, api, |context| inventory.advance(context));
    timeline
}

fn knowing(pods: &[Pod]) -> (Inventory, Api) {
    let (mut inventory, mut api) = (Inventory::default(), Api::default());
    inventory.handle_list(pods.to_vec());
    api.pods = pods.to_vec();
    (inventory, api)
}

#[test]
fn a_pod_that_a_list_lacks_is_gone_only_if_a_read_agrees() {
    let [stays, left] = ["web-a", "web-b"].map(|name| pod("ReplicaSet", name));
    let (mut inventory, mut api) = knowing(&[stays.clone(), left.clone()]);
    api.pods.pop();
    inventory.handle_list(Vec::new());
    assert_eq!(inventory.complete_revision(), None);
    settle(&mut inventory, &mut api);
    assert_eq!(inventory.pods().collect::<Vec<_>>(), [&stays]);
    assert!(inventory.is_gone(&left.uid) && inventory.complete_revision().is_some());
}

#[test]
fn a_stray_404_decides_nothing_and_is_reported() {
    let (mut inventory, mut api) = knowing(&[pod("ReplicaSet", "web-a")]);
    api.refuses = Some(|_| Some(ApiError::with_code(404, "no route")));
    inventory.handle_list(Vec::new());
    let timeline = settle(&mut inventory, &mut api);
    assert_eq!(
        (inventory.pods().count(), inventory.complete_revision()),
        (1, None)
    );
    let failing = timeline.context.failing().next().unwrap();
    assert_eq!(
        failing.to_string(),
        "cannot read a pod: no route (HTTP 404)"
    );
}

#[test]
fn a_cache_undoes_no_deletion_but_etcd_can() {
    let web = pod("ReplicaSet", "web-a");
    let (mut inventory, mut api) = knowing(std::slice::from_ref(&web));
    inventory.update(terminating(&web));
    inventory.handle_list(vec![web.clone()]);
    assert!(inventory.pod(&web.uid).unwrap().terminating);

    inventory.remove(&web.uid);
    inventory.handle_list(vec![web.clone()]);
    settle(&mut inventory, &mut api);
    assert_eq!(inventory.pod(&web.uid), None);

    inventory.handle_scan(vec![web.clone()]);
    settle(&mut inventory, &mut api);
    assert_eq!(inventory.pod(&web.uid), Some(&web));
}

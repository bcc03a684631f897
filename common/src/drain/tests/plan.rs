//! Who leaves, and in what order.

use super::rig::*;
use crate::drain::{Inventory, Options, Plan, Pod};

fn leaving(pods: Vec<Pod>) -> Vec<String> {
    let mut inventory = Inventory::default();
    inventory.replace(pods);
    let plan = Plan::new(&inventory, &Options::default(), "holdfast");
    assert_eq!(plan.objections, []);
    let uids = plan.groups.into_iter().flat_map(|group| group.pods);
    uids.map(|uid| uid.0).collect()
}

#[test]
fn a_stateful_set_leaves_by_ordinal() {
    let names: Vec<_> = (0..12).map(|ordinal| format!("db-{ordinal}")).collect();
    let pods = names.iter().map(|name| pod("StatefulSet", name)).collect();
    assert_eq!(leaving(pods), names);
}

#[test]
fn only_the_built_in_daemon_set_keeps_its_pod() {
    let pods = vec![
        pod("DaemonSet", "logs-a"),
        pod("DaemonSet.apps.kruise.io", "dns-a"),
    ];
    assert_eq!(leaving(pods), ["dns-a"]);
}

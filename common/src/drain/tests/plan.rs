//! Who leaves, and in what order.

use std::num::NonZeroU32;
use std::time::Duration;

use super::rig::*;
use crate::drain::{Inventory, Options, Plan, Pod};
use crate::time::Now;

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

#[test]
fn the_wait_for_a_deletion_ends_that_long_after_the_grace_period() {
    let options = Options {
        skip_wait_for_delete_timeout: NonZeroU32::new(60),
        ..Options::default()
    };
    // Deleted at second 100, and read 20 s later.
    let stuck = Pod {
        grace_period: Duration::from_secs(30),
        read_at: Some(Now {
            uptime: at(5.0),
            wall: second(120),
        }),
        ..terminating(&pod("StatefulSet", "db-0"))
    };
    let mut inventory = Inventory::default();
    inventory.replace(vec![stuck, pod("StatefulSet", "db-1")]);
    let mut staying = |options: &Options, seconds| {
        let next = inventory.mark_overdue(Some(options), at(seconds));
        (Plan::new(&inventory, options, "").staying.len(), next)
    };
    assert_eq!(staying(&options, 74.0), (0, Some(at(75.0))));
    assert_eq!(staying(&options, 75.0), (1, None));
    assert_eq!(staying(&Options::default(), 76.0), (0, None));
}

//! What became of each pod.

use super::moves::Rig;
use super::rig::*;
use crate::drain::moves::Replacements;
use crate::drain::{Call, Lifecycle, Pod, PodQuery};

impl Rig {
    fn pending(&self) -> Vec<String> {
        let pending = self.replacements.pending().into_iter();
        pending.map(|it| it.reason).collect()
    }

    fn may_end(&mut self) -> bool {
        (self.replacements).wait_for_outcome(&mut self.timeline.context, at(1.0))
    }

    fn full_lists(&self) -> usize {
        (self.timeline).count(|call| matches!(call, Call::FindReplacements(it) if !it.pending_only))
    }
}

fn web() -> [Pod; 2] {
    ["web-a", "web-b"].map(|name| pod("ReplicaSet", name))
}

#[test]
fn one_replacement_counts_for_one_pod_and_an_old_sibling_for_none() {
    let [a, b] = web();
    let mut rig = Rig::new(&[&a, &b]);
    rig.delete(&[&a, &b]);
    let old = Pod {
        created: second(50),
        ..running(&a, "web-old")
    };
    rig.api.pods = vec![old, running(&a, "web-c")];
    rig.run_until(3.0);
    assert_eq!(rig.moved, 1);
    assert_eq!(rig.pending(), ["its controller has not replaced it"]);
    assert!(!rig.may_end());

    rig.api.pods.push(unschedulable(&a, "web-d"));
    rig.run_until(3.9);
    assert!(rig.moved == 1 && rig.may_end());
    assert_eq!(rig.pending(), ["no room"]);

    rig.api.pods[2] = running(&a, "web-d");
    rig.run_until(6.0);
    assert_eq!((rig.moved, rig.pending().len()), (2, 0));
}

#[test]
fn a_replacement_that_is_seen_starting_costs_no_full_list_and_no_further_call() {
    let [a, _] = web();
    let mut rig = Rig::new(&[&a]);
    rig.api.pods.push(Pod {
        lifecycle: Lifecycle::Pending,
        ..running(&a, "web-c")
    });
    rig.delete(&[&a]);
    rig.run_until(100.0);
    assert_eq!(
        (rig.moved, rig.full_lists(), rig.timeline.calls.len()),
        (1, 0, 2)
    );
}

#[test]
fn a_replacement_that_never_comes_is_searched_ever_more_rarely() {
    let [a, _] = web();
    let mut rig = Rig::new(&[&a]);
    rig.delete(&[&a]);
    rig.run_until(600.0);
    assert!((20..35).contains(&rig.full_lists()), "{}", rig.full_lists());
    assert!(rig.may_end() && rig.pending().len() == 1);
}

#[test]
fn a_pod_that_was_scaled_away_is_not_pending() {
    let gone = terminating(&web()[0]);
    let mut rig = Rig::new(&[&gone]);
    rig.delete(&[&gone]);
    rig.run_until(6.0);
    assert_eq!((rig.moved, rig.pending().len()), (0, 0));
}

#[test]
fn required_replacements_are_awaited_until_ready_also_after_a_restart() {
    let [first, next] = ["db-0", "db-1"].map(|name| pod("StatefulSet", name));
    let mut rig = Rig::new(&[&first, &next]);
    rig.delete(&[&first, &next]);
    rig.api.pods = vec![unschedulable(&first, "db-0")];
    rig.run_until(5.0);

    rig.replacements = Replacements::resumed(rig.replacements.records(), at(5.0));
    rig.replacements.are_required = true;
    // With `OrderedReady`, db-1 is not created meanwhile. That is no reason to give it up.
    rig.run_until(600.0);
    assert!(!rig.may_end() && rig.replacements.is_blocked(&rig.timeline.context));
    let starting = Pod {
        lifecycle: Lifecycle::Unready,
        ..running(&next, "db-1")
    };
    rig.api.pods = vec![running(&first, "db-0"), starting];
    rig.run_until(610.0);
    assert!(rig.moved == 2 && !rig.may_end());
    rig.api.pods[1].lifecycle = Lifecycle::Ready;
    rig.run_until(615.0);
    assert!(rig.may_end() && rig.timeline.context.warnings.is_empty());
}

#[test]
fn a_required_replacement_that_is_never_created_is_given_up_with_a_warning() {
    let job = pod("Job", "report-a");
    let mut rig = Rig::new(&[&job]);
    rig.replacements.are_required = true;
    rig.delete(&[&job]);
    rig.run_until(89.0);
    assert!(!rig.may_end());
    rig.run_until(130.0);
    assert!(rig.may_end() && rig.moved == 0 && rig.pending().len() == 1);
    assert_eq!(rig.timeline.context.warnings.len(), 1);
}

#[test]
fn of_any_number_of_siblings_only_the_newest_are_kept() {
    let [a, _] = web();
    let query = PodQuery {
        controllers: [(a.controller.clone().unwrap().uid, second(0))].into(),
        ..PodQuery::default()
    };
    let mut found = Vec::new();
    for created in (0..5000).rev().map(second) {
        query.collect(
            &mut found,
            Pod {
                created,
                ..a.clone()
            },
        );
    }
    assert!(found.len() <= 1024 && found[0].created == second(4999));
}

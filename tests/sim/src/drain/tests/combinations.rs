//! Faults that do harm only together, and that random schedules seldom bring together.

use holdfast_common::drain::{DrainPhase, Notice};

use super::fixtures::{
    NOW, SECOND, app, crash, diskless, requiring_replacements, scenario, uncordon,
};
use crate::drain::run;
use crate::drain::scenario::{
    App, FOREVER, Fault, Kind, Quirk, Reload, Scenario, Storage, Store, TRIGGER_TAINT, Trigger,
};

/// The seed decides the pods' ages, the nodes of their replacements, and every delay.
fn with_seeds(scenario: Scenario) -> impl Iterator<Item = Scenario> {
    (0..20).map(move |seed| Scenario {
        seed,
        ..scenario.clone()
    })
}

#[test]
fn the_wait_for_a_second_turn_does_not_count_towards_the_timeout() {
    let big = App {
        homes: [1, 2].repeat(60),
        ..app("big", 0, None)
    };
    let mut scenario = Scenario {
        requests: vec![NOW, 5 * SECOND, 10 * SECOND],
        faults: vec![Fault::EvictionsThrottled.during(NOW, 45 * SECOND)],
        ..scenario(1, vec![app("db", 1, None), big])
    };
    scenario.config.max_draining_nodes = 1.try_into().unwrap();
    let trace = run(&scenario).unwrap();
    assert!(trace.done_at(0) > 600);
}

#[test]
fn a_lowered_cluster_limit_binds_nodes_that_hold_slots() {
    let db = App {
        homes: [0, 1].repeat(20),
        ..app("db", 0, None)
    };
    let lower = Fault::Reload(Reload::ClusterLimit(1.try_into().unwrap()));
    let trace = run(&Scenario {
        requests: vec![NOW; 2],
        faults: vec![lower.during(10 * SECOND, SECOND)],
        ..scenario(1, vec![db])
    })
    .unwrap();
    assert_eq!((trace.max_in_flight, trace.evictions.len()), (2, 40));
}

#[test]
fn pods_that_share_a_volume_stay_together_although_the_first_list_missed_one() {
    let pair = App {
        storage: Storage::Shared,
        max_unavailable: Some(1),
        ..app("pair", 2, None)
    };
    let faults = vec![Fault::LaggingCache(15 * SECOND).during(NOW, 60 * SECOND)];
    for scenario in with_seeds(Scenario {
        faults,
        ..scenario(4, vec![pair])
    }) {
        assert_eq!(run(&scenario).unwrap().evictions, []);
    }
}

#[test]
fn a_required_replacement_that_is_evicted_in_turn_is_awaited() {
    // The replacement can land on node 1, where it neither starts nor stops for five minutes.
    let scenario = Scenario {
        requests: vec![NOW, 10 * SECOND],
        faults: vec![Fault::DeadKubelet { node: 1 }.during(NOW, 300 * SECOND)],
        ..scenario(4, vec![diskless("db", 1, None)])
    };
    let done_at = |scenario| run(&scenario).unwrap().done_at(0);
    let times: Vec<_> = with_seeds(requiring_replacements(scenario))
        .map(done_at)
        .collect();
    assert!(times.iter().all(|it| !(10..300).contains(it)), "{times:?}");
    assert!(times.iter().any(|it| *it >= 300), "{times:?}");
}

#[test]
fn a_pod_that_its_operator_deleted_is_not_moved_before_it_is_replaced() {
    let db = App {
        kind: Kind::OrderedStatefulSet,
        ..diskless("db", 3, Some(Quirk::Operated))
    };
    let faults = vec![Fault::NoRoom.during(NOW, FOREVER)];
    let trace = run(&Scenario {
        faults,
        ..scenario(4, vec![db])
    })
    .unwrap();
    assert_eq!((trace.outcome().moved, trace.outcome().pending), (0, 3));
}

#[test]
fn a_required_replacement_is_not_confused_with_an_older_pod_on_its_volume() {
    let pair = App {
        kind: Kind::Deployment,
        storage: Storage::Shared,
        ..app("pair", 2, None)
    };
    let trace = run(&requiring_replacements(Scenario {
        requests: vec![20 * SECOND],
        faults: vec![
            Fault::OtherEvictor { node: 0 }.during(NOW, SECOND),
            Fault::NoRoom.during(10 * SECOND, 100 * SECOND),
        ],
        ..scenario(4, vec![pair])
    }))
    .unwrap();
    assert!(trace.done_at(0) >= 110);
}

#[test]
fn no_pod_is_counted_again_after_done() {
    let old_journal = vec![crash(Store::RolledBack).during(SECOND, SECOND)];
    let old_list = vec![
        Fault::LaggingCache(10 * SECOND).during(SECOND, 20 * SECOND),
        crash(Store::Kept).during(SECOND, SECOND),
    ];
    for faults_after_done in [old_journal, old_list] {
        let trace = run(&Scenario {
            faults_after_done,
            ..scenario(1, vec![app("db", 4, None)])
        })
        .unwrap();
        assert_eq!(
            (trace.outcome().phase, trace.outcome().moved),
            (DrainPhase::Done, 4)
        );
    }
}

#[test]
fn the_journal_of_a_cancelled_drain_does_not_fail_the_next() {
    let mut scenario = Scenario {
        trigger: Trigger::Taint,
        faults: vec![
            Fault::Cancel { node: 0 }.during(20 * SECOND, 20 * SECOND),
            crash(Store::RolledBack).during(30 * SECOND, 20 * SECOND),
        ],
        ..scenario(1, vec![app("db", 10, None)])
    };
    scenario.config.triggers.taints.push(TRIGGER_TAINT.into());
    assert_eq!(run(&scenario).unwrap().outcome().phase, DrainPhase::Done);
}

#[test]
fn a_request_that_comes_while_the_drain_is_disabled_is_answered_later() {
    for trigger in [Trigger::Annotation, Trigger::Cordon] {
        let mut scenario = Scenario {
            trigger,
            faults_after_done: vec![
                Fault::Disabled.during(SECOND, 30 * SECOND),
                uncordon(false).during(5 * SECOND, SECOND),
                Fault::Rerun { node: 0 }.during(10 * SECOND, SECOND),
            ],
            ..scenario(4, vec![app("db", 1, None)])
        };
        scenario.config.triggers.cordon = trigger == Trigger::Cordon;
        let notices = run(&scenario).unwrap().notices;
        let done = notices
            .iter()
            .filter(|(.., it)| matches!(it, Notice::Done(_)));
        assert_eq!(done.count(), 2, "{trigger:?}");
    }
}

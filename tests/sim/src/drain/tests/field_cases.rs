//! Failures that were seen on real clusters, or traced in the code.

use holdfast_common::drain::{DrainPhase, Notice};

use super::fixtures::{
    NOW, SECOND, app, cloud, crash, diskless, on, requiring_replacements, scenario, seconds,
    uncordon,
};
use crate::drain::run;
use crate::drain::scenario::{
    App, FOREVER, Fault, Kind, Quirk, Scenario, Store, TRIGGER_TAINT, Trigger,
};

#[test]
fn a_404_that_is_not_about_the_pod_does_not_mean_gone() {
    let faults = vec![Fault::EvictionsNotFound.during(NOW, 10 * SECOND)];
    let trace = run(&Scenario {
        faults,
        ..scenario(4, vec![app("db", 4, None)])
    })
    .unwrap();
    assert_eq!((trace.evictions.len(), trace.outcome().moved), (4, 4));
}

#[test]
fn an_old_done_is_checked_again_when_the_trigger_returns() {
    for trigger in [Trigger::Cordon, Trigger::Taint, Trigger::Annotation] {
        let apps = vec![
            app("db", 1, None),
            app("new", 0, Some(Quirk::FillsUncordoned)),
        ];
        let mut scenario = Scenario {
            trigger,
            faults_after_done: vec![
                crash(Store::Kept).during(SECOND, 20 * SECOND),
                uncordon(true).during(5 * SECOND, 5 * SECOND),
            ],
            ..scenario(4, apps)
        };
        scenario.config.triggers.cordon = trigger == Trigger::Cordon;
        scenario.config.triggers.taints.push(TRIGGER_TAINT.into());
        let trace = run(&scenario).unwrap();
        assert_eq!(trace.evicted(), ["db-0", "new-0"], "{trigger:?}");
        assert_eq!(trace.outcome().phase, DrainPhase::Done, "{trigger:?}");
    }
}

#[test]
fn pods_that_no_node_can_take_are_pending_and_not_moved() {
    let faults = vec![Fault::NoRoom.during(NOW, FOREVER)];
    let trace = run(&Scenario {
        faults,
        ..scenario(4, vec![app("db", 8, None)])
    })
    .unwrap();
    let outcome = trace.outcome();
    assert_eq!(
        (outcome.phase, outcome.moved, outcome.pending),
        (DrainPhase::Done, 0, 8)
    );
    assert!(
        outcome.message.contains("8 pending: shop/db-0")
            && outcome.message.contains("Insufficient cpu"),
        "{outcome}"
    );
}

#[test]
fn required_replacements_keep_their_slots_until_a_node_is_added() {
    let db = App {
        start_takes: 20 * SECOND,
        ..app("db", 8, None)
    };
    let faults = vec![Fault::NoRoom.during(NOW, 300 * SECOND)];
    let trace = run(&requiring_replacements(Scenario {
        faults,
        ..scenario(2, vec![db])
    }))
    .unwrap();
    let times = trace.eviction_seconds();
    assert!(times[1] < 5 && times[2] >= 300, "{times:?}");
    assert!(trace.blocked_at(0, "Insufficient cpu") < 30);
    assert!(trace.done_at(0) >= times[7] + 20);
    assert_eq!((trace.outcome().moved, trace.outcome().pending), (8, 0));
}

#[test]
fn a_volume_is_followed_although_its_pod_had_gained_a_label() {
    let web = App {
        kind: Kind::Deployment,
        ..app("web", 1, Some(Quirk::GainsLabels))
    };
    let trace = run(&scenario(4, vec![web])).unwrap();
    assert!(trace.done_at(0) < 10);
    assert_eq!(trace.outcome().warnings, [""; 0]);
}

#[test]
fn a_pod_that_the_first_list_missed_is_no_replacement() {
    let web = App {
        kind: Kind::Deployment,
        ..diskless("web", 20, Some(Quirk::Tolerates))
    };
    let faults = vec![Fault::LaggingCache(15 * SECOND).during(NOW, 60 * SECOND)];
    let trace = run(&Scenario {
        faults,
        ..scenario(4, vec![web])
    })
    .unwrap();
    assert_eq!(
        (trace.outcome().phase, trace.evictions.len()),
        (DrainPhase::Done, 20)
    );
}

#[test]
fn a_wave_that_is_only_blocked_lets_the_next_go_on() {
    let critical = App {
        is_critical: true,
        ..app("dns", 1, None)
    };
    let apps = vec![diskless("engine", 1, Some(Quirk::ServesDisks)), critical];
    let trace = run(&scenario(4, apps)).unwrap();
    assert_eq!(trace.evicted(), ["dns-0", "engine-0"]);
    assert!(trace.done_at(0) < 30);
}

#[test]
fn an_eviction_is_sent_again_for_an_operator_that_missed_it() {
    let trace = run(&scenario(4, vec![app("db", 1, Some(Quirk::Operated))])).unwrap();
    assert!(trace.done_at(0) < 17);
}

#[test]
fn replicas_leave_by_ordinal() {
    let db = App {
        kind: Kind::OrderedStatefulSet,
        ..app("db", 12, None)
    };
    let trace = run(&scenario(1, vec![db])).unwrap();
    let by_ordinal: Vec<_> = (0..12).map(|ordinal| format!("db-{ordinal}")).collect();
    assert_eq!(trace.evicted(), by_ordinal);
}

#[test]
fn a_pod_of_another_groups_daemon_set_is_evicted_once() {
    let daemon = App {
        kind: Kind::ForeignDaemonSet,
        ..diskless("daemon", 1, None)
    };
    let trace = run(&scenario(4, vec![daemon, app("db", 1, None)])).unwrap();
    assert_eq!(
        (trace.outcome().phase, trace.evictions.len()),
        (DrainPhase::Done, 2)
    );
}

#[test]
fn a_finalizer_that_stays_blocks_with_its_name() {
    let trace = run(&scenario(
        4,
        vec![diskless("db", 1, Some(Quirk::Finalizer))],
    ))
    .unwrap();
    assert!(trace.blocked_at(0, "example.com/keep") < 60);
    assert!(trace.has_warned_of("example.com/keep"));
}

#[test]
fn a_dead_kubelet_blocks_with_its_name() {
    let faults = vec![Fault::DeadKubelet { node: 0 }.during(NOW, FOREVER)];
    let trace = run(&Scenario {
        faults,
        ..scenario(4, vec![app("db", 1, None)])
    })
    .unwrap();
    assert!((45..60).contains(&trace.blocked_at(0, "kubelet")));
    assert!(trace.has_warned_of("kubelet"));
}

#[test]
fn blocked_nodes_give_their_turns_to_a_healthy_one() {
    let strict = App {
        homes: vec![0, 1],
        max_unavailable: Some(0),
        ..app("strict", 0, None)
    };
    let mut scenario = Scenario {
        requests: vec![NOW, NOW, 5 * SECOND],
        ..scenario(4, vec![strict, on(2, app("db", 2, None))])
    };
    scenario.config.max_draining_nodes = 2.try_into().unwrap();
    assert!(run(&scenario).unwrap().done_at(2) < 60);
}

#[test]
fn a_node_without_cluster_slots_is_blocked_and_names_their_holder() {
    let apps = vec![
        app("stuck", 2, Some(Quirk::Finalizer)),
        on(1, app("db", 2, None)),
    ];
    let mut scenario = Scenario {
        requests: vec![NOW, 5 * SECOND],
        ..scenario(4, apps)
    };
    scenario.config.cluster_eviction_limit = 2.try_into().unwrap();
    assert!(run(&scenario).unwrap().blocked_at(1, "held by node0") < 45);
}

#[test]
fn a_dead_holders_turn_goes_promptly_to_the_longest_waiter() {
    let apps = vec![
        app("big", 100, None),
        on(1, app("db", 1, None)),
        on(2, app("web", 1, None)),
    ];
    let mut scenario = Scenario {
        requests: vec![NOW, 5 * SECOND, 295 * SECOND],
        faults: vec![crash(Store::Kept).during(300 * SECOND, 400 * SECOND)],
        ..scenario(1, apps)
    };
    scenario.config.max_draining_nodes = 1.try_into().unwrap();
    scenario.config.timeout.0 = 3600 * SECOND;
    let turns = run(&scenario).unwrap().turns_taken;
    let nodes: Vec<_> = turns.iter().map(|(node, _)| *node).collect();
    assert_eq!(nodes, [0, 1, 2, 0]);
    assert!((320..340).contains(&seconds(turns[1].1)), "{turns:?}");
}

#[test]
fn a_waiting_agent_shows_that_it_is_alive() {
    let apps = vec![app("big", 100, None), on(1, app("db", 1, None))];
    let mut scenario = Scenario {
        requests: vec![NOW, 5 * SECOND],
        ..scenario(1, apps)
    };
    scenario.config.max_draining_nodes = 1.try_into().unwrap();
    let trace = run(&scenario).unwrap();
    let answers: Vec<_> = trace.answers.iter().filter(|(by, ..)| *by == 1).collect();
    assert!(trace.done_at(1) > 400);
    for pair in answers.windows(2) {
        let ((_, earlier, status), (_, later, _)) = (pair[0], pair[1]);
        let keepalive = status.keepalive.expect("an active drain has one");
        assert!(later.since(*earlier) < keepalive.max_silence());
    }
}

#[test]
fn an_old_journal_frees_no_slot() {
    let faults = vec![crash(Store::RolledBack).during(80 * SECOND, SECOND)];
    let trace = run(&Scenario {
        cloud: cloud(20, 2),
        faults,
        ..scenario(4, vec![app("db", 24, None)])
    })
    .unwrap();
    assert_eq!(
        (trace.max_in_flight, trace.outcome().phase),
        (4, DrainPhase::Done)
    );
    assert!(trace.has_warned_of("journal"));
}

#[test]
fn a_cancel_leaves_a_cordon_that_another_party_has_set_since() {
    let faults_after_done = vec![
        crash(Store::Kept).during(SECOND, 20 * SECOND),
        uncordon(true).during(5 * SECOND, 5 * SECOND),
        Fault::Cancel { node: 0 }.during(30 * SECOND, FOREVER),
    ];
    let trace = run(&Scenario {
        faults_after_done,
        ..scenario(4, vec![app("db", 1, None)])
    })
    .unwrap();
    let node = &trace.nodes[0];
    assert_eq!((node.unschedulable, node.own_cordon), (true, false));
}

#[test]
fn an_uncordon_after_done_ends_the_request_without_an_alarm() {
    let reboot = Fault::Crash {
        node: 0,
        store: Store::Kept,
        reboots: true,
    };
    // The uncordon comes while the agent is down, or once it is back.
    for second in [10, 30] {
        let faults_after_done = vec![
            reboot.during(SECOND, 20 * SECOND),
            uncordon(false).during(second * SECOND, SECOND),
        ];
        let trace = run(&Scenario {
            faults_after_done,
            ..scenario(4, vec![app("db", 1, None)])
        })
        .unwrap();
        let node = &trace.nodes[0];
        assert_eq!(
            (&node.request, &node.status, node.unschedulable),
            (&None, &None, false)
        );
        assert!(
            !trace
                .notices
                .iter()
                .any(|(.., it)| matches!(it, Notice::Failed(_)))
        );
    }
}

#[test]
fn done_names_a_daemon_sets_disk_that_is_still_attached() {
    let daemon = App {
        kind: Kind::DaemonSet,
        ..app("daemon", 1, None)
    };
    let trace = run(&scenario(4, vec![daemon, app("db", 1, None)])).unwrap();
    let message = &trace.outcome().message;
    assert!(
        message.contains("still attached: daemon-disk0 (shop/daemon-"),
        "{message}"
    );
}

//! How fast pods leave when the cloud or the API server pushes back.

use std::time::Duration;

use holdfast_common::drain::{CloudErrorClass, DrainPhase, DrainStatus, Notice, RefusalKind};
use holdfast_common::time::Span;

use super::fixtures::{SECOND, app, cloud, scenario};
use crate::cloud::CloudConfig;
use crate::cloud::Preset;
use crate::drain::measure::Case;
use crate::drain::run;
use crate::drain::scenario::{App, Fault, Operation, Quirk, Scenario, THROTTLED};

#[test]
fn only_the_attachments_end_means_detached() {
    let scenario = Scenario {
        cloud: cloud(10, 2),
        ..scenario(4, vec![app("db", 40, None)])
    };
    let trace = run(&scenario).unwrap();
    assert_eq!((trace.max_in_flight, trace.outcome().moved), (4, 40));
}

#[test]
fn a_slot_is_held_until_the_reattach_or_its_timeout() {
    let apps = vec![
        app("big", 1, Some(Quirk::Unschedulable)),
        app("db", 7, None),
    ];
    let trace = run(&Scenario {
        cloud: cloud(2, 60),
        ..scenario(2, apps)
    })
    .unwrap();
    let times = trace.eviction_seconds();
    assert!(
        (62..70).contains(&times[2]) && (92..100).contains(&times[3]),
        "{times:?}"
    );
    let DrainStatus {
        phase, warnings, ..
    } = trace.outcome();
    assert_eq!((*phase, warnings.len()), (DrainPhase::Done, 1));
    assert!(warnings[0].starts_with("shop/big-0: gave up its slot after 1m30s"));
}

#[test]
fn a_throttled_detach_lowers_the_slots_and_a_stuck_one_is_named() {
    let apps = vec![
        app("a-stuck", 1, Some(Quirk::NeverDetaches)),
        app("db", 39, None),
    ];
    let faults =
        vec![Fault::Cloud(Operation::Detach, THROTTLED).during(Duration::ZERO, 60 * SECOND)];
    let mut scenario = Scenario {
        faults,
        // Late in a drain the status is written every 30 s, and it must show each round.
        cloud: cloud(2, 30),
        ..scenario(4, apps)
    };
    scenario.config.timeout = Span::from_secs(1000);
    let trace = run(&scenario).unwrap();

    let mut allowed: Vec<_> = trace
        .answers
        .iter()
        .map(|(.., it)| it.slots.allowed)
        .collect();
    allowed.dedup();
    assert!(
        allowed.starts_with(&[4]) && allowed.windows(3).any(|it| it == [1, 2, 4]),
        "{allowed:?}"
    );
    // The attacher tries three volumes 6 times, and the stuck one at most 12 times.
    assert!(trace.count(&Notice::CloudError(CloudErrorClass::Throttled)) <= 30);
    let outcome = trace.outcome();
    assert_eq!((outcome.phase, outcome.moved), (DrainPhase::Failed, 39));
    let named = "shop/a-stuck-0: after 2m, still waiting for volume disk-a-stuck-0 to detach";
    assert!(outcome.warnings[0].starts_with(named), "{outcome}");
}

#[test]
fn a_throttled_destination_slows_all_three_nodes() {
    let db = App {
        homes: [0, 1, 2].repeat(8),
        prefers_spares: true,
        ..app("db", 0, None)
    };
    let attach_fails =
        |text, from| Fault::Cloud(Operation::Attach, text).during(from * SECOND, 10 * SECOND);
    let faults = vec![
        attach_fails("googleapi: Error 403: rateLimitExceeded", 0),
        attach_fails("not permitted due to backoff condition", 10),
    ];
    let trace = run(&Scenario {
        requests: vec![Duration::ZERO; 3],
        faults,
        ..scenario(4, vec![db])
    })
    .unwrap();
    for node in 0..3 {
        let slowed =
            |(by, _, notice): &(_, _, _)| *by == node && *notice == Notice::Throttled { slots: 1 };
        assert!(trace.notices.iter().any(slowed));
    }
    assert_eq!(
        trace.count(&Notice::CloudError(CloudErrorClass::Permanent)),
        0
    );
    assert_eq!(trace.count(&Notice::CloudError(CloudErrorClass::Busy)), 0);
    assert_eq!(trace.evictions.len(), 24);
}

#[test]
fn one_nodes_throttling_slows_another_that_saw_none() {
    let elsewhere = App {
        homes: vec![1; 12],
        ..app("db", 0, None)
    };
    let apps = vec![app("stuck", 1, Some(Quirk::NeverDetaches)), elsewhere];
    let trace = run(&Scenario {
        requests: vec![Duration::ZERO; 2],
        ..scenario(4, apps)
    })
    .unwrap();
    let mut notices = trace
        .notices
        .iter()
        .filter(|(node, ..)| *node == 1)
        .map(|(.., notice)| notice);
    assert!(
        !notices
            .clone()
            .any(|notice| matches!(notice, Notice::CloudError(_)))
    );
    assert!(notices.any(|notice| *notice == Notice::Throttled { slots: 2 }));
}

#[test]
fn no_new_move_takes_the_room_that_a_refused_call_waits_for() {
    let mut case = Case::on(Preset::Quota);
    (case.cloud.quota, case.cloud.noise) = (3, 0.0);
    let figures = case.holdfast(0, false).unwrap().figures;
    // The probe's fourth volume: its detach three times, and so its early attach four times.
    assert!((7..=14).contains(&figures.refused_calls), "{figures}");
    assert!(figures.mean_downtime < 6 * SECOND, "{figures}");
}

#[test]
fn a_lost_reply_costs_the_replacement_nothing() {
    let faults = vec![Fault::EvictionsUnanswered.during(Duration::ZERO, 60 * SECOND)];
    let trace = run(&Scenario {
        faults,
        ..scenario(4, vec![app("db", 1, None)])
    })
    .unwrap();
    assert_eq!((trace.evictions.len(), trace.outcome().moved), (1, 1));
}

#[test]
fn three_refusals_give_three_reasons_and_none_is_the_clouds() {
    let strict = App {
        max_unavailable: Some(0),
        ..app("strict", 1, None)
    };
    let apps = vec![
        strict,
        app("twice", 1, Some(Quirk::TwoBudgets)),
        app("db", 1, None),
    ];
    let faults = vec![Fault::EvictionsThrottled.during(Duration::ZERO, 10 * SECOND)];
    let trace = run(&Scenario {
        faults,
        ..scenario(4, apps)
    })
    .unwrap();
    for reason in [
        "an overloaded API server",
        "disruption budget strict-budget0",
        "budget1 overlap",
    ] {
        let mut messages = trace.answers.iter().map(|(.., answer)| &answer.message);
        assert!(messages.any(|message| message.contains(reason)), "{reason}");
    }
    // It is sent again after 5 s, doubling to a minute, for the ten minutes of the drain.
    for kind in [RefusalKind::Budget, RefusalKind::OverlappingBudgets] {
        let refusals = trace.count(&Notice::Refused(kind));
        assert!((10..=18).contains(&refusals), "{kind:?}: {refusals}");
    }
    assert!(
        trace
            .answers
            .iter()
            .all(|(.., answer)| answer.slots.allowed == 4)
    );
}

#[test]
fn no_deadline_runs_while_a_pod_waits_for_its_slot() {
    let faults = vec![Fault::Quota(1).during(6 * SECOND, 600 * SECOND)];
    let trace = run(&Scenario {
        cloud: CloudConfig {
            quota: 5,
            ..cloud(2, 2)
        },
        faults,
        ..scenario(5, vec![app("db", 40, None)])
    })
    .unwrap();
    assert!(
        trace.eviction_seconds()[39] > 120,
        "the last must wait past both deadlines"
    );
    let outcome = trace.outcome();
    assert_eq!(
        (outcome.phase, &outcome.warnings[..]),
        (DrainPhase::Done, &[][..])
    );
}

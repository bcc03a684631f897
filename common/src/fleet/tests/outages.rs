//! Which server is blamed, and what a trial would have saved.

use super::*;
use crate::config::Mode;
use crate::fleet::Trial;
use crate::status::{AttemptMark, AttemptResult, RequestKind};
use crate::time::Seconds;

const GOOD_SERVER: &str = "10.77.0.11:6443";

/// An agent whose attempts, oldest first, took 2 s each.
fn with_attempts(name: &str, attempts: &[(&str, AttemptResult)]) -> NodeFacts {
    let marks = attempts.iter().enumerate();
    let marks = marks.map(|(index, (path, result))| AttemptMark {
        sent_seconds_ago: Seconds(20.0 - 2.0 * index as f64),
        took_seconds: Seconds(2.0),
        path: String::from(*path).try_into().unwrap(),
        request: RequestKind::Renew,
        result: *result,
    });
    answering(name, CALM, |it| {
        it.heartbeat.timeline.attempts = marks.collect();
    })
}

#[test]
fn agents_of_the_first_release_name_the_server_by_their_attempts() {
    let report = report([
        answering("a", COVERING, |_| {}),
        answering("b", OBSERVING, |_| {}),
    ]);
    let opening = format!("API server {BAD_SERVER} is failing, as seen by 1 of 2 agents.");
    assert!(report.verdict.starts_with(&opening), "{report}");
    let verdicts = &report.outages[0].verdicts;
    assert_eq!(verdicts.kept, ["a"]);
    assert_eq!(verdicts.undetermined, ["b"]);
    assert_eq!(report.trial.unwrap().would_have_kept, 0);
}

#[test]
fn the_attempts_of_the_first_release_show_the_cause_where_they_name_no_server() {
    let verdict = |change: fn(&mut Vec<AttemptMark>)| {
        let node = answering("a", COVERING, |it| {
            change(&mut it.heartbeat.timeline.attempts)
        });
        report([node]).verdict
    };
    let by_the_balancer = verdict(|all| all.retain(|it| it.path.to_string() != BAD_SERVER));
    assert!(by_the_balancer.starts_with("An API server behind the balancer is failing"));
    let cut_off = verdict(|all| {
        all.truncate(4);
        let mut failed = all[3].clone();
        (failed.result, failed.sent_seconds_ago) = (AttemptResult::Failed, Seconds(5.0));
        all.extend([failed.clone(), failed]);
    });
    assert!(cut_off.starts_with("No API server answers"), "{cut_off}");
}

#[test]
fn a_server_is_not_blamed_for_one_failure_or_for_a_node_that_is_cut_off() {
    use AttemptResult::{Failed, Renewed, Unanswered};
    let failed_over = || with_attempts("a", &[(BAD_SERVER, Unanswered), (GOOD_SERVER, Renewed)]);
    assert_eq!(report([failed_over()]).failing_servers[0].seen_by, ["a"]);

    let served = with_attempts("b", &[(BAD_SERVER, Renewed)]);
    assert_eq!(report([failed_over(), served]).failing_servers, []);
    let recovered = [
        (BAD_SERVER, Failed),
        (GOOD_SERVER, Renewed),
        (BAD_SERVER, Renewed),
    ];
    let cut_off = [
        (GOOD_SERVER, Renewed),
        (GOOD_SERVER, Failed),
        (BAD_SERVER, Failed),
    ];
    for attempts in [recovered, cut_off] {
        assert_eq!(report([with_attempts("a", &attempts)]).failing_servers, []);
    }
}

#[test]
fn a_server_stays_named_after_a_reconnect_until_it_is_back_or_long_gone() {
    let is_failing = |ago, is_back: bool| {
        let freed = answering("a", CALM, |it| {
            let fields = json!({ "cause": "someServers", "servers": [BAD_SERVER] });
            it.heartbeat.outages = vec![outage(ago, 16, fields)];
            it.heartbeat.timeline.attempts.clear();
            (it.heartbeat.paths).retain(|it| is_back || it.address.to_string() != BAD_SERVER);
        });
        !report([freed]).failing_servers.is_empty()
    };
    assert!(is_failing(120, false));
    assert!(!is_failing(120, true));
    assert!(!is_failing(3600, false));
}

#[test]
fn agents_that_can_name_no_server_still_say_what_they_see() {
    for (cause, opening) in [
        (
            "someServers",
            "An API server behind the balancer is failing",
        ),
        ("allServers", "No API server answers"),
    ] {
        let late = answering("a", CALM, |it| {
            it.heartbeat.ongoing_outage = Some(outage(20, 20, json!({ "cause": cause })));
        });
        let verdict = report([late, answering("b", CALM, |_| {})]).verdict;
        let expected = format!("{opening}, as seen by 1 of 2 agents. 1 node is covered.");
        assert_eq!(verdict, expected);
    }
}

#[test]
fn a_trial_joins_the_records_of_one_outage_and_counts_each_node_once() {
    let saved = |ago, servers: &[&str]| {
        let fields =
            json!({ "cause": "someServers", "servers": servers, "verdict": "wouldHaveKept" });
        outage(ago, 90, fields)
    };
    let observer = |name, outages: Vec<Outage>| {
        answering(name, CALM, |it| {
            it.heartbeat.mode = Mode::Observe;
            it.heartbeat.outages = outages;
        })
    };
    let dead = json!({ "cause": "kubeletUnhealthy", "verdict": "wouldNotHaveKept" });
    let report = report([
        observer("a", vec![saved(9000, &[]), saved(5000, &[])]),
        observer("b", vec![saved(8992, &[])]),
        observer("c", vec![saved(8995, &[BAD_SERVER])]),
        // Its kubelet died during the first outage, and was down through the second.
        observer("d", vec![outage(8994, 6000, dead)]),
        observer("e", vec![outage(4995, 30, json!({}))]),
    ]);
    let expected = Trial {
        observing: 5,
        would_have_kept: 3,
        outages: 2,
        would_have_kept_if_freed: 0,
        would_not_have_kept: 1,
        undetermined: 0,
    };
    assert_eq!(report.trial, Some(expected));
    let [second, dead, first] = &report.outages[..] else {
        panic!("{report}");
    };
    assert_eq!(first.verdicts.would_have_kept, ["a", "b", "c"]);
    assert_eq!(first.cause, Some(format!("API server {BAD_SERVER} failed")));
    assert_eq!(second.verdicts.within_grace, ["e"]);
    assert_eq!(dead.nodes, 1);
}

//! Choosing among the ways to an API server.

use super::rig::*;
use crate::client::Job;
use crate::heartbeat::{Event, Failure, Outcome};
use crate::retry::FailureClass;
use crate::status::Unprotected;

#[test]
fn a_server_is_judged_by_its_writes_and_its_late_ones_change_nothing() {
    let mut rig = Rig::new("");
    let bad = rig.route();
    rig.set(&bad, Server::HoldingWrites);
    rig.run_until(35.0);
    assert_eq!(rig.sent.iter().filter(|sent| sent.path == bad).count(), 1);
    assert_eq!(rig.commit(&rig.sent[0].request.clone()), Outcome::Conflict);
}

#[test]
fn what_follows_an_answer_goes_to_the_server_that_gave_it() {
    let mut rig = Rig::settled("", 5000, &[A, B, C]);
    let connected: Vec<_> = rig.connections.values().cloned().collect();
    for path in connected {
        rig.set(path, Server::Failing(Failure::try_again("HTTP 500")));
    }
    rig.run_until(5.0);
    rig.kubelet_writes();
    rig.run_until(48.0);
    // The first request there conflicts, and a read and a renewal follow.
    let mut since = (rig.sent.iter()).skip_while(|it| it.path != rig.route());
    assert!(since.all(|it| it.path == rig.route()), "{:?}", rig.sent);
    assert!(!rig.renewals.is_empty(), "{:?}", rig.sent);
}

#[test]
fn retry_after_holds_for_its_path_alone_and_over_a_restart() {
    let mut rig = Rig::new("");
    let busy = rig.route();
    rig.other_servers = Server::Stalled;
    rig.set(&busy, throttling(30));
    rig.run_until(20.0);
    rig.restart();
    rig.run_until(35.0);
    assert_eq!(rig.sent.iter().filter(|sent| sent.path == busy).count(), 1);
    assert!(rig.sent.len() > 5);
}

#[test]
fn retry_after_for_a_job_holds_the_other_jobs_and_no_renewal() {
    let mut rig = Rig::settled("api: {discover: false}", 10, &[]);
    let Server::Failing(failure) = throttling(30) else {
        unreachable!()
    };
    rig.job_failure = Some(failure);
    rig.restart();
    rig.run_in_calm(2);
    assert_eq!((rig.jobs.last().unwrap().0, rig.renewals.len()), (0.0, 2));
    rig.run_in_calm(2);
    let mut counts = rig.jobs.iter().filter(|(_, job)| *job == Job::CountNodes);
    assert!(
        counts
            .nth(1)
            .is_some_and(|(at, _)| (30.0..32.0).contains(at))
    );
}

#[test]
fn addresses_that_never_worked_come_last_however_many_they_are() {
    for count in [3, 9] {
        let mut rig = Rig::settled("", 200, &[]);
        rig.other_servers = Server::Silent;
        rig.set(SEED, Server::Working);
        let addresses = (1..=count).map(|host| endpoint(&format!("10.0.0.{host}:443")));
        rig.send_event(Event::Discovered(addresses.collect()));
        rig.run_in_calm(10);
        rig.renewals.clear();
        for id in rig.connections.clone().into_keys() {
            rig.send_event(Event::Disconnected(id, Failure::try_again("reset")));
        }
        rig.run_until(110.0);
        assert_eq!(rig.renewals, [109.5]);
    }
}

#[test]
fn each_address_of_a_name_is_a_path_and_outlasts_dns() {
    let mut rig = Rig::settled("api: {discover: false}", 10, &[]);
    for addresses in [[A, B, C].map(endpoint).to_vec(), Vec::new()] {
        let name = endpoint(SEED);
        rig.send_event(Event::Resolved { name, addresses });
    }
    rig.other_servers = Server::Silent;
    rig.set(C, Server::Working);
    rig.restart();
    rig.run_until(6.0);
    assert_eq!((rig.renewals.len(), rig.route()), (1, endpoint(C)));
}

#[test]
fn an_empty_list_erases_no_address_and_stale_ones_fall_back_to_the_seed() {
    let mut rig = Rig::new("");
    rig.send_event(Event::Discovered(Vec::new()));
    rig.set(A, Server::Stalled);
    rig.set(B, Server::Stalled);
    rig.set(C, Server::Stalled);
    rig.restart();
    assert_eq!(rig.machine.paths().count(), 4);
    rig.run_until(6.5);
    assert_eq!(rig.renewals.len(), 1);
}

#[test]
fn a_restart_with_a_dead_seed_renews_through_a_stored_address() {
    let mut rig = Rig::new("");
    rig.other_servers = Server::Stalled;
    rig.run_until(30.0);
    rig.set(B, Server::Working);
    rig.restart();
    rig.run_until(32.0);
    assert_eq!(rig.renewals.len(), 1);
}

#[test]
fn a_missing_right_is_neither_hammered_nor_logged_each_time() {
    let mut rig = Rig::new("");
    rig.other_servers = Server::Failing(Failure {
        class: FailureClass::Permanent,
        retry_after: None,
        message: "HTTP 403".into(),
    });
    rig.run_until(15.0);
    assert!(rig.sent.len() <= 4, "{:?}", rig.sent);
    assert_eq!(rig.notices.len(), 3, "{:?}", rig.notices);
    assert_eq!(rig.status().unprotected, Some(Unprotected::Refused));
}

#[test]
fn polls_stay_on_the_path_that_answers() {
    let mut rig = Rig::new("heartbeat: {mode: observe}");
    let good = rig.route();
    rig.other_servers = Server::Stalled;
    rig.set(&good, Server::Working);
    rig.run_until(120.0);
    assert!(rig.sent.len() > 3);
    assert!(rig.sent.iter().all(|sent| sent.path == good));
}

#[test]
fn a_watch_that_worked_is_reopened_at_once() {
    let mut rig = Rig::new("heartbeat: {rideThrough: 37s}");
    for _ in 0..10 {
        rig.run_in_calm(2);
        rig.jobs.clear();
        rig.send_event(Event::JobEnded(
            Job::WatchNode,
            Some(Failure::try_again("cut")),
        ));
        let cut = rig.watches.pop_first().unwrap();
        rig.send_event(Event::WatchEndedOn(cut, Some(Failure::try_again("cut"))));
        rig.run_until(rig.seconds() + 0.5);
        assert!(rig.watches.contains(&cut));
        assert!(rig.jobs.iter().any(|(_, job)| *job == Job::WatchNode));
    }
}

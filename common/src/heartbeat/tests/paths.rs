//! Choosing among the ways to an API server.

use super::rig::*;
use crate::heartbeat::{Event, Failure, Outcome, Request};
use crate::retry::FailureClass;

#[test]
fn a_silent_connection_is_overtaken_discarded_and_avoided() {
    let mut rig = Rig::new("");
    rig.set(SEED, Server::Stalled);
    rig.run_until(6.0);
    let [slow, hedge] = &rig.sent.clone()[..] else {
        panic!("{:?}", rig.sent)
    };
    assert_eq!(slow.path, endpoint(SEED));
    assert!(hedge.at - slow.at <= 0.3);
    assert_eq!(
        (&rig.renewals[..], &rig.cancelled[..]),
        (&[hedge.at][..], &[slow.attempt][..])
    );

    rig.run_until(60.0);
    assert!(rig.sent[2..].iter().all(|sent| sent.path == hedge.path));
    assert_eq!(rig.watch.as_ref(), Some(&hedge.path));
}

#[test]
fn a_server_is_judged_by_its_writes_and_its_late_ones_change_nothing() {
    let mut rig = Rig::new("");
    rig.set(SEED, Server::HoldingWrites);
    rig.run_until(35.0);
    assert_eq!(
        rig.sent
            .iter()
            .filter(|sent| sent.path == endpoint(SEED))
            .count(),
        1
    );
    assert_eq!(rig.commit(&rig.sent[0].request.clone()), Outcome::Conflict);
}

#[test]
fn a_stale_watch_costs_a_conflict_and_a_read_but_no_write() {
    let mut rig = Rig::new("heartbeat: {rideThrough: 37s}");
    rig.set(SEED, Server::Stalled);
    rig.run_in_calm(5);
    assert!(rig.renewals.is_empty() && rig.status().outages.is_empty());
    assert_eq!(
        rig.sent
            .iter()
            .map(|sent| sent.request == Request::Read)
            .collect::<Vec<_>>(),
        [false, false, true]
    );
}

#[test]
fn retry_after_holds_for_its_path_alone_and_over_a_restart() {
    let mut rig = Rig::new("");
    rig.other_servers = Server::Stalled;
    rig.set(SEED, throttling(30));
    rig.run_until(20.0);
    rig.restart();
    rig.run_until(35.0);
    assert_eq!(
        rig.sent
            .iter()
            .filter(|sent| sent.path == endpoint(SEED))
            .count(),
        1
    );
    assert!(rig.sent.len() > 10);
}

#[test]
fn an_empty_list_erases_no_address_and_stale_ones_fall_back_to_the_seed() {
    let mut rig = Rig::new("");
    rig.tell(Event::Discovered(Vec::new()));
    rig.set(A, Server::Stalled);
    rig.set(B, Server::Stalled);
    rig.restart();
    assert_eq!(rig.machine.paths().count(), 3);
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
    rig.run_until(31.0);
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
    assert_eq!(rig.notices.len(), 2, "{:?}", rig.notices);
}

#[test]
fn addresses_found_during_an_outage_do_not_crowd_out_the_seed() {
    let mut rig = Rig::new("");
    rig.other_servers = Server::Stalled;
    rig.run_until(45.0);
    rig.tell(Event::Discovered(vec![endpoint("10.0.0.9:443")]));
    rig.sent.clear();
    rig.run_until(48.0);
    let paths: Vec<_> = rig.sent.iter().map(|sent| &sent.path).collect();
    assert!(paths[..3].contains(&&endpoint(SEED)), "{paths:?}");
}

#[test]
fn polls_stay_on_the_path_that_answers() {
    let mut rig = Rig::new("heartbeat: {mode: observe}");
    rig.set(A, Server::Stalled);
    rig.set(B, Server::Stalled);
    rig.run_until(120.0);
    assert!(rig.sent.len() > 3);
    assert!(rig.sent.iter().all(|sent| sent.path == endpoint(SEED)));
}

#[test]
fn a_watch_that_cannot_be_opened_waits_for_a_server_to_answer() {
    let mut rig = Rig::new("heartbeat: {rideThrough: 37s}");
    rig.other_servers = Server::Stalled;
    for seconds in [2.0, 11.0] {
        rig.watch = None;
        rig.tell(Event::WatchEnded(Some(Failure::try_again("refused"))));
        rig.run_until(seconds);
        assert_eq!(rig.watch.is_some(), seconds == 2.0);
    }
    // The conflict is that answer, and the new watch then does the work of a read.
    rig.other_servers = Server::Working;
    rig.kubelet_writes();
    rig.run_until(12.0);
    assert_eq!((rig.watch.is_some(), rig.sent.len()), (true, 1));
    assert_eq!(rig.status().lease.unwrap().age_seconds.0, 1.0);
}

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

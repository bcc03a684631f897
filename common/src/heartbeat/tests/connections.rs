//! Which connections are kept, and what they are given.

use super::rig::*;
use crate::client::Job;
use crate::heartbeat::Event;
use crate::status::Pace;

#[test]
fn calm_takes_two_connections_to_two_servers_or_to_the_balancer() {
    for (servers, to_the_balancer) in [(&[A, B, C][..], 0), (&[A], 1), (&[], 2)] {
        let mut rig = Rig::settled("", 200, servers);
        rig.run_in_calm(60);
        let paths: Vec<_> = rig.connections.values().collect();
        let shared = paths.iter().filter(|it| ***it == endpoint(SEED)).count();
        assert_eq!((paths.len(), shared), (2, to_the_balancer));
        assert_eq!(paths[0] == paths[1], servers.is_empty());
        assert_eq!((rig.watches.len(), rig.dials.len()), (2, 0));
    }
}

#[test]
fn the_first_failover_takes_a_quarter_of_a_second_and_no_dial_at_any_size() {
    for (nodes, age) in [(3, 5.5), (200, 5.5), (5000, 11.5)] {
        for failure in [Server::Silent, Server::Stalled, Server::HoldingWrites] {
            let mut rig = Rig::settled("", nodes, &[A, B, C]);
            let bad = rig.route();
            rig.set(&bad, failure);
            rig.run_until(age + 0.25);
            assert_eq!((rig.renewals.len(), rig.dials.len()), (1, 0));
            rig.run_until(age + 2.5);
            assert!(rig.connections.values().all(|path| *path != bad));
        }
    }
}

#[test]
fn in_every_mode_all_calls_leave_a_server_whose_watch_is_stale() {
    for mode in ["mode: disabled", "mode: observe", "rideThrough: 37s"] {
        let mut rig = Rig::new(&format!("heartbeat: {{{mode}}}"));
        let bad = rig.route();
        rig.set(&bad, Server::Stalled);
        rig.run_in_calm(1);
        rig.run_until(10.4 + 3.5);
        assert_ne!(rig.route(), bad);
        assert!(rig.jobs.iter().any(|(_, job)| *job == Job::WatchNode));
        assert!(rig.sent.is_empty() && rig.status().outages.is_empty());
    }
}

#[test]
fn another_calls_failure_moves_the_route() {
    let mut rig = Rig::new("heartbeat: {rideThrough: 37s}");
    let bad = rig.route();
    rig.set(&bad, Server::Stalled);
    rig.send_event(Event::RouteDoubted);
    rig.run_until(0.5);
    assert_ne!(rig.route(), bad);
}

#[test]
fn frozen_servers_get_no_request_and_two_dials() {
    let mut rig = Rig::settled("", 200, &[A, B, C]);
    rig.other_servers = Server::Silent;
    rig.run_until(50.0);
    assert_eq!((rig.sent.len(), rig.jobs.len()), (0, 0));
    assert_eq!(rig.dials.len(), 2, "{:?}", rig.dials);
}

#[test]
fn the_third_server_is_found_in_time_when_two_are_frozen() {
    for nodes in [3, 200, 5000] {
        let mut rig = Rig::settled("", nodes, &[A, B, C]);
        for path in rig.connections.clone().into_values() {
            rig.set(path, Server::Silent);
        }
        rig.run_until(49.0);
        assert!(!rig.renewals.is_empty(), "{:?}", rig.dials);
    }
}

#[test]
fn servers_that_answer_a_ping_late_are_left_to_the_kubelets_for_a_while() {
    let mut rig = Rig::settled("", 200, &[A, B, C]);
    rig.other_servers = Server::Silent;
    rig.run_until(8.0);
    rig.other_servers = Server::Working;
    rig.answer_held_pings();
    rig.run_until(15.9);
    assert_eq!((rig.sent.len(), rig.dials.len()), (0, 0));
    assert_eq!(rig.status().timing.pace, Pace::Throttled);
    rig.run_until(20.0);
    assert_eq!(rig.renewals.len(), 1);
}

//! Spacing, the caps, and adapting to trouble.

use std::time::Duration;

use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::rig::*;
use crate::client::Job;
use crate::heartbeat::{Allowance, Cluster, Event, FLEET_REQUESTS_PER_SECOND};
use crate::status::Pace;

fn in_cluster(config: &str, nodes: u32) -> Rig {
    Rig::settled(config, nodes, &[A, B, C])
}

#[test]
fn auto_follows_the_version_and_the_size_of_the_cluster() {
    for (minor, nodes, grace, ride_through) in [
        (34, 1000, 50.0, 43.0),
        (32, 1001, 50.0, 37.0),
        (31, 3, 40.0, 33.0),
    ] {
        let mut rig = Rig::new("");
        rig.send_event(Event::Surveyed(Cluster {
            nodes: Some(nodes),
            minor_version: Some(minor),
        }));
        let timing = rig.status().timing;
        assert_eq!(
            (timing.grace_period_seconds.0, timing.ride_through_seconds.0),
            (grace, ride_through)
        );
    }
}

#[test]
fn attempts_speed_up_towards_the_deadline_and_slow_down_after_it() {
    let mut rig = Rig::new("");
    rig.other_servers = Server::Stalled;
    rig.run_until(120.0);
    let count = |from: f64| {
        rig.sent
            .iter()
            .filter(|sent| (from..from + 10.0).contains(&sent.at))
            .count()
    };
    assert!(
        count(15.0) <= 2 && count(40.0) >= 10 && count(100.0) <= 1,
        "{:?}",
        [15.0, 40.0, 100.0].map(count)
    );
}

#[test]
fn a_small_cluster_is_counted_again_soon_and_then_ever_less_often() {
    let counts = |nodes| {
        let mut rig = in_cluster("", nodes);
        rig.restart();
        rig.run_in_calm(100);
        let counts = rig.jobs.iter().filter(|(_, job)| *job == Job::CountNodes);
        counts.map(|(at, _)| *at).collect::<Vec<_>>()
    };
    let small = counts(10);
    assert!((30.0..61.0).contains(&small[1]), "{small:?}");
    assert!((5..=6).contains(&small.len()), "{small:?}");
    assert_eq!(counts(200).len(), 1);
}

#[test]
fn after_a_write_that_was_held_a_fleet_gives_its_kubelets_time_to_write() {
    for (nodes, landed_at, waits) in [
        (200, 37.0, 2.5..5.0),
        (200, 54.0, 1.0..2.0),
        (10, 37.0, 0.2..0.4),
    ] {
        let mut rig = in_cluster("heartbeat: {rideThrough: 37s}", nodes);
        rig.other_servers = Server::Stalled;
        rig.run_until(10.0);
        let stamp = rig.now().wall;
        rig.run_until(landed_at);
        rig.other_servers = Server::Working;
        rig.kubelet_writes_stamped(stamp);
        rig.run_until(60.0);
        let waited = rig.renewals[0] - landed_at;
        assert!(waits.contains(&waited), "{nodes} nodes: {waited} s");
    }
}

#[test]
fn a_costly_outage_makes_a_write_free_agent_careful_for_a_while() {
    let mut rig = Rig::new("heartbeat: {rideThrough: 37s}");
    rig.other_servers = Server::Stalled;
    rig.run_until(40.0);
    rig.other_servers = Server::Working;
    rig.run_in_calm(2);
    // The servers get time to catch up first.
    assert_eq!(rig.status().timing.pace, Pace::Configured);
    rig.run_in_calm(14);
    rig.restart();
    rig.renewals.clear();
    rig.run_in_calm(5);
    assert_eq!(
        (rig.status().timing.pace, rig.renewals.len()),
        (Pace::Careful, 5)
    );
    rig.run_in_calm(90);
    assert_eq!(rig.status().timing.pace, Pace::Configured);
}

#[test]
fn one_429_changes_nothing_but_more_drop_the_extra_write_for_a_while() {
    let mut rig = Rig::new("");
    rig.set(rig.route(), throttling(1));
    rig.run_in_calm(1);
    assert_eq!(rig.status().timing.pace, Pace::Configured);

    rig.other_servers = throttling(1);
    rig.run_in_calm(1);
    (rig.other_servers, rig.renewals) = (Server::Working, Vec::new());
    rig.run_in_calm(10);
    assert_eq!(
        (rig.status().timing.pace, rig.renewals.len()),
        (Pace::Throttled, 0)
    );
    rig.run_in_calm(25);
    assert_eq!(rig.status().timing.pace, Pace::Configured);
}

#[test]
fn in_the_largest_cluster_a_dead_watch_is_replaced_and_calm_is_silent_again() {
    let mut rig = in_cluster("", 5000);
    rig.set(rig.route(), Server::Stalled);
    rig.run_in_calm(5);
    rig.sent.clear();
    rig.run_in_calm(5);
    assert!(rig.sent.is_empty(), "{:?}", rig.sent);
}

#[test]
fn an_attempt_is_open_whenever_the_longest_promised_outage_may_end() {
    let mut rig = in_cluster("", 5000);
    rig.other_servers = Server::Stalled;
    for tenths in 430..=485 {
        rig.run_until(f64::from(tenths) / 10.0);
        assert!(rig.sent.len() > rig.cancelled.len(), "{:?}", rig.sent);
    }
}

#[test]
fn an_attempt_ends_before_a_servers_queue_would_turn_it_away() {
    let mut rig = in_cluster("", 10);
    rig.other_servers = Server::Stalled;
    for seconds in 6..60 {
        rig.run_until(seconds.into());
        let mut overdue = (rig.sent.iter()).filter(|sent| sent.at + 7.4 < seconds.into());
        assert!(overdue.all(|sent| rig.cancelled.contains(&sent.attempt)));
    }
}

/// The kubelet's next write takes this long to land.
fn kubelet_writes_slowly(rig: &mut Rig, seconds: i64) {
    rig.run_until(rig.seconds() + 10.0 + seconds as f64);
    rig.kubelet_writes_stamped(rig.now().wall - SignedDuration::from_secs(seconds));
}

#[test]
fn a_slow_write_drops_the_extra_one_briefly_and_a_relapse_for_longer() {
    let mut rig = Rig::new("");
    for (at_least, at_most) in [(1, 4), (14, 29)] {
        kubelet_writes_slowly(&mut rig, 2);
        rig.run_in_calm(at_least);
        assert_eq!(rig.status().timing.pace, Pace::Throttled);
        rig.run_in_calm(at_most - at_least);
        assert_eq!(rig.status().timing.pace, Pace::Configured);
    }
}

#[test]
fn a_short_queue_drops_the_extra_write_only_just_after_it_came_back() {
    for (has_just_resumed, pace) in [(false, Pace::Configured), (true, Pace::Throttled)] {
        let mut rig = Rig::settled("", 200, &[A, B, C]);
        if has_just_resumed {
            kubelet_writes_slowly(&mut rig, 2);
        }
        rig.run_in_calm(5);
        assert_eq!(rig.status().timing.pace, Pace::Configured);

        // The ping before the next renewal takes 0.4 s.
        rig.other_servers = Server::Silent;
        rig.run_until(rig.seconds() + 5.9);
        rig.other_servers = Server::Working;
        rig.answer_held_pings();
        assert_eq!(rig.status().timing.pace, pace);
    }
}

#[test]
fn where_every_write_is_slow_the_kubelets_gets_its_turn() {
    let mut rig = Rig::new("heartbeat: {rideThrough: 37s}");
    rig.other_servers = Server::HoldingWrites;
    (0..2).for_each(|_| kubelet_writes_slowly(&mut rig, 6));
    rig.sent.clear();
    (0..5).for_each(|_| kubelet_writes_slowly(&mut rig, 6));
    assert!(rig.sent.is_empty(), "{:?}", rig.sent);
    assert_eq!(rig.status().timing.renew_at_age_seconds.0, 23.5);
}

#[test]
fn a_lease_of_20_s_gets_the_long_ride_through_with_no_write() {
    for nodes in [10, 5000] {
        let mut rig = in_cluster("", nodes);
        rig.lease_duration = Duration::from_secs(20);
        for _ in 0..20 {
            rig.run_until(rig.seconds() + 5.2);
            rig.kubelet_writes();
        }
        assert!(rig.sent.is_empty(), "{:?}", rig.sent);
        assert_eq!(rig.status().timing.ride_through_seconds.0, 43.0);
    }
}

#[test]
fn retries_are_in_proportion_to_the_cluster() {
    let gap = |nodes| Allowance::among(Some(nodes)).retry_gap().as_millis();
    assert_eq!(
        [10, 50, 200, 3000, 5000].map(gap),
        [250, 1000, 4000, 4000, 6666]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_promise_and_the_caps_hold_at_every_phase(
        phase in 0.0..10.4,
        nodes in prop_oneof![1u32..300, 300u32..=5000],
        share_of_promise in prop_oneof![Just(1.0), 0.0..1.0],
    ) {
        let mut rig = in_cluster("", nodes);
        rig.run_in_calm(2);
        let kubelet_wrote = rig.seconds();
        let ends: f64 = kubelet_wrote + phase + rig.status().timing.ride_through_seconds.0 * share_of_promise;
        rig.run_until(kubelet_wrote + phase);
        let last_write = rig.renewals.drain(..).fold(kubelet_wrote, f64::max);

        rig.other_servers = Server::Stalled;
        let allowance = Allowance::among(Some(nodes));
        while rig.seconds() < ends - 1e-6 {
            rig.run_until(ends.min(rig.seconds() + 0.2));
            prop_assert!(rig.status().paths.iter().map(|path| path.in_flight).sum::<usize>() <= allowance.max_in_flight());
        }
        rig.other_servers = Server::Working;
        rig.run_until(last_write + 49.9);
        prop_assert!(!rig.renewals.is_empty());

        prop_assert!(u64::from(allowance.requests * nodes) <= u64::from(FLEET_REQUESTS_PER_SECOND) * allowance.window.as_secs());
        for one_too_many in rig.sent.windows(allowance.requests as usize + 1) {
            prop_assert!(one_too_many.last().unwrap().at - one_too_many[0].at >= allowance.window.as_secs_f64() - 1e-6);
        }
    }
}

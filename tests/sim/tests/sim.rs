//! The quick set of schedules, a broken rule for each invariant, and the fleets.

use std::time::Duration;

use holdfast_sim::failover::Failover;
use holdfast_sim::fleet::{Case, Outage};
use holdfast_sim::journal::{Entry, gaps};
use holdfast_sim::judge::{self, Invariant};
use holdfast_sim::moving::{Move, MoveFigures};
use holdfast_sim::scenario::{Reach, SETTLED, Sabotage, ServerFault, Servers, Trouble};
use holdfast_sim::sweep::Sweep;
use holdfast_sim::{Scenario, chaos, secs};

#[test]
fn ten_thousand_schedules_break_no_invariant_and_try_each_rule() {
    let tally = chaos::run(0..10_000);
    assert!(tally.failures.is_empty(), "{tally}");
    assert_eq!(tally.taint_overstays, []);
    assert!(tally.saved > 2000 && tally.close > 200, "{tally}");
    assert!(tally.deaths > 1000 && tally.covers_spent > 500, "{tally}");
}

/// In these, patches or reads of the Node fail or lose their replies until the kubelet is back.
#[test]
fn the_taint_goes_in_time_after_failed_patches() {
    for seed in [504_296, 538_509, 553_039, 607_828] {
        let scenario = chaos::schedule(seed);
        let journal = &scenario.run()[0];
        assert_eq!(judge::taint_overstay(&scenario, journal), None, "{seed}");
    }
}

/// In these, a `Retry-After` outlasts its fault, or the agent of a large fleet is back late.
#[test]
fn the_taint_goes_once_the_agent_may_call() {
    for seed in [109_790, 233_473, 358_774, 768_799, 778_206, 998_601] {
        let scenario = chaos::schedule(seed);
        let violations = judge::violations(&scenario, &scenario.run()[0]);
        assert!(violations.is_empty(), "{seed}");
    }
}

#[test]
fn a_seed_replays_exactly_and_another_does_not() {
    let run = |seed| chaos::schedule(seed).run();
    for seed in 0..50 {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed), run(seed + 1));
    }
}

/// Whether any of the first schedules, which all pass as they are, breaks `invariant` once changed.
fn breaks(invariant: Invariant, change: impl Fn(&mut Scenario)) -> bool {
    (0..1000).any(|seed| {
        let mut scenario = chaos::schedule(seed);
        change(&mut scenario);
        let violations = judge::violations(&scenario, &scenario.run()[0]);
        violations.iter().any(|found| found.invariant == invariant)
    })
}

#[test]
fn each_invariant_fails_when_its_rule_is_broken() {
    for (sabotage, invariant) in [
        (Sabotage::WakeLate, Invariant::NoFalseNotReady),
        (Sabotage::UseOnePath, Invariant::NoFalseNotReady),
        (Sabotage::PassEveryCheck, Invariant::NoDeadNodeHidden),
        (Sabotage::HideAnnotation, Invariant::CoverEnds),
        (Sabotage::DropPrecondition, Invariant::RenewTimeOnlyRises),
        (Sabotage::TrustTheClock, Invariant::RenewTimeOnlyRises),
        (Sabotage::HideClusterSize, Invariant::RateIsCapped),
        (Sabotage::IgnoreCancel, Invariant::AttemptsAreCapped),
        (Sabotage::HideRetryAfter, Invariant::RetryAfterHolds),
        (Sabotage::IgnoreClose, Invariant::ConnectionsAreCapped),
        (Sabotage::MuteWatches, Invariant::AgentIsReady),
        (Sabotage::ReconnectAlways, Invariant::KubeletIsLeftAlone),
        (Sabotage::HideTaint, Invariant::TaintGoes),
    ] {
        let sabotaged = |scenario: &mut Scenario| scenario.sabotage = Some(sabotage);
        assert!(breaks(invariant, sabotaged), "{sabotage:?} goes unnoticed");
    }
}

#[test]
fn in_calm_the_default_writes_once_a_period_unless_the_cluster_is_large_or_the_lease_short() {
    for (cluster_size, lease, writes_per_period) in [(1000, 40, 1), (1001, 40, 0), (1000, 20, 0)] {
        let scenario = Scenario {
            cluster_size,
            lease_duration: secs(lease),
            length: secs(600),
            ..Scenario::calm(1)
        };
        let journal = &scenario.run()[0];
        let periods = journal
            .kubelet_writes()
            .filter(|it| it.at > SETTLED)
            .count();
        let writes = journal.writes.iter().filter(|it| it.at > SETTLED).count() - periods;
        assert!(writes.abs_diff(periods * writes_per_period) <= writes_per_period);
    }
}

fn assert_is_saved(case: Case) {
    let result = case.run();
    assert!(result.kubelets_alone.past_grace > 0, "{result}");
    assert!(result.misses().is_empty(), "{result}");
}

#[test]
fn five_thousand_nodes_ride_through_on_servers_at_half_capacity() {
    for outage in [Outage::EtcdStalls, Outage::ServersDown] {
        let mut case = Case::longest_promised(5000, outage);
        case.capacity = case.capacity.divided_by(2);
        assert_is_saved(case);
    }
}

#[test]
fn a_short_queue_for_holdfast_costs_nodes() {
    let mut case = Case {
        reach: Reach::BalancerOnly,
        ..Case::longest_promised(5000, Outage::EtcdStalls)
    };
    assert_is_saved(case);
    case.capacity.holdfast.queue = 500;
    let result = case.run();
    assert!(!result.unexpected_misses().is_empty(), "{result}");
}

#[test]
fn two_hundred_agents_sit_out_overloaded_servers_and_return_one_by_one() {
    let case = Case::OVERLOADED_SERVERS;
    let result = case.run();
    assert!(result.misses().is_empty(), "{result}");

    let journals = case.scenario(SETTLED).run();
    let mut in_each_second = vec![0; 60];
    for (at, _) in journals.iter().flat_map(|journal| journal.agent_requests()) {
        let second = at.checked_sub(SETTLED + secs(10));
        if let Some(count) = second.and_then(|it| in_each_second.get_mut(it.as_secs() as usize)) {
            *count += 1;
        }
    }
    let most = in_each_second.iter().max();
    assert!(most < Some(&case.nodes), "{in_each_second:?}");
}

#[test]
fn two_hundred_nodes_keep_to_the_targets_or_to_the_ceilings_of_known_misses() {
    for case in Case::grid(200) {
        let result = case.run();
        assert!(result.unexpected_misses().is_empty(), "{result}");
    }
}

#[test]
fn five_thousand_agents_cost_frozen_servers_no_node() {
    let mut case = Case::longest_promised(5000, Outage::ServersFreeze);
    case.capacity = case.capacity.divided_by(2);
    let result = case.run();
    assert!(result.misses().is_empty(), "{result}");
}

#[test]
fn one_failed_server_costs_no_handshake_and_little_time_at_any_size() {
    for cluster_size in [3, 200, 1000, 5000] {
        let failover = Failover::run(30, cluster_size);
        assert!(failover.misses().is_empty(), "{failover}");
        assert!(failover.kubelets_alone_seconds.0 > 50.0, "{failover}");
    }
}

#[test]
fn the_kubelets_of_a_failed_server_move_without_overloading_the_others() {
    let [case, ..] = Move::at_size(5000);
    let result = case.run();
    assert!(result.misses().is_empty(), "{result}");
    assert!(result.kubelets_alone.not_ready > 1500, "{result}");

    let mut all_at_once = case.scenario();
    all_at_once.sabotage = Some(Sabotage::HideClusterSize);
    assert!(MoveFigures::of(&all_at_once).overloads_the_others());
}

#[test]
fn a_small_fleet_is_off_a_dropped_server_within_25_s() {
    for result in Move::at_size(30).map(Move::run) {
        let is_soon = result.with_holdfast.longest_silence_seconds.0 < 25.0;
        let is_promised = result.case.balancer_drops_it && result.case.reach == Reach::Direct;
        assert!(
            result.misses().is_empty() && (is_soon || !is_promised),
            "{result}"
        );
    }
}

#[test]
fn an_outage_of_all_servers_brings_no_reconnect_and_no_taint() {
    for case in Case::at_size(200) {
        for seconds in [6, 12, 20, 43, 90] {
            let journals = Case { seconds, ..case }.scenario(SETTLED).run();
            let mut entries = journals.iter().flat_map(|it| &it.entries);
            let step =
                entries.find(|it| matches!(it.1, Entry::KubeletReconnected | Entry::Tainted(_)));
            assert_eq!(step, None, "{case}, {seconds} s");
        }
    }
}

/// The kubelets' longest silence, with Holdfast and alone.
fn longest_kubelet_silences(server_fault: ServerFault) -> (Duration, Duration) {
    let mut scenario = Scenario::calm(50);
    scenario.add(
        SETTLED,
        secs(600),
        Trouble::Servers(Servers::ALL, server_fault),
    );
    let longest = |scenario: &Scenario| {
        let journals = scenario.run();
        let silences = (journals.iter())
            .flat_map(|it| gaps(it.kubelet_writes().map(|write| write.at), scenario.length));
        silences.map(|(from, until)| until - from).max().unwrap()
    };
    let with = longest(&scenario);
    scenario.agent = None;
    (with, longest(&scenario))
}

#[test]
fn where_every_write_takes_6_s_the_kubelet_is_silent_at_most_twice_as_long() {
    let (with, alone) = longest_kubelet_silences(ServerFault::SlowWrites(secs(6)));
    assert!(with <= alone * 2, "{with:?} against {alone:?}");
}

#[test]
fn where_reads_take_6_s_too_the_kubelet_stays_within_the_grace_period() {
    let (with, _) = longest_kubelet_silences(ServerFault::Slow(secs(6)));
    // A known miss: each conflict costs the kubelet a slow read as well. The ceiling may only fall.
    assert!(with < secs(41), "{with:?}");
}

#[test]
fn the_sweep_loses_no_node_inside_ride_through_and_all_far_beyond_it() {
    let sweep = Sweep::run(50, Outage::ServersDown, [37, 43, 60]);
    assert!(sweep.misses().is_empty(), "{sweep}");
    let [_, promised, beyond] = sweep.points[..] else {
        panic!("{sweep}")
    };
    assert!(promised.kubelets_alone > promised.write_free, "{sweep}");
    assert!(
        promised.write_free > 0.0 && beyond.default == 1.0,
        "{sweep}"
    );
}

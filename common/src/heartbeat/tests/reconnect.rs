//! The kubelet's connection is closed only where that can help.

use std::time::Duration;

use super::rig::*;
use crate::heartbeat::Event;
use crate::status::ReconnectResult::{Freed, NothingClosed, StillSilent, WouldHaveClosed};

fn able(config: &str) -> Rig {
    let mut rig = Rig::new(config);
    rig.send_event(Event::ReconnectProbed(Ok(())));
    rig
}

fn whole_seconds(times: &[f64]) -> Vec<u32> {
    times.iter().map(|it| *it as u32).collect()
}

#[test]
fn a_stuck_kubelet_gets_six_tries_each_just_after_a_renewal() {
    for config in ["", "heartbeat: {rideThrough: 37s}"] {
        let mut rig = able(config);
        rig.config.heartbeat.max_cover.0 = Duration::from_secs(3600);
        let (heartbeat, api) = (rig.config.heartbeat.clone(), rig.config.api.clone());
        rig.send_event(Event::Configured(Box::new(heartbeat), api));
        rig.run_until(1000.0);
        assert_eq!(whole_seconds(&rig.closes), [15, 22, 32, 47, 72, 107]);
        assert!(rig.closes.iter().all(|at| rig.renewals.contains(at)));
        assert!(rig.status().reconnect.gave_up);
    }
}

#[test]
fn a_kubelet_that_keeps_dialling_the_failed_server_gets_three_tries() {
    let mut rig = able("");
    rig.kubelet_peer = endpoint(A);
    rig.set(A, Server::Stalled);
    rig.run_until(119.0);
    assert_eq!(whole_seconds(&rig.closes), [15, 22, 32]);
    assert!(rig.status().reconnect.gave_up);
}

#[test]
fn the_record_says_what_came_of_each_try() {
    let mut rig = able("");
    rig.run_until(16.0);
    rig.send_event(Event::KubeletReconnected(Err("in doubt".into())));
    rig.run_until(32.5);
    rig.kubelet_writes();
    let status = rig.status();
    let results = status.outages[0].reconnects.iter().map(|it| it.result);
    assert!(results.eq([NothingClosed, StillSilent, Freed]));
    assert_eq!(status.totals.reconnects.values().sum::<u64>(), 3);
    let shown = status.to_string();
    assert!(shown.contains("closed nothing: in doubt"), "{shown}");
    assert!(shown.contains("connection to balancer:443, and it renewed"));
}

#[test]
fn restarts_do_not_start_the_tries_afresh() {
    let mut rig = able("heartbeat: {maxCover: 1h}");
    for seconds in (20..600).step_by(20) {
        rig.run_until(seconds.into());
        rig.restart();
        rig.send_event(Event::ReconnectProbed(Ok(())));
    }
    assert_eq!(rig.closes.len(), 6);
}

#[test]
fn a_kubelet_that_is_late_again_and_again_is_left_alone() {
    let mut rig = able("");
    for seconds in (17..1700).step_by(17) {
        rig.run_until(seconds.into());
        rig.kubelet_writes();
    }
    assert_eq!(rig.closes.len(), 12);
}

#[test]
fn nothing_is_closed_in_calm_or_when_disabled_or_unsupported() {
    let mut calm = able("");
    calm.run_in_calm(30);
    let mut unable = Rig::new("");
    unable.send_event(Event::ReconnectProbed(Err("no capability".into())));
    let mut rigs = [
        unable,
        able("heartbeat: {reconnectKubelet: false}"),
        able("heartbeat: {mode: disabled}"),
        able("heartbeat: {mode: observe}"),
    ];
    rigs.iter_mut().for_each(|rig| rig.run_until(200.0));
    assert!(rigs.iter().chain([&calm]).all(|rig| rig.closes.is_empty()));

    let [unable, off, _, observing] = rigs;
    assert_eq!(unable.renewals, off.renewals);
    let reported = observing.status().ongoing_outage.unwrap().reconnects;
    assert!(reported.iter().map(|it| it.result).eq([WouldHaveClosed]));
}

#[test]
fn after_all_servers_were_away_the_kubelet_has_time_to_come_back() {
    let mut rig = able("");
    rig.other_servers = Server::Stalled;
    rig.run_until(40.0);
    rig.other_servers = Server::Working;
    rig.run_until(90.0);
    assert_eq!(rig.closes[0].round(), (rig.renewals[0] + 18.0).round());
}

#[test]
fn a_kubelet_that_is_down_or_has_just_started_is_left_alone() {
    let mut rig = able("");
    rig.kubelet_health = Err("Connection refused".into());
    rig.run_until(30.0);
    rig.kubelet_health = Ok(());
    rig.run_until(60.0);
    assert!((44.0..46.0).contains(&rig.closes[0]), "{:?}", rig.closes);
}

//! Each outage has one record, which gives its cause.

use jiff::SignedDuration;

use super::rig::*;
use crate::config::Endpoint;
use crate::heartbeat::{Event, Memory, Notice};
use crate::status::{Outage, OutageCause, Readiness, Verdict};

const OBSERVE: &str = "heartbeat: {mode: observe}";

/// The kubelet is silent until `seconds`.
fn outage_of(seconds: f64, rig: &mut Rig) -> Outage {
    rig.run_until(seconds);
    rig.other_servers = Server::Working;
    rig.kubelet_writes();
    rig.run_in_calm(1);
    rig.status().outages.remove(0)
}

fn blame(outage: Outage) -> (Option<OutageCause>, Vec<Endpoint>) {
    (outage.cause, outage.servers)
}

#[test]
fn the_server_at_fault_is_named_whether_or_not_the_agent_was_connected_to_it() {
    for config in ["", OBSERVE] {
        for server_fault in [Server::Stalled, Server::Silent] {
            for bad in [A, B, C] {
                let mut rig = Rig::new(config);
                rig.set(bad, server_fault.clone());
                rig.run_until(40.0);
                let expected = (Some(OutageCause::SomeServers), vec![endpoint(bad)]);
                let found = blame(outage_of(60.0, &mut rig));
                assert_eq!(found, expected, "{config} {server_fault:?}");
            }
        }
    }
}

#[test]
fn a_server_that_is_found_only_after_the_kubelet_is_back_is_named_too() {
    for bad in [A, B, C] {
        let mut rig = Rig::new("");
        rig.send_event(Event::ReconnectProbed(Ok(())));
        rig.set(bad, Server::Stalled);
        assert_eq!(outage_of(15.3, &mut rig).servers, [endpoint(bad)]);
    }
}

#[test]
fn a_server_that_leaves_the_endpoint_slice_stays_in_the_record() {
    let mut rig = Rig::new("");
    rig.run_until(20.0);
    rig.send_event(Event::Discovered([B, C].map(endpoint).into()));
    let summary = rig.status().summary;
    assert!(
        summary.contains(&format!("API server {A} failed")),
        "{summary}"
    );
    assert_eq!(outage_of(100.0, &mut rig).servers, [endpoint(A)]);
}

#[test]
fn the_other_causes_are_told_apart() {
    let cut_off = outage_of(60.0, &mut Rig::new(""));
    assert_eq!(cut_off.verdict, Some(Verdict::Kept));
    assert_eq!(
        blame(cut_off),
        (Some(OutageCause::KubeletConnection), vec![])
    );

    let mut rig = Rig::new("");
    rig.other_servers = Server::Stalled;
    rig.run_until(30.0);
    let all_servers = (Some(OutageCause::AllServers), vec![]);
    assert_eq!(blame(rig.status().ongoing_outage.unwrap()), all_servers);
    rig.other_servers = Server::Working;
    assert_eq!(blame(outage_of(38.1, &mut rig)), all_servers);

    let mut rig = Rig::new("");
    rig.kubelet_health = Err("no answer in 2s".into());
    rig.run_until(55.0);
    rig.kubelet_health = Ok(());
    let frozen = outage_of(55.8, &mut rig);
    assert_eq!(frozen.cause, Some(OutageCause::KubeletUnhealthy));
    assert_eq!(frozen.verdict, Some(Verdict::PastGrace));
}

#[test]
fn observe_mode_says_whether_the_node_would_have_been_kept() {
    for (seconds, servers, is_healthy, verdict) in [
        (30.0, Server::Working, true, Verdict::WithinGrace),
        (100.0, Server::Working, true, Verdict::WouldHaveKept),
        (190.0, Server::Working, true, Verdict::WouldHaveKeptIfFreed),
        (100.0, Server::Stalled, true, Verdict::WouldNotHaveKept),
        (100.0, Server::Working, false, Verdict::WouldNotHaveKept),
    ] {
        let mut rig = Rig::new(OBSERVE);
        rig.other_servers = servers;
        rig.kubelet_health = is_healthy.then_some(()).ok_or_else(String::new);
        assert_eq!(outage_of(seconds, &mut rig).verdict, Some(verdict));
    }
}

#[test]
fn a_write_that_a_server_held_ends_the_outage_once() {
    let mut rig = Rig::new(OBSERVE);
    rig.run_until(100.0);
    rig.kubelet_writes_stamped(rig.now().wall - SignedDuration::from_secs(90));
    rig.run_in_calm(3);
    let margins = rig
        .status()
        .outages
        .into_iter()
        .map(|it| it.margin_seconds.0);
    assert_eq!(Vec::from_iter(margins), [-50.0]);
}

#[test]
fn stalled_watches_of_the_agents_own_are_no_outage() {
    let mut rig = Rig::new(OBSERVE);
    rig.watches.clear();
    rig.run_in_calm(4);
    assert_eq!((rig.status().outages, rig.notices), (vec![], vec![]));
}

#[test]
fn an_ordinary_recovery_from_not_ready_brings_no_warning() {
    let mut rig = Rig::new(OBSERVE);
    rig.run_until(55.0);
    rig.send_event(Event::NodeSeen(Readiness::Unknown));
    outage_of(80.0, &mut rig);
    assert!(!rig.status().fresh_but_unknown);
    rig.send_event(Event::NodeSeen(Readiness::Ready));
    rig.run_in_calm(3);
    assert!(!rig.notices.contains(&Notice::FreshButUnknown));
}

#[test]
fn the_first_releases_records_open_whole() {
    let stored = r#"{"discovered":["10.0.0.1:443"],"cluster":{"nodes":3,"minorVersion":34},
        "outages":[{"started":"2026-01-01T00:00:00Z","kubeletSilentSeconds":60.0,
        "longestSilenceSeconds":6.0,"marginSeconds":44.0,"renewals":9,"attempts":11}],
        "bootId":"first","holds":[],"adaptation":{"carefulUntil":0,"throttledUntil":0,"lastThrottledAt":null}}"#;
    let mut rig = Rig::new("");
    rig.memory = serde_json::from_str::<Memory>(stored).unwrap();
    rig.restart();
    let shown = rig.status().outages[0].to_string();
    assert!(shown.starts_with("kubelet silent for 1m") && shown.ends_with("attempts: 11"));
}

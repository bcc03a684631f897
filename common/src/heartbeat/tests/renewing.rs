//! When the Lease is renewed, and with what time.

use jiff::SignedDuration;

use super::rig::*;
use crate::client::Job;
use crate::heartbeat::{Event, Notice, Request};
use crate::status::{NotRenewing, Pace, Readiness};

#[test]
fn calm_costs_one_write_per_kubelet_period_and_nothing_else() {
    let mut rig = Rig::new("");
    let memory = rig.memory.clone();
    rig.run_in_calm(30);
    assert_eq!((rig.renewals.len(), rig.sent.len()), (30, 30));
    assert_eq!(rig.renewals[0], 5.5);
    assert_eq!((rig.notices, rig.memory), (vec![], memory));
}

#[test]
fn the_write_free_setting_sends_nothing_until_the_kubelet_is_late() {
    let mut rig = Rig::new("heartbeat: {rideThrough: 37s}");
    rig.run_in_calm(10);
    assert!(rig.sent.is_empty());
    rig.run_until(120.0);
    assert_eq!(
        rig.renewals
            .iter()
            .map(|at| (at * 10.0).round())
            .collect::<Vec<_>>(),
        [1155.0]
    );
}

#[test]
fn observing_reports_an_outage_and_never_writes() {
    let mut rig = Rig::new("heartbeat: {mode: observe}");
    rig.run_until(60.0);
    rig.kubelet_writes();
    assert!(rig.sent.iter().all(|sent| sent.request == Request::Read));
    let outage = &rig.status().outages[0];
    assert_eq!((outage.margin_seconds.0, outage.renewals), (-10.0, 0));
}

#[test]
fn disabling_stops_the_renewals_and_enabling_starts_them_again() {
    let mut rig = Rig::new("heartbeat: {mode: disabled}");
    rig.run_until(20.0);
    assert!(rig.sent.iter().all(|sent| sent.request == Request::Read));
    rig.send_event(Event::Configured(Box::default(), Default::default()));
    assert_eq!(rig.renewals, [20.0]);
}

#[test]
fn a_missing_lease_is_waited_for() {
    let mut rig = Rig::new("");
    rig.lease = None;
    rig.run_until(100.0);
    assert_eq!(rig.status().not_renewing, Some(NotRenewing::LeaseMissing));
    assert!(rig.sent.len() < 10, "{:?}", rig.sent);
    rig.kubelet_writes();
    rig.run_until(106.0);
    assert_eq!(rig.renewals, [105.5]);
}

#[test]
fn after_the_clock_steps_back_each_lower_write_is_put_right_at_once() {
    let steps_back = [vec![-600], vec![86_400, 0]];
    for offsets in steps_back {
        let mut rig = Rig::new("");
        let mut highest = rig.now().wall;
        for offset in &offsets {
            highest = highest.max(rig.lease.as_ref().unwrap().renew_time);
            rig.clock_offset = SignedDuration::from_secs(*offset);
            rig.run_in_calm(1);
        }
        for _ in 0..5 {
            rig.run_in_calm(1);
            let in_place = rig.lease.as_ref().unwrap().renew_time;
            assert!(in_place > highest, "{offsets:?}");
            highest = in_place;
            rig.restart();
        }
        let steps = rig
            .notices
            .iter()
            .filter(|notice| matches!(notice, Notice::ClockStepped(_)));
        assert_eq!(steps.count(), offsets.len());
        assert!(
            rig.status().summary.starts_with("The clock is"),
            "{}",
            rig.status().summary
        );
    }
}

#[test]
fn a_lease_from_a_restored_backup_is_renewed() {
    let mut rig = Rig::new("");
    rig.lease.as_mut().unwrap().version = 7;
    rig.run_until(6.0);
    assert_eq!(rig.renewals, [5.6]);
}

#[test]
fn after_a_restore_every_watch_starts_again() {
    let mut rig = Rig::new("");
    let before = rig.watches.clone();
    rig.lease.as_mut().unwrap().version = 7;
    // Their caches still hold what the backup lacks, so they deliver nothing.
    rig.watches.clear();
    rig.run_until(10.0);
    assert_eq!(rig.watches.len(), before.len());
    assert!(rig.jobs.iter().any(|(_, job)| *job == Job::WatchNode));
}

#[test]
fn an_annotation_from_the_far_future_is_ignored_and_reported() {
    let mut rig = Rig::new("");
    let annotation = rig.lease.as_mut().unwrap().last_renewal.as_mut().unwrap();
    annotation.renew_time = "9999-12-30T00:00:00Z".parse().unwrap();
    rig.run_until(1.0);
    rig.kubelet_writes();
    rig.restart();
    assert!(rig.status().ignored_renewal);
    rig.run_until(7.0);
    assert_eq!(rig.renewals, [6.5]);
    assert_eq!(
        rig.lease.as_ref().unwrap().renew_time,
        rig.now().wall - SignedDuration::from_millis(500)
    );
    assert!(rig.notices.contains(&Notice::RenewalIgnored));
}

#[test]
fn what_the_first_release_stored_opens_whole() {
    let stored = r#"{"discovered":["10.0.0.7:443"],"cluster":{"nodes":2000,"minorVersion":31},
        "outages":[],"bootId":"first","holds":[["10.0.0.7:443",100030000000]],
        "adaptation":{"carefulUntil":100900000000,"throttledUntil":0,"lastThrottledAt":null}}"#;
    let mut rig = Rig::new("");
    rig.memory = serde_json::from_str(stored).unwrap();
    rig.restart();
    let status = rig.status();
    assert_eq!(
        (status.timing.nodes, status.timing.pace),
        (Some(2000), Pace::Careful)
    );
    assert_eq!(status.timing.grace_period_seconds.0, 40.0);
    assert_eq!(status.paths[1].retry_after_seconds.unwrap().0, 30.0);
}

#[test]
fn a_stale_controller_is_reported_and_changes_no_timing() {
    let mut rig = Rig::new("");
    rig.send_event(Event::NodeSeen(Readiness::Unknown));
    rig.run_in_calm(6);
    assert!(
        rig.status()
            .summary
            .starts_with("Lease fresh, node Unknown")
    );
    assert_eq!(
        (rig.sent.len(), rig.notices),
        (6, vec![Notice::FreshButUnknown])
    );
}

#[test]
fn a_restart_while_the_clock_is_behind_does_not_put_off_the_renewal() {
    // First the kubelet wrote last, and then Holdfast.
    for (restart_at, renewals) in [(4.0, [4.0, 9.5]), (9.0, [5.5, 11.0])] {
        let mut rig = Rig::new("");
        rig.clock_offset = SignedDuration::from_secs(-600);
        rig.run_until(restart_at);
        rig.restart();
        rig.run_until(12.0);
        assert_eq!(rig.renewals, renewals);
    }
}

#[test]
fn a_late_commit_that_only_a_read_reveals_does_not_shorten_the_reported_silence() {
    let mut rig = Rig::new("");
    rig.other_servers = Server::Stalled;
    rig.run_until(40.0);
    rig.commit(&rig.sent[0].request.clone());
    rig.other_servers = Server::Working;
    rig.run_until(46.0);
    let silence = rig.status().ongoing_outage.unwrap().longest_silence_seconds;
    assert!((40.0..45.0).contains(&silence.0), "{silence}");
}

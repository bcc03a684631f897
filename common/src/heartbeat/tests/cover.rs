//! A dead node is never hidden.

use std::time::Duration;

use jiff::SignedDuration;

use super::rig::*;
use crate::heartbeat::{Event, Memory, Notice};
use crate::status::{NotRenewing, Unprotected};
use crate::time::BootId;

#[test]
fn an_unhealthy_kubelet_gets_no_renewal_until_it_passes_again() {
    let mut rig = Rig::new("");
    rig.kubelet_health = Err("Connection refused".into());
    rig.run_until(30.0);
    assert!(rig.renewals.is_empty());
    assert_eq!(
        rig.status().not_renewing,
        Some(NotRenewing::KubeletUnhealthy)
    );
    rig.kubelet_health = Ok(());
    rig.run_until(31.0);
    assert_eq!(rig.renewals.len(), 1);
}

#[test]
fn renewals_that_wait_on_a_server_are_withdrawn_when_the_kubelet_dies() {
    let mut rig = Rig::new("");
    rig.other_servers = Server::Stalled;
    rig.run_until(12.0);
    assert!(rig.cancelled.len() < rig.sent.len());
    rig.kubelet_health = Err("Connection refused".into());
    rig.run_until(13.0);
    assert_eq!(rig.cancelled.len(), rig.sent.len());
}

#[test]
fn the_cover_ends_on_time_whatever_happens_to_the_agent_or_the_clock() {
    let mut rig = Rig::new("");
    for seconds in (7..300).step_by(7) {
        rig.run_until(seconds.into());
        rig.clock_offset -= SignedDuration::from_secs(30);
        rig.memory = Memory::default();
        rig.restart();
    }
    let last = *rig.renewals.last().unwrap();
    assert!((107.0..120.0).contains(&last), "{:?}", rig.renewals);
    assert_eq!(rig.status().not_renewing, Some(NotRenewing::CoverSpent));

    rig.kubelet_writes();
    assert_eq!(rig.status().not_renewing, None);
}

#[test]
fn a_write_whose_reply_was_lost_is_not_taken_for_the_kubelets() {
    let mut rig = Rig::new("");
    rig.other_servers = Server::Stalled;
    rig.run_until(5.6);
    rig.commit(&rig.sent[0].request.clone());
    rig.other_servers = Server::Working;
    rig.run_until(8.0);
    let lease = rig.status().lease.unwrap();
    assert_eq!(
        (lease.age_seconds.0, lease.cover_left_seconds.0),
        (2.5, 112.0)
    );
}

#[test]
fn cover_from_before_a_reboot_does_not_carry_over() {
    let mut rig = Rig::new("");
    rig.run_until(6.0);
    rig.boot_id = BootId("second".into());
    rig.restart();
    rig.run_until(40.0);
    assert_eq!(rig.renewals, [5.5]);
}

#[test]
fn a_pass_that_nobody_asked_for_allows_no_renewal() {
    let mut rig = Rig::new("");
    rig.kubelet_health = Err("no answer in 2s".into());
    rig.run_until(5.4);
    rig.send_event(Event::KubeletChecked(Ok(())));
    rig.run_until(6.0);
    assert!(rig.renewals.is_empty());
}

#[test]
fn a_flapping_health_check_is_reported_once() {
    let mut rig = Rig::new("");
    for flap in 0..10 {
        rig.kubelet_health = Err("no answer in 2s".into());
        rig.run_in_calm(1);
        rig.kubelet_health = Ok(());
        rig.run_in_calm(1);
        assert_eq!(rig.status().not_renewing, None, "{flap}");
    }
    let stopped = Notice::Stopped(NotRenewing::KubeletUnhealthy);
    assert_eq!(rig.notices, std::slice::from_ref(&stopped));
    rig.run_in_calm(3);
    assert_eq!(rig.notices, [stopped, Notice::Resumed]);
}

#[test]
fn a_kubelet_that_renews_and_fails_its_check_is_reported_at_any_period() {
    for period in [1_u32, 2, 4, 5, 10, 20] {
        let mut rig = Rig::new("");
        rig.lease_duration = Duration::from_secs((period * 4).into());
        rig.kubelet_health = Err("Connection refused".into());
        rig.restart();
        for renewal in 1..=40 / period {
            rig.run_until(f64::from(renewal * period) + 0.5);
            rig.kubelet_writes();
        }
        let unprotected = rig.status().unprotected;
        assert_eq!(unprotected, Some(Unprotected::HealthCheck), "{period} s");
        rig.kubelet_health = Ok(());
        rig.run_until(42.0);
        assert_eq!(rig.status().unprotected, None, "{period} s");
    }
}

#[test]
fn a_kubelet_that_dies_around_its_last_write_does_not_blame_the_check() {
    let mut rig = Rig::new("");
    rig.kubelet_health = Err("Connection refused".into());
    rig.run_until(7.0);
    rig.kubelet_writes();
    rig.run_until(60.0);
    assert_eq!(rig.status().unprotected, None);
}

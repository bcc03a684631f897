//! A node that stays covered gets no new pods.

use super::rig::*;
use crate::client::Job;
use crate::heartbeat::{Event, Failure, Memory};

fn runs_of(job: Job, rig: &Rig) -> usize {
    rig.jobs.iter().filter(|it| it.1 == job).count()
}

#[test]
fn the_taint_comes_within_the_grace_period_and_goes_with_the_kubelets_write() {
    let mut rig = Rig::new("");
    rig.run_until(200.0);
    let [(at, true)] = rig.taints[..] else {
        panic!("{:?}", rig.taints)
    };
    assert!((47.0..=48.0).contains(&at), "{at}");
    assert_eq!(runs_of(Job::PostCovered, &rig), 1);
    assert!(rig.status().ongoing_outage.unwrap().tainted_at.is_some());

    rig.kubelet_writes();
    rig.run_until(200.1);
    assert!(!rig.is_tainted && !rig.status().tainted);
}

#[test]
fn a_new_agent_keeps_the_taint_until_the_kubelet_is_back() {
    for kubelet_is_back in [false, true] {
        let mut rig = Rig::new("");
        rig.run_until(60.0);
        rig.watches.clear();
        if kubelet_is_back {
            rig.kubelet_writes();
        }
        rig.memory = Memory::default();
        rig.restart();
        rig.run_until(66.0);
        assert_eq!(rig.is_tainted, !kubelet_is_back);
    }
}

#[test]
fn an_agent_that_may_not_taint_sets_none_and_removes_one_that_is_left() {
    for setting in ["taintCovered: false", "mode: observe", "mode: disabled"] {
        let mut rig = Rig::new(&format!("heartbeat: {{{setting}}}"));
        rig.run_until(100.0);
        assert_eq!(rig.taints, []);
        rig.send_event(Event::TaintSeen(true));
        rig.run_until(110.0);
        assert_eq!(runs_of(Job::Untaint, &rig), 1, "{setting}");
    }
}

#[test]
fn a_dead_kubelet_is_left_to_the_node_controller() {
    let mut rig = Rig::new("");
    rig.run_until(7.0);
    rig.kubelet_health = Err("Connection refused".into());
    rig.run_until(100.0);
    assert_eq!((runs_of(Job::PostCovered, &rig), rig.taints), (0, vec![]));
}

#[test]
fn no_taint_comes_while_all_servers_are_away_or_just_after() {
    let mut rig = Rig::new("");
    rig.other_servers = Server::Stalled;
    rig.run_until(43.0);
    rig.other_servers = Server::Working;
    rig.run_until(90.0);
    assert_eq!(rig.taints[0].0.round(), (rig.renewals[0] + 18.0).round());
}

#[test]
fn a_failed_patch_is_sent_again_after_a_read_of_the_node() {
    let mut rig = Rig::new("");
    rig.run_until(46.0);
    (rig.job_failure, rig.jobs) = (Some(Failure::try_again("HTTP 422")), vec![]);
    rig.run_until(51.0);
    let jobs = rig.jobs.iter().map(|it| it.1);
    let jobs: Vec<_> = jobs
        .filter(|it| it.is_taint() || *it == Job::ReadNode)
        .collect();
    assert_eq!(jobs, [Job::Taint, Job::ReadNode, Job::Taint]);
    assert!(rig.is_tainted);
}

//! One move, from its eviction until its volume has arrived.

use std::time::Duration;

use super::rig::*;
use crate::drain::limits::{CloudEvent, CloudFeedback, Windows};
use crate::drain::moves::{Gauge, LeavingPod, Move, Moves, Permission, Permit, Replacements};
use crate::drain::{Attachment, Call, Inventory, Mount, Notice, Pod, PodStatus, Volume, Wave};
use crate::k8s::{ApiError, VolumeError};

pub struct Rig {
    pub api: Api,
    pub timeline: Timeline,
    pub inventory: Inventory,
    pub moves: Moves,
    pub replacements: Replacements,
    pub permit: Permit,
    pub moved: u32,
    pub feedback: CloudFeedback,
}

impl Rig {
    /// Each pod has a move of its own, which the journal's revision 1 holds.
    pub fn new(pods: &[&Pod]) -> Self {
        let mut rig = Self {
            api: Api::default(),
            timeline: Timeline::new("here", ""),
            inventory: Inventory::default(),
            moves: Moves::default(),
            replacements: Replacements::default(),
            permit: Permit {
                permission: Permission::Evict { grace_period: None },
                saved_revision: 1,
                cluster_slots: 4,
            },
            moved: 0,
            feedback: Vec::new(),
        };
        rig.api.pods = pods.iter().copied().cloned().collect();
        rig.inventory.replace(rig.api.pods.clone());
        for pod in pods {
            let leaving = LeavingPod::new(pod, &rig.inventory, None);
            rig.moves
                .push(Move::new(Wave::of(pod), vec![leaving], 1, at(0.0)));
        }
        rig
    }

    pub fn run_until(&mut self, seconds: f64) {
        self.timeline.run_until(seconds, &mut self.api, |context| {
            let (inventory, replacements) = (&mut self.inventory, &mut self.replacements);
            replacements.handle_reply(context);
            let mut gauge = Gauge {
                windows: &Windows::default(),
                traffic: Default::default(),
                feedback: Vec::new(),
            };
            (self.moves).advance(context, inventory, replacements, self.permit, &mut gauge);
            self.feedback.extend(gauge.feedback);
            replacements.advance(context);
            self.moved += replacements.take_moved();
        });
    }

    fn begin_deletion(&mut self, pod: &Pod) {
        self.api.pods.retain(|it| it.uid != pod.uid);
        self.api.pods.push(terminating(pod));
        self.inventory.update(terminating(pod));
    }

    /// Takes from second 0 to second 1.
    pub fn delete(&mut self, pods: &[&Pod]) {
        self.run_until(0.1);
        pods.iter().for_each(|pod| self.begin_deletion(pod));
        self.run_until(1.0);
        self.api.pods.retain(|pod| !pod.terminating);
        pods.iter().for_each(|pod| self.inventory.remove(&pod.uid));
    }

    fn status(&self) -> PodStatus {
        self.moves.statuses().next().unwrap()
    }

    fn stuck(&self) -> u32 {
        let load = self.moves.load(self.timeline.context.now());
        load.of(&disk().driver).stuck
    }

    /// The lead and the time of each timed call, in whole seconds.
    fn timed(&self) -> Vec<(f64, f64)> {
        let seconds = |time: Duration| time.as_secs_f64().round();
        let timed = self.feedback.iter().filter_map(|(_, event)| match event {
            CloudEvent::Timed(call) => Some((seconds(call.lead), seconds(call.time()))),
            _ => None,
        });
        timed.collect()
    }

    fn begin_attach(&mut self, node: &str) {
        self.attach(node);
        self.api.attachments[0].attached = false;
    }

    fn evictions(&self) -> usize {
        self.timeline
            .count(|call| matches!(call, Call::Evict { .. }))
    }

    fn attach(&mut self, node: &str) {
        self.api.attachments = vec![Attachment {
            name: disk().attachment_name(node),
            attached: true,
            ..Attachment::default()
        }];
    }
}

fn disk() -> Volume {
    Volume {
        handle: "disk".into(),
        ..Volume::default()
    }
}

fn with_disk(kind: &str, name: &str) -> Pod {
    Pod {
        mounts: vec![Mount::Disk(disk())],
        ..pod(kind, name)
    }
}

#[test]
fn no_eviction_goes_before_the_journal_is_saved_or_without_a_slot() {
    let db = with_disk("StatefulSet", "db-0");
    let mut rig = Rig::new(&[&db]);
    rig.permit.saved_revision = 0;
    rig.run_until(5.0);
    assert_eq!((rig.evictions(), rig.moves.slots()), (0, 1));
    (rig.permit.saved_revision, rig.permit.cluster_slots) = (1, 0);
    rig.run_until(10.0);
    assert!(rig.evictions() == 0 && rig.moves.is_empty());
}

#[test]
fn a_404_means_gone_only_if_the_pod_cannot_be_read_either() {
    let mut rig = Rig::new(&[&pod("ReplicaSet", "web-a")]);
    rig.api.refuses = Some(|call| {
        matches!(call, Call::Evict { .. }).then(|| ApiError::with_code(404, "budget not found"))
    });
    rig.run_until(10.0);
    assert!(rig.evictions() > 2 && rig.inventory.pods().count() == 1);
    assert!(rig.status().blocked && rig.status().waiting_for.contains("budget not found"));

    rig.api.pods.clear();
    rig.run_until(20.0);
    assert!(rig.moves.is_empty() && rig.inventory.pods().count() == 0);
}

#[test]
fn an_eviction_with_an_unknown_outcome_keeps_its_slot_until_it_cannot_commit() {
    let mut rig = Rig::new(&[&with_disk("StatefulSet", "db-0")]);
    rig.api.refuses = Some(|_| Some(ApiError::without_reply("reset")));
    rig.run_until(0.05);
    rig.api.refuses = None;
    rig.permit.permission = Permission::Withdraw;
    rig.run_until(34.0);
    assert_eq!(rig.moves.slots(), 1);
    rig.run_until(38.0);
    assert_eq!((rig.moves.slots(), rig.evictions()), (0, 1));
}

#[test]
fn a_pod_that_outstays_its_grace_period_is_blocked_with_the_cause() {
    for (finalizers, cause) in [(vec!["a/b".into()], "finalizer a/b"), (vec![], "kubelet")] {
        let web = Pod {
            finalizers,
            grace_period: Duration::from_secs(30),
            ..pod("ReplicaSet", "web-a")
        };
        let mut rig = Rig::new(&[&web]);
        rig.run_until(0.1);
        rig.begin_deletion(&web);
        rig.run_until(44.0);
        assert!(!rig.status().blocked);
        rig.run_until(200.0);
        assert!(rig.status().blocked && rig.status().waiting_for.contains(cause));
        let warnings = &rig.timeline.context.warnings;
        assert!(
            warnings.len() == 1 && warnings[0].contains(cause),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_volume_is_followed_to_whichever_pod_mounts_it_next() {
    let db = with_disk("ReplicaSet", "old-a");
    let mut rig = Rig::new(&[&db]);
    rig.attach("here");
    rig.delete(&[&db]);
    rig.api.pods = vec![running(&with_disk("ReplicaSet", "new-a"), "new-a")];
    rig.run_until(3.0);
    assert_eq!(rig.status().waiting_for, "volume disk to detach");
    rig.api.attachments.clear();
    rig.run_until(4.0);
    assert_eq!(rig.status().waiting_for, "volume disk to attach to there");
    rig.attach("there");
    rig.run_until(4.5);
    assert!(rig.moves.is_empty() && rig.timeline.notices.contains(&Notice::Moved));
    assert_eq!((rig.moved, rig.timeline.context.warnings.len()), (1, 0));
}

#[test]
fn an_overdue_throttled_move_keeps_its_room_for_the_attachers_longest_back_off() {
    for (message, keeps_room) in [("RequestLimitExceeded", true), ("VolumeInUse", false)] {
        let db = with_disk("StatefulSet", "db-0");
        let mut rig = Rig::new(&[&db]);
        rig.attach("here");
        rig.api.attachments[0].deleted = true;
        rig.api.attachments[0].detach_error = Some(VolumeError {
            time: None,
            message: message.into(),
        });
        rig.delete(&[&db]);
        rig.run_until(415.0);
        assert!(rig.status().blocked);
        assert_eq!(rig.stuck() == 0, keeps_room);
        rig.run_until(430.0);
        assert_eq!(rig.stuck(), 1);
    }
}

#[test]
fn a_throttled_volume_that_has_arrived_keeps_no_room_for_a_stuck_one() {
    let other = Volume {
        handle: "other".into(),
        ..Volume::default()
    };
    let mut db = with_disk("StatefulSet", "db-0");
    db.mounts.push(Mount::Disk(other.clone()));
    let mut rig = Rig::new(&[&db]);
    rig.delete(&[&db]);
    rig.api.pods = vec![running(&db, "db-0")];
    let failing = |volume: Volume, message: &str| Attachment {
        name: volume.attachment_name("there"),
        attach_error: Some(VolumeError {
            time: None,
            message: message.into(),
        }),
        ..Attachment::default()
    };
    rig.api.attachments = vec![
        failing(disk(), "RequestLimitExceeded"),
        failing(other, "AttachmentLimitExceeded"),
    ];
    rig.run_until(5.0);
    assert_eq!(rig.stuck(), 0);
    rig.api.attachments[0].attached = true;
    rig.run_until(10.0);
    assert_eq!(rig.stuck(), 1);
}

#[test]
fn a_replacement_without_a_node_keeps_the_slot_only_if_it_is_required() {
    for are_required in [false, true] {
        let db = with_disk("StatefulSet", "db-0");
        let mut rig = Rig::new(&[&db]);
        rig.replacements.are_required = are_required;
        rig.delete(&[&db]);
        rig.api.pods = vec![unschedulable(&db, "db-0")];
        rig.run_until(3.0);
        assert_eq!(
            rig.status().waiting_for,
            "a node for its replacement (no room)"
        );
        assert_eq!(rig.status().blocked, are_required);
        rig.run_until(600.0);
        assert_eq!((rig.moves.slots(), rig.moved), (are_required.into(), 0));

        // The volume has its whole time to attach, however long the node took.
        rig.api.pods = vec![running(&db, "db-0")];
        rig.run_until(660.0);
        assert_eq!(rig.moves.slots(), u32::from(are_required));
        rig.attach("there");
        rig.run_until(665.0);
        assert!(rig.moves.is_empty() && rig.moved == 1);
    }
}

#[test]
fn a_call_is_timed_without_the_pods_stop_the_kubelets_report_or_an_outage() {
    for has_outage in [false, true] {
        let db = with_disk("StatefulSet", "db-0");
        let mut rig = Rig::new(&[&db]);
        rig.attach("here");
        rig.delete(&[&db]);
        rig.api.pods = vec![running(&db, "db-0")];
        rig.run_until(9.0);
        rig.api.attachments[0].deleted = true;
        rig.run_until(12.0);
        rig.api.attachments.clear();
        rig.run_until(14.0);
        rig.begin_attach("there");
        rig.run_until(15.0);
        rig.api.refuses = has_outage.then_some(|_| Some(ApiError::with_code(503, "away")));
        rig.run_until(21.0);
        rig.attach("there");
        rig.api.refuses = None;
        rig.run_until(40.0);
        let calls = [(9.0, 3.0), (2.0, 7.0)];
        assert_eq!(rig.timed(), calls[..2 - usize::from(has_outage)]);
        assert!(rig.moves.is_empty());
    }
}

#[test]
fn a_refused_call_is_awaited_until_the_attachers_next_retry_and_is_not_timed() {
    let db = with_disk("StatefulSet", "db-0");
    let mut rig = Rig::new(&[&db]);
    rig.attach("here");
    rig.api.attachments[0].deleted = true;
    rig.delete(&[&db]);
    for (refused, retried) in [(2, 3.0), (3, 5.0), (5, 9.0)] {
        rig.run_until(refused as f64);
        rig.api.attachments[0].detach_error = Some(VolumeError {
            time: Some(second(refused)),
            message: "RequestLimitExceeded".into(),
        });
        rig.run_until(refused as f64 + 0.5);
        let load = rig.moves.load(rig.timeline.context.now());
        let retry_at = load.of(&disk().driver).retry_at.unwrap();
        assert!((at(retried)..at(retried + 0.5)).contains(&retry_at));
    }
    rig.run_until(10.0);
    assert_eq!(rig.moves.load(at(10.0)).of(&disk().driver).retry_at, None);
    rig.api.attachments.clear();
    rig.run_until(12.0);
    assert_eq!(rig.timed(), []);
}

#[test]
fn an_attach_that_the_cloud_is_working_on_keeps_its_slot_and_its_room_past_the_deadline() {
    let db = with_disk("StatefulSet", "db-0");
    let mut rig = Rig::new(&[&db]);
    rig.delete(&[&db]);
    rig.api.pods = vec![running(&db, "db-0")];
    rig.begin_attach("there");
    rig.run_until(200.0);
    assert!(rig.status().blocked);
    assert_eq!((rig.moves.slots(), rig.stuck()), (1, 0));
    rig.run_until(400.0);
    assert_eq!((rig.moves.slots(), rig.stuck()), (1, 1));
}

#[test]
fn a_volume_that_pods_share_counts_once_in_the_load() {
    let pod = with_disk("StatefulSet", "db-0");
    let mut rig = Rig::new(&[&pod]);
    let leaving = || LeavingPod::new(&pod, &rig.inventory, None);
    let pods = vec![leaving(), leaving()];
    rig.moves = Moves::default();
    rig.moves.push(Move::new(Wave::of(&pod), pods, 1, at(0.0)));
    let load = rig.moves.load(at(0.0)).of(&disk().driver);
    assert_eq!((load.moves, load.volumes), (1, 1));
}

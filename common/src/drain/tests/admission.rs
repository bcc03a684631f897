//! Admission alone: no pods, no request and no drain.

use std::time::Duration;

use super::rig::*;
use crate::drain::limits::{Admission, CloudEvent, Load, Operation, Wanted};
use crate::drain::{Call, LeaseKind};
use crate::k8s::ApiError;

struct Node {
    timeline: Timeline,
    admission: Admission,
    wanted: Wanted,
    is_dead: bool,
}

struct Fleet {
    api: Api,
    nodes: Vec<Node>,
    ticks: u32,
}

impl Fleet {
    fn new(nodes: usize, config: &str) -> Self {
        let node = |index| Node {
            timeline: Timeline::new(&format!("n{index}"), config),
            admission: Admission::default(),
            wanted: Wanted::default(),
            is_dead: false,
        };
        Self {
            api: Api::default(),
            nodes: (0..nodes).map(node).collect(),
            ticks: 0,
        }
    }

    /// The later nodes run first in each tick, so that no order comes by itself.
    fn run_for(&mut self, seconds: u32) {
        for _ in 0..seconds * 4 {
            self.ticks += 1;
            for node in self.nodes.iter_mut().rev().filter(|node| !node.is_dead) {
                let until = f64::from(self.ticks) / 4.0;
                node.timeline.run_until(until, &mut self.api, |context| {
                    node.admission.handle_reply(context);
                    node.admission.reconcile(context, node.wanted);
                });
            }
        }
    }

    /// Each node asks for a turn, `gap` seconds after the one before.
    fn line_up(&mut self, gap: u32) {
        for index in 0..self.nodes.len() {
            self.nodes[index].wanted.turn = true;
            self.run_for(gap);
        }
    }

    fn room(&self, index: usize, moves: u32, stuck: u32) -> (u32, u32) {
        let Node {
            timeline,
            admission,
            ..
        } = &self.nodes[index];
        let room = admission.room(&timeline.context, &load(moves, stuck));
        (room.for_driver("disk"), room.in_cluster)
    }
}

fn load(moves: u32, stuck: u32) -> Load<'static> {
    let mut load = Load::default();
    let disk = load.entry("disk");
    (disk.moves, disk.volumes, disk.stuck) = (moves, moves, stuck);
    Load { moves, ..load }
}

#[test]
fn nodes_share_the_clusters_slots() {
    let mut fleet = Fleet::new(2, "clusterEvictionLimit: 5");
    fleet.nodes[0].wanted.slots = 4;
    fleet.run_for(1);
    fleet.nodes[1].wanted.slots = 4;
    fleet.run_for(60);
    assert_eq!((fleet.room(0, 1, 0), fleet.room(1, 0, 0)), ((3, 3), (4, 1)));

    fleet.nodes[0].wanted.slots = 0;
    fleet.run_for(3);
    assert_eq!(fleet.api.holders(LeaseKind::Slot), ["n1"; 4]);
}

#[test]
fn a_refusal_narrows_every_node_and_a_hint_pauses_the_one_that_got_it() {
    let mut fleet = Fleet::new(2, "parallelEvictionLimit: 4");
    fleet
        .nodes
        .iter_mut()
        .for_each(|node| node.wanted.slots = 2);
    fleet.run_for(5);
    let events = [
        CloudEvent::Refused {
            operation: Operation::Attach,
            is_repeated: true,
        },
        CloudEvent::Hint(Duration::from_secs(20)),
    ];
    let feedback = events.map(|it| ("disk".into(), it)).into();
    let Node {
        timeline,
        admission,
        ..
    } = &mut fleet.nodes[0];
    admission.handle_feedback(&mut timeline.context, &feedback, &load(4, 0));
    fleet.run_for(10);
    assert_eq!((fleet.room(0, 0, 0).0, fleet.room(1, 0, 0).0), (0, 3));
    fleet.run_for(11);
    assert_eq!(fleet.room(0, 0, 0).0, 3);
    // A stuck move does not narrow the window, but counts against the limit of 4.
    assert_eq!((fleet.room(0, 1, 1).0, fleet.room(0, 3, 3).0), (3, 1));
}

#[test]
fn turns_go_first_come_first_served() {
    let mut fleet = Fleet::new(5, "maxDrainingNodes: 1");
    fleet.line_up(100);
    for index in 0..5 {
        assert_eq!(fleet.api.holders(LeaseKind::Turn), [format!("n{index}")]);
        fleet.nodes[index].wanted.turn = false;
        fleet.run_for(5);
    }
    assert!(fleet.api.leases.is_empty());
}

#[test]
fn the_turn_of_a_dead_holder_and_the_place_of_a_dead_waiter_lapse_after_the_slot_timeout() {
    let mut fleet = Fleet::new(4, "maxDrainingNodes: 1");
    fleet.line_up(300);
    fleet.nodes[0].is_dead = true;
    fleet.nodes[1].is_dead = true;
    fleet.run_for(19);
    assert_eq!(fleet.api.holders(LeaseKind::Turn), ["n0"]);
    fleet.run_for(20);
    assert_eq!(fleet.api.holders(LeaseKind::Turn), ["n2"]);
    assert_eq!(fleet.api.holders(LeaseKind::Wait), ["n3"]);
}

#[test]
fn an_outage_expires_no_turn() {
    let mut fleet = Fleet::new(2, "maxDrainingNodes: 1");
    fleet.line_up(60);
    fleet.api.refuses = Some(|_| Some(ApiError::with_code(503, "away")));
    fleet.run_for(300);
    assert!(
        !fleet.nodes[0]
            .admission
            .has_turn(&fleet.nodes[0].timeline.context)
    );
    fleet.api.refuses = None;
    fleet.run_for(60);
    assert_eq!(fleet.api.holders(LeaseKind::Turn), ["n0"]);
}

#[test]
fn the_line_is_short_however_many_wait_and_all_get_a_turn() {
    let mut fleet = Fleet::new(40, "maxDrainingNodes: 1");
    fleet.line_up(1);
    assert_eq!(fleet.api.holders(LeaseKind::Wait).len(), 32);
    for _ in 0..40 {
        let holder: usize = fleet.api.holders(LeaseKind::Turn)[0][1..].parse().unwrap();
        fleet.nodes[holder].wanted.turn = false;
        fleet.run_for(5);
    }
    assert!(fleet.api.leases.is_empty());
}

#[test]
fn a_policy_that_denies_places_in_line_stops_no_turn() {
    let mut fleet = Fleet::new(2, "maxDrainingNodes: 1");
    fleet.api.refuses = Some(|call| {
        matches!(call, Call::WriteLease(it) if it.id.kind == LeaseKind::Wait)
            .then(|| ApiError::with_code(403, "denied"))
    });
    fleet.line_up(40);
    assert_eq!(fleet.nodes[1].timeline.context.failing().count(), 0);
    fleet.nodes[0].wanted.turn = false;
    fleet.run_for(5);
    assert_eq!(fleet.api.holders(LeaseKind::Turn), ["n1"]);
}

#[test]
fn slots_found_without_a_journal_stay_taken_for_as_long_as_a_move_can_last() {
    let mut fleet = Fleet::new(1, "");
    fleet.nodes[0].wanted.slots = 3;
    fleet.run_for(1);
    fleet.nodes[0].admission = Admission::default();
    fleet.nodes[0].wanted.slots = 1;
    fleet.run_for(205);
    assert_eq!(fleet.room(0, 0, 0), (1, 1));
    fleet.run_for(10);
    assert_eq!(fleet.room(0, 0, 0), (4, 1));
}

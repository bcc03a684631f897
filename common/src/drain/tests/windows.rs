//! The windows alone: what they conclude from the cloud's calls.

use std::time::Duration;

use super::rig::*;
use crate::config::DrainConfig;
use crate::drain::calls::Context;
use crate::drain::journal::{Finding, WindowRecord};
use crate::drain::limits::{
    Admission, CloudEvent, DriverLoad, Load, Operation, TimedCall, Traffic,
};
use crate::time::Uptime;

const EBS: &str = "ebs.csi.aws.com";
const UNKNOWN: &str = "disk.example.com";

/// One node, whose windows are kept full.
struct Node {
    context: Context,
    admission: Admission,
    backlog: u32,
    stuck: u32,
    unschedulable: u32,
}

impl Node {
    fn new() -> Self {
        Self {
            context: Context::new("here", DrainConfig::default(), 1),
            admission: Admission::default(),
            backlog: 0,
            stuck: 0,
            unschedulable: 0,
        }
    }

    fn resumed(record: WindowRecord) -> Self {
        Self {
            admission: Admission::resumed(record, Some(0), Uptime::ZERO),
            ..Self::new()
        }
    }

    fn size(&self, driver: &str) -> u32 {
        let room = self.admission.room(&self.context, &Load::default());
        room.for_driver(driver)
    }

    fn finding(&self, driver: &str) -> Finding {
        self.admission.record().drivers[driver].finding
    }

    fn load<'a>(&self, driver: &'a str, moves: u32) -> Load<'a> {
        let mut load = Load::default();
        let it = load.entry(driver);
        (it.moves, it.volumes) = (moves, moves);
        (it.stuck, it.unschedulable) = (self.stuck, self.unschedulable);
        (load.moves, load.backlog) = (moves, self.backlog);
        load
    }

    fn step(&mut self, driver: &str, seconds: f64, events: &[CloudEvent]) {
        self.step_with(driver, seconds, events, |_| ());
    }

    fn step_with(
        &mut self,
        driver: &str,
        seconds: f64,
        events: &[CloudEvent],
        change: impl FnOnce(&mut DriverLoad),
    ) {
        self.context.begin_step(at(seconds));
        let mut load = self.load(driver, self.size(driver));
        change(load.entry(driver));
        let feedback = events.iter().map(|it| (driver.into(), *it)).collect();
        (self.admission).handle_feedback(&mut self.context, &feedback, &load);
    }

    /// Detaches that start together, and end at `ends`.
    fn detach(&mut self, driver: &str, started: f64, ends: &[f64]) {
        let slots = self.size(driver);
        for &ended in ends {
            let call = TimedCall {
                operation: Operation::Detach,
                lead: Duration::from_millis(500),
                started: at(started),
                ended: at(ended),
                traffic: Traffic {
                    on_node: slots,
                    in_cluster: slots,
                },
            };
            self.step(driver, ended, &[CloudEvent::Timed(call)]);
        }
    }

    /// The size after each half second in which nothing ends.
    fn sizes_from(&mut self, driver: &str, seconds: f64) -> Vec<u32> {
        let size_at = |half| {
            self.step(driver, seconds + f64::from(half) / 2.0, &[]);
            self.size(driver)
        };
        (1..=5).map(size_at).collect()
    }

    /// Fills the window for a round in which each call takes `takes(size)`. Returns its end.
    fn round(&mut self, driver: &str, started: f64, takes: impl Fn(u32) -> f64) -> f64 {
        let size = self.size(driver);
        let ended = started + takes(size);
        self.detach(driver, started, &vec![ended; size.max(6) as usize]);
        self.sizes_from(driver, ended);
        ended + 3.0
    }
}

const TOGETHER: [f64; 3] = [2.6, 3.0, 3.4];
const IN_TURN: [f64; 3] = [1.5, 3.0, 4.5];
const REFUSED: CloudEvent = CloudEvent::Refused {
    operation: Operation::Attach,
    is_repeated: false,
};

#[test]
fn a_probe_that_ends_together_opens_a_known_driver_at_once_and_doubles_another_in_parts() {
    let mut node = Node::new();
    node.detach(UNKNOWN, 0.0, &TOGETHER);
    assert_eq!(node.sizes_from(UNKNOWN, 3.4), [5, 6, 7, 8, 8]);
    assert_eq!(node.size(EBS), 4);
    node.detach(EBS, 10.0, &TOGETHER.map(|it| it + 10.0));
    assert_eq!((node.size(EBS), node.size(UNKNOWN)), (32, 8));
}

#[test]
fn a_probe_that_ends_in_turn_keeps_the_window_narrow_whatever_the_drivers_name() {
    for driver in [EBS, UNKNOWN] {
        let mut node = Node::new();
        node.detach(driver, 0.0, &IN_TURN);
        assert_eq!(node.sizes_from(driver, 4.5), [4; 5]);
        assert_eq!(
            node.admission.explain(&node.context)[0].to_string(),
            format!(
                "Slots       4 for {driver}: the cloud queues its calls \
                 (a detach alone takes 1.5s), so more would only add downtime"
            )
        );
    }
}

#[test]
fn calls_that_did_not_overlap_open_nothing_at_once() {
    let mut node = Node::new();
    for started in [0.0, 4.0, 8.0] {
        node.detach(EBS, started, &[started + 3.0]);
    }
    assert_eq!(node.sizes_from(EBS, 11.0), [5, 6, 7, 8, 8]);
}

#[test]
fn a_long_drain_widens_its_probe_in_parts_and_a_queue_narrows_it_again() {
    for (backlog, sizes) in [(40, [4; 5]), (160, [4, 8, 12, 16, 16])] {
        let mut node = Node::new();
        node.backlog = backlog;
        assert_eq!(node.sizes_from(UNKNOWN, 0.0), sizes);
        node.detach(UNKNOWN, 1.5, &IN_TURN.map(|it| it + 1.5));
        assert_eq!(node.sizes_from(UNKNOWN, 6.0), [4; 5]);
    }
}

#[test]
fn a_volume_that_was_not_attached_does_not_make_the_others_look_queued() {
    let mut node = Node::new();
    node.detach(EBS, 0.0, &[0.0, 3.0, 3.2]);
    assert_eq!(node.finding(EBS), Finding::Room);
}

#[test]
fn a_queue_that_forms_later_narrows_an_open_window() {
    let mut node = Node::new();
    node.detach(EBS, 0.0, &TOGETHER);
    let ends: Vec<_> = (0..16).map(|it| 7.0 + 2.5 * f64::from(it)).collect();
    node.detach(EBS, 4.0, &ends);
    assert_eq!((node.size(EBS), node.finding(EBS)), (4, Finding::Queueing));
}

#[test]
fn a_cloud_that_is_slower_at_any_load_gets_its_slots_back() {
    let mut node = Node::new();
    node.detach(EBS, 0.0, &TOGETHER);
    let (mut now, mut sizes) = (4.0, Vec::new());
    for _ in 0..6 {
        now = node.round(EBS, now, |_| 30.0);
        sizes.push(node.size(EBS));
    }
    assert!(sizes[0] < 16 && sizes[5] == 32, "{sizes:?}");
    assert_eq!(node.finding(EBS), Finding::Room);
}

#[test]
fn a_call_that_is_overtaken_shows_that_noise_was_taken_for_a_queue() {
    for (ended, finding) in [(7.0, Finding::Room), (9.0, Finding::Queueing)] {
        let mut node = Node::new();
        node.detach(EBS, 0.0, &IN_TURN);
        let mut calls = [(4.0, 8.0), (5.5, ended)];
        calls.sort_by(|one, other| f64::total_cmp(&one.1, &other.1));
        (calls.iter()).for_each(|&(started, ended)| node.detach(EBS, started, &[ended]));
        assert_eq!(node.finding(EBS), finding);
    }
}

#[test]
fn a_refusal_ends_growth_at_what_the_cloud_took_and_that_size_is_kept_for_some_rounds() {
    let mut node = Node::new();
    node.detach(UNKNOWN, 0.0, &TOGETHER);
    node.step(UNKNOWN, 3.9, &[]);
    node.step(UNKNOWN, 4.4, &[]);
    node.step(UNKNOWN, 4.7, &[REFUSED]);
    assert_eq!(node.sizes_from(UNKNOWN, 4.7), [5; 5]);
    node.detach(UNKNOWN, 10.0, &[13.0; 49]);
    assert_eq!(node.sizes_from(UNKNOWN, 13.0), [5; 5]);
    node.detach(UNKNOWN, 20.0, &[23.0]);
    assert_eq!(node.sizes_from(UNKNOWN, 23.0), [6; 5]);
}

#[test]
fn one_refusal_in_an_open_window_is_chance_and_many_or_a_repeated_one_are_a_quota() {
    let repeated = CloudEvent::Refused {
        operation: Operation::Attach,
        is_repeated: true,
    };
    for (events, size) in [
        (vec![REFUSED], 32),
        (vec![repeated], 31),
        (vec![REFUSED; 12], 20),
    ] {
        let mut node = Node::new();
        node.detach(EBS, 0.0, &TOGETHER);
        node.step(EBS, 4.0, &events);
        assert_eq!(node.size(EBS), size);
    }
}

#[test]
fn lone_refusals_correct_the_count_of_a_burst_by_a_tenth_and_the_next_is_chance() {
    let mut node = Node::new();
    node.detach(EBS, 0.0, &TOGETHER);
    node.step(EBS, 4.0, &[REFUSED; 12]);
    let sizes = [10.0, 20.0, 30.0].map(|seconds| {
        node.step(EBS, seconds, &[REFUSED]);
        node.size(EBS)
    });
    assert_eq!(sizes, [19, 18, 18]);
}

#[test]
fn moves_that_ended_before_a_refusal_was_seen_cost_no_slot() {
    let mut node = Node::new();
    node.backlog = 100;
    node.detach(EBS, 0.0, &TOGETHER);
    node.step(EBS, 4.0, &[REFUSED; 11]);
    node.step_with(EBS, 10.0, &[REFUSED], |it| {
        (it.moves, it.volumes) = (18, 18)
    });
    assert_eq!(node.size(EBS), 20);
}

#[test]
fn errors_in_unknown_words_and_replacements_without_a_node_open_nothing() {
    let mut node = Node::new();
    node.step(EBS, 0.0, &[CloudEvent::Failed]);
    node.detach(EBS, 0.0, &TOGETHER);
    assert_eq!(node.sizes_from(EBS, 3.4), [4; 5]);

    let mut node = Node::new();
    node.unschedulable = 4;
    node.detach(EBS, 0.0, &TOGETHER);
    assert_eq!(node.sizes_from(EBS, 3.4), [4; 5]);
}

#[test]
fn a_dead_cloud_takes_down_two_probes_of_pods_and_a_living_one_goes_on() {
    let mut node = Node::new();
    let room = |node: &mut Node, stuck| {
        node.stuck = stuck;
        let room = node.admission.room(&node.context, &node.load(EBS, stuck));
        room.for_driver(EBS)
    };
    assert_eq!((room(&mut node, 4), room(&mut node, 8)), (4, 0));
    node.step(EBS, 1.0, &[CloudEvent::Arrived; 4]);
    assert_eq!(room(&mut node, 8), 4);
}

#[test]
fn a_restart_keeps_each_drivers_finding_and_the_first_release_gets_the_narrowest_window() {
    let mut node = Node::new();
    node.detach(EBS, 0.0, &TOGETHER);
    node.step(UNKNOWN, 4.0, &[REFUSED; 3]);
    let record = node.admission.record();
    assert_eq!((record.size, record.refused_at), (1, Some(2)));
    let text = serde_json::to_string(&record).unwrap();
    let resumed = Node::resumed(serde_json::from_str(&text).unwrap());
    assert_eq!(
        resumed.admission.explain(&resumed.context),
        node.admission.explain(&node.context)
    );
}

#[test]
fn a_window_that_the_first_release_narrowed_stays_narrow_for_every_driver() {
    let mut record = Admission::default().record();
    (record.size, record.refused_at) = (2, Some(3));
    let mut node = Node::resumed(record);
    node.detach(EBS, 0.0, &TOGETHER);
    assert_eq!((node.size(EBS), node.size(UNKNOWN)), (2, 2));
}

#[test]
fn refusals_that_never_stop_are_counted_anew_once_the_window_has_refilled() {
    let mut node = Node::new();
    node.detach(EBS, 0.0, &TOGETHER);
    node.step(EBS, 4.0, &[REFUSED; 9]);
    let sizes = [5.0, 6.5, 8.0].map(|seconds| {
        node.step_with(EBS, seconds - 0.4, &[], |it| {
            it.retry_at = Some(at(seconds))
        });
        node.step(EBS, seconds + 0.1, &[]);
        node.step(EBS, seconds + 0.5, &[REFUSED]);
        node.size(EBS)
    });
    assert_eq!(sizes, [22, 21, 21]);
}

#[test]
fn a_refusal_among_more_moves_than_the_window_allows_does_not_hasten_growth() {
    for (moves, size) in [(5, 4), (4, 5)] {
        let mut node = Node::new();
        node.detach(UNKNOWN, 0.0, &TOGETHER);
        node.sizes_from(UNKNOWN, 3.4);
        node.step(UNKNOWN, 6.0, &[REFUSED; 3]);
        node.step(UNKNOWN, 8.0, &[REFUSED]);
        node.step_with(UNKNOWN, 10.0, &[REFUSED], |it| it.moves = moves);
        node.detach(UNKNOWN, 12.0, &[15.0; 12]);
        assert_eq!(node.sizes_from(UNKNOWN, 15.0), [size; 5]);
    }
}

#[test]
fn a_call_that_an_early_attach_pushed_out_costs_no_slot() {
    let detach = CloudEvent::Refused {
        operation: Operation::Detach,
        is_repeated: false,
    };
    for (first, later, size) in [(detach, 7.0, 20), (detach, 16.0, 19), (REFUSED, 7.0, 19)] {
        let mut node = Node::new();
        node.detach(EBS, 0.0, &TOGETHER);
        node.step(EBS, 4.0, &[first; 12]);
        node.step(EBS, later, &[REFUSED]);
        assert_eq!(node.size(EBS), size);
    }
}

#[test]
fn a_refusal_counts_from_the_limit_where_that_is_below_the_probe() {
    let mut node = Node::new();
    node.context.config.parallel_eviction_limit = 2.try_into().unwrap();
    node.backlog = 1;
    let repeated = CloudEvent::Refused {
        operation: Operation::Detach,
        is_repeated: true,
    };
    node.step(EBS, 1.0, &[repeated]);
    assert_eq!(node.size(EBS), 1);
}

#[test]
fn refusals_count_from_the_moves_in_flight_where_the_window_has_never_filled() {
    let mut node = Node::new();
    node.backlog = 100;
    node.detach(EBS, 0.0, &TOGETHER[..3]);
    assert_eq!(node.size(EBS), 32);
    node.step_with(EBS, 4.0, &[REFUSED; 7], |it| {
        (it.moves, it.volumes) = (12, 12)
    });
    assert_eq!(node.size(EBS), 5);
}

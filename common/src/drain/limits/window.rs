//! How many volume moves one driver's cloud is given at a time.
//!
//! It starts with a probe. If those calls end together, the cloud has room, and the window opens. If
//! they end one after another, the window is as many moves as keep the queue's head busy. If the
//! cloud refuses calls, it is as many as the cloud took.

use std::time::Duration;

use super::load::{CloudEvent, DriverLoad, Operation, TimedCall};
use super::refusals::Refusals;
use super::timing::{MIN_CALLS, Timing, ratio};
use crate::drain::api::CallTimes;
use crate::drain::journal::{DriverRecord, Finding};
use crate::time::{Span, Uptime};

pub const PROBE: u32 = 4;
/// The calls of a probe end together if the slowest takes at most this many times the quickest.
const TOGETHER: f64 = 1.8;
/// Calls that take this many times their base are in a queue. Noise stays below it, and so does a
/// call that waits for the batch before its own.
const QUEUED: f64 = 2.5;
/// Once a queue is known, the window follows it down from here, and calls count as unqueued below there.
const STILL_QUEUED: f64 = 1.8;
const UNQUEUED: f64 = 1.2;
/// Only a queue this deep narrows the window below the probe.
const DEEP: f64 = 4.0;
/// Moves beyond those that a steady queue would need.
const HEADROOM: f64 = 1.1;
/// Each refused call costs its pod a back-off, so a size that was refused is tried again only
/// after this many rounds of moves.
const ROUNDS_BEFORE_RETRY: u32 = 4;
/// Each retry that fails doubles them, up to this.
const MAX_ROUNDS_BEFORE_RETRY: u32 = 16;

/// What a window needs to know of the rest of the drain.
#[derive(Clone, Copy)]
pub struct Surroundings {
    pub now: Uptime,
    pub limit: u32,
    /// This one included.
    pub draining_nodes: u32,
    /// Too many calls make the driver wait, and not fail.
    pub driver_queues: bool,
    pub load: DriverLoad,
}

#[derive(Clone)]
pub struct Window {
    size: u32,
    pub finding: Finding,
    /// What the window grows by, once the cloud has refused calls. Until then it doubles.
    step: Option<u32>,
    /// The size before a step up that has yet to last a round.
    before_step: Option<u32>,
    rounds_before_retry: u32,
    /// Calls that must end before it grows.
    calls_due: u32,
    /// Since it last changed. A window that was not full has proved nothing.
    was_full: bool,
    unqueued_calls: u32,
    arrivals: u32,
    detaches: Timing,
    attaches: Timing,
    refusals: Refusals,
    /// No move starts before this.
    pub paused_until: Uptime,
}

impl Default for Window {
    fn default() -> Self {
        Self::from(DriverRecord {
            size: PROBE,
            finding: Finding::Probing,
            step: None,
            unqueued: CallTimes::default(),
        })
    }
}

impl From<DriverRecord> for Window {
    fn from(record: DriverRecord) -> Self {
        Self {
            size: record.size,
            finding: record.finding,
            step: record.step,
            before_step: None,
            rounds_before_retry: ROUNDS_BEFORE_RETRY,
            calls_due: MIN_CALLS as u32,
            was_full: false,
            unqueued_calls: 0,
            arrivals: 0,
            detaches: Timing::resumed(record.unqueued.detach.map(|it| it.0)),
            attaches: Timing::resumed(record.unqueued.attach.map(|it| it.0)),
            refusals: Refusals::default(),
            paused_until: Uptime::ZERO,
        }
    }
}

impl Window {
    pub fn record(&self) -> DriverRecord {
        let time = |it: &Timing| it.unqueued.or(it.quickest()).map(Span::rounded);
        DriverRecord {
            size: self.size,
            finding: self.finding,
            step: self.step,
            unqueued: CallTimes {
                detach: time(&self.detaches),
                attach: time(&self.attaches),
            },
        }
    }

    pub fn timing(&self, operation: Operation) -> &Timing {
        match operation {
            Operation::Detach => &self.detaches,
            Operation::Attach => &self.attaches,
        }
    }

    pub fn size(&self, limit: u32, draining_nodes: u32) -> u32 {
        limit.min(match self.finding {
            Finding::Probing => probe(draining_nodes),
            _ => self.size,
        })
    }

    /// The moves of `load` that take up the window.
    pub fn taken(&self, load: DriverLoad) -> u32 {
        // A stuck move must not hold a narrow window shut for good. But where nothing arrives,
        // each further move only takes another pod down.
        let stuck = load.stuck.min(PROBE + self.arrivals);
        load.moves.saturating_sub(stuck + load.stopping)
    }

    /// How long no move may start.
    pub fn pause(&self, now: Uptime) -> Duration {
        (self.paused_until.since(now)).max(self.refusals.pause(now))
    }

    pub fn pause_for(&mut self, now: Uptime, length: Duration) {
        self.paused_until = self.paused_until.max(now + length);
    }

    pub fn handle_times_elsewhere(&mut self, times: CallTimes) {
        self.detaches.unqueued_elsewhere = times.detach.map(|it| it.0);
        self.attaches.unqueued_elsewhere = times.attach.map(|it| it.0);
    }

    pub fn handle_load(&mut self, around: Surroundings) {
        self.was_full |= around.load.moves >= self.size(u32::MAX, around.draining_nodes);
        self.refusals.handle_load(around.load, around.now);
    }

    /// Returns true if the event shows that the cloud is full.
    pub fn handle_event(&mut self, event: CloudEvent, around: Surroundings) -> bool {
        match event {
            CloudEvent::Timed(call) => self.handle_call(call, around),
            CloudEvent::Refused { is_repeated } => return self.handle_refusal(is_repeated, around),
            CloudEvent::Failed => self.calls_due = self.calls_due.max(2 * self.size),
            CloudEvent::Hint(wait) => self.pause_for(around.now, wait),
            CloudEvent::Arrived => self.arrivals += 1,
        }
        false
    }

    /// Gives up a quarter, since the quota that another node has met may be shared.
    pub fn handle_refusal_elsewhere(&mut self, limit: u32, draining_nodes: u32) {
        let size = self.size(limit, draining_nodes);
        self.fall_back_to(size - size.div_ceil(4));
        self.finding = Finding::RefusingElsewhere;
    }

    fn handle_refusal(&mut self, is_repeated: bool, around: Surroundings) -> bool {
        self.refusals.handle_refusal(around.load, is_repeated);
        let size = match self.before_step {
            Some(size) => {
                self.rounds_before_retry =
                    MAX_ROUNDS_BEFORE_RETRY.min(2 * self.rounds_before_retry);
                size
            }
            None if self.refusals.show_a_quota() => self.size.min(self.refusals.accepted()),
            None => return false,
        };
        self.fall_back_to(size);
        self.finding = Finding::Refusing;
        true
    }

    fn fall_back_to(&mut self, size: u32) {
        self.resize(size);
        self.step = Some(1);
        self.before_step = None;
        self.calls_due = self.rounds_before_retry * 2 * self.size;
    }

    fn resize(&mut self, size: u32) {
        self.was_full &= size <= self.size;
        self.size = size.max(1);
    }

    fn handle_call(&mut self, call: TimedCall, around: Surroundings) {
        let timing = match call.operation {
            Operation::Detach => &mut self.detaches,
            Operation::Attach => &mut self.attaches,
        };
        timing.push(call, around.load.volumes.min(2 * self.size));
        self.calls_due = self.calls_due.saturating_sub(1);
        if self.calls_due == 0 && self.before_step.take().is_some() {
            self.rounds_before_retry = ROUNDS_BEFORE_RETRY;
        }
        // A few calls of many in flight do not show how fast the queue moves.
        let is_queued = timing.count() >= (self.size as usize / 4).max(2 * MIN_CALLS)
            && timing.slowdown() > QUEUED;
        match self.finding {
            Finding::Probing => self.judge_probe(around),
            Finding::Queueing => {
                timing.lower_unqueued();
                // Attaches go to several machines, each of which may have a queue of its own.
                let is_no_queue = timing.confirm_unqueued()
                    || (call.operation == Operation::Detach && timing.confirm_by_overtaking());
                if is_no_queue && self.slowdown() < QUEUED {
                    self.finding = Finding::Room;
                    return self.grow(around);
                }
                self.follow_queue(around);
            }
            _ if is_queued => self.begin_queueing(around),
            _ => self.grow(around),
        }
    }

    fn judge_probe(&mut self, around: Surroundings) {
        let calls = &mut self.detaches;
        let (Some(quickest), Some(slowest), Some(base)) =
            (calls.quickest(), calls.slowest(), calls.base())
        else {
            return;
        };
        let is_complete = calls.count() >= MIN_CALLS;
        self.size = probe(around.draining_nodes);
        // Behind other nodes' calls, the rest of the probe can take long to end.
        let is_behind = around.draining_nodes > 1 && ratio(slowest, base) > QUEUED;
        if is_behind || (is_complete && ratio(slowest, quickest) > TOGETHER) {
            calls.unqueued = Some(quickest);
            return self.begin_queueing(around);
        }
        if !is_complete {
            return;
        }
        let opens = around.driver_queues && calls.have_overlapped();
        self.finding = Finding::Room;
        if opens && self.may_grow(around) {
            self.resize(self.size.max(around.limit));
        }
        self.grow(around);
    }

    fn may_grow(&self, around: Surroundings) -> bool {
        let going_nowhere = around.load.stuck.max(around.load.unschedulable);
        self.was_full && self.calls_due == 0 && going_nowhere <= self.arrivals + 1
    }

    fn grow(&mut self, around: Surroundings) {
        if self.grow_towards(around.limit, around) && self.step.is_none_or(|step| step > 2) {
            self.finding = Finding::Room;
        }
    }

    /// Doubles at most, or takes a step. Returns whether it grew.
    fn grow_towards(&mut self, size: u32, around: Surroundings) -> bool {
        let size = size.min(around.limit);
        if self.size >= size || !self.may_grow(around) {
            return false;
        }
        self.before_step = self.step.and(Some(self.size));
        self.resize(size.min(self.size.saturating_add(self.step.unwrap_or(self.size))));
        let calls = (f64::from(self.size) * volumes_per_move(around.load)) as u32;
        // A round of moves is twice as many calls. Doubling waits only for most of those in flight.
        self.calls_due = self.step.map_or(calls * 3 / 4, |_| 2 * calls);
        self.step = self.step.map(|step| (2 * step).min(self.size));
        true
    }

    fn slowdown(&self) -> f64 {
        self.detaches.slowdown().max(self.attaches.slowdown())
    }

    fn begin_queueing(&mut self, around: Surroundings) {
        self.finding = Finding::Queueing;
        self.unqueued_calls = 0;
        self.detaches.forget_earlier();
        self.attaches.forget_earlier();
        self.follow_queue(around);
    }

    fn follow_queue(&mut self, around: Surroundings) {
        let (slowdown, needed) = (self.slowdown(), self.moves_to_keep_busy(around));
        if !self.grow_towards(needed, around) && slowdown > STILL_QUEUED {
            let least = if slowdown > DEEP {
                1
            } else {
                probe(around.draining_nodes)
            };
            self.resize(self.size.min(needed.max(least)));
        }
        self.unqueued_calls = (self.unqueued_calls + 1) * u32::from(slowdown < UNQUEUED);
        if self.unqueued_calls >= 4 * self.size.max(PROBE) {
            self.finding = Finding::Room;
        }
    }

    /// By Little's law: the rate of the queue, times how long a move takes outside it.
    fn moves_to_keep_busy(&self, around: Surroundings) -> u32 {
        let Self {
            detaches, attaches, ..
        } = self;
        let is_attach_slower = attaches.slowdown() > detaches.slowdown();
        let queue = if is_attach_slower { attaches } else { detaches };
        let attach = attaches.base().or(detaches.base());
        let legs = [detaches.lead(), detaches.base(), attaches.lead(), attach];
        let outside: Duration = legs.into_iter().flatten().sum();
        let moves = queue.rate() / volumes_per_move(around.load) * outside.as_secs_f64();
        // One more waits at the head of the queue. If that is shared, another node's will do.
        let spare = if around.draining_nodes > 1 { 0.0 } else { 1.0 };
        (moves * HEADROOM + spare).ceil() as u32
    }
}

/// The probes of several nodes can meet in one queue, so each is as small as can be.
fn probe(draining_nodes: u32) -> u32 {
    if draining_nodes > 1 {
        MIN_CALLS as u32
    } else {
        PROBE
    }
}

fn volumes_per_move(load: DriverLoad) -> f64 {
    f64::from(load.volumes.max(1)) / f64::from(load.moves.max(1))
}

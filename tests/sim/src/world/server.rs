//! What is finite in an API server: its cores, and the seats and queues of its flow control.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::network::CallId;
use crate::scenario::{Capacity, PriorityLevel};
use crate::{Time, secs};

// Processor time, as kube-apiserver 1.34 spent it on one request after another in the lab.
pub const READ_COST: Duration = Duration::from_micros(1400);
pub const WRITE_COST: Duration = Duration::from_micros(3900);
pub const WATCH_COST: Duration = Duration::from_micros(900);
/// To send one change to one watch.
pub const EVENT_COST: Duration = Duration::from_micros(220);
pub const PING_COST: Duration = Duration::from_micros(180);

// Assumed, and not measured.
/// A Node is larger than a Lease, and many watch it.
pub const TAINT_COST: Duration = Duration::from_millis(20);
/// A kubelet whose connection was closed lists and watches anew the Services, its pods, and each of
/// their Secrets and ConfigMaps.
pub const RELIST_COST: Duration = Duration::from_millis(150);

/// Linux's default for `net.core.somaxconn`.
pub const MAX_BACKLOG: u32 = 4096;

#[derive(Clone)]
pub struct Server {
    cores: f64,
    busy_until: Time,
    /// Connections that wait to be accepted while the link stalls.
    pub backlog: u32,
    pub reset_at: Option<Time>,
    pub kubelets: Level,
    pub holdfast: Level,
}

impl Server {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            cores: capacity.cores,
            busy_until: Time::ZERO,
            backlog: 0,
            reset_at: None,
            kubelets: Level::new(capacity.kubelets),
            holdfast: Level::new(capacity.holdfast),
        }
    }

    /// Takes on work, in order of arrival, and returns how long it will be until that is done.
    pub fn work(&mut self, now: Time, cost: Duration) -> Duration {
        let starts = self.busy_until.max(now);
        self.busy_until = starts + cost.div_f64(self.cores);
        self.busy_until.max(starts + cost) - now
    }

    pub fn restart(&mut self, now: Time, capacity: Capacity) {
        *self = Self::new(capacity);
        self.reset_at = Some(now);
    }
}

pub enum Admission {
    Seated,
    Queued,
    Full,
}

#[derive(Clone)]
pub struct Level {
    free_seats: u32,
    longest_queue: usize,
    queue: BTreeSet<CallId>,
    /// How many requests got a 429 in each recent second.
    drops: VecDeque<(u64, u64)>,
    retry_after: u64,
    doubled_at: u64,
}

impl Level {
    fn new(level: PriorityLevel) -> Self {
        Self {
            free_seats: level.seats,
            longest_queue: level.queue,
            queue: BTreeSet::new(),
            drops: VecDeque::new(),
            retry_after: 1,
            doubled_at: 0,
        }
    }

    pub fn admit(&mut self, call: CallId) -> Admission {
        if self.free_seats > 0 {
            self.free_seats -= 1;
            Admission::Seated
        } else if self.queue.len() < self.longest_queue {
            self.queue.insert(call);
            Admission::Queued
        } else {
            Admission::Full
        }
    }

    pub fn leave_queue(&mut self, call: CallId) {
        self.queue.remove(&call);
    }

    /// Returns the call that gets the seat.
    pub fn leave_seat(&mut self) -> Option<CallId> {
        let next = self.queue.pop_first();
        self.free_seats += u32::from(next.is_none());
        next
    }

    /// Counts a 429 and returns its `Retry-After`, which doubles up to 32 s while they go on.
    pub fn reject(&mut self, now: Time) -> Duration {
        let second = now.as_secs();
        if let Some((_, count)) = self.drops.back_mut().filter(|(at, _)| *at == second) {
            *count += 1;
            return secs(self.retry_after);
        }
        let wait = self.retry_after;
        let recent = self.drops.iter().filter(|(at, _)| second - at <= wait);
        let recent: u64 = recent.map(|(_, count)| count).sum();
        if second - self.doubled_at >= wait && recent >= 3 * wait {
            (self.retry_after, self.doubled_at) = ((wait * 2).min(32), second);
        } else if recent < wait {
            self.retry_after = (wait - 1).max(1);
        }
        self.drops.retain(|(at, _)| second - at <= 32);
        self.drops.push_back((second, 1));
        secs(self.retry_after)
    }
}

//! The CSI driver and the cloud's API: where each disk is, and what an operation waits for.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::timers::Timers;
use super::{ABORTED, Attachment, Bucket, CloudConfig, IN_USE, Operation, Queueing, THROTTLED};
use crate::Time;

pub enum Answer {
    /// The disk already is where the call wants it.
    Done,
    /// [`Provider::step`] will tell when it has ended.
    Accepted,
    Refused(&'static str),
}

/// The state of a [`Bucket`].
#[derive(Default)]
struct Tokens {
    full_at: Time,
}

impl Tokens {
    /// Reserves the next token, and returns when it is there.
    fn take(&mut self, bucket: Bucket, now: Time) -> Time {
        self.full_at = self.full_at.max(now) + bucket.refill;
        (self.full_at.saturating_sub(bucket.refill * bucket.size)).max(now)
    }
}

struct Machine<Id> {
    queue: VecDeque<(Attachment<Id>, Operation)>,
    is_busy: bool,
    tokens: Tokens,
}

enum Timer<Id> {
    Ends(Attachment<Id>),
    UpdateStarts(Id),
    UpdateEnds(Id),
}

pub struct Provider<Id> {
    /// For each volume, the machines that have it or are getting it, and the operation under way.
    disks: BTreeMap<Id, BTreeMap<Id, Option<Operation>>>,
    under_way: usize,
    tokens: BTreeMap<Operation, Tokens>,
    machines: BTreeMap<Id, Machine<Id>>,
    timers: Timers<Timer<Id>>,
    rng: fastrand::Rng,
}

impl<Id: Clone + Ord> Provider<Id> {
    pub fn new(seed: u64) -> Self {
        Self {
            disks: BTreeMap::new(),
            under_way: 0,
            tokens: BTreeMap::new(),
            machines: BTreeMap::new(),
            timers: Timers::new(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn adopt(&mut self, Attachment { volume, node }: Attachment<Id>) {
        (self.disks.entry(volume).or_default().entry(node)).or_default();
    }

    pub fn call(
        &mut self,
        now: Time,
        attachment: &Attachment<Id>,
        operation: Operation,
        multi_attach: bool,
        config: &CloudConfig,
    ) -> Answer {
        let machines = self.disks.entry(attachment.volume.clone()).or_default();
        match (machines.get(&attachment.node), operation) {
            // Calls are idempotent: a retry waits for the operation that the first call began.
            (Some(Some(begun)), _) if *begun == operation => return Answer::Accepted,
            (Some(Some(_)), _) => return Answer::Refused(ABORTED),
            (Some(None), Operation::Attach) | (None, Operation::Detach) => return Answer::Done,
            (None, Operation::Attach) if !multi_attach && !machines.is_empty() => {
                return Answer::Refused(IN_USE);
            }
            _ => {}
        }
        let is_unlucky = (config.refuses_one_in).is_some_and(|n| self.rng.u32(..n.max(1)) == 0);
        if is_unlucky || self.under_way >= config.quota {
            return Answer::Refused(THROTTLED);
        }
        machines.insert(attachment.node.clone(), Some(operation));
        self.under_way += 1;
        let starts = match config.queueing {
            Queueing::None => now,
            Queueing::Buckets(bucket) => {
                self.tokens.entry(operation).or_default().take(bucket, now)
            }
            Queueing::Batches { .. } | Queueing::Serial => {
                let queue = &mut self.machine(&attachment.node).queue;
                queue.push_back((attachment.clone(), operation));
                self.plan_update(now, &attachment.node, config);
                return Answer::Accepted;
            }
        };
        let ends = starts + self.uneven(config.takes(operation), config);
        self.timers.set(ends, Timer::Ends(attachment.clone()));
        Answer::Accepted
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.timers.next()
    }

    /// Does the next thing that is due. Returns the attachment whose operation ended, if one did.
    pub fn step(&mut self, now: Time, config: &CloudConfig) -> Option<Attachment<Id>> {
        match self.timers.pop()? {
            Timer::Ends(attachment) => {
                let machines = self.disks.get_mut(&attachment.volume)?;
                if machines.insert(attachment.node.clone(), None) == Some(Some(Operation::Detach)) {
                    machines.remove(&attachment.node);
                }
                self.under_way -= 1;
                return Some(attachment);
            }
            Timer::UpdateStarts(node) => self.start_update(now, node, config),
            Timer::UpdateEnds(node) => {
                self.machine(&node).is_busy = false;
                self.plan_update(now, &node, config);
            }
        }
        None
    }

    fn machine(&mut self, node: &Id) -> &mut Machine<Id> {
        (self.machines.entry(node.clone())).or_insert_with(|| Machine {
            queue: VecDeque::new(),
            is_busy: false,
            tokens: Tokens::default(),
        })
    }

    fn plan_update(&mut self, now: Time, node: &Id, config: &CloudConfig) {
        let machine = self.machine(node);
        if machine.is_busy || machine.queue.is_empty() {
            return;
        }
        machine.is_busy = true;
        let starts = match config.queueing {
            Queueing::Batches { wait, bucket } => machine.tokens.take(bucket, now + wait),
            _ => now,
        };
        self.timers.set(starts, Timer::UpdateStarts(node.clone()));
    }

    fn start_update(&mut self, now: Time, node: Id, config: &CloudConfig) {
        let queue = &mut self.machine(&node).queue;
        let batch: Vec<_> = match config.queueing {
            Queueing::Serial => queue.drain(..1).collect(),
            _ => queue.drain(..).collect(),
        };
        let slowest = batch.iter().map(|(_, it)| config.takes(*it)).max();
        let ends = now + self.uneven(slowest.unwrap_or_default(), config);
        for (attachment, _) in batch {
            self.timers.set(ends, Timer::Ends(attachment));
        }
        self.timers.set(ends, Timer::UpdateEnds(node));
    }

    fn uneven(&mut self, mean: Duration, config: &CloudConfig) -> Duration {
        let factor = 1.0 + config.noise * (2.0 * self.rng.f64() - 1.0);
        mean.mul_f64(factor.max(0.0))
    }
}

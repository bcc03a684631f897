//! The external attacher: a work queue, a pool of workers, a timeout and a back-off.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::provider::{Answer, Provider};
use super::timers::{TimerId, Timers};
use super::{Attachment, CloudConfig, Failure, Operation, Outcome};
use crate::{Time, secs};

/// The attacher doubles its wait after each failure, between these two.
const FIRST_BACKOFF: Duration = secs(1);
const MAX_BACKOFF: Duration = secs(300);

#[derive(Clone, Copy)]
enum Work {
    Idle,
    Queued,
    /// Holds a worker until the cloud answers or the timer is due.
    Calling(Operation, TimerId),
    BackingOff(TimerId),
}

/// What the attacher knows of one VolumeAttachment.
struct Item {
    wanted: Operation,
    multi_attach: bool,
    work: Work,
    failures: u32,
}

impl Item {
    fn attached(multi_attach: bool) -> Self {
        Self {
            wanted: Operation::Attach,
            multi_attach,
            work: Work::Idle,
            failures: 0,
        }
    }
}

enum Timer {
    Created { multi_attach: bool },
    Deleted,
    Timeout,
    Retry,
}

/// One driver's attacher, and its cloud. The same seed and requests give the same outcomes.
pub struct Cloud<Id> {
    /// May be changed during a run. Operations that have started keep their times.
    pub config: CloudConfig,
    provider: Provider<Id>,
    items: BTreeMap<Attachment<Id>, Item>,
    queue: VecDeque<Attachment<Id>>,
    busy_workers: usize,
    timers: Timers<(Attachment<Id>, Timer)>,
    now: Time,
    outcomes: Vec<Outcome<Id>>,
}

impl<Id: Clone + Ord> Cloud<Id> {
    pub fn new(config: CloudConfig, seed: u64) -> Self {
        Self {
            config,
            provider: Provider::new(seed),
            items: BTreeMap::new(),
            queue: VecDeque::new(),
            busy_workers: 0,
            timers: Timers::new(),
            now: Time::ZERO,
            outcomes: Vec::new(),
        }
    }

    /// Takes over a VolumeAttachment that was attached before the run. It costs no call.
    pub fn adopt(&mut self, attachment: Attachment<Id>) {
        self.provider.adopt(attachment.clone());
        (self.items.entry(attachment)).or_insert(Item::attached(false));
    }

    /// A VolumeAttachment was created. With `multi_attach`, other nodes may have the disk too.
    pub fn create(&mut self, now: Time, attachment: Attachment<Id>, multi_attach: bool) {
        let created = Timer::Created { multi_attach };
        self.timers.set(now.max(self.now), (attachment, created));
    }

    /// A VolumeAttachment got its deletion timestamp. An attach call that is open ends first.
    pub fn delete(&mut self, now: Time, attachment: Attachment<Id>) {
        (self.timers).set(now.max(self.now), (attachment, Timer::Deleted));
    }

    /// When [`Self::advance`] next has something to do. Ask again after every other call.
    pub fn next_wake(&self) -> Option<Time> {
        let wakes = [self.provider.next_wake(), self.timers.next()];
        wakes.into_iter().flatten().min()
    }

    /// Runs up to `now`, and returns the calls that ended. Each thing happens at the time when it
    /// was due, so a caller that wakes late does not slow the cloud.
    ///
    /// `fault` sees each call before the cloud does, and may refuse it with a message.
    pub fn advance(
        &mut self,
        now: Time,
        mut fault: impl FnMut(&Attachment<Id>, Operation) -> Option<String>,
    ) -> Vec<Outcome<Id>> {
        while let Some(due) = self.next_wake().filter(|due| *due <= now) {
            self.now = due;
            if self.provider.next_wake() == Some(due) {
                if let Some(attachment) = self.provider.step(due, &self.config) {
                    self.end_call(attachment, Ok(()));
                }
            } else if let Some((attachment, timer)) = self.timers.pop() {
                self.ring(attachment, timer);
            }
            while self.busy_workers < self.config.workers
                && let Some(attachment) = self.queue.pop_front()
            {
                self.call(attachment, &mut fault);
            }
        }
        std::mem::take(&mut self.outcomes)
    }

    fn ring(&mut self, attachment: Attachment<Id>, timer: Timer) {
        if let Timer::Timeout = timer {
            return self.end_call(attachment, Err(Failure::TimedOut));
        }
        let item = (self.items.entry(attachment.clone())).or_insert(Item::attached(false));
        match timer {
            Timer::Created { multi_attach } => {
                (item.wanted, item.multi_attach) = (Operation::Attach, multi_attach);
            }
            Timer::Deleted if item.wanted == Operation::Detach => return,
            Timer::Deleted => item.wanted = Operation::Detach,
            Timer::Timeout | Timer::Retry => {}
        }
        match item.work {
            Work::Queued | Work::Calling(..) => return,
            // A change to the object cuts the back-off short, but does not reset it.
            Work::BackingOff(retry) => self.timers.cancel(retry),
            Work::Idle => {}
        }
        item.work = Work::Queued;
        self.queue.push_back(attachment);
    }

    fn call(
        &mut self,
        attachment: Attachment<Id>,
        fault: &mut impl FnMut(&Attachment<Id>, Operation) -> Option<String>,
    ) {
        let Some(item) = self.items.get_mut(&attachment) else {
            return;
        };
        let (now, operation) = (self.now, item.wanted);
        let timeout = (attachment.clone(), Timer::Timeout);
        let deadline = now.saturating_add(self.config.timeout);
        item.work = Work::Calling(operation, self.timers.set(deadline, timeout));
        self.busy_workers += 1;
        if let Some(message) = fault(&attachment, operation) {
            return self.end_call(attachment, Err(Failure::Refused(message)));
        }
        match (self.provider).call(now, &attachment, operation, item.multi_attach, &self.config) {
            Answer::Accepted => {}
            Answer::Done => self.end_call(attachment, Ok(())),
            Answer::Refused(why) => self.end_call(attachment, Err(Failure::Refused(why.into()))),
        }
    }

    /// Does nothing if no call is open: the cloud may finish after the attacher gave up.
    fn end_call(&mut self, attachment: Attachment<Id>, result: Result<(), Failure>) {
        let Some(item) = self.items.get_mut(&attachment) else {
            return;
        };
        let Work::Calling(operation, timeout) = item.work else {
            return;
        };
        self.timers.cancel(timeout);
        self.busy_workers -= 1;
        let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(item.failures));
        item.failures = if result.is_ok() { 0 } else { item.failures + 1 };
        if item.wanted != operation {
            item.work = Work::Queued;
            self.queue.push_back(attachment.clone());
        } else if result.is_err() {
            let at = self.now + backoff.min(MAX_BACKOFF);
            item.work = Work::BackingOff(self.timers.set(at, (attachment.clone(), Timer::Retry)));
        } else if operation == Operation::Attach {
            item.work = Work::Idle;
        } else {
            self.items.remove(&attachment);
        }
        self.outcomes.push(Outcome {
            at: self.now,
            attachment,
            operation,
            result,
        });
    }
}

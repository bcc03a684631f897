//! The calls in flight, their pace, and the next time to wake.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::call::{Action, Answer, Call, CallId, Notice};
use crate::client::retry_after;
use crate::k8s::ApiError;
use crate::retry::{Backoff, FailureClass, up_to};
use crate::time::Uptime;

/// Each call in flight takes a connection, and 250 pods are evicted "at once".
const MOST_IN_FLIGHT: usize = 8;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);

/// Collects what the parts of the machine want done during one step.
pub struct Agenda {
    pub now: Uptime,
    pub rng: Rng,
    pub actions: Vec<Action>,
    pub wake: Option<Uptime>,
    /// For each kind of call whose latest reply was a failure: that, and when the retry is due.
    troubles: BTreeMap<&'static str, (ApiError, Uptime)>,
    last_id: u64,
    in_flight: BTreeMap<CallId, &'static str>,
    /// The reply that caused this step, until its errand takes it.
    reply: Option<(CallId, &'static str, Result<Answer, ApiError>)>,
    /// While the API servers are in trouble, all ordinary calls back off together.
    quiet_until: Uptime,
    backoff: Backoff,
}

impl Agenda {
    pub fn new(seed: u64) -> Self {
        Self {
            now: Uptime::ZERO,
            rng: Rng::with_seed(seed),
            actions: Vec::new(),
            wake: None,
            troubles: BTreeMap::new(),
            last_id: 0,
            in_flight: BTreeMap::new(),
            reply: None,
            quiet_until: Uptime::ZERO,
            backoff: Backoff::new(FIRST_BACKOFF, LONGEST_BACKOFF),
        }
    }

    pub fn begin_step(&mut self, now: Uptime) {
        self.now = now;
        self.wake = None;
        self.reply = None;
    }

    pub fn deliver(&mut self, id: CallId, result: Result<Answer, ApiError>) {
        self.reply = self
            .in_flight
            .remove(&id)
            .map(|purpose| (id, purpose, result));
    }

    /// Whether `time` has come. If not, the machine wakes then.
    pub fn due(&mut self, time: Uptime) -> bool {
        if time > self.now {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    pub fn notify(&mut self, notice: Notice) {
        self.actions.push(Action::Notice(notice));
    }

    pub fn trouble(&mut self, purpose: &'static str, failure: ApiError, retry_at: Uptime) {
        self.troubles.insert(purpose, (failure, retry_at));
    }

    pub fn trouble_over(&mut self, purpose: &str) {
        self.troubles.remove(purpose);
    }

    /// The failures of calls that are still being retried.
    pub fn troubles(&self) -> impl Iterator<Item = String> {
        let current = self.troubles.iter().filter(|(purpose, (_, retry_at))| {
            self.now < *retry_at + LONGEST_BACKOFF
                || self.in_flight.values().any(|out| out == *purpose)
        });
        current.map(|(purpose, (failure, _))| format!("cannot {purpose}: {failure}"))
    }

    /// `length`, give or take a quarter.
    pub fn about(&mut self, length: Duration) -> Duration {
        length * 3 / 4 + up_to(length / 2, &mut self.rng)
    }

    /// Holds back every ordinary call, since `failure` was the servers' and not the request's.
    pub fn spare_the_servers(&mut self, failure: &ApiError) {
        if self.quiet_until <= self.now {
            self.quiet_until = self.now + self.backoff.next_wait(&mut self.rng);
        }
        let asked = retry_after(failure.retry_after, &mut self.rng);
        self.quiet_until = self.quiet_until.max(self.now + asked);
    }
}

/// One call at a time, with back-off after a failure. Dropping an errand disowns its call.
#[derive(Clone, Debug)]
pub struct Errand {
    call: Option<CallId>,
    /// When the latest call was sent.
    pub sent: Uptime,
    not_before: Uptime,
    backoff: Backoff,
}

impl Default for Errand {
    fn default() -> Self {
        Self::backing_off(FIRST_BACKOFF, LONGEST_BACKOFF)
    }
}

impl Errand {
    pub fn backing_off(first: Duration, longest: Duration) -> Self {
        let backoff = Backoff::new(first, longest);
        Self {
            call: None,
            sent: Uptime::ZERO,
            not_before: Uptime::ZERO,
            backoff,
        }
    }

    pub fn is_out(&self, agenda: &Agenda) -> bool {
        self.call
            .is_some_and(|id| agenda.in_flight.contains_key(&id))
    }

    /// Takes this errand's reply, and leaves the meaning of a failure to the caller.
    pub fn take(&mut self, agenda: &mut Agenda) -> Option<Result<Answer, ApiError>> {
        self.take_with_purpose(agenda).map(|(_, result)| result)
    }

    /// Takes this errand's reply. A failure is shown in the status and delays the next call.
    pub fn reply(&mut self, agenda: &mut Agenda) -> Option<Result<Answer, ApiError>> {
        let (purpose, result) = self.take_with_purpose(agenda)?;
        match &result {
            Ok(_) => {
                self.backoff.reset();
                agenda.trouble_over(purpose);
            }
            Err(failure) if failure.lost_a_race() => self.back_off(agenda, failure),
            Err(failure) => {
                self.back_off(agenda, failure);
                agenda.trouble(purpose, failure.clone(), self.not_before);
                if failure.class() != FailureClass::Permanent {
                    agenda.spare_the_servers(failure);
                }
            }
        }
        Some(result)
    }

    fn take_with_purpose(
        &mut self,
        agenda: &mut Agenda,
    ) -> Option<(&'static str, Result<Answer, ApiError>)> {
        let (_, purpose, result) = agenda.reply.take_if(|(id, ..)| self.call == Some(*id))?;
        self.call = None;
        if result.is_ok() {
            agenda.backoff.reset();
        }
        Some((purpose, result))
    }

    pub fn back_off(&mut self, agenda: &mut Agenda, failure: &ApiError) {
        let wait = self
            .backoff
            .next_wait(&mut agenda.rng)
            .max(retry_after(failure.retry_after, &mut agenda.rng));
        self.rest(agenda, wait);
    }

    pub fn rest(&mut self, agenda: &mut Agenda, length: Duration) {
        self.not_before = agenda.now + length;
        agenda.due(self.not_before);
    }

    /// Whether a call may go that must not queue behind the ordinary ones.
    pub fn is_free(&self, agenda: &mut Agenda) -> bool {
        !self.is_out(agenda) && agenda.due(self.not_before)
    }

    /// Whether an ordinary call may go.
    pub fn is_ready(&self, agenda: &mut Agenda) -> bool {
        self.is_free(agenda)
            && agenda.due(agenda.quiet_until)
            && agenda.in_flight.len() < MOST_IN_FLIGHT
    }

    pub fn send(&mut self, agenda: &mut Agenda, call: Call) {
        agenda.last_id += 1;
        let id = CallId(agenda.last_id);
        agenda.in_flight.insert(id, call.purpose());
        agenda.actions.push(Action::Call(id, call));
        self.call = Some(id);
        self.sent = agenda.now;
    }

    /// Keeps making an ordinary call, and returns its answer in the step that brings it.
    pub fn ask(&mut self, agenda: &mut Agenda, call: impl FnOnce() -> Call) -> Option<Answer> {
        if let Some(Ok(answer)) = self.reply(agenda) {
            return Some(answer);
        }
        if self.is_ready(agenda) {
            self.send(agenda, call());
        }
        None
    }
}

/// Time that passed while something was in view, so that an outage runs no deadline down.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stopwatch {
    pub elapsed: Duration,
    last_look: Option<Uptime>,
}

impl Stopwatch {
    /// Adds the time since the last look, but no more than `longest_gap`.
    pub fn look(&mut self, now: Uptime, longest_gap: Duration) {
        self.elapsed += now.since(self.last_look.unwrap_or(now)).min(longest_gap);
        self.last_look = Some(now);
    }
}

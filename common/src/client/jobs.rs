//! When the agent makes its requests for things other than its Lease.

use std::time::Duration;

use fastrand::Rng;

use super::limiter::Turn;
use super::{ConnectionId, Reopen, retry_after};
use crate::retry::{Backoff, up_to};
use crate::time::Uptime;

/// A watch is reopened after this, plus up to a fifth, which also checks the token.
const WATCH_LIFETIME: Duration = Duration::from_secs(5 * 60);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const NODE_TIMEOUT: Duration = Duration::from_secs(7);
const SURVEY_EVERY: Duration = Duration::from_secs(20 * 60);
/// Below this size an agent retries faster, so an outdated count would overload a growing cluster.
const SMALL_BELOW_NODES: u32 = 200;
const FIRST_RECOUNT_WITHIN: Duration = Duration::from_secs(60);
const QUIET_AFTER_EVENT: Duration = Duration::from_secs(5 * 60);

/// Each is one request. They are listed by priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    /// Gives the Node [`crate::heartbeat::COVERED_TAINT`].
    Taint,
    Untaint,
    /// All rate limits and spreads depend on the count.
    CountNodes,
    WatchNode,
    /// Reads the Node from etcd, while no server's cache keeps up.
    ReadNode,
    /// Watches the `kubernetes` EndpointSlice.
    WatchServers,
    ReadVersion,
    /// Posts one Event for the outages that were covered since the last.
    PostEvent,
    /// Posts the Event for a node that stays covered.
    PostCovered,
}

impl Job {
    pub const ALL: [Self; 9] = [
        Self::Taint,
        Self::Untaint,
        Self::CountNodes,
        Self::WatchNode,
        Self::ReadNode,
        Self::WatchServers,
        Self::ReadVersion,
        Self::PostEvent,
        Self::PostCovered,
    ];

    pub fn is_watch(self) -> bool {
        matches!(self, Self::WatchNode | Self::WatchServers)
    }

    /// The scheduler acts on these, so they are not postponed with the other jobs.
    pub fn is_taint(self) -> bool {
        matches!(self, Self::Taint | Self::Untaint)
    }

    fn is_event(self) -> bool {
        matches!(self, Self::PostEvent | Self::PostCovered)
    }

    /// The rate for the whole fleet, when the job is due on all nodes at once.
    fn fleet_per_second(self) -> u32 {
        match self {
            Self::Taint | Self::Untaint => 200,
            // A drain waits for these.
            Self::WatchNode | Self::ReadNode => 50,
            Self::WatchServers | Self::ReadVersion | Self::CountNodes => 10,
            Self::PostEvent | Self::PostCovered => 10,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Run {
    connection: ConnectionId,
    since: Uptime,
    until: Uptime,
}

#[derive(Clone, Debug)]
struct State {
    run: Option<Run>,
    next: Option<Turn>,
    not_before: Uptime,
    reopen: Reopen,
    retry: Backoff,
}

#[derive(Clone, Debug)]
pub struct Jobs {
    states: [State; Job::ALL.len()],
    recount: Backoff,
}

impl Jobs {
    pub fn new(now: Uptime) -> Self {
        let states = Job::ALL.map(|job| State {
            run: None,
            next: (job.is_watch() || matches!(job, Job::CountNodes | Job::ReadVersion))
                .then_some(Turn::first(now)),
            not_before: Uptime::ZERO,
            reopen: Reopen::new(Duration::from_secs(60)),
            retry: match job {
                Job::Taint => Backoff::new(Duration::from_secs(2), Duration::from_secs(120)),
                // A node that works gets no pods until these succeed.
                Job::Untaint | Job::ReadNode => {
                    Backoff::new(Duration::from_secs(2), Duration::from_secs(10))
                }
                _ => Backoff::new(Duration::from_secs(10), SURVEY_EVERY),
            },
        });
        let recount = Backoff::new(FIRST_RECOUNT_WITHIN, SURVEY_EVERY * 2);
        Self { states, recount }
    }

    /// Schedules the job, unless it is scheduled already.
    pub fn request(&mut self, job: Job, now: Uptime, rng: &mut Rng) {
        let state = &mut self.states[job as usize];
        if state.next.is_none() {
            state.next = Some(Turn::random(now.max(state.not_before), rng));
        }
    }

    pub fn withdraw(&mut self, job: Job) {
        self.states[job as usize].next = None;
    }

    /// Keeps the job scheduled while it is wanted, with a back-off between runs.
    pub fn set_wanted(&mut self, job: Job, is_wanted: bool, turn: impl FnOnce() -> Turn) {
        let state = &mut self.states[job as usize];
        state.next = (is_wanted && state.run.is_none()).then(|| state.next.unwrap_or_else(turn));
    }

    /// Resets the back-off, once the job's effect has been seen.
    pub fn succeeded(&mut self, job: Job) {
        self.states[job as usize].retry.reset();
    }

    /// Schedules a restart of a running watch.
    pub fn restart(&mut self, job: Job, now: Uptime, rng: &mut Rng) {
        if self.states[job as usize].run.is_some() {
            self.states[job as usize].next = Some(Turn::random(now, rng));
        }
    }

    pub fn runs_on(&self, job: Job) -> Option<ConnectionId> {
        self.states[job as usize].run.map(|run| run.connection)
    }

    pub fn due_at(&self, job: Job, nodes: Option<u32>) -> Option<Uptime> {
        let state = &self.states[job as usize];
        let turn = state.next?.at(nodes, job.fleet_per_second());
        Some(turn.max(state.not_before))
    }

    pub fn started(&mut self, job: Job, now: Uptime, connection: ConnectionId, rng: &mut Rng) {
        let state = &mut self.states[job as usize];
        let timeout = match job {
            Job::Taint | Job::Untaint | Job::ReadNode => NODE_TIMEOUT,
            _ => CALL_TIMEOUT,
        };
        state.run = Some(Run {
            connection,
            since: now,
            until: now + timeout,
        });
        state.next = job
            .is_watch()
            .then(|| Turn::first(now + WATCH_LIFETIME + up_to(WATCH_LIFETIME / 5, rng)));
        if job.is_event() {
            state.not_before = now + QUIET_AFTER_EVENT;
        }
    }

    /// When a call runs out of time. A watch does not.
    pub fn expires_at(&self, job: Job) -> Option<Uptime> {
        let run = self.states[job as usize].run.filter(|_| !job.is_watch());
        run.map(|run| run.until)
    }

    /// A failure comes with its `Retry-After`.
    pub fn ended(
        &mut self,
        job: Job,
        now: Uptime,
        result: Result<(), Option<Duration>>,
        rng: &mut Rng,
    ) {
        let state = &mut self.states[job as usize];
        let Some(run) = state.run.take() else {
            return;
        };
        let asked = result.err().flatten();
        state.not_before = state.not_before.max(now + retry_after(asked, rng));
        let wait = match job {
            Job::WatchNode | Job::WatchServers => {
                state.reopen.next_wait(now.since(run.since), asked, rng)
            }
            Job::ReadVersion | Job::CountNodes if result.is_ok() => {
                state.retry.reset();
                SURVEY_EVERY + up_to(SURVEY_EVERY, rng)
            }
            Job::ReadVersion | Job::CountNodes => state.retry.next_wait(rng),
            Job::ReadNode if result.is_ok() => return state.retry.reset(),
            Job::Taint | Job::Untaint | Job::ReadNode => {
                state.not_before = state.not_before.max(now + state.retry.next_wait(rng));
                return;
            }
            Job::PostEvent | Job::PostCovered => return,
        };
        state.next = Some(Turn::first(now + wait));
    }

    /// After a count. A small cluster is counted again soon, and then half as often each time.
    pub fn counted(&mut self, nodes: Option<u32>, now: Uptime, rng: &mut Rng) {
        if nodes.is_some_and(|nodes| nodes < SMALL_BELOW_NODES) {
            let next = Turn::first(now + self.recount.next_wait(rng));
            self.states[Job::CountNodes as usize].next = Some(next);
        }
    }

    /// Returns whether the job ran on that connection. It restarts at a random turn, because a
    /// failed server ends a third of the fleet's watches at once.
    pub fn connection_closed(
        &mut self,
        job: Job,
        connection: ConnectionId,
        now: Uptime,
        rng: &mut Rng,
    ) -> bool {
        let state = &mut self.states[job as usize];
        let was_there = (state.run.take_if(|run| run.connection == connection)).is_some();
        if was_there && !job.is_event() {
            state.next = Some(Turn::random(now, rng));
        }
        was_there
    }
}

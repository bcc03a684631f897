//! The drain's state machine, which ties the parts together.

mod report;

use std::mem;
use std::time::Duration;

use self::report::Publisher;
use super::agenda::Agenda;
use super::call::{Action, Event, Notice, PodChange};
use super::departure::{Clearance, Departure, Evictee};
use super::inventory::Inventory;
use super::job::Job;
use super::journal::{JobRecord, Journal, Scribe};
use super::leases::{LeaseKind, Leases, Wanted};
use super::moves::{Moves, Permit};
use super::node::{CordonChange, NodeView, OwnNode};
use super::queue::{Lineup, Room};
use super::request::Request;
use super::status::{DrainPhase, DrainStatus};
use super::transfer::Scene;
use super::window::Window;
use crate::config::DrainConfig;
use crate::time::Uptime;

/// Time for the scheduler to see the cordon, so that it sends no replacement back.
const CORDON_SETTLES: Duration = Duration::from_millis(300);
/// After another node was throttled; spread by jitter, so that nodes do not resume together.
const PEER_PAUSE: Duration = Duration::from_secs(2);
const WATCHING_PODS: &str = "watch the node's pods";

/// Drains one node. Send it [`Event::Wake`] first. After every [`Drain::handle`], carry out the
/// actions and ask [`Drain::next_wake`] again.
pub struct Drain {
    name: String,
    namespace: String,
    config: DrainConfig,
    agenda: Agenda,
    node: OwnNode,
    /// What the node asks for. `None` until that has been worked out from the latest view.
    asked: Option<Option<Request>>,
    job: Option<Job>,
    /// From the journal, until a request takes it up.
    resumed: Option<JobRecord>,
    inventory: Option<Inventory>,
    moves: Moves,
    window: Window,
    leases: Leases,
    /// Moves that lack nothing but a slot of the cluster's.
    short_of_slots: u32,
    /// Slots of moves that were lost with the store, and when those must have ended.
    forgotten: Option<(u32, Uptime)>,
    /// When to stop following the moves of a request that has ended.
    abandon_at: Option<Uptime>,
    scribe: Scribe,
    publisher: Publisher,
}

impl Drain {
    /// `namespace` is Holdfast's own.
    pub fn new(
        name: &str,
        namespace: &str,
        config: DrainConfig,
        node: NodeView,
        seed: u64,
    ) -> Self {
        let mut own_node = OwnNode::default();
        own_node.observe(node);
        Self {
            name: name.into(),
            namespace: namespace.into(),
            config,
            agenda: Agenda::new(seed),
            node: own_node,
            asked: None,
            job: None,
            resumed: None,
            inventory: None,
            moves: Moves::default(),
            window: Window::default(),
            leases: Leases::default(),
            short_of_slots: 0,
            forgotten: None,
            abandon_at: None,
            scribe: Scribe::default(),
            publisher: Publisher::default(),
        }
    }

    /// Carries on where an earlier run stopped. Call it before the first event.
    pub fn resume(&mut self, journal: Journal, now: Uptime) {
        self.resumed = journal.job;
        self.moves = Moves::resume(journal.moves, now);
        self.window = journal.window;
        self.leases = Leases::resumed();
        self.forgotten = Some((journal.forgotten_slots, now + self.longest_move()));
        self.scribe.in_use = true;
    }

    /// `now` never decreases.
    #[must_use]
    pub fn handle(&mut self, now: Uptime, event: Event) -> Vec<Action> {
        self.agenda.begin_step(now);
        self.take_in(event);
        self.collect_replies();
        self.follow_request();
        self.follow_pods();
        self.advance_moves();
        self.short_of_slots = 0;
        if let Err(reason) = self.advance_job() {
            self.finish(DrainPhase::Failed, reason);
        }
        self.wind_down();
        self.pursue_leases();
        self.keep_journal();
        self.publish();
        mem::take(&mut self.agenda.actions)
    }

    /// `None` while only an event can bring work, as always on an idle node.
    pub fn next_wake(&self) -> Option<Uptime> {
        self.agenda.wake
    }

    fn take_in(&mut self, event: Event) {
        match event {
            Event::Wake => {}
            Event::Reply(id, result) => self.agenda.deliver(id, result),
            Event::Config(config) => {
                self.config = config;
                self.asked = None;
            }
            Event::Node(view) => {
                if self.node.observe(view) {
                    self.asked = None;
                }
            }
            Event::Pods(change) => {
                let Some(inventory) = &mut self.inventory else {
                    return;
                };
                self.agenda.trouble_over(WATCHING_PODS);
                match change {
                    PodChange::Listed(pods) => inventory.replace(pods),
                    PodChange::Changed(pod) => inventory.update(*pod),
                    PodChange::Deleted(uid) => inventory.remove(&uid),
                    PodChange::Interrupted(failure) => {
                        self.agenda.trouble(WATCHING_PODS, failure, self.agenda.now);
                    }
                }
            }
        }
    }

    fn collect_replies(&mut self) {
        let agenda = &mut self.agenda;
        if self.node.collect(agenda) {
            self.asked = None;
        }
        self.scribe.collect(agenda);
        if self.leases.collect(agenda, &self.name) {
            let pause = agenda.about(PEER_PAUSE);
            self.window.pause(agenda.now, pause);
            self.slow_down(1);
        }
        if self.forgotten.is_none() {
            self.count_forgotten_slots();
        }
    }

    /// Slots in this node's name and no journal: their moves may still be running.
    fn count_forgotten_slots(&mut self) {
        let slots = self.leases.inherited_slots(&self.name);
        if slots > 0 && !self.scribe.in_use {
            self.forgotten = Some((slots, self.agenda.now + self.longest_move()));
            self.agenda.notify(Notice::Warning(format!(
                "the journal is lost: {slots} slots stay taken for detachTimeout plus \
                 reattachTimeout, in case their volumes are still moving"
            )));
        }
    }

    fn longest_move(&self) -> Duration {
        self.config.detach_timeout.0 + self.config.reattach_timeout.0
    }

    fn follow_request(&mut self) {
        if self.asked.is_some() || !self.config.enabled {
            return;
        }
        let node = &self.node.view;
        let asked = Request::on(node, &self.config.triggers);
        self.asked = Some(asked.clone());
        let resumed = self.resumed.take();
        if self.job.as_ref().map(|job| &job.request) == asked.as_ref() {
            return;
        }
        let unfinished = self.job.take().filter(Job::is_active);
        self.publisher = Publisher::default();
        if self.scribe.in_use {
            self.scribe.touch();
        }
        let Some(request) = asked else {
            if let Some(Job {
                request: Request { id, .. },
                ..
            }) = unfinished
            {
                self.agenda.notify(Notice::Cancelled { request: id });
            }
            return;
        };
        // A request that replaces a running one, as when the command is run again, continues it.
        let was_running = unfinished.is_some();
        let earlier = unfinished.map(|job| job.record()).or(resumed);
        let earlier = earlier.filter(|earlier| earlier.request == request.id || node.unschedulable);
        let answer = node
            .status
            .as_deref()
            .and_then(DrainStatus::from_annotation);
        let mut job = Job::new(request, earlier.unwrap_or_default(), self.agenda.now);
        job.outcome = answer.filter(|answer| {
            !was_running && answer.request == job.request.id && answer.phase.is_final()
        });
        self.job = Some(job);
    }

    fn active_job(&self) -> Option<&Job> {
        self.job.as_ref().filter(|job| job.is_active())
    }

    fn follow_pods(&mut self) {
        let needed = self.active_job().is_some() || !self.moves.is_empty();
        if needed != self.inventory.is_some() {
            self.inventory = needed.then(Inventory::default);
            self.agenda.actions.push(Action::WatchPods(needed));
        }
        if let Some(inventory) = &mut self.inventory {
            inventory.look_up(&mut self.agenda);
        }
    }

    fn safely_held(&self, kind: LeaseKind) -> u32 {
        let scene = Scene {
            node: &self.name,
            config: &self.config,
        };
        self.leases.safely_held(kind, scene, self.agenda.now)
    }

    fn forgotten_slots(&self) -> u32 {
        self.forgotten
            .filter(|(_, until)| self.agenda.now < *until)
            .map_or(0, |(slots, _)| slots)
    }

    fn slots_held(&self) -> u32 {
        self.moves.slots_held() + self.forgotten_slots()
    }

    /// Evictions need a request, a turn and a cordon.
    fn clearance(&self) -> Clearance {
        let options = self
            .job
            .as_ref()
            .filter(|job| job.cordoned_at.is_some())
            .and_then(Job::options);
        let has_turn = self.safely_held(LeaseKind::Turn) > 0;
        match options {
            Some(options) if has_turn && self.config.enabled && self.node.view.unschedulable => {
                Clearance::Go {
                    grace_period: options.grace_period,
                }
            }
            _ => Clearance::Withdraw,
        }
    }

    fn advance_moves(&mut self) {
        let permit = Permit {
            clearance: self.clearance(),
            saved_revision: self.scribe.saved,
            cluster_slots: self
                .safely_held(LeaseKind::Slot)
                .saturating_sub(self.forgotten_slots()),
        };
        let in_flight = self.moves.slots_held() - self.moves.stuck();
        let Some(inventory) = &mut self.inventory else {
            return;
        };
        let scene = Scene {
            node: &self.name,
            config: &self.config,
        };
        let progress = self
            .moves
            .advance(&mut self.agenda, scene, inventory, permit);

        if let Some(hint) = progress.pushback.hint {
            self.window.pause(self.agenda.now, hint);
            self.scribe.touch();
        }
        if progress.pushback.refusals > 0 {
            self.leases.signal_throttling(&mut self.agenda);
            self.slow_down(progress.pushback.refusals);
        } else if progress.clean_moves > 0 && !self.moves.is_throttled() {
            let limit = self.config.parallel_eviction_limit.get();
            (0..progress.clean_moves).for_each(|_| self.window.succeeded(in_flight, limit));
        }
        if progress.slots_freed > 0 || !progress.withdrawn.is_empty() {
            self.scribe.touch();
        }
        if let Some(job) = &mut self.job {
            job.moved += progress.pods_moved;
            for (pod, refusal) in progress.withdrawn {
                if let Some(refusal) = refusal {
                    job.queue.refused(&mut self.agenda, pod, refusal);
                }
            }
        }
    }

    fn slow_down(&mut self, refusals: u32) {
        let limit = self.config.parallel_eviction_limit.get();
        let before = self.window.size(limit);
        (0..refusals).for_each(|_| self.window.throttled(limit));
        if self.window.size(limit) < before {
            self.agenda.notify(Notice::Throttled {
                slots: self.window.size(limit),
            });
            if self.scribe.in_use {
                self.scribe.touch();
            }
        }
    }

    /// The error is why the drain fails.
    fn advance_job(&mut self) -> Result<(), String> {
        let now = self.agenda.now;
        let has_turn = self.safely_held(LeaseKind::Turn) > 0;
        let Some(job) = &mut self.job else {
            return Ok(());
        };
        let was_cordoned = match job.phase() {
            DrainPhase::Failed => return Ok(()),
            DrainPhase::Done => true,
            _ => job.cordoned_at.is_some(),
        };
        if was_cordoned && !self.node.view.unschedulable {
            return Err("somebody uncordoned the node".into());
        }
        let (true, Some(inventory)) = (job.is_active(), &self.inventory) else {
            return Ok(());
        };
        job.request.options.as_ref().map_err(String::clone)?;
        if !self.config.enabled {
            return Err("drain.enabled was set to false".into());
        }
        let planned = job.replan(&mut self.agenda, inventory, &self.namespace);
        if let Some(objection) = job.objection(inventory) {
            return Err(objection);
        }
        if has_turn && job.started.is_none() {
            job.started = Some(now);
            self.agenda.notify(Notice::Started {
                request: job.request.id.clone(),
            });
            self.scribe.touch();
        }
        if has_turn && job.cordoned_at.is_none() && self.node.view.unschedulable {
            job.cordoned_at = Some(now);
            self.scribe.touch();
        }
        if let (Some(started), Some(timeout)) = (job.started, job.timeout(&self.config))
            && self.agenda.due(started + timeout.0)
        {
            return Err(format!("timed out after {timeout}: {}", self.blockers()));
        }
        if planned
            && job
                .cordoned_at
                .is_some_and(|at| self.agenda.due(at + CORDON_SETTLES))
        {
            if job.plan.groups.is_empty() && self.moves.is_empty() {
                self.verify();
            } else {
                job.check = None;
                self.start_moves();
            }
        }
        Ok(())
    }

    fn start_moves(&mut self) {
        if self.clearance() == Clearance::Withdraw {
            return;
        }
        let limit = self.config.parallel_eviction_limit.get();
        let held = self.slots_held();
        // A stuck move counts against the limit, but must not hold a narrow window shut for good.
        let allowed = limit.min(self.window.size(limit) + self.moves.stuck());
        let paused = !self.agenda.due(self.window.paused_until);
        if let Some((1.., until)) = self.forgotten {
            self.agenda.due(until);
        }
        let room = Room {
            on_node: if paused {
                0
            } else {
                allowed.saturating_sub(held)
            },
            in_cluster: self.safely_held(LeaseKind::Slot).saturating_sub(held),
        };
        let (Some(job), Some(inventory)) = (&mut self.job, &self.inventory) else {
            return;
        };
        let lineup = Lineup {
            plan: &job.plan,
            inventory,
            moves: &self.moves,
        };
        let admitted = job.queue.admit(&mut self.agenda, lineup, room);
        self.short_of_slots = admitted.short_of_slots;
        let departure = |pod| Departure::new(Evictee::new(pod, inventory));
        let groups = admitted.groups.into_iter();
        let groups: Vec<_> = groups
            .map(|(wave, pods)| (wave, pods.into_iter().map(departure).collect()))
            .collect();
        for (wave, departures) in groups {
            self.moves.start(wave, departures, self.scribe.touch());
        }
    }

    fn verify(&mut self) {
        let (Some(job), Some(inventory)) = (&mut self.job, &mut self.inventory) else {
            return;
        };
        let scene = Scene {
            node: &self.name,
            config: &self.config,
        };
        if job
            .check
            .get_or_insert_default()
            .advance(&mut self.agenda, scene, inventory)
        {
            let summary = self.summary();
            self.finish(DrainPhase::Done, summary);
        }
    }

    fn finish(&mut self, phase: DrainPhase, message: String) {
        self.note_warnings();
        let status = self.status().unwrap_or_default();
        let Some(job) = &mut self.job else { return };
        let failed = phase == DrainPhase::Failed;
        let notice = if failed { Notice::Failed } else { Notice::Done };
        self.agenda.notify(notice(message.clone()));
        job.outcome = Some(DrainStatus {
            phase,
            message,
            blocked: false,
            ..status
        });
        job.check = None;
        self.short_of_slots = 0;
    }

    /// Moves of an ended request keep their slots, but not for ever.
    fn wind_down(&mut self) {
        if self.active_job().is_some() {
            self.abandon_at = None;
            return;
        }
        self.forgotten = None;
        if !self.moves.is_empty() {
            let abandon_at = self
                .abandon_at
                .unwrap_or(self.agenda.now + self.longest_move());
            self.abandon_at = Some(abandon_at);
            if !self.agenda.due(abandon_at) {
                return;
            }
            self.moves = Moves::default();
        }
        self.abandon_at = None;
        self.window = Window::default();
        self.follow_pods();
    }

    fn pursue_leases(&mut self) {
        // No turn is taken for a drain that may yet be refused, nor given up when a run resumes.
        let job = self
            .active_job()
            .filter(|job| job.was_planned() || job.cordoned_at.is_some());
        let wanted = Wanted {
            turns: u32::from(job.is_some() || !self.moves.is_empty()),
            slots: self.slots_held() + self.short_of_slots,
        };
        let scene = Scene {
            node: &self.name,
            config: &self.config,
        };
        self.leases.pursue(&mut self.agenda, scene, wanted);
    }

    fn keep_journal(&mut self) {
        let job = self.job.as_ref().filter(|job| job.is_active());
        let needed =
            job.is_some() || !self.moves.is_empty() || !self.leases.holds_nothing(&self.name);
        if !needed && self.scribe.in_use && !self.scribe.is_behind() {
            self.scribe.touch();
        }
        let forgotten_slots = self.forgotten_slots();
        self.scribe.write(&mut self.agenda, || {
            needed.then(|| Journal {
                job: job.map(Job::record),
                moves: self.moves.records(),
                window: self.window.clone(),
                forgotten_slots,
            })
        });
    }

    fn wanted_cordon(&self) -> Option<CordonChange> {
        match &self.job {
            None => Some(CordonChange::Lift),
            Some(job) => {
                let its_time =
                    job.is_active() && job.started.is_some() && job.cordoned_at.is_none();
                its_time.then_some(CordonChange::Set)
            }
        }
    }
}

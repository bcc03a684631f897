//! The drain's state machine, which ties the parts together.

mod lifecycle;
mod report;
mod slots;

use std::mem;

use self::report::Publisher;
use super::agenda::Agenda;
use super::call::{Action, Event, PodChange};
use super::inventory::Inventory;
use super::job::Job;
use super::journal::{JobRecord, Journal, Scribe};
use super::leases::Leases;
use super::moves::Moves;
use super::node::{NodeView, OwnNode};
use super::request::Request;
use super::status::DrainPhase;
use super::window::Window;
use crate::config::DrainConfig;
use crate::time::Uptime;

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
    /// Slots of moves that were lost with the store, and when those must have ended. `None` until
    /// the journal or the first list of Leases has told.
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
        self.collect_leases();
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
}

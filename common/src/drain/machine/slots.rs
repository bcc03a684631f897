//! Keeps the moves within the limits of the node, the cluster and the cloud.

use std::time::Duration;

use super::Drain;
use crate::drain::call::Notice;
use crate::drain::departure::{Clearance, Departure, Evictee};
use crate::drain::job::Job;
use crate::drain::leases::{LeaseKind, Wanted};
use crate::drain::moves::{Moves, Permit};
use crate::drain::queue::{Lineup, Room};
use crate::drain::transfer::Scene;
use crate::drain::window::Window;

/// After another node was throttled; spread by jitter, so that nodes do not resume together.
const PEER_PAUSE: Duration = Duration::from_secs(2);

impl Drain {
    pub(super) fn collect_leases(&mut self) {
        let agenda = &mut self.agenda;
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
        let Some(slots) = self.leases.slots_found(&self.name) else {
            return;
        };
        self.forgotten = Some((slots, self.agenda.now + self.longest_move()));
        if slots > 0 {
            self.scribe.touch();
            self.agenda.notify(Notice::Warning(format!(
                "the journal is lost: {slots} slots stay taken for detachTimeout plus \
                 reattachTimeout, in case their volumes are still moving"
            )));
        }
    }

    pub(super) fn longest_move(&self) -> Duration {
        self.config.detach_timeout.0 + self.config.reattach_timeout.0
    }

    pub(super) fn safely_held(&self, kind: LeaseKind) -> u32 {
        let scene = Scene {
            node: &self.name,
            config: &self.config,
        };
        self.leases.ledger.safely_held(kind, scene, self.agenda.now)
    }

    pub(super) fn forgotten_slots(&self) -> u32 {
        self.forgotten
            .filter(|(_, until)| self.agenda.now < *until)
            .map_or(0, |(slots, _)| slots)
    }

    pub(super) fn slots_held(&self) -> u32 {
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

    pub(super) fn advance_moves(&mut self) {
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

    pub(super) fn start_moves(&mut self) {
        if self.clearance() == Clearance::Withdraw {
            return;
        }
        let limit = self.config.parallel_eviction_limit.get();
        let held = self.slots_held();
        // A stuck move counts against the limit, but must not hold a narrow window shut for good.
        let allowed = limit.min(self.window.size(limit) + self.moves.stuck());
        let paused = !self.agenda.due(self.window.paused_until);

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

    /// Moves of an ended request keep their slots, but not for ever.
    pub(super) fn wind_down(&mut self) {
        if self.active_job().is_some() {
            self.abandon_at = None;
            return;
        }
        self.short_of_slots = 0;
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

    pub(super) fn pursue_leases(&mut self) {
        if let Some((1.., until)) = self.forgotten {
            self.agenda.due(until);
        }
        // No turn is taken for a drain that may yet be refused, nor given up when a run resumes.
        let job = self
            .active_job()
            .filter(|job| job.was_planned() || job.cordoned_at.is_some());
        let wanted = Wanted {
            turns: u32::from(job.is_some() || !self.moves.is_empty() || self.forgotten_slots() > 0),
            slots: self.slots_held() + self.short_of_slots,
        };
        let scene = Scene {
            node: &self.name,
            config: &self.config,
        };
        self.leases.pursue(&mut self.agenda, scene, wanted);
    }
}

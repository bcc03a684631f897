//! The pods that are on their way, from the decision to evict until their volumes have arrived.
//!
//! Moves outlive the request that started them: the cloud is still busy with them after a cancel.

use serde::{Deserialize, Serialize};

use super::agenda::Agenda;
use super::call::Notice;
use super::departure::{Clearance, Departure, Evictee, Refusal, Step};
use super::inventory::Inventory;
use super::plan::Wave;
use super::pod::Uid;
use super::status::PodStatus;
use super::transfer::{Pushback, Scene, Transfer};
use crate::time::Uptime;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MoveRecord {
    wave: Wave,
    pods: Vec<Evictee>,
}

/// Pods that go together, and their volumes.
pub struct Move {
    pub wave: Wave,
    /// The journal's revision that first holds this move.
    revision: u64,
    departures: Vec<Departure>,
    /// `None` until all pods have stopped.
    transfers: Option<Vec<Transfer>>,
}

/// What limits evictions during one step.
#[derive(Clone, Copy)]
pub struct Permit {
    /// `Withdraw` while the node has no turn, cordon or request.
    pub clearance: Clearance,
    pub saved_revision: u64,
    pub cluster_slots: u32,
}

/// What came of one step.
#[derive(Default)]
pub struct Progress {
    pub pushback: Pushback,
    pub withdrawn: Vec<(Uid, Option<Refusal>)>,
    pub pods_moved: u32,
    pub slots_freed: u32,
    pub clean_moves: u32,
}

impl Move {
    pub fn takes_slot(&self) -> bool {
        self.departures
            .iter()
            .any(|departure| !departure.pod.volumes.is_empty())
    }

    fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.transfers.iter().flatten()
    }

    fn is_stuck(&self) -> bool {
        self.transfers().any(Transfer::is_stuck)
    }

    /// Whether a pod of it has left or is leaving, so that it is too late to take it back.
    fn is_under_way(&self) -> bool {
        self.departures
            .iter()
            .any(|departure| !departure.is_undecided())
    }

    fn advance(
        &mut self,
        agenda: &mut Agenda,
        scene: Scene<'_>,
        inventory: &mut Inventory,
        may: Clearance,
        progress: &mut Progress,
    ) {
        self.departures.retain_mut(|departure| {
            departure.advance(agenda, inventory, may);
            let Step::Withdrawn(refusal) = &mut departure.step else {
                return true;
            };
            progress
                .withdrawn
                .push((departure.pod.uid.clone(), refusal.take()));
            false
        });
        if self
            .departures
            .iter()
            .any(|departure| departure.step != Step::Gone)
        {
            return;
        }
        let transfers = self.transfers.get_or_insert_with(|| {
            let pods = self.departures.iter().map(|departure| &departure.pod);
            let mut uses: Vec<_> = pods
                .flat_map(|pod| pod.volumes.iter().map(move |used| (pod, used)))
                .collect();
            // A shared volume is awaited once, through a pod that has a successor if there is one.
            uses.sort_by_key(|(pod, (_, volume))| (volume.identity(), pod.successor.is_none()));
            uses.dedup_by_key(|(_, (_, volume))| volume.identity());
            uses.into_iter()
                .map(|(pod, (mount, volume))| Transfer::new(pod, mount, volume, scene.node))
                .collect()
        });
        for transfer in transfers {
            transfer.advance(agenda, scene, inventory, &mut progress.pushback);
        }
    }

    fn is_over(&self) -> bool {
        self.transfers.is_some() && self.transfers().all(Transfer::is_over)
    }

    fn statuses(&self) -> impl Iterator<Item = PodStatus> {
        let open = self.transfers().filter(|transfer| !transfer.is_over());
        let worst = open.min_by_key(|transfer| (!transfer.is_stuck(), !transfer.is_throttled()));
        let transfer = worst.map(Transfer::status);
        self.departures.iter().map(move |departure| {
            let own = departure.status();
            let status = match transfer.clone() {
                Some(transfer) => PodStatus {
                    pod: own.pod,
                    ..transfer
                },
                None => own,
            };
            PodStatus {
                holds_slot: self.takes_slot(),
                ..status
            }
        })
    }
}

#[derive(Default)]
pub struct Moves(Vec<Move>);

impl Moves {
    pub fn resume(records: Vec<MoveRecord>, now: Uptime) -> Self {
        let mut moves = Self::default();
        for MoveRecord { wave, pods } in records {
            let departures = pods.into_iter().map(|pod| Departure::resumed(pod, now));
            moves.start(wave, departures.collect(), 0);
        }
        moves
    }

    pub fn records(&self) -> Vec<MoveRecord> {
        let record = |one: &Move| MoveRecord {
            wave: one.wave,
            pods: one
                .departures
                .iter()
                .map(|departure| departure.pod.clone())
                .collect(),
        };
        self.0.iter().map(record).collect()
    }

    pub fn start(&mut self, wave: Wave, departures: Vec<Departure>, revision: u64) {
        self.0.push(Move {
            wave,
            revision,
            departures,
            transfers: None,
        });
    }

    pub fn advance(
        &mut self,
        agenda: &mut Agenda,
        scene: Scene<'_>,
        inventory: &mut Inventory,
        permit: Permit,
    ) -> Progress {
        let mut progress = Progress::default();
        let mut slots_taken = self.count(|one| one.takes_slot() && one.is_under_way());
        self.0.retain_mut(|one| {
            let needs_slot = one.takes_slot() && !one.is_under_way();
            slots_taken += u32::from(needs_slot);
            let may = if needs_slot && slots_taken > permit.cluster_slots {
                Clearance::Withdraw
            } else if one.revision > permit.saved_revision {
                Clearance::Wait
            } else {
                permit.clearance
            };
            one.advance(agenda, scene, inventory, may, &mut progress);
            if one.is_over() {
                progress.pods_moved += one.departures.len() as u32;
                if one.takes_slot() {
                    agenda.notify(Notice::Moved);
                    progress.slots_freed += 1;
                    progress.clean_moves += u32::from(one.transfers().all(|t| t.clean));
                }
            }
            !one.is_over()
        });
        progress
    }

    fn count(&self, test: impl Fn(&Move) -> bool) -> u32 {
        self.0.iter().filter(|one| test(one)).count() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn slots_held(&self) -> u32 {
        self.count(Move::takes_slot)
    }

    pub fn stuck(&self) -> u32 {
        self.count(Move::is_stuck)
    }

    pub fn is_throttled(&self) -> bool {
        self.0
            .iter()
            .flat_map(Move::transfers)
            .any(Transfer::is_throttled)
    }

    pub fn earliest_wave(&self) -> Option<Wave> {
        self.0.iter().map(|one| one.wave).min()
    }

    pub fn pods(&self) -> impl Iterator<Item = &Uid> {
        self.0
            .iter()
            .flat_map(|one| &one.departures)
            .map(|departure| &departure.pod.uid)
    }

    /// The namespace of each eviction whose effect on budgets is open, and if its pod has company.
    pub fn open_evictions(&self) -> impl Iterator<Item = (&str, bool)> {
        self.0.iter().flat_map(|one| {
            let open = one
                .departures
                .iter()
                .filter(|departure| departure.is_undecided());
            open.map(|open| (open.pod.name.namespace.as_str(), one.departures.len() > 1))
        })
    }

    pub fn statuses(&self) -> impl Iterator<Item = PodStatus> {
        self.0.iter().flat_map(Move::statuses)
    }
}

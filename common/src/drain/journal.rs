//! What a restarted agent needs to carry on, and the rule that it is written first.

use serde::{Deserialize, Serialize};

use super::agenda::{Agenda, Errand};
use super::call::{Call, Notice};
use super::moves::MoveRecord;
use super::originals::Originals;
use super::window::Window;
use crate::time::Uptime;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    /// `None` after a cancel, while its last moves end.
    pub(super) job: Option<JobRecord>,
    pub(super) moves: Vec<MoveRecord>,
    pub(super) window: Window,
    pub(super) forgotten_slots: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub request: String,
    /// When the node got its turn.
    pub started: Option<Uptime>,
    pub cordoned: bool,
    pub moved: u32,
    pub originals: Originals,
}

impl Journal {
    /// Drops the times, which mean nothing on another boot's clock.
    pub fn after_reboot(mut self) -> Self {
        self.window.paused_until = Uptime::ZERO;
        if let Some(job) = &mut self.job {
            job.started = None;
        }
        self
    }
}

/// Saves the journal, one write at a time. Changes made meanwhile share the next write.
#[derive(Default)]
pub struct Scribe {
    revision: u64,
    saving: u64,
    pub saved: u64,
    /// Whether the store has a journal, or is about to.
    pub in_use: bool,
    warned: bool,
    errand: Errand,
}

impl Scribe {
    /// Notes a change, and returns the revision that will hold it.
    pub fn touch(&mut self) -> u64 {
        self.revision += 1;
        self.revision
    }

    pub fn is_behind(&self) -> bool {
        self.saved < self.revision
    }

    pub fn collect(&mut self, agenda: &mut Agenda) {
        let Some(result) = self.errand.take(agenda) else {
            return;
        };
        // A node with a broken disk is one that needs draining. `Done` rests on the final check,
        // and evictions on their UIDs, so only the limits suffer if the agent then restarts.
        self.saved = self.saving;
        if let (Err(failure), false) = (&result, self.warned) {
            agenda.notify(Notice::Warning(format!(
                "going on without a journal: {failure}"
            )));
        }
        self.warned = result.is_err();
    }

    pub fn write(&mut self, agenda: &mut Agenda, journal: impl FnOnce() -> Option<Journal>) {
        if self.is_behind() && self.errand.is_free(agenda) {
            let journal = journal();
            self.in_use = journal.is_some();
            self.saving = self.revision;
            self.errand.send(agenda, Call::Save(journal.map(Box::new)));
        }
    }
}

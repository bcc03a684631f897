//! Saves the journal, one write at a time. Changes made meanwhile share the next write.

use crate::drain::calls::{Context, RetryingCall};
use crate::drain::journal::Journal;
use crate::drain::protocol::Call;

/// What one write holds.
#[derive(Clone, Copy, Default)]
pub struct Saved {
    pub revision: u64,
    /// The count of pods that have moved.
    pub moved: u32,
}

#[derive(Default)]
pub struct JournalWriter {
    revision: u64,
    saving: Saved,
    pub saved: Saved,
    /// Whether the store has a journal, or is about to.
    pub in_use: bool,
    has_warned: bool,
    save: RetryingCall,
}

impl JournalWriter {
    pub fn resumed(moved: u32) -> Self {
        Self {
            saved: Saved { revision: 0, moved },
            in_use: true,
            ..Self::default()
        }
    }

    /// Notes a change, and returns the revision that will hold it.
    pub fn touch(&mut self) -> u64 {
        self.revision += 1;
        self.revision
    }

    pub fn handle_reply(&mut self, context: &mut Context) {
        let Some(result) = self.save.take_reply(context) else {
            return;
        };
        // A node with a broken disk is one that needs draining. `Done` rests on the final check,
        // and evictions on their UIDs, so only the limits suffer if the agent then restarts.
        self.saved = self.saving;
        if let (Err(error), false) = (&result, self.has_warned) {
            context.warn(format!("going on without a journal: {error}"));
        }
        self.has_warned = result.is_err();
    }

    /// Saves the journal if it has changed, and removes it once it is not `needed`.
    pub fn write(
        &mut self,
        context: &mut Context,
        needed: bool,
        journal: impl FnOnce() -> Journal,
    ) {
        let is_due = if needed {
            self.saved.revision < self.revision
        } else {
            self.in_use
        };
        if is_due && self.save.wait_until_idle(context) {
            let journal = needed.then(journal);
            let run = journal.as_ref().and_then(|journal| journal.run.as_ref());
            self.saving = Saved {
                revision: self.revision,
                moved: run.map_or(0, |run| run.moved),
            };
            self.in_use = needed;
            (self.save).try_send_urgent(context, || Call::Save(journal.map(Box::new)));
        }
    }
}

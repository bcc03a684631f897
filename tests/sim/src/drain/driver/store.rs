//! An agent's store, and the clock whose times are in it.

use std::time::Duration;

use holdfast_common::drain::Journal;
use holdfast_common::time::Uptime;

/// A node's uptime at the start of a run. After a reboot, its clock is far behind its journal's.
const FIRST_UPTIME: Duration = Duration::from_secs(30 * 86_400);

/// One boot of a node.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Boot {
    /// On the simulator's clock. `None` if it was before the run.
    pub at: Option<Uptime>,
}

impl Boot {
    pub fn node_time(self, time: Uptime) -> Uptime {
        self.at
            .map_or(time + FIRST_UPTIME, |at| Uptime::ZERO + time.since(at))
    }

    pub fn simulator_time(self, time: Uptime) -> Uptime {
        self.at
            .map_or(time - FIRST_UPTIME, |at| at + time.since(Uptime::ZERO))
    }
}

pub struct Saved {
    /// `None` removes the journal.
    pub journal: Option<Journal>,
    pub boot: Boot,
    pub at: Uptime,
}

/// Every save so far. The last one counts.
#[derive(Default)]
pub struct JournalStore {
    pub saves: Vec<Saved>,
    /// The latest save failed.
    pub is_stale: bool,
}

impl JournalStore {
    /// The journal, through JSON as in the agent, and whether it is from an earlier boot.
    pub fn load(&self, boot: Boot) -> Option<(Journal, bool)> {
        let saved = self.saves.last()?;
        let text = serde_json::to_string(saved.journal.as_ref()?).expect("a journal is plain data");
        let journal = serde_json::from_str(&text).expect("a journal reads back");
        Some((journal, saved.boot != boot))
    }

    /// Undoes the later half of the saves. Returns when the first of those was made.
    pub fn roll_back(&mut self) -> Option<Uptime> {
        let kept = self.saves.len().div_ceil(2);
        self.saves.drain(kept..).next().map(|saved| saved.at)
    }
}

//! Inside the promise, the Lease is renewed within each grace period and the node stays Ready.

use std::time::Duration;

use super::period::Period;
use super::{Invariant, Violation};
use crate::journal::{Entry, gaps};
use crate::{Journal, Scenario, Time, secs};

/// How close a run came to breaking the promise.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stakes {
    /// Inside the promise, the kubelet by itself was silent for longer than the grace period.
    pub saved: bool,
    /// Inside the promise, the least that an outage left of the grace period.
    pub margin: Option<Duration>,
}

pub fn is_kept(scenario: &Scenario, journal: &Journal) -> Result<(), Violation> {
    // Whether the controller catches a silence just over the grace period is luck, so each counts.
    for (from, until) in silences(scenario, journal) {
        if until - from > scenario.grace && Period::promised(scenario, journal, from).is_some() {
            let what = format!("the Lease was not renewed for {:?}", until - from);
            return Invariant::NoFalseNotReady.broken(from + scenario.grace, what);
        }
    }
    for &(at, entry) in &journal.entries {
        if let Entry::NotReady { counted } = entry
            && let Some(period) = Period::promised(scenario, journal, journal.writes[counted].at)
            && !period.may_hide_a_renewal(at)
        {
            return Invariant::NoFalseNotReady.broken(at, "the node went NotReady");
        }
    }
    Ok(())
}

pub fn stakes(scenario: &Scenario, journal: &Journal) -> Stakes {
    let is_promised = |from| Period::promised(scenario, journal, from).is_some();
    let by_kubelet = journal.kubelet_writes().map(|write| write.at);
    let saved = gaps(by_kubelet, scenario.length)
        .any(|(from, until)| until - from > scenario.grace && is_promised(from));
    let margin = silences(scenario, journal)
        .filter(|(from, until)| *until - *from > secs(20) && is_promised(*from))
        .map(|(from, until)| scenario.grace.saturating_sub(until - from))
        .min();
    Stakes { saved, margin }
}

fn silences(scenario: &Scenario, journal: &Journal) -> impl Iterator<Item = (Time, Time)> {
    gaps(journal.renewals().map(|(_, it)| it.at), scenario.length)
}

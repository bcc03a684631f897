//! A node whose kubelet is dead, or cannot write, is not hidden past its bound.

use std::time::Duration;

use holdfast_common::status::Writer;

use super::{Invariant, Violation};
use crate::journal::{Entry, Kind};
use crate::{Journal, Scenario, Time, millis};

/// How long after a kubelet's death its last health check may still be acted on.
const CHECK_VALID_FOR: Duration = millis(550);
/// The controller counts whole passes, and needs one more to see the last renewal.
const CONTROLLER_PASS: Duration = millis(5010);

pub fn dead_kubelets_are_found(scenario: &Scenario, journal: &Journal) -> Result<(), Violation> {
    let faults = scenario.faults.iter();
    for death in faults.filter(|it| it.trouble.stops_the_kubelet()) {
        let known_dead = death.from + CHECK_VALID_FOR..death.until;
        if let Some(at) = renewals_sent(journal).find(|at| known_dead.contains(at)) {
            let what = format!(
                "a renewal was sent for a kubelet dead since {:?}",
                death.from
            );
            return Invariant::NoDeadNodeHidden.broken(at, what);
        }
        // A stalled server may commit a write long after it was sent, the kubelet's as well.
        let from_before = journal
            .writes
            .iter()
            .filter(|it| it.sent_at < known_dead.start);
        let last_sign = from_before
            .map(|write| write.at)
            .fold(death.from, Time::max);
        let passes = scenario.grace.as_secs().div_ceil(5) as u32 + 1;
        let bound = last_sign + CONTROLLER_PASS * passes;
        if bound < death.until && is_ready(journal, bound) {
            return Invariant::NoDeadNodeHidden.broken(bound, "the node is still Ready");
        }
    }
    Ok(())
}

pub fn ends(scenario: &Scenario, journal: &Journal) -> Result<(), Violation> {
    let Some(config) = &scenario.agent else {
        return Ok(());
    };
    for at in renewals_sent(journal) {
        let mut writes = journal.writes.iter().enumerate();
        let (index, last) = writes
            .rfind(|(_, write)| write.writer == Writer::Kubelet && write.at <= at)
            .expect("the kubelet made the Lease");
        if at <= last.at + config.max_cover.0 {
            continue;
        }
        // After a clock step, a write that the agent did not see land can be dated only by when
        // it was found. The first renewal that it sees on the Lease fixes that date for good.
        let has_seen_one = journal.entries.iter().any(|&(seen_at, entry)| {
            seen_at <= at && matches!(entry, Entry::AgentSaw { write } if write > index)
        });
        let first_renewal = journal.writes.get(index + 1).filter(|_| has_seen_one);
        let first_renewal = first_renewal.map_or(at, |it| it.sent_at);
        let clock_stepped = scenario.clock_steps_in(last.sent_at..first_renewal);
        if !clock_stepped || at > first_renewal + config.max_cover.0 {
            let what = format!("a renewal was sent {:?} after the kubelet's", at - last.at);
            return Invariant::CoverEnds.broken(at, what);
        }
    }
    Ok(())
}

fn renewals_sent(journal: &Journal) -> impl Iterator<Item = Time> {
    let requests = journal.agent_requests();
    requests.filter_map(|(at, kind)| (kind == Kind::Renew).then_some(at))
}

fn is_ready(journal: &Journal, when: Time) -> bool {
    let earlier = journal.entries.iter().take_while(|(at, _)| *at <= when);
    earlier.fold(true, |is_ready, (_, entry)| match entry {
        Entry::NotReady { .. } => false,
        Entry::Ready => true,
        _ => is_ready,
    })
}

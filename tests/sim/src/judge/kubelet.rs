//! A kubelet that works is left alone, and its node is not kept from getting pods.

use std::time::Duration;

use holdfast_common::status::Writer;

use super::limits::ASSUMED_NODES;
use super::{Invariant, Violation};
use crate::journal::{Entry, Reply, Write};
use crate::scenario::Trouble;
use crate::{Journal, Scenario, Time, secs};

/// From a renewal's landing to the closing that it allows.
const RENEWAL_VALID_FOR: Duration = secs(2);
const MAX_TRIES: usize = 6;
/// Once the kubelet writes and all faults have ended, and a turn to watch the Node on top.
const TAINT_GOES_WITHIN: Duration = secs(20);
/// A new agent learns of the taint from its watch on the Node, which may be postponed for this
/// long.
const MAX_BACKGROUND_PAUSE: Duration = secs(50);
/// A known miss, whose ceiling may only fall: after a long outage an agent dials seldom, to spare
/// the servers, and so can be back well after the kubelet.
const KNOWN_OVERSTAY: Duration = secs(23);
/// From when an agent is free to patch its Node, at 200 agents a second.
fn untaint_takes(scenario: &Scenario) -> Duration {
    secs(3) + secs(scenario.cluster_size.into()) / 200
}

/// When the last `Retry-After` that the agent was given ends, with its jitter.
fn held_until(journal: &Journal) -> Time {
    let ends = journal
        .entries
        .iter()
        .filter_map(|(at, entry)| match entry {
            Entry::AgentGot {
                reply: Reply::Throttled(wait),
                ..
            } => Some(*at + *wait * 21 / 20),
            _ => None,
        });
    ends.max().unwrap_or_default()
}

fn last_write(journal: &Journal, writer: Writer, before: Time) -> Option<&Write> {
    (journal.writes.iter()).rfind(|write| write.writer == writer && write.at <= before)
}

pub fn is_reconnected_only_when_stuck(
    scenario: &Scenario,
    journal: &Journal,
) -> Result<(), Violation> {
    let mut tries: Vec<Time> = Vec::new();
    for &(at, entry) in &journal.entries {
        if entry != Entry::KubeletReconnected {
            continue;
        }
        let broken = |what| Invariant::KubeletIsLeftAlone.broken(at, what);
        let renewal = last_write(journal, Writer::Holdfast, at);
        let Some(renewal) = renewal.filter(|it| at - it.at <= RENEWAL_VALID_FOR) else {
            return broken("no renewal had just landed");
        };
        let last = last_write(journal, Writer::Kubelet, renewal.at).expect("it made the Lease");
        let is_late = at - last.sent_at >= scenario.kubelet_period() * 3 / 2;
        if !is_late && !scenario.clock_steps_in(last.sent_at..at) {
            return broken("the kubelet was not late");
        }
        let lost_store = (scenario.faults.iter())
            .filter(|it| it.trouble == Trouble::AgentDown { loses_store: true } && it.from <= at);
        let counted_from = lost_store.map(|it| it.from).fold(last.at, Time::max);
        tries.retain(|earlier| *earlier > counted_from);
        tries.push(at);
        if tries.len() > MAX_TRIES {
            return broken("the tries did not end");
        }
    }
    Ok(())
}

/// When the taint must be gone, and when the agent learned that it should go.
fn taint_due(scenario: &Scenario, journal: &Journal) -> Option<(Time, Time)> {
    let calm_from = scenario.faults.iter().map(|it| it.until).max();
    let mut writes = journal.kubelet_writes();
    let back = writes.find(|write| Some(write.sent_at) >= calm_from)?;
    let loses_store = Trouble::AgentDown { loses_store: true };
    let has_forgotten = scenario.faults.iter().any(|it| it.trouble == loses_store);
    let nodes = (scenario.cluster_size).max(ASSUMED_NODES * u32::from(has_forgotten));
    let has_restarted =
        (scenario.faults.iter()).any(|it| matches!(it.trouble, Trouble::AgentDown { .. }));
    let due = back.at
        + TAINT_GOES_WITHIN
        + MAX_BACKGROUND_PAUSE * u32::from(has_restarted)
        + secs(nodes.into()) / 50;
    let due = due.max(held_until(journal) + untaint_takes(scenario));
    let seen = journal.entries.iter().find(|(_, entry)| {
        matches!(entry, Entry::AgentSaw { write } if journal.writes[*write].at >= back.at)
    });
    Some((due, seen.map_or(scenario.length, |(at, _)| *at)))
}

/// By how much the taint outlasted its due time, if it did.
pub fn taint_overstay(scenario: &Scenario, journal: &Journal) -> Option<Duration> {
    let (due, _) = taint_due(scenario, journal)?;
    let gone = (journal.entries.iter()).find(|it| it.0 > due && it.1 == Entry::Tainted(false));
    (due <= scenario.length && journal.is_tainted_at(due))
        .then(|| gone.map_or(scenario.length, |it| it.0) - due)
}

pub fn taint_goes(scenario: &Scenario, journal: &Journal) -> Result<(), Violation> {
    let Some(((due, seen), overstay)) =
        taint_due(scenario, journal).zip(taint_overstay(scenario, journal))
    else {
        return Ok(());
    };
    let is_known_miss =
        overstay <= KNOWN_OVERSTAY && due + overstay <= seen + untaint_takes(scenario);
    match is_known_miss {
        true => Ok(()),
        false => Invariant::TaintGoes.broken(due, "the kubelet is back, and the taint is there"),
    }
}

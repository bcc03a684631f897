//! The agent learns in time what the promise rests on, so that its ignorance excuses nothing.

use std::time::Duration;

use super::{Invariant, Violation, is_calm, is_untroubled};
use crate::journal::Entry;
use crate::scenario::Reach;
use crate::{Journal, Scenario, Time, millis, secs};

/// A watch that works has told of a write by then.
pub const NEWS_TAKES: Duration = millis(100);
/// To read the version, count the nodes, and reach a server by its own address.
const SETTLING_TAKES: Duration = secs(30);
/// Above 1,000 nodes, the dial to a server waits in line.
const LINE_TAKES: Duration = secs(60);

pub fn in_time(scenario: &Scenario, journal: &Journal) -> Result<(), Violation> {
    let mut starts = (journal.entries.iter()).filter(|(_, entry)| *entry == Entry::AgentStarted);
    let Some(&(first_start, _)) = starts.clone().next() else {
        return Ok(());
    };
    starts.try_for_each(|(started, _)| settles(scenario, journal, *started))?;

    let mut entries = journal.entries.iter().peekable();
    let mut newest_seen = 0;
    for (index, write) in journal.writes.iter().enumerate() {
        let due = write.at + NEWS_TAKES;
        while let Some((_, entry)) = entries.next_if(|(at, _)| *at <= due) {
            if let Entry::AgentSaw { write } = entry {
                newest_seen = newest_seen.max(*write);
            }
        }
        let is_judged = (first_start + secs(1)..scenario.length).contains(&due);
        if is_judged && newest_seen < index && is_calm(scenario, due) {
            let what = format!("write {index} went unseen in calm");
            return Invariant::AgentIsInformed.broken(due, what);
        }
    }
    Ok(())
}

fn settles(scenario: &Scenario, journal: &Journal, started: Time) -> Result<(), Violation> {
    let due = started + SETTLING_TAKES + LINE_TAKES * u32::from(scenario.cluster_size > 1000);
    // The fault that kept the agent down ends as it starts.
    if due > scenario.length || !is_untroubled(scenario, started + millis(101), due) {
        return Ok(());
    }
    let servers = (scenario.reach == Reach::Direct).then_some(Entry::AgentKnowsServers);
    let facts = [Entry::AgentKnowsCluster, Entry::AgentKnowsVersion];
    for fact in facts.into_iter().chain(servers) {
        let mut entries = journal.entries.iter();
        if !entries.any(|(at, entry)| (started..=due).contains(at) && *entry == fact) {
            return Invariant::AgentIsInformed.broken(due, format!("no {fact:?} since the start"));
        }
    }
    Ok(())
}

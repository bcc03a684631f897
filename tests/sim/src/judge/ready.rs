//! The agent learns the cluster and opens its connections in time. The other checks make exceptions
//! until it has.

use std::time::Duration;

use super::{Invariant, Violation, disturbs, is_calm};
use crate::journal::Entry;
use crate::scenario::{Reach, SETTLED};
use crate::{Journal, Scenario, Time, millis, secs};

/// A working watch delivers a write within this.
pub const MAX_WATCH_DELAY: Duration = millis(100);
/// To read the version, count the nodes, and reach a server by its own address.
const MAX_STARTUP: Duration = secs(30);
/// Above 1,000 nodes, the fleet's dials are spread over this.
const MAX_DIAL_SPREAD: Duration = secs(60);
/// From when calm begins.
const MAX_STANDBY_DELAY: Duration = secs(120);

pub fn has_a_standby(scenario: &Scenario, journal: &Journal) -> Result<(), Violation> {
    let calm_ends = scenario.faults.iter().map(|fault| fault.from - millis(1));
    for at in calm_ends
        .chain([scenario.length])
        .filter(|_| scenario.agent.is_some())
    {
        let since = at.saturating_sub(MAX_STANDBY_DELAY);
        let is_due = since > SETTLED && !scenario.faults.iter().any(|it| disturbs(it, since, at));
        if is_due && is_calm(scenario, since) && journal.connections_at(at) < 2 {
            return Invariant::AgentIsReady.broken(at, "no second connection");
        }
    }
    Ok(())
}

pub fn is_informed(scenario: &Scenario, journal: &Journal) -> Result<(), Violation> {
    let mut starts = (journal.entries.iter()).filter(|(_, entry)| *entry == Entry::AgentStarted);
    let Some(&(first_start, _)) = starts.clone().next() else {
        return Ok(());
    };
    starts.try_for_each(|(started, _)| settles(scenario, journal, *started))?;

    let mut entries = journal.entries.iter().peekable();
    let mut newest_seen = 0;
    for (index, write) in journal.writes.iter().enumerate() {
        let due = write.at + MAX_WATCH_DELAY;
        while let Some((_, entry)) = entries.next_if(|(at, _)| *at <= due) {
            if let Entry::AgentSaw { write } = entry {
                newest_seen = newest_seen.max(*write);
            }
        }
        let is_judged = (first_start + secs(1)..scenario.length).contains(&due);
        if is_judged && newest_seen < index && is_calm(scenario, due) {
            let what = format!("write {index} went unseen in calm");
            return Invariant::AgentIsReady.broken(due, what);
        }
    }
    Ok(())
}

fn settles(scenario: &Scenario, journal: &Journal, started: Time) -> Result<(), Violation> {
    let due = started + MAX_STARTUP + MAX_DIAL_SPREAD * u32::from(scenario.cluster_size > 1000);
    // The fault that kept the agent down ends as it starts.
    let mut others = scenario.faults.iter().filter(|it| it.until != started);
    if due > scenario.length || others.any(|fault| disturbs(fault, started, due)) {
        return Ok(());
    }
    let servers = (scenario.reach == Reach::Direct).then_some(Entry::AgentKnowsServers);
    let facts = [Entry::AgentKnowsCluster, Entry::AgentKnowsVersion];
    for fact in facts.into_iter().chain(servers) {
        let mut entries = journal.entries.iter();
        if !entries.any(|(at, entry)| (started..=due).contains(at) && *entry == fact) {
            return Invariant::AgentIsReady.broken(due, format!("no {fact:?} since the start"));
        }
    }
    Ok(())
}

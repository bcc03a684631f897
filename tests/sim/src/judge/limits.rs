//! The agent keeps to its share of the fleet's budget, and waits when it is told to.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Invariant, Violation, is_calm};
use crate::journal::{Entry, Kind, Reply};
use crate::{Journal, Scenario, Time, secs};

const WINDOW: Duration = secs(10);
const FLEET_REQUESTS_IN_WINDOW: u32 = 20_000;
const MAX_REQUESTS_IN_WINDOW: u32 = 40;
const MAX_PINGS_IN_WINDOW: usize = 30;
const MAX_IN_FLIGHT: usize = 6;
const MAX_CONNECTIONS: usize = 4;
const MAX_STEADY_CONNECTIONS: usize = 3;
/// What an agent takes the cluster to be until it has counted.
pub const ASSUMED_NODES: u32 = 1000;

fn share_of_budget(nodes: u32) -> usize {
    (FLEET_REQUESTS_IN_WINDOW / nodes).min(MAX_REQUESTS_IN_WINDOW) as usize
}

/// Adds `at`, and returns how many of the times lie in the window that it ends.
fn count(times: &mut Vec<Time>, at: Time) -> usize {
    times.retain(|earlier| at < *earlier + WINDOW);
    times.push(at);
    times.len()
}

/// Every request counts, and so does every dial. Each run of the agent is judged by itself.
pub fn rate_is_capped(scenario: &Scenario, journal: &Journal) -> Result<(), Violation> {
    let (mut share, mut requests, mut pings) = (0, Vec::new(), Vec::new());
    for &(at, entry) in &journal.entries {
        match entry {
            Entry::AgentStarted => {
                (share, requests, pings) = (share_of_budget(ASSUMED_NODES), vec![], vec![]);
            }
            Entry::AgentKnowsCluster => share = share_of_budget(scenario.cluster_size),
            Entry::AgentPinged { .. } if count(&mut pings, at) > MAX_PINGS_IN_WINDOW => {
                let what = format!("{} pings in {WINDOW:?}", pings.len());
                return Invariant::RateIsCapped.broken(at, what);
            }
            Entry::AgentSent {
                request, in_flight, ..
            } => {
                if count(&mut requests, at) > share {
                    let what = format!("{} requests in {WINDOW:?}, not {share}", requests.len());
                    return Invariant::RateIsCapped.broken(at, what);
                }
                if is_attempt(request) && in_flight > (share / 2).min(MAX_IN_FLIGHT) {
                    return Invariant::AttemptsAreCapped.broken(at, format!("{in_flight} at once"));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// A 429 for a read or a renewal holds everything on its path. Any other holds watches and jobs.
pub fn retry_after_holds(journal: &Journal) -> Result<(), Violation> {
    let mut held_until = BTreeMap::new();
    for &(at, entry) in &journal.entries {
        match entry {
            Entry::AgentStarted => held_until.clear(),
            Entry::AgentGot {
                path,
                request,
                reply: Reply::Throttled(wait),
            } => {
                let until = held_until.entry((path, is_attempt(request))).or_insert(at);
                *until = (at + wait).max(*until);
            }
            Entry::AgentSent { path, request, .. } => {
                let is_background = matches!(request, Kind::Watch | Kind::Job);
                let until = (held_until.get(&(path, true)))
                    .max(held_until.get(&(path, false)).filter(|_| is_background));
                if let Some(until) = until.filter(|until| at < **until) {
                    let what = format!("{path:?} had asked for quiet until {until:?}");
                    return Invariant::RetryAfterHolds.broken(at, what);
                }
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn connections_are_capped(scenario: &Scenario, journal: &Journal) -> Result<(), Violation> {
    let mut held = 0;
    for &(at, entry) in &journal.entries {
        match entry {
            Entry::AgentStarted => held = 0,
            Entry::AgentHolds { connections } => held = connections,
            _ => {}
        }
        if held > MAX_CONNECTIONS || (held > MAX_STEADY_CONNECTIONS && is_calm(scenario, at)) {
            return Invariant::ConnectionsAreCapped.broken(at, format!("{held} at once"));
        }
    }
    Ok(())
}

fn is_attempt(request: Kind) -> bool {
    matches!(request, Kind::Read | Kind::Renew)
}

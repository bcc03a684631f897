//! The heartbeat keeps to its share of the fleet's budget, and waits when it is told to.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Invariant, Violation};
use crate::journal::{Entry, Kind, Reply};
use crate::{Journal, Scenario, secs};

const WINDOW: Duration = secs(10);
const FLEET_REQUESTS_IN_WINDOW: u32 = 20_000;
const MOST_REQUESTS_IN_WINDOW: u32 = 40;
const MOST_IN_FLIGHT: usize = 6;
/// What an agent takes the cluster to be until it has counted.
pub const ASSUMED_NODES: u32 = 1000;

fn share_of_budget(nodes: u32) -> usize {
    (FLEET_REQUESTS_IN_WINDOW / nodes).min(MOST_REQUESTS_IN_WINDOW) as usize
}

/// Each run of the agent is judged by itself.
pub fn are_kept(scenario: &Scenario, journal: &Journal) -> Result<(), Violation> {
    let (mut share, mut sent, mut held_until) = (0, Vec::new(), BTreeMap::new());
    for &(at, entry) in &journal.entries {
        match entry {
            Entry::AgentStarted => {
                (share, sent, held_until) =
                    (share_of_budget(ASSUMED_NODES), Vec::new(), BTreeMap::new());
            }
            Entry::AgentKnowsCluster => share = share_of_budget(scenario.cluster_size),
            Entry::AgentGot {
                path,
                request: Kind::Read | Kind::Renew,
                reply: Reply::Throttled(wait),
            } => {
                let until = held_until.entry(path).or_insert(at);
                *until = (at + wait).max(*until);
            }
            Entry::AgentSent {
                path,
                request,
                in_flight,
            } if request != Kind::Errand => {
                sent.retain(|sent_at| at < *sent_at + WINDOW);
                sent.push(at);
                if sent.len() > share {
                    let what = format!("{} requests in {WINDOW:?}, not {share}", sent.len());
                    return Invariant::RateIsCapped.broken(at, what);
                }
                if in_flight > (share / 2).min(MOST_IN_FLIGHT) {
                    return Invariant::AttemptsAreCapped.broken(at, format!("{in_flight} at once"));
                }
                if let Some(until) = held_until.get(&path).filter(|until| at < **until) {
                    let what = format!("{path:?} had asked for quiet until {until:?}");
                    return Invariant::RetryAfterHolds.broken(at, what);
                }
            }
            _ => {}
        }
    }
    Ok(())
}

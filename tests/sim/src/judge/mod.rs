//! The invariants. They are checked from the scenario and the journal alone, with constants of
//! their own, so that a wrong value in the state machine is not copied here.

mod cover;
mod kubelet;
mod limits;
mod period;
mod promise;
mod ready;

use std::fmt;
use std::time::Duration;

use holdfast_common::status::Writer;

pub use self::kubelet::taint_overstay;
pub use self::promise::{Stakes, stakes};
use crate::scenario::{Fault, ServerFault, Trouble};
use crate::{Journal, Scenario, Time, secs};

/// By this long after the last fault, or a longer grace period, and one turn to dial, the agent has its watches back.
const CALM_AFTER: Duration = secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    NoFalseNotReady,
    NoDeadNodeHidden,
    CoverEnds,
    RenewTimeOnlyRises,
    RateIsCapped,
    AttemptsAreCapped,
    RetryAfterHolds,
    ConnectionsAreCapped,
    AgentIsReady,
    KubeletIsLeftAlone,
    TaintGoes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub invariant: Invariant,
    pub at: Time,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = self.at.as_secs_f64();
        write!(f, "{:?} broke at {at:.3}: {}", self.invariant, self.what)
    }
}

impl Invariant {
    fn broken(self, at: Time, what: impl Into<String>) -> Result<(), Violation> {
        Err(Violation {
            invariant: self,
            at,
            what: what.into(),
        })
    }
}

/// The first violation that each check finds.
pub fn violations(scenario: &Scenario, journal: &Journal) -> Vec<Violation> {
    let mut found = harm(scenario, journal);
    found.extend(promise::is_kept(scenario, journal).err());
    found.extend(ready::has_a_standby(scenario, journal).err());
    found.extend(ready::is_informed(scenario, journal).err());
    found.extend(kubelet::taint_goes(scenario, journal).err());
    found
}

/// Leaves out what needs servers that have capacity to spare.
pub fn harm(scenario: &Scenario, journal: &Journal) -> Vec<Violation> {
    let verdicts = [
        cover::dead_kubelets_are_found(scenario, journal),
        cover::ends(scenario, journal),
        renew_time_only_rises(journal),
        kubelet::is_reconnected_only_when_stuck(scenario, journal),
        limits::rate_is_capped(scenario, journal),
        limits::retry_after_holds(journal),
        limits::connections_are_capped(scenario, journal),
    ];
    verdicts.into_iter().filter_map(Result::err).collect()
}

/// Whether the fault came between the agent and the servers at these times.
fn disturbs(fault: &Fault, from: Time, until: Time) -> bool {
    let lingers = match fault.trouble {
        Trouble::Servers(_, ServerFault::WatchesLag) => Some(Duration::ZERO),
        trouble => period::aftermath(trouble),
    };
    lingers.is_some_and(|lingers| fault.touches(from.saturating_sub(lingers), until))
}

fn is_calm(scenario: &Scenario, at: Time) -> bool {
    let loses_store = |it: &Fault| it.trouble == Trouble::AgentDown { loses_store: true };
    let assumed = limits::ASSUMED_NODES * u32::from(scenario.faults.iter().any(loses_store));
    let wait = CALM_AFTER.max(scenario.grace) + turn_to_dial(scenario.cluster_size.max(assumed));
    let since = at.saturating_sub(wait);
    !scenario.capacity.is_starved() && !scenario.faults.iter().any(|it| disturbs(it, since, at))
}

/// While every connection is silent, a fleet dials 25 times a second, and not in the first 4 s.
fn turn_to_dial(nodes: u32) -> Duration {
    let line = secs(nodes.into()) / 25;
    line + line.min(secs(4))
}

fn renew_time_only_rises(journal: &Journal) -> Result<(), Violation> {
    for [before, write] in journal.writes.array_windows() {
        if write.writer == Writer::Holdfast && write.renew_time <= before.renew_time {
            let what = format!("{} replaced {}", write.renew_time, before.renew_time);
            return Invariant::RenewTimeOnlyRises.broken(write.at, what);
        }
    }
    Ok(())
}

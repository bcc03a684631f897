//! One server of three fails, and the balancer never drops it.

use std::fmt;
use std::time::Duration;

use holdfast_common::time::Seconds;
use serde::{Deserialize, Serialize};

use crate::journal::{Entry, Kind, gaps};
use crate::scenario::{ServerFault, Servers, Trouble};
use crate::{Journal, Scenario, Time, millis, secs};

/// By now each agent has traded its connection through the balancer for a second direct one.
const FAULT_AT: Time = secs(150);
const LANDING: Duration = millis(1500);
const MAX_STEADY_CONNECTIONS: usize = 3;

pub const SERVER_FAULTS: [ServerFault; 7] = [
    ServerFault::EtcdStalls,
    ServerFault::HoldsWrites,
    ServerFault::LinkStalls,
    ServerFault::Down,
    ServerFault::Fails,
    ServerFault::LosesReplies,
    ServerFault::Slow(secs(12)),
];

/// Each figure is the worst over all nodes and all [`SERVER_FAULTS`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failover {
    pub nodes: u32,
    pub renew_at_age_seconds: Seconds,
    pub longest_silence_seconds: Seconds,
    pub kubelets_alone_seconds: Seconds,
    pub connections_in_calm: usize,
    /// Agents whose first renewal in the fault went over a connection that was not open before it.
    pub waited_for_a_handshake: usize,
}

impl Failover {
    /// Simulates `nodes` nodes, whose agents take the cluster to have `cluster_size`.
    pub fn run(nodes: u32, cluster_size: u32) -> Self {
        let calm = Scenario {
            cluster_size,
            ..Scenario::calm(nodes)
        };
        let age = millis(if calm.is_write_free_by_default() {
            11_500
        } else {
            5500
        });
        let (mut with, mut alone) = (Duration::ZERO, Duration::ZERO);
        let (mut connections_in_calm, mut waited_for_a_handshake) = (0, 0);
        for server_fault in SERVER_FAULTS {
            let mut scenario = calm.clone();
            scenario.add(
                FAULT_AT,
                secs(90),
                Trouble::Servers(Servers::A, server_fault),
            );
            let journals = scenario.run();
            let silence = |journal: &Journal| {
                let silences = gaps(journal.renewals().map(|(_, it)| it.at), scenario.length);
                let in_the_fault = silences.filter(|(_, until)| *until >= FAULT_AT);
                (in_the_fault.map(|(from, until)| until - from).max()).unwrap_or_default()
            };
            with = journals.iter().map(silence).fold(with, Duration::max);
            connections_in_calm = (journals.iter().map(most_connections_in_calm))
                .fold(connections_in_calm, usize::max);
            let waited = journals.iter().filter(|it| needed_a_handshake(it));
            waited_for_a_handshake = waited.count().max(waited_for_a_handshake);
            let without = Scenario {
                agent: None,
                ..scenario.clone()
            };
            alone = without.run().iter().map(silence).fold(alone, Duration::max);
        }
        Self {
            nodes: cluster_size,
            renew_at_age_seconds: age.into(),
            longest_silence_seconds: with.into(),
            kubelets_alone_seconds: alone.into(),
            connections_in_calm,
            waited_for_a_handshake,
        }
    }

    pub fn misses(&self) -> Vec<String> {
        let most_silence = self.renew_at_age_seconds.0 + LANDING.as_secs_f64();
        let (silence, connections) = (self.longest_silence_seconds.0, self.connections_in_calm);
        let waited = self.waited_for_a_handshake;
        let misses = [
            (silence > most_silence).then(|| format!("a silence of {silence:.1} s")),
            (connections > MAX_STEADY_CONNECTIONS).then(|| format!("{connections} connections")),
            (waited > 0).then(|| format!("{waited} agents waited for a handshake")),
        ];
        misses.into_iter().flatten().collect()
    }
}

fn most_connections_in_calm(journal: &Journal) -> usize {
    let held = journal
        .entries
        .iter()
        .filter_map(|(at, entry)| match entry {
            Entry::AgentHolds { connections } if *at < FAULT_AT => Some(*connections),
            _ => None,
        });
    held.max().unwrap_or_default()
}

fn needed_a_handshake(journal: &Journal) -> bool {
    let mut dialled = Vec::new();
    for (_, entry) in journal.entries.iter().filter(|(at, _)| *at >= FAULT_AT) {
        match *entry {
            Entry::AgentSent {
                path,
                request: Kind::Dial,
                ..
            } => dialled.push(path),
            Entry::AgentGot {
                path,
                request: Kind::Renew,
                reply,
            } if reply.is_served() => return dialled.contains(&path),
            _ => {}
        }
    }
    false
}

impl fmt::Display for Failover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:>5} nodes, one server fails: silent for {:.1} s ({:.1} s alone), {} connections in calm",
            self.nodes,
            self.longest_silence_seconds.0,
            self.kubelets_alone_seconds.0,
            self.connections_in_calm
        )?;
        let misses = self.misses();
        (misses.iter()).try_for_each(|miss| writeln!(f, "  missed: {miss}"))
    }
}

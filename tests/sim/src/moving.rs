//! One server of three fails, and Holdfast moves its kubelets to the other two.

use std::fmt;
use std::time::Duration;

use holdfast_common::time::Seconds;
use serde::{Deserialize, Serialize};

use crate::journal::{Entry, gaps};
use crate::scenario::{Capacity, Reach, ServerFault, Servers, Trouble};
use crate::{Journal, Scenario, Time, judge, secs};

/// By now each agent has its two direct connections.
const FAULT_AT: Time = secs(150);
/// Longer than `maxCover` and the grace period together.
const FAULT_LASTS: Duration = secs(200);
const DROPPED_AFTER: Duration = secs(10);
/// Kubernetes' objective for the latency of a request on one object.
const LATENCY_SLO: Seconds = Seconds(1.0);
/// A known miss. An agent with one balancer address finds a good server by chance, and takes a long
/// search for an outage of all servers. Of 10,000 nodes, so many may go NotReady, and so many be
/// tainted late. A figure here may fall, and never rise.
const SEARCH_CEILINGS: [usize; 2] = [14, 100];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub nodes: u32,
    /// Otherwise it loses etcd.
    pub goes_silent: bool,
    pub balancer_drops_it: bool,
    pub reach: Reach,
    pub capacity: Capacity,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MoveFigures {
    pub not_ready: usize,
    /// Of the kubelets that were on the failed server, until they wrote again.
    pub median_silence_seconds: Seconds,
    pub longest_silence_seconds: Seconds,
    /// The slowest request of any kubelet that was on another server.
    pub bystander_latency_seconds: Seconds,
    pub reconnects: usize,
    pub tainted: usize,
    /// The controller would have marked these by the time that they got the taint, if they did.
    pub tainted_late: usize,
    pub broken_invariants: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MoveResult {
    pub case: Move,
    pub kubelets_alone: MoveFigures,
    pub with_holdfast: MoveFigures,
}

impl Move {
    /// Each way to fail, at half capacity, and the first also behind one balancer address.
    pub fn at_size(nodes: u32) -> [Self; 5] {
        let plain = Self {
            nodes,
            goes_silent: false,
            balancer_drops_it: true,
            reach: Reach::Direct,
            capacity: Capacity::FULL.divided_by(2),
        };
        let (goes_silent, balancer_drops_it, reach) = (true, false, Reach::BalancerOnly);
        #[rustfmt::skip]
        let cases = [
            plain,
            Self { goes_silent, ..plain },
            Self { balancer_drops_it, ..plain },
            Self { goes_silent, balancer_drops_it, ..plain },
            Self { reach, ..plain },
        ];
        cases
    }

    pub fn scenario(self) -> Scenario {
        let mut scenario = Scenario {
            reach: self.reach,
            capacity: self.capacity,
            ..Scenario::calm(self.nodes)
        };
        let server_fault = match self.goes_silent {
            true => ServerFault::LinkStalls,
            false => ServerFault::EtcdStalls,
        };
        scenario.add(
            FAULT_AT,
            FAULT_LASTS,
            Trouble::Servers(Servers::A, server_fault),
        );
        if self.balancer_drops_it {
            let (from, length) = (FAULT_AT + DROPPED_AFTER, FAULT_LASTS - DROPPED_AFTER);
            scenario.add(from, length, Trouble::BalancerDrops(Servers::A));
        }
        scenario
    }

    pub fn run(self) -> MoveResult {
        let scenario = self.scenario();
        let alone = Scenario {
            agent: None,
            ..scenario.clone()
        };
        MoveResult {
            case: self,
            kubelets_alone: MoveFigures::of(&alone),
            with_holdfast: MoveFigures::of(&scenario),
        }
    }
}

impl MoveFigures {
    pub fn of(scenario: &Scenario) -> Self {
        let journals = scenario.run();
        let (stranded, bystanders): (Vec<_>, Vec<_>) = journals.iter().partition(|it| {
            let mut before = it.entries.iter().take_while(|(at, _)| *at < FAULT_AT);
            before.any(|(_, entry)| *entry == Entry::KubeletConnected { server: 0 })
        });
        let silences = stranded.iter().map(|it| silence(it, scenario));
        let mut silences: Vec<_> = silences.map(|(from, until)| until - from).collect();
        silences.sort();
        let entries = bystanders.iter().flat_map(|it| &it.entries);
        let latencies = entries.filter_map(|&(at, entry)| match entry {
            Entry::KubeletGot { sent_at, .. } if sent_at >= FAULT_AT => Some(at - sent_at),
            _ => None,
        });
        let count = |is: &dyn Fn(&Journal) -> bool| journals.iter().filter(|it| is(it)).count();
        let total = |wanted: Entry| {
            let entries = journals.iter().flat_map(|it| &it.entries);
            entries.filter(|(_, entry)| *entry == wanted).count()
        };
        Self {
            not_ready: count(&Journal::went_not_ready),
            median_silence_seconds: silences[silences.len() / 2].into(),
            longest_silence_seconds: silences[silences.len() - 1].into(),
            bystander_latency_seconds: latencies.max().unwrap_or_default().into(),
            reconnects: total(Entry::KubeletReconnected),
            tainted: total(Entry::Tainted(true)),
            tainted_late: count(&|journal| {
                let (from, until) = silence(journal, scenario);
                let due = from + scenario.grace;
                scenario.agent.is_some() && until > due && !journal.is_tainted_at(due)
            }),
            broken_invariants: count(&|journal| !judge::harm(scenario, journal).is_empty()),
        }
    }

    pub fn overloads_the_others(&self) -> bool {
        self.bystander_latency_seconds > LATENCY_SLO
    }
}

/// The kubelet's last write before the fault, and its next.
fn silence(journal: &Journal, scenario: &Scenario) -> (Time, Time) {
    let mut silences = gaps(journal.kubelet_writes().map(|it| it.at), scenario.length);
    let first = silences.find(|(_, until)| *until >= FAULT_AT);
    first.expect("the run outlasts the fault")
}

impl MoveResult {
    pub fn misses(&self) -> Vec<String> {
        self.beyond(0, 0)
    }

    /// Leaves out the known miss, as long as it stays under its ceilings.
    pub fn unexpected_misses(&self) -> Vec<String> {
        let nodes = self.case.nodes as usize * usize::from(self.case.reach == Reach::BalancerOnly);
        let [not_ready, late] = SEARCH_CEILINGS.map(|ceiling| nodes * ceiling / 10_000);
        self.beyond(not_ready, late)
    }

    fn beyond(&self, not_ready: usize, tainted_late: usize) -> Vec<String> {
        let (with, alone) = (&self.with_holdfast, &self.kubelets_alone);
        let latency = with.bystander_latency_seconds;
        let lost = match self.case.balancer_drops_it {
            true => with.not_ready > not_ready,
            false => with.not_ready >= alone.not_ready,
        };
        let (late, broken) = (with.tainted_late, with.broken_invariants);
        let misses = [
            (with.overloads_the_others()).then(|| format!("another kubelet waited {latency}")),
            lost.then(|| format!("{} nodes went NotReady", with.not_ready)),
            (late > tainted_late).then(|| format!("{late} nodes were tainted late")),
            (broken > 0).then(|| format!("{broken} agents broke an invariant")),
        ];
        misses.into_iter().flatten().collect()
    }
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} nodes, one server {}, the balancer {} it, {} cores a server, reach {:?}",
            self.nodes,
            if self.goes_silent {
                "goes silent"
            } else {
                "loses etcd"
            },
            if self.balancer_drops_it {
                "drops"
            } else {
                "keeps"
            },
            self.capacity.cores,
            self.reach
        )
    }
}

impl fmt::Display for MoveResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.case)?;
        let headings = "NotReady  median silence  longest  others wait  reconnects  tainted";
        writeln!(f, "{:17}{headings}", "")?;
        for (name, it) in [
            ("kubelets alone", &self.kubelets_alone),
            ("with Holdfast", &self.with_holdfast),
        ] {
            writeln!(
                f,
                "  {name:<15}{:>8}{:>14.1} s{:>7.1} s{:>11.2} s{:>12}{:>9}",
                it.not_ready,
                it.median_silence_seconds.0,
                it.longest_silence_seconds.0,
                it.bystander_latency_seconds.0,
                it.reconnects,
                it.tainted
            )?;
        }
        (self.misses().iter()).try_for_each(|miss| writeln!(f, "  missed: {miss}"))
    }
}

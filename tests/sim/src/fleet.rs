//! Whole fleets through an outage of all servers, with Holdfast and without.

use std::fmt;
use std::time::Duration;

use holdfast_common::heartbeat::FLEET_REQUESTS_PER_SECOND;
use holdfast_common::time::Seconds;
use serde::{Deserialize, Serialize};

use crate::harm::Harm;
use crate::journal::Entry;
use crate::scenario::{Capacity, Reach, SETTLED, ServerFault, Servers, Trouble};
use crate::{Journal, Scenario, Time, judge, secs};

/// The budget holds over any window this long.
const BUDGET_WINDOW: Duration = secs(10);
/// Kubernetes' objective for the latency of a request on one object.
const LATENCY_SLO: Duration = secs(1);
/// For each 200 nodes. At the least, the default pace takes nearly all in calm.
const STARVED_CORES: [f64; 3] = [0.1, 0.15, 0.2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outage {
    EtcdStalls,
    ServersDown,
    /// The kernel goes on taking connections, and each server wakes to a backlog of handshakes.
    ServersFreeze,
    /// Every server takes 1 s to answer 429, with a `Retry-After` of 5 s.
    Overload,
    /// Each server in turn is down for half of its share of the time.
    RollingRestart,
}

impl Outage {
    fn add_faults(self, from: Time, length: Duration, scenario: &mut Scenario) {
        let mut ail_all = |it| scenario.add(from, length, Trouble::Servers(Servers::ALL, it));
        match self {
            Self::EtcdStalls => ail_all(ServerFault::EtcdStalls),
            Self::ServersDown => ail_all(ServerFault::Down),
            Self::ServersFreeze => ail_all(ServerFault::LinkStalls),
            Self::Overload => {
                let retry_after = secs(5);
                ail_all(ServerFault::Slow(secs(1)));
                ail_all(ServerFault::Throttles { retry_after });
            }
            Self::RollingRestart => {
                let turn = length / scenario.servers as u32;
                for server in 0..scenario.servers as u32 {
                    let (from, one) = (from + turn * server + turn / 2, Servers(1 << server));
                    scenario.add(from, turn / 2, Trouble::Servers(one, ServerFault::Down));
                    scenario.add(from, turn / 2, Trouble::BalancerDrops(one));
                }
            }
        }
    }
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::EtcdStalls => "etcd stalls",
            Self::ServersDown => "all servers are down",
            Self::ServersFreeze => "all servers are frozen",
            Self::RollingRestart => "the servers restart in turn",
            Self::Overload => "all servers answer 429",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Case {
    pub nodes: u32,
    pub outage: Outage,
    pub seconds: u64,
    pub reach: Reach,
    pub capacity: Capacity,
}

impl Case {
    pub const OVERLOADED_SERVERS: Self = Self {
        nodes: 200,
        outage: Outage::Overload,
        seconds: 30,
        reach: Reach::Direct,
        capacity: Capacity::FULL,
    };

    pub const STARVED_SERVERS: Self = Self {
        outage: Outage::RollingRestart,
        seconds: 90,
        capacity: Capacity::STARVED,
        ..Self::OVERLOADED_SERVERS
    };

    /// All servers are away for as long as the default `rideThrough` allows.
    pub fn longest_promised(nodes: u32, outage: Outage) -> Self {
        Self {
            nodes,
            outage,
            seconds: if nodes > 1000 { 37 } else { 43 },
            reach: Reach::Direct,
            capacity: Capacity::FULL,
        }
    }

    /// Each kind of outage: as it is, behind one balancer address, and at half capacity.
    pub fn at_size(nodes: u32) -> impl Iterator<Item = Self> {
        let outages = [
            Outage::EtcdStalls,
            Outage::ServersDown,
            Outage::ServersFreeze,
        ];
        outages.into_iter().flat_map(move |outage| {
            let plain = Self::longest_promised(nodes, outage);
            let (reach, capacity) = (Reach::BalancerOnly, Capacity::FULL.divided_by(2));
            [plain, Self { reach, ..plain }, Self { capacity, ..plain }]
        })
    }

    /// Each kind of outage at each capacity, with discovery and without.
    pub fn grid(nodes: u32) -> impl Iterator<Item = Self> {
        use Outage::{EtcdStalls, RollingRestart, ServersDown, ServersFreeze};
        let outages = [EtcdStalls, ServersDown, ServersFreeze, RollingRestart];
        let starved = STARVED_CORES.map(|cores| Capacity::starved(cores, nodes));
        let capacities =
            (starved.into_iter()).chain([Capacity::FULL.divided_by(2), Capacity::FULL]);
        capacities.flat_map(move |capacity| {
            outages.into_iter().flat_map(move |outage| {
                let mut case = Self::longest_promised(nodes, outage);
                if outage == RollingRestart {
                    case.seconds = Self::STARVED_SERVERS.seconds;
                }
                [Reach::Direct, Reach::BalancerOnly].map(|reach| Self {
                    reach,
                    capacity,
                    ..case
                })
            })
        })
    }

    pub fn scenario(self, from: Time) -> Scenario {
        let mut scenario = Scenario {
            reach: self.reach,
            capacity: self.capacity,
            ..Scenario::calm(self.nodes)
        };
        self.outage
            .add_faults(from, secs(self.seconds), &mut scenario);
        if self.capacity.is_starved() {
            // Starved servers can take minutes to recover.
            scenario.length += secs(300);
        }
        scenario
    }

    pub fn run(self) -> FleetResult {
        let (scenario, ended) = (self.scenario(SETTLED), SETTLED + secs(self.seconds));
        let alone = Scenario {
            agent: None,
            ..scenario.clone()
        };
        FleetResult {
            case: self,
            kubelets_alone: Figures::of(&alone, ended),
            with_holdfast: Figures::of(&scenario, ended),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reach = match self.reach {
            Reach::Direct => "",
            Reach::BalancerOnly => ", one balancer address",
            Reach::Firewalled => ", servers behind a firewall",
        };
        let starved = if self.capacity.is_starved() {
            " starved"
        } else {
            ""
        };
        write!(
            f,
            "{} nodes, {} for {} s, {} cores a{starved} server{reach}",
            self.nodes, self.outage, self.seconds, self.capacity.cores
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub not_ready: usize,
    /// Silent for longer than the grace period, whether or not the controller caught it.
    pub past_grace: usize,
    pub longest_silence_seconds: Seconds,
    /// From the outage's end until the servers answer each new request of a kubelet within 1 s.
    pub servers_recovered_seconds: Seconds,
    /// From the outage's end until every kubelet has renewed its Lease itself.
    pub kubelets_back_seconds: Seconds,
    /// All of Holdfast's requests and dials, over the busiest 10 s.
    pub most_requests_per_second: f64,
    pub broken_invariants: usize,
}

impl Figures {
    fn of(scenario: &Scenario, ended: Time) -> Self {
        let journals = scenario.run();
        let longest = |of: &dyn Fn(&Journal) -> Duration| {
            Seconds::from(journals.iter().map(of).max().unwrap_or_default())
        };
        let count = |is: &dyn Fn(&Journal) -> bool| journals.iter().filter(|it| is(it)).count();
        let silence = |journal: &Journal| journal.longest_silence(scenario.length);
        Self {
            not_ready: count(&Journal::went_not_ready),
            past_grace: count(&|journal| silence(journal) > scenario.grace),
            longest_silence_seconds: longest(&silence),
            servers_recovered_seconds: longest(&|it| last_slow_or_failed(it).saturating_sub(ended)),
            kubelets_back_seconds: longest(&|journal| {
                let mut times = journal.kubelet_writes().map(|write| write.at);
                times.find(|at| *at >= ended).unwrap_or(scenario.length) - ended
            }),
            most_requests_per_second: most_requests_per_second(&journals),
            broken_invariants: count(&|journal| !judge::harm(scenario, journal).is_empty()),
        }
    }
}

/// When the kubelet sent the last request that failed or was slow.
fn last_slow_or_failed(journal: &Journal) -> Time {
    let poor = journal
        .entries
        .iter()
        .filter_map(|&(at, entry)| match entry {
            Entry::KubeletGot { reply, sent_at } => {
                (!reply.is_served() || at - sent_at > LATENCY_SLO).then_some(sent_at)
            }
            _ => None,
        });
    poor.max().unwrap_or_default()
}

fn most_requests_per_second(journals: &[Journal]) -> f64 {
    let requests = journals.iter().flat_map(Journal::agent_requests);
    let mut times: Vec<_> = (requests.map(|(at, _)| at).filter(|at| *at >= SETTLED)).collect();
    times.sort();
    let in_window_from = |(first, from): (usize, &Time)| {
        times[first..].partition_point(|at| *at < *from + BUDGET_WINDOW)
    };
    let most = times.iter().enumerate().map(in_window_from).max();
    most.unwrap_or_default() as f64 / BUDGET_WINDOW.as_secs_f64()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetResult {
    pub case: Case,
    pub kubelets_alone: Figures,
    pub with_holdfast: Figures,
}

impl FleetResult {
    /// The targets that were missed, each with its figure.
    pub fn misses(&self) -> Vec<String> {
        [self.excesses(), self.losses(), Harm::of(self).misses()].concat()
    }

    /// Leaves out the known misses, as long as they stay under their ceilings.
    pub fn unexpected_misses(&self) -> Vec<String> {
        let harm = Harm::of(self).beyond(Harm::ceiling(self.case));
        [self.excesses(), self.losses(), harm].concat()
    }

    fn excesses(&self) -> Vec<String> {
        let mut misses = Vec::new();
        let rate = self.with_holdfast.most_requests_per_second;
        if rate > FLEET_REQUESTS_PER_SECOND.into() {
            misses.push(format!("{rate:.0} requests a second are over the budget"));
        }
        if let agents @ 1.. = self.with_holdfast.broken_invariants {
            misses.push(format!("{agents} agents broke an invariant"));
        }
        misses
    }

    /// Servers that are not starved must lose no node at all.
    fn losses(&self) -> Vec<String> {
        let nodes = (self.with_holdfast.past_grace).max(self.with_holdfast.not_ready);
        let miss = format!("{nodes} nodes were silent past the grace period");
        Vec::from_iter((nodes > 0 && !self.case.capacity.is_starved()).then_some(miss))
    }
}

impl fmt::Display for FleetResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.case)?;
        writeln!(
            f,
            "{:17}NotReady  past grace  silence  servers recover  kubelets back  requests/s",
            ""
        )?;
        for (name, figures) in [
            ("kubelets alone", &self.kubelets_alone),
            ("with Holdfast", &self.with_holdfast),
        ] {
            writeln!(
                f,
                "  {name:<15}{:>8}{:>12}{:>7.1} s{:>15.2} s{:>13.1} s{:>12.0}",
                figures.not_ready,
                figures.past_grace,
                figures.longest_silence_seconds.0,
                figures.servers_recovered_seconds.0,
                figures.kubelets_back_seconds.0,
                figures.most_requests_per_second,
            )?;
        }
        let misses = self.misses();
        (misses.iter()).try_for_each(|miss| writeln!(f, "  missed: {miss}"))
    }
}

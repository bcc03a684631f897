//! One fault against three groups of nodes, each with a node in each of the two worst phases.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holdfast_common::status::Status;
use holdfast_common::time::Seconds;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{Fault, bring_into_phase};
use crate::agent::{Agent, lab_of};
use crate::lab::{Lab, LeaseWrite, Link, Timers, wait_until};

const PATIENCE: Duration = Duration::from_secs(90);
/// The age of the kubelet's last write when an outage of all servers begins: just before its next
/// write, and just before Holdfast's.
const PHASES: [Duration; 2] = [Duration::from_millis(9600), Duration::from_millis(5300)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Group {
    KubeletAlone,
    Holdfast,
    /// With `api.discover: false`, as on a managed cluster.
    HoldfastBalancerOnly,
}

impl Group {
    pub const ALL: [Self; 3] = [
        Self::KubeletAlone,
        Self::Holdfast,
        Self::HoldfastBalancerOnly,
    ];

    fn node(self, phase: usize) -> String {
        let prefix = match self {
            Self::KubeletAlone => "alone",
            Self::Holdfast => "holdfast",
            Self::HoldfastBalancerOnly => "managed",
        };
        format!("{prefix}-{}", phase + 1)
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::KubeletAlone => "kubelet alone",
            Self::Holdfast => "Holdfast",
            Self::HoldfastBalancerOnly => "Holdfast, balancer only",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeResult {
    pub node: String,
    pub group: Group,
    /// The longest time between two renewals of its Lease.
    pub silence_seconds: Seconds,
    pub went_not_ready: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrialResult {
    pub fault: Fault,
    pub nodes: Vec<NodeResult>,
}

impl TrialResult {
    pub fn of(&self, group: Group) -> impl Iterator<Item = &NodeResult> {
        self.nodes.iter().filter(move |node| node.group == group)
    }

    pub fn longest_silence(&self, group: Group) -> f64 {
        self.of(group)
            .map(|node| node.silence_seconds.0)
            .fold(f64::NAN, f64::max)
    }

    pub fn not_ready(&self, group: Group) -> usize {
        self.of(group).filter(|node| node.went_not_ready).count()
    }

    /// Fails if a node with Holdfast went NotReady, or was silent for longer than this fault allows.
    pub fn keeps_the_promise(&self) -> Result<()> {
        self.keeps_the_promise_within(Timers::DEFAULT.grace_period)
    }

    /// As [`Self::keeps_the_promise`], on a cluster with this grace period.
    pub fn keeps_the_promise_within(&self, grace_period: Duration) -> Result<()> {
        let grace = grace_period.as_secs_f64();
        let limits = match self.fault {
            fault if fault.leaves_a_server_working() => [7.0, 10.0],
            Fault::AllServersLoseEtcd { seconds } if seconds + 9 == grace_period.as_secs() => {
                [grace - 2.0; 2]
            }
            _ => [grace; 2],
        };
        let groups = [Group::Holdfast, Group::HoldfastBalancerOnly];
        for (group, limit) in groups.into_iter().zip(limits) {
            ensure!(
                self.not_ready(group) == 0 && self.longest_silence(group) < limit,
                "{group} must stay Ready, with silences under {limit} s.\n{self}"
            );
        }
        Ok(())
    }
}

impl fmt::Display for TrialResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Fault: {}\n{:<12}{:<25}{:>15}  outcome",
            self.fault, "node", "renewed by", "longest silence"
        )?;
        self.nodes.iter().try_for_each(
            |NodeResult {
                 node,
                 group,
                 silence_seconds,
                 went_not_ready,
             }| {
                let outcome = if *went_not_ready {
                    "went NotReady"
                } else {
                    "stayed Ready"
                };
                writeln!(
                    f,
                    "{node:<12}{group:<25}{:>13.1} s  {outcome}",
                    silence_seconds.0
                )
            },
        )
    }
}

pub struct Trial {
    pub lab: Lab,
    pub agents: Vec<Agent>,
    /// In front of the balancer, for the kubelets of each phase.
    phase_links: Vec<Link>,
}

impl Trial {
    pub fn nodes() -> impl Iterator<Item = (Group, usize, String)> {
        Group::ALL
            .into_iter()
            .flat_map(|group| (0..PHASES.len()).map(move |phase| (group, phase, group.node(phase))))
    }

    /// Every kubelet and agent starts out connected to A, which is the worst case.
    pub async fn start() -> Result<Self> {
        let lab = lab_of(2, Timers::DEFAULT).await?;
        let (balancer, b) = (lab.balancer().address(), lab.server(1).address());
        lab.balancer().drop_target(b);

        let phase_links = PHASES
            .iter()
            .map(|_| lab.link_to(balancer))
            .collect::<Result<Vec<_>>>()?;
        let agents = try_join_all(Self::nodes().map(async |(group, phase, node)| {
            let kubelet = lab
                .start_kubelet(&node, phase_links[phase].address())
                .await?;
            if group == Group::KubeletAlone {
                return Ok(None);
            }
            let mut config = Agent::config_for(&lab, &kubelet);
            config.api.discover = group == Group::Holdfast;
            let paths = if config.api.discover { 3 } else { 1 };
            let agent = Agent::start(&lab, &node, balancer, config).await?;
            let is_settled = |status: &Status| {
                let heartbeat = &status.heartbeat;
                heartbeat.paths.len() == paths
                    && heartbeat.timing.nodes.is_some()
                    && heartbeat.totals.renewals > 0
            };
            agent
                .wait_for_status("the agent to know the cluster, and renew", is_settled)
                .await?;
            anyhow::Ok(Some(agent))
        }))
        .await?;

        lab.balancer().add_target(b);
        Ok(Self {
            lab,
            agents: agents.into_iter().flatten().collect(),
            phase_links,
        })
    }

    pub async fn run(&self, fault: Fault) -> Result<TrialResult> {
        if !fault.leaves_a_server_working() {
            let phases: Vec<_> = self.phase_links.iter().zip(PHASES).collect();
            bring_into_phase(&self.lab, &Group::KubeletAlone.node(0), &phases).await;
        }
        let (observer, began) = (self.lab.observer(), Instant::now());
        fault.inflict(&self.lab).await;

        let ended = Instant::now();
        let is_back = |node: &str| {
            observer
                .writes_since(node, ended)
                .iter()
                .any(LeaseWrite::by_kubelet)
        };
        wait_until("every kubelet to renew again", PATIENCE, async || {
            Self::nodes().all(|(.., node)| is_back(&node))
        })
        .await?;
        // A verdict that the controller has reached may still be on its way.
        sleep(Duration::from_secs(2)).await;

        let result = |(group, _, node): (Group, usize, String)| NodeResult {
            silence_seconds: observer.longest_silence(&node, began).into(),
            went_not_ready: observer.not_ready_at(&node, began).is_some(),
            node,
            group,
        };
        Ok(TrialResult {
            fault,
            nodes: Self::nodes().map(result).collect(),
        })
    }
}

//! The time and the connections that `holdfast fleet` takes for 1,000 nodes.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use holdfast_common::fleet::AgentState;
use serde::Serialize;
use tokio::time::sleep;

use super::operator::Operator;
use super::stand_ins::StandInFleet;
use crate::agent::HOLDFAST;
use crate::deploy::grant_shipped_rights;
use crate::heartbeat::{Ailment, ServerFault};
use crate::lab::{Controller, Lab, Spec};

const NODES: usize = 1000;
const RUNS: usize = 3;
/// Each way, between the command and the balancer.
const LATENCY: Duration = Duration::from_millis(25);
const MAX_SECONDS: f64 = 10.0;
const MAX_OPEN_CONNECTIONS: u64 = 128;

#[derive(Serialize)]
pub struct FleetCommand {
    cases: Vec<Case>,
}

/// Each figure is the worst of its runs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Case {
    name: &'static str,
    seconds: f64,
    open_connections: u64,
    dials: u64,
    can_answer: usize,
    answered: usize,
}

impl FleetCommand {
    pub async fn measure() -> Result<Self> {
        let lab = Lab::start(Spec {
            servers: 2,
            controllers: vec![Controller::ServiceAccount],
            ..Spec::default()
        })
        .await?;
        grant_shipped_rights(&lab, HOLDFAST).await?;
        let operator = Operator::new(&lab).await?;
        let fleet = StandInFleet::start(&lab, NODES).await?;
        operator.link.delay(LATENCY);

        let mut cases = Vec::new();
        for (name, silent) in [
            ("calm", 0),
            ("a tenth of the agents silent", NODES / 10),
            ("all agents silent", NODES),
        ] {
            fleet.silence(silent);
            cases.push(Case::measure(name, &operator, NODES - silent).await?);
        }
        fleet.silence(0);
        let _fault = ServerFault::start(&lab, lab.server(0), Ailment::LosesEtcd, None);
        cases.push(Case::measure("one of two servers without etcd", &operator, NODES).await?);
        Ok(Self { cases })
    }

    pub fn meets_its_targets(&self) -> Result<()> {
        for case in &self.cases {
            let name = case.name;
            ensure!(case.seconds < MAX_SECONDS, "{name}: too slow");
            let is_bounded = case.open_connections <= MAX_OPEN_CONNECTIONS;
            ensure!(is_bounded, "{name}: too many connections");
            ensure!(case.answered == case.can_answer, "{name}: agents left out");
        }
        Ok(())
    }
}

impl Case {
    async fn measure(name: &'static str, operator: &Operator, can_answer: usize) -> Result<Self> {
        let mut case = Self {
            name,
            seconds: 0.0,
            open_connections: 0,
            dials: 0,
            can_answer,
            answered: NODES,
        };
        let link = &operator.link;
        for _ in 0..RUNS {
            sleep(Duration::from_secs(1)).await;
            let (began, dials) = (Instant::now(), link.connections());
            let count_open = async {
                loop {
                    case.open_connections = case.open_connections.max(link.open_connections());
                    sleep(Duration::from_millis(5)).await;
                }
            };
            let report = tokio::select! {
                report = operator.report() => report?,
                never = count_open => never,
            };
            case.seconds = case.seconds.max(began.elapsed().as_secs_f64());
            case.dials = case.dials.max(link.connections() - dials);
            ensure!(report.nodes.len() == NODES, "{name}: nodes left out");
            let agents = report.nodes.iter().map(|it| it.agent);
            let answered = agents.filter(|it| *it == AgentState::Answered).count();
            case.answered = case.answered.min(answered);
        }
        Ok(case)
    }
}

impl fmt::Display for FleetCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cases.iter().try_for_each(|it| {
            writeln!(
                f,
                "{}: {:.1} s, {} of {} agents, {} connections at once, {} in all",
                it.name, it.seconds, it.answered, it.can_answer, it.open_connections, it.dials
            )
        })
    }
}

//! The first failover, for each way in which one server stalls.

use std::fmt;

use anyhow::Result;
use holdfast_tests::heartbeat::{Failover, FailoverResult};
use holdfast_tests::lab::{ApiServer, Timers};
use serde::Serialize;

use super::Report;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Failovers {
    loses_etcd: FailoverResult,
    goes_silent: FailoverResult,
}

pub async fn run(report: &Report) -> Result<()> {
    let measure = async |link| Failover::start(Timers::DEFAULT).await?.run(link).await;
    let figures = Failovers {
        loses_etcd: measure(ApiServer::etcd_link).await?,
        goes_silent: measure(ApiServer::link).await?,
    };
    report.record(&figures)?;
    figures.loses_etcd.meets_its_targets()?;
    figures.goes_silent.meets_its_targets()
}

impl fmt::Display for Failovers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "the server loses etcd: {}", self.loses_etcd)?;
        write!(f, "the server goes silent: {}", self.goes_silent)
    }
}

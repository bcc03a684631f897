//! Cuts an API server from etcd, and shows which node can still start a pod.

use std::time::Duration;

use anyhow::Result;
use holdfast_tests::deploy::Image;
use holdfast_tests::heartbeat::{Ailment, Freeing, NodeWork};

const PROTECTED: &str = "holdfast";
const DROPPED_AFTER: Duration = Duration::from_secs(10);
const LENGTH: Duration = Duration::from_secs(70);
const LINE_EVERY: Duration = Duration::from_secs(5);

pub async fn run(image: Image) -> Result<()> {
    println!("Starting etcd, API servers A and B, and two nodes whose kubelets are both on A.");
    println!("Holdfast is installed on one of them, from its chart.");
    let trial = Freeing::start(&[PROTECTED], &image).await?;
    println!("\nNow A loses etcd, and the balancer drops it 10 s later.");
    println!("At that moment each node is given a new pod, and its old one crashes.\n");
    println!(" time  {PROTECTED:<52}{}", Freeing::ALONE);

    let mut next_line = Duration::ZERO;
    let show = |time: Duration, nodes: &[NodeWork]| {
        if time >= next_line {
            next_line += LINE_EVERY;
            let cells: String = nodes.iter().map(cell).collect();
            println!("{:>3} s  {}", time.as_secs(), cells.trim_end());
        }
    };
    let result = (trial.run(Ailment::LosesEtcd, Some(DROPPED_AFTER), LENGTH, show)).await?;
    let status = trial.cluster.status(PROTECTED).await?;
    println!("\n$ holdfast status\n{status}\n{result}");
    result.shows_working_nodes()
}

fn cell(work: &NodeWork) -> String {
    let node = work.not_ready_seconds.map_or("Ready", |_| "NotReady");
    let new = work.new_pod_ran_seconds.map_or("Pending", |_| "Running");
    let old = (work.crashed_pod_left_seconds).map_or("in Service", |_| "removed");
    format!("{:<52}", format!("{node}, new pod {new}, old pod {old}"))
}

//! Stalls an API server, and shows each node's Lease ageing live.

use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_tests::heartbeat::{Fault, Trial};

const FAULT: Fault = Fault::OneServerLosesEtcd;
const LINE_EVERY: Duration = Duration::from_secs(4);

pub async fn run() -> Result<()> {
    println!(
        "Starting etcd, API servers A and B, the controller manager and six kubelets, all on A."
    );
    let trial = Trial::start().await?;
    println!(
        "Holdfast runs beside four. On the `managed` nodes it knows only the balancer's address."
    );
    println!("\nNow {FAULT}. Each cell is the age of a node's Lease; the grace period is 50 s.\n");

    let result = tokio::select! {
        result = trial.run(FAULT) => result?,
        never = show_ages(&trial) => never,
    };
    let agent = &trial.agents[0];
    println!("\n$ holdfast status\n{}\n{result}", agent.status().await?);
    result.keeps_the_promise()
}

async fn show_ages(trial: &Trial) -> ! {
    let (observer, began) = (trial.lab.observer(), Instant::now());
    let headings: String = Trial::nodes()
        .map(|(.., node)| format!("{node:>15}"))
        .collect();
    println!(" time{headings}");
    loop {
        let cell = |node: String| {
            let age = observer.longest_silence(&node, Instant::now()).as_secs();
            let state = if observer.is_ready(&node) {
                "Ready"
            } else {
                "NotReady"
            };
            format!("{:>15}", format!("{state} {age:>2} s"))
        };
        let cells: String = Trial::nodes().map(|(.., node)| cell(node)).collect();
        println!("{:>3} s{cells}", began.elapsed().as_secs());
        tokio::time::sleep(LINE_EVERY).await;
    }
}

//! Drains one node with `holdfast drain`, live, and its twin with `kubectl drain`.

use anyhow::{Result, ensure};
use holdfast_tests::drain::bench::{Contestant, Figures, LATENCY, Method, PODS, QUOTA};
use holdfast_tests::drain::start_lab;

pub async fn run() -> Result<()> {
    println!(
        "Starting a control plane, and two nodes with a StatefulSet of {PODS} volume pods each."
    );
    println!(
        "Kubelets and clouds are stand-ins. Each node's cloud runs {QUOTA} operations at once, \
         {LATENCY:?} each, and refuses the rest."
    );
    let lab = start_lab(&[]).await?;
    let (holdfast, kubectl) = tokio::try_join!(
        Contestant::prepare(&lab, "shop", Method::Holdfast),
        Contestant::prepare(&lab, "twin", Method::Kubectl),
    )?;

    let (node, twin) = (holdfast.pool.node(), kubectl.pool.node());
    println!("\n$ kubectl drain {twin} >/dev/null &\n$ holdfast drain {node}");
    let live = holdfast.measure(async {
        let command = holdfast.pool.drain_command(&[node])?;
        let status = tokio::process::Command::from(command).status().await?;
        ensure!(status.success(), "holdfast drain ended with {status}");
        println!("\nWaiting for the pods of {twin}, which can take minutes: each refusal doubles the wait.");
        Ok(())
    });
    let (holdfast, kubectl) = tokio::try_join!(live, kubectl.run())?;
    println!("\n{}\n{holdfast}\n{kubectl}", Figures::HEADING);
    Ok(())
}

//! The promise, at Kubernetes' default timers and Holdfast's default settings.

use std::time::Duration;

use anyhow::Result;
use holdfast_tests::heartbeat::Group::{Holdfast, KubeletAlone};
use holdfast_tests::heartbeat::{Fault, Trial, TrialResult};
use holdfast_tests::lab;
use tokio::time::timeout;

/// Holds every fault to the promise, and returns the figures for the control's own assertions.
async fn ride_through(fault: Fault) -> Result<TrialResult> {
    let trial = Trial::start().await?;
    let result = trial.run(fault).await?;
    println!("{result}");
    result.keeps_the_promise()?;
    for agent in &trial.agents {
        let log = agent.process.log();
        assert!(log.lines().count() <= 10, "the log is not short:\n{log}");

        // The agent's own account must agree with the observer's.
        let seen = result
            .nodes
            .iter()
            .find(|node| node.node == agent.node)
            .unwrap()
            .silence_seconds
            .0;
        // After a stall the servers' watches lag, and only the next renewal may find the kubelet's.
        let over = agent.wait_for_status("the outage to end", |status| {
            status.heartbeat.ongoing_outage.is_none()
        });
        let status = timeout(Duration::from_secs(7), over).await??;
        let told = status
            .heartbeat
            .outages
            .iter()
            .map(|outage| outage.longest_silence_seconds.0)
            .fold(0.0, f64::max);
        assert!(
            (told - seen).abs() < 3.0,
            "the observer saw {seen} s:\n{status}"
        );
    }
    Ok(result)
}

#[test]
fn one_server_loses_etcd() -> Result<()> {
    lab::sandboxed(async || {
        let result = ride_through(Fault::OneServerLosesEtcd).await?;
        assert_eq!(
            result.not_ready(KubeletAlone),
            result.of(KubeletAlone).count()
        );
        Ok(())
    })
}

#[test]
fn one_server_goes_silent() -> Result<()> {
    lab::sandboxed(async || {
        assert!(
            ride_through(Fault::OneServerGoesSilent)
                .await?
                .longest_silence(KubeletAlone)
                > 40.0
        );
        Ok(())
    })
}

#[test]
fn the_balancers_connections_go_silent() -> Result<()> {
    lab::sandboxed(async || {
        assert!(
            ride_through(Fault::BalancerConnectionsGoSilent)
                .await?
                .longest_silence(KubeletAlone)
                > 40.0
        );
        Ok(())
    })
}

#[test]
fn the_etcd_connections_go_silent() -> Result<()> {
    lab::sandboxed(async || {
        let result = ride_through(Fault::EtcdConnectionsGoSilent).await?;
        assert!(result.longest_silence(KubeletAlone) > result.longest_silence(Holdfast) + 2.0);
        Ok(())
    })
}

#[test]
fn all_servers_stall_for_41_s_in_the_worst_phase() -> Result<()> {
    lab::sandboxed(async || {
        let result = ride_through(Fault::AllServersLoseEtcd { seconds: 41 }).await?;
        assert!(result.longest_silence(KubeletAlone) > 50.0);
        Ok(())
    })
}

#[test]
fn all_servers_stall_for_43_s() -> Result<()> {
    lab::sandboxed(async || {
        assert!(
            ride_through(Fault::AllServersLoseEtcd { seconds: 43 })
                .await?
                .longest_silence(KubeletAlone)
                > 50.0
        );
        Ok(())
    })
}

#[test]
fn etcd_freezes_for_43_s() -> Result<()> {
    lab::sandboxed(async || {
        assert!(
            ride_through(Fault::EtcdFreezes { seconds: 43 })
                .await?
                .longest_silence(KubeletAlone)
                > 50.0
        );
        Ok(())
    })
}

//! The promise, at Kubernetes' default timers and Holdfast's default settings.

use std::time::Duration;

use anyhow::Result;
use holdfast_tests::heartbeat::Group::{Holdfast, HoldfastBalancerOnly, KubeletAlone};
use holdfast_tests::heartbeat::{Fault, Trial, TrialResult};
use holdfast_tests::lab::{self, Timers};
use tokio::time::timeout;

/// Holds every fault to the promise, and returns the figures for the control's own assertions.
async fn ride_through(fault: Fault) -> Result<TrialResult> {
    ride_through_in(&Trial::start().await?, fault).await
}

/// An outage of all servers that ends `spare` seconds within the grace period, and so outlasts it
/// for a kubelet alone.
async fn ride_through_all_but(spare: u64, fault: fn(u64) -> Fault) -> Result<()> {
    let trial = Trial::start().await?;
    let grace = trial.lab.timers().grace_period;
    let result = ride_through_in(&trial, fault(grace.as_secs() - spare)).await?;
    assert!(result.longest_silence(KubeletAlone) > grace.as_secs_f64());
    Ok(())
}

async fn ride_through_in(trial: &Trial, fault: Fault) -> Result<TrialResult> {
    let result = trial.run(fault).await?;
    println!("{result}");
    result.keeps_the_promise_within(trial.lab.timers().grace_period)?;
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
        let (trial, fault) = (Trial::start().await?, Fault::EtcdConnectionsGoSilent);
        // The servers take up to 40 s to notice. Before Kubernetes 1.32 that is the whole grace
        // period, and past the promise, so there only the silence is judged.
        let result = match trial.lab.timers() == Timers::DEFAULT {
            true => ride_through_in(&trial, fault).await?,
            false => trial.run(fault).await?,
        };
        for group in [Holdfast, HoldfastBalancerOnly] {
            assert!(result.longest_silence(group) < 50.0, "{result}");
        }
        assert!(result.longest_silence(KubeletAlone) > result.longest_silence(Holdfast) + 2.0);
        Ok(())
    })
}

#[test]
fn all_servers_stall_for_all_but_9_s_of_the_grace_period() -> Result<()> {
    lab::sandboxed(async || {
        ride_through_all_but(9, |seconds| Fault::AllServersLoseEtcd { seconds }).await
    })
}

#[test]
fn all_servers_stall_for_all_but_7_s_of_the_grace_period() -> Result<()> {
    lab::sandboxed(async || {
        ride_through_all_but(7, |seconds| Fault::AllServersLoseEtcd { seconds }).await
    })
}

#[test]
fn etcd_freezes_for_all_but_7_s_of_the_grace_period() -> Result<()> {
    lab::sandboxed(async || ride_through_all_but(7, |seconds| Fault::EtcdFreezes { seconds }).await)
}

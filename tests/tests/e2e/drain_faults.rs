//! A drain whose agent is killed, or cut off from the API.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use holdfast_common::config::DrainConfig;
use holdfast_common::drain::{DrainPhase, LEASE_LABEL, PodPhase};
use holdfast_common::time::Span;
use holdfast_tests::drain::{Pool, Storage, Weather, Workload, limited, side_by_side, start_lab};
use holdfast_tests::lab::{self, Lab};
use holdfast_tests::says;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, Patch};
use serde_json::json;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_drain_survives_kills_and_outages() -> Result<()> {
    lab::sandboxed(async || {
        let lab = start_lab(&[]).await?;
        side_by_side([
            Box::pin(killed_in_each_phase(&lab)),
            Box::pin(killed_with_its_store(&lab)),
            Box::pin(the_api_goes_away(&lab)),
            Box::pin(a_late_eviction_spares_the_replacement(&lab)),
        ])
        .await
    })
}

async fn killed_in_each_phase(lab: &Lab) -> Result<()> {
    let db = Workload::new("db", 8, Storage::Disk).stopping_in(2);
    let pool = Pool::start(lab, "kill", &[db]).await?;
    let link = lab.link_to(lab.server(0).address())?;
    let config = Pool::config(DrainConfig {
        max_draining_nodes: NonZeroU32::MIN,
        ..limited(2)
    });
    let mut agent = pool
        .start_agent_on(pool.node(), link.address(), config)
        .await?;
    pool.cloud.set(Weather::taking(2 * SECOND));

    let leases = Api::<Lease>::namespaced(lab.client(), &pool.holdfast_namespace());
    let turn = serde_json::from_value(json!({
        "metadata": { "name": "holdfast-turn-0", "labels": { LEASE_LABEL: "turn" } },
        "spec": { "holderIdentity": "another", "leaseDurationSeconds": 3600 },
    }))?;
    leases.create(&Default::default(), &turn).await?;
    let command = pool.begin_drain(&[])?;
    pool.wait_for("it to wait for a turn", |record| !record.answers.is_empty())
        .await?;
    agent.restart(lab).await?;
    pool.wait_for_drain(&agent, "it to wait again", |drain| {
        drain.message.contains("held by another")
    })
    .await?;

    // The delay makes the phases that last one request long enough to hit.
    link.delay(SECOND / 2);
    leases
        .delete("holdfast-turn-0", &Default::default())
        .await?;
    for phase in [
        PodPhase::Evicting,
        PodPhase::Stopping,
        PodPhase::Detaching,
        PodPhase::Reattaching,
    ] {
        pool.wait_for_drain(&agent, &format!("a pod to be {phase:?}"), |drain| {
            drain.pods.iter().any(|pod| pod.phase == phase)
        })
        .await?;
        agent.restart(lab).await?;
        link.restore();
    }
    pool.wait_for("the last eviction", |record| record.departures.len() == 8)
        .await?;
    link.delay(SECOND / 2);
    pool.wait_for_drain(&agent, "the final check", |drain| {
        drain.phase == DrainPhase::Verifying
    })
    .await?;
    agent.restart(lab).await?;
    link.restore();
    says!(pool.expect_exit(&command, 0).await?, "Done: 8 moved");
    assert_eq!(pool.expect_clean_drain(8).await?.most_in_flight(), 2);

    agent.restart(lab).await?;
    pool.wait_for_drain(&agent, "the same answer", |drain| {
        drain.phase == DrainPhase::Done
    })
    .await?;
    pool.wait_until_no_leases().await
}

async fn killed_with_its_store(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "amnesia", &[Workload::new("db", 2, Storage::Disk)]).await?;
    let mut agent = pool.start_agent(limited(2)).await?;
    pool.cloud.set(Weather::taking(12 * SECOND));
    let command = pool.begin_drain(&[])?;
    pool.wait_for_drain(&agent, "both pods to be gone", |drain| {
        drain
            .pods
            .iter()
            .filter(|pod| pod.phase == PodPhase::Detaching)
            .count()
            == 2
    })
    .await?;
    agent.process.kill().await;
    std::fs::remove_dir_all(&agent.state_dir)?;
    agent.restart(lab).await?;
    says!(pool.expect_exit(&command, 0).await?, "the journal is lost");
    pool.expect_clean_drain(2).await.map(drop)
}

/// For longer than the slots last, and than the volumes may take.
async fn the_api_goes_away(lab: &Lab) -> Result<()> {
    let on_node = |(node, name)| Workload::new(name, 3, Storage::Disk).on_node(node);
    let pool = Pool::start(lab, "outage", &[(0, "a"), (1, "b")].map(on_node)).await?;
    let link = lab.link_to(lab.server(0).address())?;
    let limit = Span::from_secs(15);
    let config = Pool::config(DrainConfig {
        cluster_eviction_limit: NonZeroU32::new(2).unwrap(),
        slot_timeout: limit,
        detach_timeout: limit,
        reattach_timeout: limit,
        ..DrainConfig::default()
    });
    let agent = pool
        .start_agent_on("outage-0", link.address(), config.clone())
        .await?;
    pool.start_agent_on("outage-1", link.address(), config)
        .await?;
    // The first volumes are still on their way when the API returns.
    pool.cloud.set(Weather::taking(25 * SECOND));
    let command = pool.begin_drain(&["outage-1"])?;
    pool.wait_for("both slots to be used", |record| {
        record.departures.len() == 2
    })
    .await?;

    link.stall();
    sleep(10 * SECOND).await;
    pool.cloud.set(Weather::taking(SECOND));
    link.refuse();
    pool.wait_for_drain(&agent, "it to say so", |drain| {
        drain.blocked && drain.message.contains("cannot ")
    })
    .await?;
    sleep(8 * SECOND).await;
    link.restore();
    link.throttle(2 * SECOND);
    sleep(3 * SECOND).await;
    link.restore();

    let output = pool.expect_exit(&command, 0).await?;
    assert!(!output.contains("warning"), "{output}");
    assert_eq!(pool.expect_clean_drain(6).await?.most_in_flight(), 2);
    Ok(())
}

async fn a_late_eviction_spares_the_replacement(lab: &Lab) -> Result<()> {
    const GUARD: &str = "karpenter.sh/do-not-disrupt";
    let db = Workload::new("db", 1, Storage::None).annotated(GUARD, "true");
    let pool = Pool::start(lab, "namesake", &[db]).await?;
    let link = lab.link_to(lab.server(0).address())?;
    let config = Pool::config(DrainConfig::default());
    let agent = pool
        .start_agent_on(pool.node(), link.address(), config)
        .await?;
    let command = pool.begin_drain(&[])?;
    pool.wait_for("the cordon", |record| {
        record
            .answers
            .iter()
            .any(|answer| answer.status.phase == DrainPhase::Draining)
    })
    .await?;

    link.delay(2 * SECOND);
    let pods = Api::<Pod>::namespaced(lab.client(), &pool.name);
    let unguarded = Patch::Merge(json!({ "metadata": { "annotations": { GUARD: null } } }));
    pods.patch("db-0", &Default::default(), &unguarded).await?;
    pool.wait_for_drain(&agent, "the eviction", |drain| {
        drain.pods.iter().any(|pod| pod.phase == PodPhase::Evicting)
    })
    .await?;
    link.stall();
    pods.delete("db-0", &DeleteParams::default().grace_period(0))
        .await?;
    pool.wait_until_replaced(1).await?;
    link.restore();

    pool.expect_exit(&command, 0).await?;
    pool.expect_clean_drain(1).await?;
    let conflicts = [("subresource", "eviction"), ("code", "409")];
    let metrics = lab.server(0).metrics().await?;
    assert!(metrics.sum("apiserver_request_total", &conflicts) >= 1.0);
    Ok(())
}

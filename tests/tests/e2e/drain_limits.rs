//! The limits of a node, of the cluster, and of the cloud.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_common::config::{DrainConfig, ErrorPattern};
use holdfast_common::drain::{CloudErrorClass, DrainPhase};
use holdfast_common::time::Span;
use holdfast_tests::agent::Agent;
use holdfast_tests::drain::{
    Fault, Operation, Pool, Storage, Weather, Workload, limited, side_by_side, start_lab,
};
use holdfast_tests::lab::{self, Lab};
use holdfast_tests::programs::Program;
use holdfast_tests::says;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn the_limits_hold() -> Result<()> {
    lab::sandboxed(async || {
        let lab = start_lab(&[]).await?;
        side_by_side([
            Box::pin(kubectl_trips_the_quota_and_returns_early(&lab)),
            Box::pin(the_quota_drops_from_5_to_1(&lab)),
            Box::pin(three_nodes_share_the_clusters_slots(&lab)),
            Box::pin(a_killed_holders_slots_come_back(&lab)),
            Box::pin(cloud_errors_are_sorted(&lab)),
        ])
        .await
    })
}

/// The control: the record does show a limit exceeded, and a command that returns too early.
async fn kubectl_trips_the_quota_and_returns_early(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "control", &[Workload::new("db", 6, Storage::Disk)]).await?;
    pool.cloud.set(Weather {
        quota: 4,
        ..Weather::taking(10 * SECOND)
    });
    let mut kubectl = lab.tool(Program::Kubectl)?;
    kubectl.args(["drain", pool.node()]);
    pool.expect_exit(&lab.spawn("kubectl", kubectl)?, 0).await?;
    assert!(
        pool.record()
            .attached
            .iter()
            .any(|(_, node)| node == pool.node())
    );
    let record = pool.wait_for("a refusal", |record| record.refused_calls > 0);
    assert_eq!(record.await?.most_in_flight(), 6);
    Ok(())
}

async fn the_quota_drops_from_5_to_1(lab: &Lab) -> Result<()> {
    let deadline = Span::from_secs(10);
    let pool = Pool::start(lab, "quota", &[Workload::new("db", 14, Storage::Disk)]).await?;
    let config = DrainConfig {
        detach_timeout: deadline,
        reattach_timeout: deadline,
        ..limited(4)
    };
    let agent = pool.start_agent(config).await?;
    pool.cloud.set(Weather {
        quota: 5,
        ..Weather::taking(SECOND * 3 / 4)
    });
    let command = pool.begin_drain(&[])?;
    pool.wait_for("a second round", |record| record.departures.len() > 4)
        .await?;
    assert_eq!(pool.record().refused_calls, 0);
    pool.cloud.change(|weather| weather.quota = 1);

    let drain = pool.wait_for_drain(&agent, "fewer slots", |drain| {
        drain.slots.allowed < 4 && drain.slots.held > 0
    });
    let drain = drain.await?;
    for pod in &drain.pods {
        let mut words = drain.message.split([' ', ',', ';']);
        assert_eq!(words.any(|word| word == pod.pod), pod.holds_slot, "{drain}");
    }
    let output = pool.expect_exit(&command, 0).await?;
    pool.wait_for_event("DrainThrottled").await?;
    let record = pool.expect_clean_drain(14).await?;
    let (first, last) = (&record.departures[0], &record.departures[13]);
    assert!(
        last.at - first.at > deadline.0,
        "the last pod must queue for long"
    );
    assert!(
        !output.contains(&format!("warning: quota/{}:", last.pod)),
        "{output}"
    );
    assert!(record.in_flight()[13] <= 3, "{:?}", record.in_flight());
    Ok(())
}

async fn three_nodes<'a>(
    lab: &'a Lab,
    name: &str,
    config: DrainConfig,
) -> Result<(Pool<'a>, Vec<Agent>)> {
    let on_node = |(node, name)| Workload::new(name, 3, Storage::Disk).on_node(node);
    let pool = Pool::start(lab, name, &[(0, "a"), (1, "b"), (2, "c")].map(on_node)).await?;
    let agents = pool.start_agents(config).await?;
    pool.cloud.set(Weather::taking(SECOND));
    Ok((pool, agents))
}

async fn three_nodes_share_the_clusters_slots(lab: &Lab) -> Result<()> {
    let config = DrainConfig {
        cluster_eviction_limit: NonZeroU32::new(4).unwrap(),
        ..limited(4)
    };
    let (pool, _) = three_nodes(lab, "three", config).await?;
    pool.cloud.set(Weather::taking(2 * SECOND));
    pool.drain(&["three-1", "three-2"], 0).await?;
    assert_eq!(pool.expect_clean_drain(9).await?.most_in_flight(), 4);
    pool.wait_until_no_leases().await
}

async fn a_killed_holders_slots_come_back(lab: &Lab) -> Result<()> {
    let config = DrainConfig {
        cluster_eviction_limit: NonZeroU32::new(2).unwrap(),
        max_draining_nodes: NonZeroU32::new(2).unwrap(),
        slot_timeout: Span::from_secs(15),
        ..DrainConfig::default()
    };
    let (pool, mut agents) = three_nodes(lab, "killed", config).await?;
    let first = pool.begin_drain(&[])?;
    pool.wait_for("both slots to be used", |record| {
        record.departures.len() == 2
    })
    .await?;
    agents[0].process.kill().await;

    let waiting = async |number: usize, awaited: &str| {
        let command = lab.spawn(
            &pool.nodes[number],
            pool.drain_command(&[&pool.nodes[number]])?,
        )?;
        let says_so = |drain: &holdfast_common::drain::DrainStatus| drain.message.contains(awaited);
        let drain = pool
            .wait_for_drain(&agents[number], awaited, says_so)
            .await?;
        anyhow::Ok((command, drain))
    };
    let (second, _) = waiting(1, "clusterEvictionLimit, held by killed-0").await?;
    let (third, drain) = waiting(2, "maxDrainingNodes, held by killed-0, killed-1").await?;
    assert!(drain.phase == DrainPhase::Waiting && !pool.is_cordoned("killed-2").await?);
    pool.expect_exit(&second, 0).await?;
    pool.expect_exit(&third, 0).await?;

    agents[0].restart(lab).await?;
    pool.expect_exit(&first, 0).await?;
    assert_eq!(pool.expect_clean_drain(9).await?.most_in_flight(), 2);
    pool.wait_until_no_leases().await
}

async fn cloud_errors_are_sorted(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "errors", &[Workload::new("db", 3, Storage::Disk)]).await?;
    let own_phrase = ErrorPattern {
        contains: "queue is full".into(),
        class: CloudErrorClass::Throttled,
    };
    let config = DrainConfig {
        cloud_errors: vec![own_phrase],
        ..limited(2)
    };
    let agent = pool.start_agent(config).await?;
    let fault = |operation, volume, message| Fault {
        operation,
        volume,
        message,
    };
    let set = |faults| pool.cloud.change(|weather| weather.faults = faults);
    set(vec![
        fault(Operation::Detach, "db-0", "api error VolumeInUse"),
        fault(Operation::Attach, "db-1", "AttachmentLimitExceeded"),
    ]);
    let command = pool.begin_drain(&[])?;
    let drain = pool.wait_for_drain(&agent, "both errors", |drain| {
        let text = drain.to_string();
        text.contains("(busy: api error VolumeInUse)") && text.contains("warning: errors/db-1")
    });
    let drain = drain.await?;
    says!(
        drain.message,
        "errors/db-1",
        "(permanent: AttachmentLimitExceeded)"
    );
    assert_eq!((drain.slots.held, drain.slots.allowed), (2, 2));

    let throttled_at = Instant::now();
    pool.cloud
        .change(|weather| weather.faults[0].message = "Queue is full, RetryAfter: 20s");
    pool.wait_for_drain(&agent, "one slot less", |drain| drain.slots.allowed == 1)
        .await?;
    set(Vec::new());
    pool.expect_exit(&command, 0).await?;
    let record = pool.expect_clean_drain(3).await?;
    assert!(record.departure("db-2").at > throttled_at + 20 * SECOND);
    Ok(())
}

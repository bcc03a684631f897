//! Drains on clouds that report no throttling, but batch, queue, or outlast the attacher.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_common::config::DrainConfig;
use holdfast_common::drain::{CALL_TIMES_ANNOTATION, CallTimesByDriver};
use holdfast_sim::cloud::{CloudConfig, Preset};
use holdfast_tests::drain::{
    Layout, Operation, Pool, Record, Storage, Workload, limited, side_by_side, start_lab,
};
use holdfast_tests::lab::{self, Lab};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn drains_end_cleanly_on_clouds_that_hide_their_limits() -> Result<()> {
    lab::sandboxed(async || {
        let lab = start_lab(&[]).await?;
        side_by_side([
            Box::pin(disks_share_the_updates_of_a_batching_cloud(&lab)),
            Box::pin(pods_keep_running_while_a_serial_cloud_is_busy(&lab)),
            Box::pin(nodes_in_one_queue_share_what_they_have_measured(&lab)),
            Box::pin(a_move_keeps_its_slot_through_the_attachers_timeout(&lab)),
        ])
        .await
    })
}

/// Drains `pods` pods to two spare nodes. The cloud must refuse no call.
async fn drain(
    lab: &Lab,
    name: &str,
    pods: usize,
    cloud: CloudConfig,
    config: DrainConfig,
) -> Result<Record> {
    let layout = Layout {
        driver: cloud.driver.clone(),
        spares: NonZeroUsize::new(2).unwrap(),
        ..Layout::default()
    };
    let db = Workload::new("db", pods, Storage::Disk);
    let pool = Pool::start_with(lab, name, layout, &[db]).await?;
    pool.start_agent(config).await?;
    pool.cloud.configure(cloud);
    pool.drain(&[], 0).await?;
    pool.expect_clean_drain(pods).await?;
    let record = pool.wait_until_replaced(pods).await?;
    assert!(
        record
            .running
            .values()
            .all(|node| pool.spares.contains(node))
    );
    assert_eq!(record.refused_calls, 0, "{name}");
    Ok(record)
}

/// In order.
fn detach_times(record: &Record) -> Vec<Instant> {
    let detaches = record
        .finished
        .iter()
        .filter(|it| it.operation == Operation::Detach);
    let mut times: Vec<_> = detaches.map(|it| it.at).collect();
    times.sort();
    times
}

async fn disks_share_the_updates_of_a_batching_cloud(lab: &Lab) -> Result<()> {
    let cloud = Preset::Batching.config();
    let record = drain(lab, "batching", 12, cloud, DrainConfig::default()).await?;
    let mut updates = detach_times(&record);
    assert_eq!(updates.len(), 12);
    updates.dedup();
    assert!(updates.len() <= 6, "{} updates", updates.len());
    Ok(())
}

async fn pods_keep_running_while_a_serial_cloud_is_busy(lab: &Lab) -> Result<()> {
    let cloud = Preset::Serial.config();
    let shortest = cloud.detach_takes.mul_f64(1.0 - cloud.noise);
    let record = drain(lab, "serial", 16, cloud, DrainConfig::default()).await?;
    let times = detach_times(&record);
    assert_eq!(times.len(), 16);
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= shortest));
    assert!(record.most_in_flight() <= 8, "{:?}", record.in_flight());
    Ok(())
}

async fn a_move_keeps_its_slot_through_the_attachers_timeout(lab: &Lab) -> Result<()> {
    let cloud = CloudConfig {
        timeout: 3 * SECOND,
        ..CloudConfig::default().taking(5 * SECOND)
    };
    let record = drain(lab, "timeout", 3, cloud, limited(2)).await?;
    assert_eq!(record.timed_out_calls, 6, "each detach and attach");
    assert_eq!(record.most_in_flight(), 2);
    Ok(())
}

async fn nodes_in_one_queue_share_what_they_have_measured(lab: &Lab) -> Result<()> {
    let cloud = Preset::Crowded.config();
    let layout = Layout {
        driver: cloud.driver.clone(),
        ..Layout::default()
    };
    let on = |name, node| Workload::new(name, 5, Storage::Disk).on_node(node);
    let pool = Pool::start_with(lab, "crowded", layout, &[on("a", 0), on("b", 1)]).await?;
    pool.start_agents(DrainConfig::default()).await?;
    pool.cloud.configure(cloud.clone());
    let drains = pool.nodes.iter().map(|node| pool.begin_drain_of(node, &[]));
    let drains = drains.collect::<Result<Vec<_>>>()?;

    let what = "six detaches";
    pool.wait_for(what, |record| detach_times(record).len() >= 6)
        .await?;
    let leases = Api::<Lease>::namespaced(lab.client(), &pool.holdfast_namespace());
    let leases = leases.list(&Default::default()).await?;
    let shared = leases
        .iter()
        .filter_map(|it| it.annotations().get(CALL_TIMES_ANNOTATION));
    let shared = shared.map(|text| serde_json::from_str::<CallTimesByDriver>(text).unwrap());
    let quickest = shared.filter_map(|it| it[&cloud.driver].detach).min();
    assert!(
        quickest.is_some_and(|it| it.0 < 2 * cloud.detach_takes),
        "{quickest:?}"
    );

    for drain in &drains {
        let output = pool.expect_exit(drain, 0).await?;
        assert!(
            output.contains("for ebs.csi.aws.com: the cloud queues its calls"),
            "{output}"
        );
    }
    pool.wait_until_no_leases().await
}

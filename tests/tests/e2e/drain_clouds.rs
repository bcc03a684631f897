//! Drains on clouds that report no throttling, but batch, queue, or outlast the attacher.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_common::config::DrainConfig;
use holdfast_sim::cloud::{CloudConfig, Preset};
use holdfast_tests::drain::{
    Layout, Operation, Pool, Record, Storage, Workload, limited, side_by_side, start_lab,
};
use holdfast_tests::lab::{self, Lab};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn drains_end_cleanly_on_clouds_that_hide_their_limits() -> Result<()> {
    lab::sandboxed(async || {
        let lab = start_lab(&[]).await?;
        side_by_side([
            Box::pin(disks_share_the_updates_of_a_batching_cloud(&lab)),
            Box::pin(pods_keep_running_while_a_serial_cloud_is_busy(&lab)),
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
    assert!(record.most_in_flight() <= 12, "{:?}", record.in_flight());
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

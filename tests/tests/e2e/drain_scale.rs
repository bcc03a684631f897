//! A drain in a large cluster, and of a full node.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use holdfast_common::config::{Auto, DrainConfig, Mode, PlainHttpUrl};
use holdfast_common::drain::DrainPhase;
use holdfast_common::time::Span;
use holdfast_tests::agent::Agent;
use holdfast_tests::drain::{Pool, Storage, Weather, Workload, crowd, limited, start_lab};
use holdfast_tests::lab::{self, Lab, LeaseWrite, wait_until};
use holdfast_tests::says;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

const SECOND: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(120);

/// Only agents use this server.
async fn served(lab: &Lab, metric: &str, labels: &[(&str, &str)]) -> Result<f64> {
    Ok(lab.server(0).metrics().await?.sum(metric, labels))
}

async fn pages(lab: &Lab, code: &str) -> Result<f64> {
    let labels = [
        ("resource", "volumeattachments"),
        ("verb", "LIST"),
        ("code", code),
    ];
    served(lab, "apiserver_request_total", &labels).await
}

/// Requests and bytes for the kinds of object that the crowd adds, but for the scan's pages.
async fn traffic(lab: &Lab) -> Result<[f64; 2]> {
    let metrics = lab.server(0).metrics().await?;
    Ok(
        ["apiserver_request_total", "apiserver_response_sizes_sum"].map(|metric| {
            metrics.sum(metric, &[("resource", "pods")])
                + metrics.sum(
                    metric,
                    &[("resource", "volumeattachments"), ("verb", "GET")],
                )
        }),
    )
}

fn peak_mebibytes(agent: &Agent) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", agent.process.pid()))?;
    let mut words = status
        .split_whitespace()
        .skip_while(|word| *word != "VmHWM:");
    Ok(words.nth(1).context("no VmHWM")?.parse::<f64>()? / 1024.0)
}

#[derive(Debug)]
struct Cost {
    requests: f64,
    bytes: f64,
    pages: f64,
    mebibytes: f64,
}

async fn cost_of_draining(pool: &Pool<'_>) -> Result<Cost> {
    let (before, pages_before) = (traffic(pool.lab).await?, pages(pool.lab, "200").await?);
    let agent = pool.start_agent(DrainConfig::default()).await?;
    pool.cloud.set(Weather::taking(2 * SECOND));
    pool.drain(&[], 0).await?;
    pool.expect_clean_drain(4).await?;
    let mebibytes = peak_mebibytes(&agent)?;
    pool.wait_until_no_leases().await?;
    agent.process.kill().await;
    let after = traffic(pool.lab).await?;
    Ok(Cost {
        requests: after[0] - before[0],
        bytes: after[1] - before[1],
        pages: pages(pool.lab, "200").await? - pages_before,
        mebibytes,
    })
}

#[test]
fn only_the_final_scan_grows_with_the_cluster() -> Result<()> {
    lab::sandboxed(async || {
        // Pages then come from etcd, where a compaction expires their tokens at once.
        let lab = start_lab(&["--watch-cache-sizes=volumeattachments.storage.k8s.io#0"]).await?;
        let db = [Workload::new("db", 4, Storage::Disk)];
        let (small, large) = tokio::try_join!(
            Pool::start(&lab, "small", &db),
            Pool::start(&lab, "large", &db)
        )?;
        let alone = cost_of_draining(&small).await?;
        drop(small);
        crowd::add(&lab, 10_000).await?;
        let crowded = cost_of_draining(&large).await?;
        println!("alone: {alone:?}\ncrowded: {crowded:?}");
        assert_eq!((alone.pages, crowded.pages), (1.0, 21.0));
        // The number of polls varies with the machine's load.
        assert!(crowded.requests < 3.0 * alone.requests);
        assert!(crowded.bytes < 3.0 * alone.bytes);
        // A page of 500 takes a few MiB, and only one is held at a time.
        assert!(crowded.mebibytes < alone.mebibytes + 8.0);

        let link = lab.link_to(lab.server(0).address())?;
        let mut config = Pool::config(DrainConfig::default());
        let agent = large
            .start_agent_on(large.node(), link.address(), config.clone())
            .await?;
        link.delay(SECOND * 3 / 10);
        let pages_before = pages(&lab, "200").await?;
        let command = large.begin_drain(&[])?;
        let scanning =
            |drain: &holdfast_common::drain::DrainStatus| drain.message.contains("a scan of");
        large.wait_for_drain(&agent, "the scan", scanning).await?;
        let began = Instant::now();
        tokio::time::sleep(4 * SECOND).await;
        crowd::expire_page_tokens(&lab).await?;
        large.expect_exit(&command, 0).await?;
        assert!(began.elapsed() > 10 * SECOND);
        assert_eq!(pages(&lab, "410").await?, 1.0);
        assert_eq!(
            pages(&lab, "200").await? - pages_before,
            21.0,
            "no page is read twice"
        );

        agent.process.kill().await;
        config.api.scan_timeout = Auto::Fixed(Span::from_secs(3));
        let agent = large
            .start_agent_on(large.node(), link.address(), config)
            .await?;
        large.drain(&["--no-wait"], 0).await?;
        let drain = large
            .wait_for_drain(&agent, "the scan to fail", |drain| drain.blocked)
            .await?;
        says!(drain.message, "api.scanTimeout ran out after 3s");
        assert_eq!(drain.phase, DrainPhase::Verifying);
        Ok(())
    })
}

/// Stands in for a kubelet's `/healthz`.
async fn always_healthy() -> Result<PlainHttpUrl> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/healthz", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            _ = client.read(&mut [0; 1024]).await;
            let reply = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\nok";
            _ = client.write_all(reply).await;
        }
    });
    PlainHttpUrl::try_from(url).map_err(anyhow::Error::msg)
}

/// By the times that the agent wrote, which the observer's own delays cannot blur.
fn longest_interval(writes: &[LeaseWrite]) -> Duration {
    let times: Vec<_> = writes.iter().filter_map(|write| write.renew_time).collect();
    let intervals = times.windows(2).map(|pair| pair[1].duration_since(pair[0]));
    intervals.max().expect("two renewals").unsigned_abs()
}

#[test]
fn the_heartbeat_keeps_its_time_while_250_pods_leave() -> Result<()> {
    lab::sandboxed(async || {
        let lab = start_lab(&[]).await?;
        let workloads = [
            Workload::new("web", 238, Storage::None),
            Workload::new("db", 12, Storage::Disk),
        ];
        let pool = Pool::start(&lab, "full", &workloads).await?;
        // A kubelet that writes its Lease once leaves every renewal to Holdfast: one every 2 s.
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": { "namespace": "kube-node-lease", "name": pool.node() },
            "spec": { "holderIdentity": pool.node(), "leaseDurationSeconds": 40, "renewTime": MicroTime(jiff::Timestamp::now()) },
        });
        lab.apply(&lease.to_string()).await?;
        let mut config = Pool::config(limited(4));
        config.heartbeat.mode = Mode::Renew;
        config.heartbeat.ride_through = Auto::Fixed(Span(SECOND * 93 / 2));
        config.heartbeat.max_cover = Span::from_secs(3600);
        config.heartbeat.kubelet_health_url = always_healthy().await?;
        pool.start_agent_on(pool.node(), lab.server(0).address(), config)
            .await?;
        pool.cloud.set(Weather::taking(2 * SECOND));

        let writes = |since| lab.observer().writes_since(pool.node(), since);
        let began = Instant::now();
        wait_until("five renewals", PATIENCE, async || writes(began).len() >= 5).await?;
        let idle = writes(began);
        pool.drain(&[], 0).await?;
        let draining = writes(idle[idle.len() - 1].at);
        assert!(draining.len() >= 5, "the drain takes 12 s at least");
        let (idle, draining) = (longest_interval(&idle), longest_interval(&draining));
        println!("the longest interval: {idle:?} idle, {draining:?} while draining");
        assert!(draining < idle + SECOND);

        let record = pool.expect_clean_drain(250).await?;
        let seconds = record.departures[0].at.elapsed().as_secs() as usize;
        assert!(
            record.answers.len() <= 5 + seconds / 2,
            "the status is written sparingly"
        );
        Ok(())
    })
}

//! Asking for a drain: `holdfast drain`, and the triggers.

use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_common::config::{DrainConfig, DrainTriggers};
use holdfast_common::drain::{DrainPhase, NODE_ANNOTATIONS};
use holdfast_tests::drain::{Pool, Storage, Weather, Workload, limited, side_by_side, start_lab};
use holdfast_tests::lab::{self, Lab, Metrics, holdfast_binary, wait_until};
use holdfast_tests::programs::Program;
use holdfast_tests::says;
use kube::ResourceExt;
use serde_json::json;

#[test]
fn the_command_and_the_triggers() -> Result<()> {
    lab::sandboxed(async || {
        let lab = start_lab(&[]).await?;
        side_by_side([
            Box::pin(without_an_agent(&lab)),
            Box::pin(with_kubectls_flags(&lab)),
            Box::pin(stopped_and_run_again(&lab)),
            Box::pin(cancelled(&lab)),
            Box::pin(timed_out(&lab)),
            Box::pin(overruled(&lab)),
            Box::pin(triggered(&lab)),
        ])
        .await
    })
}

async fn is_untouched(pool: &Pool<'_>) -> bool {
    let node = pool.read_node(pool.node()).await.unwrap();
    let is_annotated = |key: &&str| node.annotations().contains_key(*key);
    !NODE_ANNOTATIONS.iter().any(is_annotated) && node.spec.unwrap().unschedulable.is_none()
}

async fn without_an_agent(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "alone", &[Workload::new("web", 1, Storage::None)]).await?;
    says!(
        pool.drain(&["nowhere"], 1).await?,
        "cannot read node nowhere"
    );
    says!(
        pool.drain(&["--timeout=soon"], 2).await?,
        "is not a duration"
    );
    says!(pool.drain(&["--pod-selector=a b"], 2).await?, "not a label");
    says!(pool.drain(&["--cancel"], 0).await?, "no drain is requested");
    assert!(is_untouched(&pool).await);

    // Another request's answer must not pass for this one's.
    let old = json!({ "request": "old", "phase": "Done" }).to_string();
    let status = |text| json!({ "metadata": { "annotations": { "holdfast/drain-status": text } } });
    pool.patch_node(pool.node(), status(Some(old))).await?;
    let began = Instant::now();
    says!(pool.drain(&[], 1).await?, "no agent answered", "withdrawn");
    assert!(began.elapsed() < Duration::from_secs(30));
    pool.patch_node(pool.node(), status(None)).await?;
    assert!(is_untouched(&pool).await);
    Ok(())
}

async fn with_kubectls_flags(lab: &Lab) -> Result<()> {
    let scratch = json!([{ "name": "scratch", "emptyDir": {} }]);
    let workloads = [
        Workload::new("db", 1, Storage::Disk).stopping_in(600),
        Workload::new("bare", 1, Storage::None).of_kind("Pod"),
        Workload::new("cache", 1, Storage::None).with("volumes", scratch),
        Workload::new("other", 1, Storage::None),
    ];
    let pool = Pool::start(lab, "flags", &workloads).await?;
    pool.add_budget("strict", "other", 0).await?;
    pool.start_agent(DrainConfig::default()).await?;

    let objections = ["flags/bare has no controller", "flags/cache-0 would lose"];
    let plan = pool.drain(&["--dry-run"], 1).await?;
    says!(
        plan,
        "wave 1",
        "db-0 takes a slot",
        "budget strict",
        objections[0],
        objections[1]
    );
    assert!(is_untouched(&pool).await);
    says!(pool.drain(&[], 1).await?, objections[0], objections[1]);
    assert!(pool.record().departures.is_empty() && !pool.is_cordoned(pool.node()).await?);

    let flags = [
        "--force",
        "--delete-emptydir-data",
        "--ignore-daemonsets",
        "--grace-period=1",
        "--pod-selector=app notin (other)",
    ];
    let plan = pool
        .drain(&[&flags[..], &["--dry-run"]].concat(), 0)
        .await?;
    says!(
        plan,
        "3 would move, 0 of them blocked now, and 1 would stay"
    );

    let plugins = lab.directory().join("plugins");
    std::fs::create_dir(&plugins)?;
    std::os::unix::fs::symlink(holdfast_binary()?, plugins.join("kubectl-holdfast"))?;
    let mut kubectl = lab.tool(Program::Kubectl)?;
    kubectl.env("PATH", plugins);
    kubectl
        .args(["holdfast", "drain", "node/flags-0"])
        .args(flags);
    let output = pool.expect_exit(&lab.spawn("plugin", kubectl)?, 0).await?;
    says!(
        output,
        "Done: 3 moved, 1 staying, of which 1 skipped or not selected"
    );
    let record = pool.record();
    assert_eq!(record.running["other-0"], pool.node());
    assert_eq!(record.departure("db-0").grace_period.as_secs(), 1);
    Ok(())
}

async fn stopped_and_run_again(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "again", &[Workload::new("db", 6, Storage::Disk)]).await?;
    let agent = pool.start_agent(limited(2)).await?;
    pool.cloud.set(Weather::taking(Duration::from_secs(2)));
    let first = pool.begin_drain(&[])?;
    pool.wait_for("an eviction", |record| !record.departures.is_empty())
        .await?;
    assert!(!first.terminate().await.success());

    let output = pool.drain(&[], 0).await?;
    says!(
        output,
        "waits for volume again-data-db-",
        "Moved       again/db-5",
        "Done: 6 moved"
    );
    assert!(!output.contains('\x1b'), "{output}");
    let record = pool.expect_clean_drain(6).await?;
    assert_eq!(record.most_in_flight(), 2);

    let metrics = Metrics::new(agent.get("/metrics").await?.1);
    assert_eq!(metrics.sum("holdfast_drain_volume_moves_total", &[]), 6.0);
    let evicted = metrics.sum("holdfast_drain_evictions_total", &[("result", "evicted")]);
    assert_eq!(evicted, 6.0);
    pool.wait_for_event("DrainStarted").await?;
    says!(pool.wait_for_event("DrainDone").await?, "6 moved");

    says!(pool.drain(&[], 0).await?, "Done: 0 moved");
    says!(pool.drain(&["--cancel"], 0).await?, "takes pods again");
    assert!(is_untouched(&pool).await);
    Ok(())
}

async fn cancelled(lab: &Lab) -> Result<()> {
    let db = Workload::new("db", 3, Storage::Disk).stopping_in(8);
    let pool = Pool::start(lab, "cancel", &[db]).await?;
    let agent = pool.start_agent(limited(1)).await?;
    let follower = pool.begin_drain(&[])?;
    pool.wait_for("an eviction", |record| !record.departures.is_empty())
        .await?;
    says!(pool.drain(&["--cancel"], 0).await?, "takes pods again");
    says!(pool.expect_exit(&follower, 1).await?, "somebody cancelled");

    agent
        .wait_for_status("the last move to end", |status| status.drain.is_none())
        .await?;
    pool.wait_until_no_leases().await?;
    assert_eq!(pool.record().departed(), ["db-0"]);
    assert!(is_untouched(&pool).await);
    pool.wait_for_event("DrainCancelled").await.map(drop)
}

async fn timed_out(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "late", &[Workload::new("db", 1, Storage::Disk)]).await?;
    pool.add_budget("strict", "db", 0).await?;
    pool.start_agent(DrainConfig::default()).await?;
    let output = pool.drain(&["--timeout=8s"], 1).await?;
    says!(
        output,
        "Failed: timed out after 8s: late/db-0 waits for",
        "budget strict"
    );
    says!(pool.wait_for_event("DrainFailed").await?, "budget strict");
    assert!(pool.record().departures.is_empty() && pool.is_cordoned(pool.node()).await?);

    says!(pool.drain(&["--no-wait"], 0).await?, "has taken request");
    pool.add_budget("strict", "db", 1).await?;
    pool.expect_clean_drain(1).await.map(drop)
}

async fn overruled(lab: &Lab) -> Result<()> {
    let web =
        Workload::new("web", 1, Storage::None).annotated("karpenter.sh/do-not-disrupt", "true");
    let pool = Pool::start(lab, "overruled", &[web]).await?;
    let agent = pool.start_agent(DrainConfig::default()).await?;
    let first = pool.begin_drain(&[])?;
    pool.wait_for("the cordon", |record| {
        record
            .answers
            .iter()
            .any(|answer| answer.status.phase == DrainPhase::Draining)
    })
    .await?;
    let second = pool.begin_drain(&["--force"])?;
    says!(pool.expect_exit(&first, 1).await?, "took this one's place");
    lab.kubectl(["uncordon", pool.node()]).await?;
    says!(
        pool.expect_exit(&second, 1).await?,
        "somebody uncordoned the node"
    );

    let annotations = json!({ "holdfast/drain": "typo", "holdfast/drain-options": "{force" });
    pool.patch_node(
        pool.node(),
        json!({ "metadata": { "annotations": annotations } }),
    )
    .await?;
    let drain = pool
        .wait_for_drain(&agent, "an answer", |drain| drain.request == "typo")
        .await?;
    says!(
        drain.headline(),
        "Failed: the annotation holdfast/drain-options is not valid"
    );
    assert!(!pool.is_cordoned(pool.node()).await?);
    Ok(())
}

async fn triggered(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "trigger", &[Workload::new("db", 1, Storage::Disk)]).await?;
    let triggers = DrainTriggers {
        cordon: true,
        taints: vec!["example.com/retire".into()],
        ..DrainTriggers::default()
    };
    let agent = pool
        .start_agent(DrainConfig {
            triggers,
            ..DrainConfig::default()
        })
        .await?;
    let answered = async |request: &str| {
        pool.wait_for_drain(&agent, request, |drain| {
            drain.request == request && drain.phase == DrainPhase::Done
        })
        .await
    };
    let set_spec = async |spec| pool.patch_node(pool.node(), json!({ "spec": spec })).await;

    set_spec(json!({ "taints": [{ "key": "example.com/retire", "effect": "NoSchedule" }] }))
        .await?;
    answered("taint:example.com/retire").await?;
    pool.expect_clean_drain(1).await?;
    says!(pool.drain(&["--cancel"], 1).await?, "remove that instead");
    set_spec(json!({ "taints": null })).await?;
    let patience = Duration::from_secs(60);
    wait_until("the cordon to go", patience, async || {
        is_untouched(&pool).await
    })
    .await?;

    set_spec(json!({ "unschedulable": true })).await?;
    answered("cordon").await?;
    pool.drain(&[], 0).await?;
    pool.drain(&["--cancel"], 0).await?;
    assert!(
        pool.is_cordoned(pool.node()).await?,
        "the cordon is not Holdfast's"
    );
    Ok(())
}

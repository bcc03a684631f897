//! `holdfast drain` in the hands of somebody who is used to kubectl.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use holdfast_common::config::DrainConfig;
use holdfast_common::drain::{
    DrainPhase, DrainStatus, OPTIONS_ANNOTATION, REQUEST_ANNOTATION, STATUS_ANNOTATION,
};
use holdfast_tests::drain::{Pool, Storage, Workload, side_by_side, start_lab};
use holdfast_tests::lab::{self, Lab, Process, Signal, holdfast_binary, wait_until};
use holdfast_tests::says;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, Patch};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

#[test]
fn kubectls_habits() -> Result<()> {
    lab::sandboxed(async || {
        let lab = start_lab(&[]).await?;
        side_by_side([
            Box::pin(selected_and_as_json(&lab)),
            Box::pin(joined_watched_and_interrupted(&lab)),
            Box::pin(a_partial_drain_is_joined_and_then_completed(&lab)),
            Box::pin(an_older_agent_refuses_a_new_option(&lab)),
            Box::pin(a_pod_that_never_goes_is_left_behind(&lab)),
        ])
        .await?;
        six_hundred_nodes(&lab).await
    })
}

async fn wait_for_text(command: &Process, text: &str) -> Result<()> {
    let has_it = async || command.log().contains(text);
    wait_until(text, Duration::from_secs(60), has_it).await
}

/// Standard output, which must be JSON and nothing else.
async fn json_of(command: Command, code: i32) -> Result<Value> {
    let output = tokio::process::Command::from(command).output().await?;
    let progress = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{progress}");
    Ok(serde_json::from_slice(&output.stdout)?)
}

async fn selected_and_as_json(lab: &Lab) -> Result<()> {
    let on_node = |(node, name)| Workload::new(name, 1, Storage::Disk).on_node(node);
    let pool = Pool::start(lab, "picked", &[(0, "a"), (1, "b"), (2, "c")].map(on_node)).await?;
    pool.start_agents(DrainConfig::default()).await?;
    lab.kubectl(["label", "node", "picked-0", "picked-1", "pool=old"])
        .await?;
    let drain = async |flags: &[&str], code| {
        let line = [
            &["-l", "pool in (old)", "--chunk-size=1", "-o", "json"],
            flags,
        ]
        .concat();
        anyhow::Ok(json_of(pool.drain_command(&line)?, code).await?["nodes"].take())
    };

    pool.add_budget("strict", "a", 0).await?;
    let version = async || anyhow::Ok(pool.read_node("picked-1").await?.resource_version());
    let before = version().await?;
    let on_client = drain(&["--dry-run=client"], 1).await?;
    let planned = &on_client[0]["plan"]["waves"][0]["pods"][0];
    assert_eq!(
        (&planned["pod"], &planned["takesSlot"]),
        (&json!("picked/a-0"), &json!(true))
    );
    says!(planned["waitingFor"].to_string(), "budget strict");
    assert_eq!(
        [0, 1].map(|node| &on_client[node]["succeeded"]),
        [false, true]
    );
    let refusal = "picked/a-0: its eviction is refused now";
    assert!(!on_client.to_string().contains(refusal));
    let on_server = drain(&["--dry-run=server"], 1).await?;
    says!(on_server[0]["plan"]["warnings"].to_string(), refusal);
    assert_eq!(on_server[1], on_client[1]);
    assert!(version().await? == before && pool.record().departures.is_empty());

    // Only the server knows that this user may not ask for a drain.
    for line in [
        "create clusterrole reader --verb=get,list --resource=nodes,pods",
        "create clusterrolebinding reader --clusterrole=reader --user=reader",
    ] {
        lab.kubectl(line.split(' ')).await?;
    }
    let may_read = async || lab.kubectl(["get", "nodes", "--as=reader"]).await.is_ok();
    wait_until("the reader's rights", Duration::from_secs(60), may_read).await?;
    let as_reader = |mode| pool.begin_drain_of("picked-1", &["--as=reader", mode]);
    pool.expect_exit(&as_reader("--dry-run")?, 0).await?;
    says!(
        pool.expect_exit(&as_reader("--dry-run=server")?, 1).await?,
        "stops the drain: cannot annotate the node",
        "not checked: cannot try the evictions"
    );

    pool.add_budget("strict", "a", 1).await?;
    let nodes = drain(&["--dry-run=none", "--force=false"], 0).await?;
    assert_eq!(nodes.as_array().unwrap().len(), 2);
    for (index, name) in ["picked-0", "picked-1"].into_iter().enumerate() {
        let status: DrainStatus = serde_json::from_value(nodes[index]["status"].clone())?;
        assert_eq!(nodes[index]["node"], name);
        assert_eq!((status.phase, status.moved), (DrainPhase::Done, 1));
    }
    assert!(!pool.is_cordoned("picked-2").await?);

    let mut cleanup = Command::new(holdfast_binary()?);
    cleanup
        .args(["cleanup", "--dry-run=server"])
        .env("KUBECONFIG", lab.admin_kubeconfig());
    let output = pool.expect_exit(&lab.spawn("cleanup", cleanup)?, 0).await?;
    says!(output, "node picked-0: lift the cordon");
    assert!(pool.is_cordoned("picked-0").await?);

    let none = lab.spawn("none", pool.drain_command(&["-l", "pool=none"])?)?;
    says!(pool.expect_exit(&none, 1).await?, "no node matches pool");
    Ok(())
}

async fn joined_watched_and_interrupted(lab: &Lab) -> Result<()> {
    let db = Workload::new("db", 1, Storage::None).stopping_in(600);
    let pool = Pool::start(lab, "joined", &[db]).await?;
    pool.add_budget("strict", "db", 0).await?;
    pool.start_agent(DrainConfig::default()).await?;
    says!(pool.drain(&["--watch"], 1).await?, "no drain is requested");
    assert!(
        !pool
            .read_node(pool.node())
            .await?
            .annotations()
            .contains_key(REQUEST_ANNOTATION)
    );

    // These two race for the Node.
    let first = pool.begin_drain(&["--grace-period=1"])?;
    let twin = pool.begin_drain(&["--grace-period=1"])?;
    wait_for_text(&first, "budget strict").await?;
    let (plain, watcher) = (pool.begin_drain(&[])?, pool.begin_drain(&["-w"])?);
    let impatient = pool.begin_drain(&[])?;
    for command in [&twin, &plain, &watcher, &impatient] {
        wait_for_text(command, "budget strict").await?;
    }
    says!(plain.log(), "joined request", "\"gracePeriod\":1");
    impatient.signal(Signal::SIGINT);
    says!(
        pool.expect_exit(&impatient, 130).await?,
        "The drain goes on",
        "holdfast drain joined-0 --watch",
        "holdfast drain joined-0 --cancel"
    );

    pool.add_budget("strict", "db", 1).await?;
    for command in [&first, &twin, &plain, &watcher] {
        says!(pool.expect_exit(command, 0).await?, "Done: 1 moved");
    }
    let record = pool.record();
    assert_eq!(record.departure("db-0").grace_period.as_secs(), 1);
    let mut requests = Vec::from_iter(record.answers.iter().map(|it| &it.status.request));
    requests.dedup();
    assert_eq!(requests.len(), 1, "{requests:?}");
    says!(pool.drain(&["--watch"], 0).await?, "Done: 1 moved");
    Ok(())
}

/// Exit status 0 must not tell a script that the node is empty while it is not.
async fn a_partial_drain_is_joined_and_then_completed(lab: &Lab) -> Result<()> {
    let workloads = ["a", "b"].map(|name| Workload::new(name, 1, Storage::None));
    let pool = Pool::start(lab, "partial", &workloads).await?;
    pool.add_budget("strict", "a", 0).await?;
    pool.start_agent(DrainConfig::default()).await?;
    let partial = pool.begin_drain(&["--pod-selector=app=a"])?;
    wait_for_text(&partial, "budget strict").await?;
    let whole = pool.begin_drain(&[])?;
    wait_for_text(&whole, "joined request").await?;
    pool.add_budget("strict", "a", 1).await?;
    says!(
        pool.expect_exit(&partial, 0).await?,
        "1 skipped or not selected"
    );
    says!(
        pool.expect_exit(&whole, 0).await?,
        "Done: 1 moved, 0 staying"
    );
    assert_eq!(pool.record().departed(), ["a-0", "b-0"]);
    Ok(())
}

async fn a_pod_that_never_goes_is_left_behind(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "behind", &[Workload::new("db", 1, Storage::Disk)]).await?;
    pool.start_agent(DrainConfig::default()).await?;
    pool.kill_kubelets();
    let skip = "--skip-wait-for-delete-timeout=3";
    let done = "Done: 0 moved, 1 staying, of which 1 skipped or not selected; \
                still terminating: behind/db-0";
    says!(pool.drain(&[skip, "--grace-period=2"], 0).await?, done);
    let deleted = pool.pods().get("db-0").await?.metadata.deletion_timestamp;
    assert!(
        jiff::Timestamp::now()
            .duration_since(deleted.unwrap().0)
            .as_secs()
            >= 3
    );
    pool.wait_until_no_leases().await?;

    says!(
        pool.drain(&[skip, "--dry-run"], 0).await?,
        "stays: behind/db-0 has been terminating"
    );
    says!(pool.drain(&[skip], 0).await?, done);
    says!(
        pool.drain(&["--timeout=3s"], 1).await?,
        "behind/db-0 waits for it to stop"
    );
    Ok(())
}

/// The test answers as an agent of the first release does.
async fn an_older_agent_refuses_a_new_option(lab: &Lab) -> Result<()> {
    let pool =
        Pool::without_holdfast(lab, "older", &[Workload::new("web", 1, Storage::None)]).await?;
    let command = pool.begin_drain(&["--skip-wait-for-delete-timeout=3"])?;
    let annotation = async |key| {
        pool.read_node(pool.node())
            .await
            .ok()?
            .annotations_mut()
            .remove(key)
    };
    let is_asked = async || annotation(REQUEST_ANNOTATION).await.is_some();
    wait_until("the request", Duration::from_secs(60), is_asked).await?;
    says!(
        annotation(OPTIONS_ANNOTATION).await.unwrap(),
        "\"skipWaitForDeleteTimeout\":3"
    );
    let status = json!({
        "request": annotation(REQUEST_ANNOTATION).await,
        "phase": "Failed",
        "message": "unknown field `skipWaitForDeleteTimeout`",
    });
    let patch = json!({ "metadata": { "annotations": { STATUS_ANNOTATION: status.to_string() } } });
    pool.patch_node(pool.node(), patch).await?;
    says!(
        pool.expect_exit(&command, 1).await?,
        "The agent is older than this command"
    );
    Ok(())
}

/// The agents are a stand-in, and the last 40 nodes have none.
async fn six_hundred_nodes(lab: &Lab) -> Result<()> {
    const WITH_AGENT: usize = 560;
    let nodes = Api::<Node>::all(lab.client());
    let names = Vec::from_iter((0..600).map(|number| format!("many-{number:03}")));
    let create = async |(number, name): (usize, &String)| {
        let labels = json!({ "pool": "many", "agent": (number < WITH_AGENT).to_string() });
        let node = json!({ "metadata": { "name": name, "labels": labels } });
        nodes
            .create(&Default::default(), &serde_json::from_value(node)?)
            .await?;
        anyhow::Ok(())
    };
    let all = stream::iter(names.iter().enumerate()).map(Ok);
    all.try_for_each_concurrent(16, create).await?;

    let link = lab.link_to(lab.server(0).address())?;
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -n 1024 && exec \"$@\"", "sh"]);
    command
        .arg(holdfast_binary()?)
        .args(["drain", "-ojson", "--server", &link.url()]);
    command
        .args(&names)
        .env("KUBECONFIG", lab.admin_kubeconfig());
    let mut most_open = 0;
    let count = async {
        loop {
            most_open = most_open.max(link.open_connections());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let report = tokio::select! {
        report = json_of(command, 1) => report?,
        ended = answer_drains(&nodes) => bail!("the stand-in has ended: {ended:?}"),
        () = count => unreachable!(),
    };
    println!(
        "{most_open} connections at most, and {} in all",
        link.connections()
    );
    assert!(most_open <= 64, "{most_open}");

    let outcomes = report["nodes"].as_array().unwrap();
    assert_eq!(outcomes.len(), names.len());
    for (number, outcome) in outcomes.iter().enumerate() {
        let expected = if number < WITH_AGENT {
            "Done"
        } else {
            "the request is withdrawn"
        };
        says!(outcome["message"].to_string(), expected);
    }
    let unanswered = nodes
        .list(&ListParams::default().labels("agent=false"))
        .await?;
    assert!(
        unanswered
            .iter()
            .all(|it| !it.annotations().contains_key(REQUEST_ANNOTATION))
    );
    Ok(())
}

/// Answers each request with `Draining`, and then with `Done`.
async fn answer_drains(nodes: &Api<Node>) -> Result<()> {
    let answer = async |node: Node| {
        let annotation = |key| node.annotations().get(key);
        let status = annotation(STATUS_ANNOTATION).and_then(|it| DrainStatus::from_annotation(it));
        let (request, phase) = match (annotation(REQUEST_ANNOTATION), status.map(|it| it.phase)) {
            (Some(request), None) => (request, DrainPhase::Draining),
            (Some(request), Some(DrainPhase::Draining)) => (request, DrainPhase::Done),
            _ => return Ok(()),
        };
        let status = json!({ "request": request, "phase": phase }).to_string();
        let patch = json!({ "metadata": { "annotations": { STATUS_ANNOTATION: status } } });
        nodes
            .patch(&node.name_any(), &Default::default(), &Patch::Merge(patch))
            .await?;
        anyhow::Ok(())
    };
    let changes = watcher(
        nodes.clone(),
        watcher::Config::default().labels("agent=true"),
    );
    let changes = changes.default_backoff().applied_objects();
    let changes = changes.filter_map(async |change| change.ok().map(Ok));
    changes.try_for_each_concurrent(64, answer).await
}

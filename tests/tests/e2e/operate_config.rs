//! The config of a running agent: edits, overrides, and the last good one.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_common::config::Mode;
use holdfast_common::status::Status;
use holdfast_tests::agent::lab_of;
use holdfast_tests::heartbeat::ProtectedNode;
use holdfast_tests::lab::{self, Lab, Timers, unused_address, wait_until};

const CANARY: &str = "
overrides:
  - name: canary
    matchLabels: { pool: canary }
    heartbeat: { mode: renew, maxCover: 77s }
";

fn is_canary(status: &Status) -> bool {
    let heartbeat = &status.heartbeat;
    status.config.r#override.as_deref() == Some("canary")
        && heartbeat.mode == Mode::Renew
        && heartbeat.timing.max_cover_seconds.0 == 77.0
}

/// The messages of the Events about a refused config.
async fn refusals(lab: &Lab) -> Result<Vec<String>> {
    let events = [
        "get",
        "events",
        "--field-selector=reason=ConfigRefused,type=Warning,involvedObject.name=node",
        "--output=jsonpath={range .items[*]}{.message}{'\\n'}{end}",
    ];
    Ok(lab
        .kubectl(events)
        .await?
        .lines()
        .map(String::from)
        .collect())
}

async fn wait_for_refusals(lab: &Lab, count: usize) -> Result<()> {
    let is_posted = async || refusals(lab).await.is_ok_and(|it| it.len() >= count);
    wait_until("the Event", Duration::from_secs(60), is_posted).await
}

#[test]
fn edits_and_labels_apply_and_the_last_good_config_outlives_a_restart() -> Result<()> {
    lab::sandboxed(async || {
        let lab = lab_of(1, Timers::SHORT).await?;
        let observe = |config: &mut holdfast_common::config::Config| {
            config.heartbeat.mode = Mode::Observe;
        };
        let start = Instant::now();
        let mut node = ProtectedNode::start_with(&lab, "node", observe).await?;
        let file = node.agent.config_file.clone();
        let good = fs::read_to_string(&file)? + CANARY;

        let (old_port, new_port) = (node.agent.status_address, unused_address());
        let moved = good.replace(&old_port.to_string(), &new_port.to_string());
        fs::write(&file, &moved)?;
        let status = node.agent.wait_for_status("the edit", |status| {
            status.config.needs_restart == ["status.listen"]
        });
        let status = status.await?;
        assert!(status.to_string().contains("restart: status.listen"));
        assert_eq!(status.heartbeat.mode, Mode::Observe);
        assert!(node.renewals_by_holdfast(&lab, start).is_empty());

        lab.kubectl(["label", "node", "node", "pool=canary"])
            .await?;
        node.agent
            .wait_for_status("the override", is_canary)
            .await?;
        node.next_renewal_by_holdfast(&lab).await?;

        let in_force = node.agent.status().await?.config.in_force;
        let broken = moved.replace("maxCover: 77s", "maxCovr: 5s");
        fs::write(&file, &broken)?;
        let is_refused = |status: &Status| {
            let why = status.config.refused.as_ref();
            why.is_some_and(|why| why.contains("maxCovr") && why.contains("line "))
        };
        let status = node
            .agent
            .wait_for_status("the refusal", is_refused)
            .await?;
        assert_eq!(status.config.in_force, in_force);
        let (_, metrics) = node.agent.get("/metrics").await?;
        assert!(metrics.contains("\nholdfast_config_refused 1\n"));
        wait_for_refusals(&lab, 1).await?;
        let told = refusals(&lab).await?;
        assert!(told[0].starts_with("The config is refused") && told[0].contains("maxCovr"));
        assert!(status.heartbeat.summary.ends_with(&told[0]), "{status}");
        assert!(!status.heartbeat.summary.contains("All is well"));
        // The same refusal again.
        fs::write(&file, format!("{broken}# still broken\n"))?;
        tokio::time::sleep(Duration::from_secs(3)).await;

        // With no API and a broken file, the store alone gives the config and the override.
        lab.server(0).link().stall();
        node.agent.status_address = new_port;
        node.agent.restart(&lab).await?;
        let status = node.agent.wait_for_status("the stored config", is_canary);
        let status = status.await?;
        assert!(is_refused(&status) && status.config.needs_restart.is_empty());
        lab.server(0).link().restore();
        let is_counted = |status: &Status| status.heartbeat.timing.nodes.is_some();
        node.agent.wait_for_status("the count", is_counted).await?;
        node.next_renewal_by_holdfast(&lab).await?;
        node.next_renewal_by_holdfast(&lab).await?;
        assert_eq!(refusals(&lab).await?, told);

        fs::write(&file, moved.replace("pool: canary", "pool: other"))?;
        node.agent
            .wait_for_status("the repair", |status| {
                status.config.refused.is_none() && status.heartbeat.mode == Mode::Observe
            })
            .await?;

        // After a repair, the same mistake is news again.
        fs::write(&file, &broken)?;
        wait_for_refusals(&lab, 2).await?;

        // The control: without the store there is nothing to start on, and it says why.
        node.agent.process.kill().await;
        fs::write(&file, "heartbeat: { mode: sometimes }")?;
        fs::remove_dir_all(&node.agent.state_dir)?;
        node.agent.restart(&lab).await?;
        assert_eq!(node.agent.process.wait().await.code(), Some(1));
        assert!(node.agent.process.log().contains("line 1: heartbeat.mode"));
        Ok(())
    })
}

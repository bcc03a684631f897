//! Agents that start in the middle of an outage, with or without a usable state directory.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use holdfast_common::status::{Status, StoreStatus};
use holdfast_tests::agent::Agent;
use holdfast_tests::heartbeat::ProtectedNode;
use holdfast_tests::lab::{self, Lab, Timers, holdfast_binary};
use http::StatusCode;
use nix::mount::{MsFlags, mount};
use tokio::time::{sleep, timeout};
use tokio::try_join;

use super::{PATIENCE, assert_covered, lab_of};

fn status_command(agent: &Agent, args: &[&str]) -> Result<String> {
    let output = Command::new(holdfast_binary()?)
        .args(["status", "--address", &agent.status_address.to_string()])
        .args(args)
        .output()?;
    Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
}

#[test]
fn a_killed_agent_comes_back_through_a_stored_address() -> Result<()> {
    lab::sandboxed(async || {
        let lab = &lab_of(1, Timers::SHORT).await?;
        let (mut kept, mut wiped) = try_join!(
            ProtectedNode::start(lab, "kept"),
            ProtectedNode::start(lab, "wiped")
        )?;
        // The store takes at most one write a second.
        sleep(Duration::from_secs(3)).await;
        let (cut, _) = try_join!(kept.cut_off_kubelet(lab), wiped.cut_off_kubelet(lab))?;
        kept.seed_link.stall();
        wiped.seed_link.stall();
        wiped.agent.process.kill().await;
        fs::remove_dir_all(&wiped.agent.state_dir)?;
        try_join!(kept.agent.restart(lab), wiped.agent.restart(lab))?;

        let observer = lab.observer();
        observer.wait_not_ready("wiped", cut, PATIENCE).await?;
        kept.next_renewal_by_holdfast(lab).await?;
        assert_covered(lab, &kept, cut);

        let text = status_command(&kept.agent, &[])?;
        println!("{text}");
        for fact in [
            "Covering for the kubelet",
            "written by Holdfast",
            "left of 20s",
            "Next attempt",
            &format!("{}", lab.server(0).address()),
            "ongoing: ",
            "kubelet silent for",
        ] {
            assert!(text.contains(fact), "{fact} is missing");
        }

        // The other has never reached the API, and still explains itself.
        assert_eq!(wiped.agent.get("/healthz").await?.0, StatusCode::OK);
        assert_eq!(
            wiped.agent.get("/readyz").await?.0,
            StatusCode::SERVICE_UNAVAILABLE
        );
        let json = status_command(&wiped.agent, &["--output", "json"])?;
        let heartbeat = serde_json::from_str::<Status>(&json)?.heartbeat;
        assert!(heartbeat.summary.contains("No API server has answered"));
        assert!(heartbeat.connections.iter().any(|it| !it.open), "{json}");

        for node in [&kept, &wiped] {
            let exit = timeout(Duration::from_secs(1), node.agent.process.terminate()).await?;
            assert!(exit.success(), "{exit}");
        }
        assert!(status_command(&kept.agent, &[])?.contains("no agent answers at"));
        Ok(())
    })
}

fn mount_small_disk(directory: &Path, flags: MsFlags) -> Result<()> {
    let tmpfs = Some("tmpfs");
    Ok(mount(tmpfs, directory, tmpfs, flags, Some("size=64k"))?)
}

/// Restarts the agent on a damaged directory, while its renewals are all that keep the node Ready.
async fn survives(
    lab: &Lab,
    name: &str,
    damage: impl FnOnce(&Path) -> Result<()>,
) -> Result<StoreStatus> {
    let mut node = ProtectedNode::start(lab, name).await?;
    let cut = node.cut_off_kubelet(lab).await?;
    node.agent.process.kill().await;
    damage(&node.agent.state_dir)?;
    node.agent.restart(lab).await?;
    sleep(lab.timers().grace_period + Duration::from_secs(3)).await;

    assert_covered(lab, &node, cut);
    let renewals = node.renewals_by_holdfast(lab, cut).len();
    assert!(renewals >= 9, "{name} renewed {renewals} times");
    Ok(node.agent.status().await?.store)
}

#[test]
fn a_bad_state_directory_costs_no_renewal() -> Result<()> {
    lab::sandboxed(async || {
        let lab = &lab_of(1, Timers::SHORT).await?;
        let (full, read_only, corrupt) = try_join!(
            survives(lab, "full", |directory| {
                mount_small_disk(directory, MsFlags::empty())?;
                Ok(fs::write(directory.join("ballast"), [1; 64 << 10])?)
            }),
            survives(lab, "read-only", |directory| {
                mount_small_disk(directory, MsFlags::MS_RDONLY)
            }),
            survives(lab, "corrupt", |directory| {
                Ok(fs::write(directory.join("store/db"), [0x5a; 64 << 10])?)
            }),
        )?;
        assert!(full.error.unwrap().contains("No space left"));
        assert!(read_only.error.unwrap().contains("Read-only"));
        assert_eq!(corrupt.error, None);
        assert!(Path::new(&corrupt.set_aside.unwrap()).join("db").exists());
        Ok(())
    })
}

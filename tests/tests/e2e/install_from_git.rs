//! `cargo install` gives a binary that works away from the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use holdfast_tests::agent::{Agent, HOLDFAST, lab_of};
use holdfast_tests::cargo;
use holdfast_tests::command::{run, run_async};
use holdfast_tests::lab::{self, Identity, Timers};

/// Installs from a fresh repository of the working tree, so that uncommitted work is tested too.
fn install(root: &Path) -> Result<()> {
    // Always the same place, since cargo keeps a clone of each URL.
    let repository = root.join("holdfast.git");
    let _ = fs::remove_dir_all(&repository);
    fs::create_dir_all(&repository)?;
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        // With a fixed date, unchanged sources make a commit that cargo has built already.
        for who in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{who}_NAME"), "test")
                .env(format!("GIT_{who}_DATE"), "2026-01-01T00:00:00Z")
                .env(format!("GIT_{who}_EMAIL"), "test@localhost");
        }
        git.env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_DIR", &repository)
            .env("GIT_WORK_TREE", cargo::workspace())
            .current_dir(cargo::workspace());
        run(git.args(args))
    };
    git(&["init", "--quiet"])?;
    git(&["add", "--all"])?;
    git(&["commit", "--quiet", "--message=Snapshot"])?;

    let url = format!("file://{}", repository.display());
    let mut cargo = cargo::command_with_output_in(&root.join("target"))?;
    cargo.args(["install", "--debug", "--locked", "--force", "--git", &url]);
    cargo.arg("holdfast").arg("--root").arg(root);
    run(cargo.current_dir("/")).map(drop)
}

#[test]
fn an_installed_binary_covers_an_outage() -> Result<()> {
    let root = cargo::target_directory()?.join("installed");
    if !lab::is_inside() {
        install(&root)?;
    }
    lab::sandboxed(async || {
        let lab = lab_of(1, Timers::SHORT).await?;
        let link = lab.link_to(lab.balancer().address())?;
        let nodes = [("covered", link.address()), ("alone", link.address())];
        let kubelet = lab.start_kubelets(nodes).await?.remove(0);
        let identity = Identity::new(HOLDFAST, HOLDFAST).on_node("covered");
        let kubeconfig = lab.kubeconfig(&identity, lab.service().address()).await?;
        let config = serde_saphyr::to_string(&Agent::config_for(&lab, &kubelet))?;
        lab.write("config.yaml", config)?;
        fs::copy(root.join("bin/holdfast"), lab.directory().join("holdfast"))?;
        let holdfast = |args: &str| {
            let mut command = Command::new(lab.directory().join("holdfast"));
            command.args(args.split(' ')).current_dir(lab.directory());
            command
        };

        let mut agent = holdfast("run --node-name covered --config config.yaml --kubeconfig");
        agent.arg(&kubeconfig.path);
        lab.spawn("holdfast", agent)?;
        let (observer, grace) = (lab.observer(), lab.timers().grace_period);
        let by_holdfast = observer.next_write_where("covered", 3 * grace, |it| !it.by_kubelet());
        by_holdfast.await?;
        let start = Instant::now();
        link.stall();
        observer.wait_not_ready("alone", start, 3 * grace).await?;
        assert!(observer.longest_silence("covered", start) < grace / 2);
        let status = run_async(holdfast("status")).await?;
        assert!(status.contains("ongoing"), "{status}");
        Ok(())
    })
}

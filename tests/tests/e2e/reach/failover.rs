//! One of two servers fails, and every call has to leave it.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::FutureExt;
use holdfast_common::config::{Auto, Config, Mode};
use holdfast_common::time::Span;
use holdfast_tests::agent::lab_of;
use holdfast_tests::drain::side_by_side;
use holdfast_tests::heartbeat::{Failover, Fault, ProtectedNode};
use holdfast_tests::lab::{self, ApiServer, Timers};
use tokio::time::sleep;
use tokio::{select, try_join};

use super::{AFTER_NOTICING, PATIENCE, PROMPTLY, drains_within, is_covered};

#[test]
fn a_drain_leaves_a_bad_server_behind_the_balancer() -> Result<()> {
    lab::sandboxed(async || {
        let lab = &lab_of(2, Timers::SHORT).await?;
        let balancer_only = |config: &mut Config| config.api.discover = false;
        let write_free = |config: &mut Config| {
            config.api.discover = false;
            config.heartbeat.ride_through = Auto::Fixed(Span::from_secs(13));
        };
        // Every connection starts out on A, which is the worst case.
        lab.balancer().drop_target(lab.server(1).address());
        let (default, ..) = try_join!(
            ProtectedNode::start_with(lab, "default", balancer_only),
            ProtectedNode::start_with(lab, "write-free", write_free),
            lab.start_kubelet("alone", lab.balancer().address()),
        )?;
        default.next_renewal_by_holdfast(lab).await?;
        lab.balancer().add_target(lab.server(1).address());

        let began = Instant::now();
        let drains = async |node| {
            sleep(Duration::from_secs(25)).await;
            drains_within(PROMPTLY, lab, node).await?;
            ensure!(
                lab.observer().not_ready_at(node, began).is_none(),
                "{node} went NotReady"
            );
            Ok(())
        };
        let control = lab.observer().wait_not_ready("alone", began, PATIENCE);
        let checks = side_by_side([
            drains("default").boxed_local(),
            drains("write-free").boxed_local(),
            control.map(|lost| lost.map(drop)).boxed_local(),
        ]);
        select! {
            () = Fault::OneServerLosesEtcd.inflict(lab) => anyhow::bail!("the fault ended first"),
            outcome = checks => outcome,
        }
    })
}

/// The first server and the kubelet are back, the heartbeat is off, and then the second stalls.
async fn leaves_the_second_server_with_no_heartbeat(failover: &Failover) -> Result<()> {
    let Failover {
        lab,
        node,
        first,
        second,
        ..
    } = failover;
    node.next_renewal_by_holdfast(lab).await?;
    first.etcd_link().restore();
    lab.balancer().drop_target(second.address());
    node.kubelet_link.restore();
    let file = &node.agent.config_file;
    fs::write(
        file,
        fs::read_to_string(file)?.replace("mode: renew", "mode: disabled"),
    )?;
    node.agent
        .wait_for_status("the edit", |status| status.heartbeat.mode == Mode::Disabled)
        .await?;
    failover.wait_until_warm().await?;

    second.link().stall();
    drains_within(AFTER_NOTICING, lab, node.name()).await
}

#[test]
fn the_first_failover_needs_no_handshake_and_the_next_no_heartbeat() -> Result<()> {
    lab::sandboxed(async || {
        let failover = Failover::start(Timers::SHORT).await?;
        let began = Instant::now();
        let result = failover.run(ApiServer::etcd_link).await?;
        println!("{result}");
        let first = async {
            result.meets_its_targets()?;
            is_covered(&failover.lab, failover.node.name(), began)
        };
        let next = leaves_the_second_server_with_no_heartbeat(&failover);
        side_by_side([first.boxed_local(), next.boxed_local()]).await
    })
}

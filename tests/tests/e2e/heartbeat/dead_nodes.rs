//! What Holdfast must leave alone: dead kubelets, kubelets that stay cut off, and calm.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_common::config::{Auto, Config, Mode};
use holdfast_common::status::NotRenewing;
use holdfast_common::time::Span;
use holdfast_tests::heartbeat::ProtectedNode;
use holdfast_tests::lab::{self, Lab, LeaseWrite, Timers};
use tokio::time::{sleep, sleep_until};
use tokio::try_join;

use super::{PATIENCE, lab_of};

const MAX_COVER: Duration = Duration::from_secs(30);

async fn is_found_dead(lab: &Lab, node: &ProtectedNode) -> Result<()> {
    let died = Instant::now();
    let found = lab.observer().wait_not_ready(node.name(), died, PATIENCE);
    let took = found.await? - died;
    println!("{} went NotReady after {took:.1?}", node.name());
    // One pass of the controller, and a second for its write.
    let limit = lab.timers().grace_period + lab.timers().monitor_period + Duration::from_secs(1);
    assert!(took < limit, "{}: {took:?}", node.name());
    assert_eq!(node.renewals_by_holdfast(lab, died).len(), 0);
    assert_eq!(
        node.agent.status().await?.heartbeat.not_renewing,
        Some(NotRenewing::KubeletUnhealthy)
    );
    Ok(())
}

/// Holdfast's writes in four whole periods of the kubelet.
async fn writes_in_calm(lab: &Lab, node: &ProtectedNode) -> Result<usize> {
    let next = || {
        lab.observer()
            .next_write_where(node.name(), PATIENCE, LeaseWrite::by_kubelet)
    };
    let first = next().await?.at;
    for _ in 0..4 {
        next().await?;
    }
    let log = node.agent.process.log();
    assert_eq!(log.lines().count(), 1, "only the start is logged:\n{log}");
    Ok(node.renewals_by_holdfast(lab, first).len())
}

#[test]
fn dead_kubelets_are_found_as_fast_as_ever_and_calm_costs_what_it_should() -> Result<()> {
    lab::sandboxed(async || {
        let lab = &lab_of(1, Timers::DEFAULT).await?;
        let killed = async {
            let node = ProtectedNode::start(lab, "killed").await?;
            // The worst moment: the Lease is as fresh as Holdfast can make it.
            node.next_renewal_by_holdfast(lab).await?;
            node.kubelet.kill().await;
            is_found_dead(lab, &node).await
        };
        let frozen = async {
            let node = ProtectedNode::start(lab, "frozen").await?;
            node.next_renewal_by_holdfast(lab).await?;
            node.kubelet.freeze();
            is_found_dead(lab, &node).await
        };
        let default = async {
            let node = ProtectedNode::start(lab, "default").await?;
            writes_in_calm(lab, &node).await
        };
        let write_free = async {
            let node = ProtectedNode::start_with(lab, "write-free", |config| {
                let ride_through = lab.timers().grace_period - Duration::from_secs(13);
                config.heartbeat.ride_through = Auto::Fixed(Span(ride_through));
            });
            writes_in_calm(lab, &node.await?).await
        };
        let ((), (), default, write_free) = try_join!(killed, frozen, default, write_free)?;
        assert_eq!((default, write_free), (4, 0));
        Ok(())
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Meddling {
    None,
    Restarts,
    RestartsWithoutState,
}

async fn is_covered_for_max_cover(lab: &Lab, name: &str, meddling: Meddling) -> Result<()> {
    let short_cover = |config: &mut Config| config.heartbeat.max_cover = Span(MAX_COVER);
    let mut node = ProtectedNode::start_with(lab, name, short_cover).await?;
    let cut = node.cut_off_kubelet(lab).await?;
    while lab.observer().not_ready_at(name, cut).is_none() {
        assert!(cut.elapsed() < PATIENCE, "{name} is covered for ever");
        if meddling == Meddling::RestartsWithoutState {
            node.agent.process.kill().await;
            let _ = fs::remove_dir_all(&node.agent.state_dir);
        }
        if meddling != Meddling::None {
            node.agent.restart(lab).await?;
        }
        sleep(Duration::from_secs(3)).await;
    }

    let covered = *node.renewals_by_holdfast(lab, cut).last().unwrap() - cut;
    println!("{name} was last renewed {covered:.1?} after its kubelet's last write");
    let period = lab.timers().kubelet_period();
    assert!(covered > MAX_COVER - period * 2, "{name}: {covered:?}");
    assert!(covered < MAX_COVER + period / 4, "{name}: {covered:?}");
    let lost_after = lab.observer().not_ready_at(name, cut).unwrap() - cut;
    assert!(lost_after > covered + lab.timers().grace_period - period);
    node.agent
        .wait_for_status("the reason to be given", |status| {
            status.heartbeat.not_renewing == Some(NotRenewing::CoverSpent)
        })
        .await?;

    node.kubelet_link.restore();
    node.next_renewal_by_holdfast(lab).await.map(drop)
}

#[test]
fn a_cut_off_kubelet_is_covered_for_max_cover_and_no_longer() -> Result<()> {
    lab::sandboxed(async || {
        let lab = &lab_of(1, Timers::SHORT).await?;
        // An observing agent is the control, too.
        let observed = async {
            let observe = |config: &mut Config| config.heartbeat.mode = Mode::Observe;
            let began = Instant::now();
            let node = ProtectedNode::start_with(lab, "observed", observe).await?;
            let cut = node.cut_off_kubelet(lab).await?;
            sleep_until((cut + MAX_COVER).into()).await;
            assert!(lab.observer().not_ready_at("observed", cut).is_some());
            assert_eq!(node.renewals_by_holdfast(lab, began).len(), 0);
            let heartbeat = node.agent.status().await?.heartbeat;
            assert_eq!(heartbeat.not_renewing, Some(NotRenewing::Observing));
            assert!(heartbeat.ongoing_outage.unwrap().margin_seconds.0 < 0.0);
            Ok(())
        };
        try_join!(
            is_covered_for_max_cover(lab, "undisturbed", Meddling::None),
            is_covered_for_max_cover(lab, "restarted", Meddling::Restarts),
            is_covered_for_max_cover(lab, "wiped", Meddling::RestartsWithoutState),
            observed,
        )?;
        Ok(())
    })
}

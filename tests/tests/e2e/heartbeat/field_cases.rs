//! Failures that operators have met: replaced servers, overload, clock steps and stale controllers.

use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_common::config::{Config, Endpoint};
use holdfast_common::status::{Pace, PathSource, Status};
use holdfast_common::time::Span;
use holdfast_tests::heartbeat::ProtectedNode;
use holdfast_tests::lab::{self, Lab, Timers};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::sleep;
use tokio::try_join;

use super::{PATIENCE, assert_covered, lab_of};

fn has_discovered(status: &Status, server: &Endpoint) -> bool {
    let mut paths = status.heartbeat.paths.iter();
    paths.any(|path| path.source == PathSource::Discovered && path.address == *server)
}

#[test]
fn the_whole_control_plane_is_replaced() -> Result<()> {
    lab::sandboxed(async || {
        let lab = &lab_of(1, Timers::SHORT).await?;
        let long_cover = |config: &mut Config| config.heartbeat.max_cover = Span::from_secs(600);
        let (running, mut stopped) = try_join!(
            ProtectedNode::start_with(lab, "running", long_cover),
            ProtectedNode::start_with(lab, "stopped", long_cover),
        )?;
        let (cut, _) = try_join!(running.cut_off_kubelet(lab), stopped.cut_off_kubelet(lab))?;
        // Only discovery can lead this one to the new servers.
        running.seed_link.refuse();
        stopped.agent.process.terminate().await;

        for old in 0..2 {
            let new = lab.add_server().await?.address().into();
            running
                .agent
                .wait_for_status("the new server to be found", |status| {
                    has_discovered(status, &new)
                })
                .await?;
            let old = lab.server(old);
            lab.balancer().drop_target(old.address());
            old.stop().await;
            // As when its machine is gone: a dial hangs.
            old.link().stall();
        }
        let observer = lab.observer();
        observer.wait_not_ready("stopped", cut, PATIENCE).await?;
        running.next_renewal_by_holdfast(lab).await?;
        assert_covered(lab, &running, cut);

        stopped.agent.restart(lab).await?;
        stopped.next_renewal_by_holdfast(lab).await?;
        let (first, last) = (lab.server(0).address(), lab.server(2).address());
        stopped
            .agent
            .wait_for_status("the stale address to be replaced", |status| {
                has_discovered(status, &last.into()) && !has_discovered(status, &first.into())
            })
            .await
            .map(drop)
    })
}

#[test]
fn an_overloaded_server_is_left_in_peace() -> Result<()> {
    const RETRY_AFTER: Duration = Duration::from_secs(3);
    lab::sandboxed(async || {
        let lab = &lab_of(1, Timers::SHORT).await?;
        let one_path = |config: &mut Config| config.api.discover = false;
        let node = ProtectedNode::start_with(lab, "node", one_path).await?;
        let cut = node.cut_off_kubelet(lab).await?;
        node.seed_link.throttle(RETRY_AFTER);
        sleep(RETRY_AFTER * 4).await;
        // The Lease, the Lease's watch and the Node's watch each wait as told.
        let requests = node.seed_link.throttled_requests();
        assert!((3..=15).contains(&requests), "{requests} requests");
        node.seed_link.restore();

        node.next_renewal_by_holdfast(lab).await?;
        assert!(lab.observer().longest_silence("node", cut) < lab.timers().grace_period);
        let timing = node.agent.status().await?.heartbeat.timing;
        assert_eq!(timing.pace, Pace::Throttled);
        Ok(())
    })
}

/// A stand-in, since a test cannot step a kubelet's clock: the Lease is stamped ten minutes ahead.
/// The controller and both writers then see what they would after the clock stepped back.
async fn step_clock_back(lab: &Lab, node: &str) -> Result<()> {
    let ahead = MicroTime(Timestamp::now() + SignedDuration::from_mins(10));
    let patch = Patch::Merge(json!({ "spec": { "renewTime": ahead } }));
    Api::<Lease>::namespaced(lab.client(), "kube-node-lease")
        .patch(node, &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

#[test]
fn a_clock_step_back_and_a_stale_controller() -> Result<()> {
    lab::sandboxed(async || {
        let lab = &lab_of(1, Timers::SHORT).await?;
        let observer = lab.observer();
        let control = async {
            lab.start_kubelet("alone", lab.balancer().address()).await?;
            // Just after a write, so that the controller sees the stamp before the next replaces it.
            let stepped = observer.next_write("alone", PATIENCE).await?.at;
            step_clock_back(lab, "alone").await?;
            observer.wait_not_ready("alone", stepped, PATIENCE).await
        };
        let stepped = async {
            let node = ProtectedNode::start(lab, "stepped").await?;
            let stepped = observer.next_write("stepped", PATIENCE).await?.at;
            step_clock_back(lab, "stepped").await?;
            sleep(lab.timers().grace_period * 3 / 2).await;
            assert_covered(lab, &node, stepped);
            let status = node.agent.status().await?;
            assert!(status.heartbeat.summary.contains("behind the Lease"));
            anyhow::Ok(())
        };
        // A stand-in for a controller with a stale cache: the test writes its verdict.
        let misjudged = async {
            let node = ProtectedNode::start(lab, "misjudged").await?;
            node.cut_off_kubelet(lab).await?;
            let unknown = json!({ "type": "Ready", "status": "Unknown" });
            let patch = Patch::Strategic(json!({ "status": { "conditions": [unknown] } }));
            Api::<Node>::all(lab.client())
                .patch_status("misjudged", &PatchParams::default(), &patch)
                .await?;
            let judged = Instant::now();
            node.agent
                .wait_for_status("the mismatch to be reported", |status| {
                    status.heartbeat.fresh_but_unknown
                })
                .await?;
            sleep(Duration::from_secs(5)).await;
            let usual_gap = lab.timers().kubelet_period() / 2;
            let renewals = node.renewals_by_holdfast(lab, judged).len() as u32;
            assert!(usual_gap * (renewals - 1) < judged.elapsed());
            assert!(!observer.is_ready("misjudged"));
            anyhow::Ok(())
        };
        try_join!(control, stepped, misjudged).map(drop)
    })
}

//! Agents that know only a real haproxy, which cuts idle connections.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{FutureExt, StreamExt};
use holdfast_common::config::Mode;
use holdfast_tests::agent::{Agent, HOLDFAST, lab_of};
use holdfast_tests::drain::side_by_side;
use holdfast_tests::lab::{self, Identity, Lab, Link, Timers};
use holdfast_tests::programs::Program;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::WatchParams;
use tokio::time::{sleep, timeout};

use super::{PATIENCE, PROMPTLY, drains_within, is_covered};

const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const QUIET: Duration = Duration::from_secs(42);

/// Returns the kubelet's link.
async fn start_node(lab: &Lab, name: &str, proxy: SocketAddr, mode: Mode) -> Result<Link> {
    let link = lab.link_to(lab.balancer().address())?;
    let kubelet = lab.start_kubelet(name, link.address()).await?;
    let mut config = Agent::config_for(lab, &kubelet);
    (config.api.discover, config.heartbeat.mode) = (false, mode);
    Agent::start(lab, name, proxy, config).await?;
    Ok(link)
}

/// The kubelet is cut off for the second idle period, so a missed renewal shows as a silence.
async fn renews_and_drains(lab: &Lab, name: &str, proxy: SocketAddr) -> Result<()> {
    let kubelet_link = start_node(lab, name, proxy, Mode::Renew).await?;
    let began = Instant::now();
    sleep(QUIET - IDLE_TIMEOUT).await;
    kubelet_link.refuse();
    sleep(IDLE_TIMEOUT).await;
    drains_within(PROMPTLY, lab, name).await?;
    is_covered(lab, name, began)?;
    // Holdfast renews a little more often than once in half a period.
    let silence = lab.observer().longest_silence(name, began);
    ensure!(
        silence < lab.timers().kubelet_period() * 3 / 2,
        "{name} missed a renewal: {silence:.1?}"
    );
    Ok(())
}

/// With no heartbeat, nothing but the agent's own probes keeps a connection busy.
async fn drains_after_silence(lab: &Lab, name: &str, proxy: SocketAddr) -> Result<()> {
    start_node(lab, name, proxy, Mode::Disabled).await?;
    sleep(QUIET).await;
    drains_within(PROMPTLY, lab, name).await
}

async fn cuts_a_quiet_watch(lab: &Lab, proxy: SocketAddr) -> Result<()> {
    let kubeconfig = lab
        .kubeconfig(&Identity::new(HOLDFAST, HOLDFAST), proxy)
        .await?;
    let nodes = Api::<Node>::all(kubeconfig.client().await?);
    let quiet = WatchParams::default()
        .fields("metadata.name=none")
        .disable_bookmarks();
    let (began, mut events) = (Instant::now(), nodes.watch(&quiet, "0").await?.boxed());
    timeout(PATIENCE, events.next()).await?;
    let lasted = began.elapsed();
    ensure!(
        lasted.abs_diff(IDLE_TIMEOUT) < PROMPTLY,
        "a quiet watch lasted {lasted:?}"
    );
    Ok(())
}

#[test]
fn idle_timeouts_and_http1_cost_no_renewal_and_no_drain() -> Result<()> {
    Program::Haproxy.path()?;
    lab::sandboxed(async || {
        let lab = &lab_of(2, Timers::SHORT).await?;
        let proxy = lab.start_haproxy(IDLE_TIMEOUT).await?;
        side_by_side([
            renews_and_drains(lab, "tcp", proxy.tcp).boxed_local(),
            renews_and_drains(lab, "http1", proxy.http1).boxed_local(),
            drains_after_silence(lab, "tcp-quiet", proxy.tcp).boxed_local(),
            drains_after_silence(lab, "http1-quiet", proxy.http1).boxed_local(),
            cuts_a_quiet_watch(lab, proxy.tcp).boxed_local(),
            cuts_a_quiet_watch(lab, proxy.http1).boxed_local(),
        ])
        .await
    })
}

//! Slow is not down. These need the default timers, as a kubelet's own timeouts matter.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::FutureExt;
use holdfast_tests::agent::{Agent, lab_of};
use holdfast_tests::drain::side_by_side;
use holdfast_tests::heartbeat::ProtectedNode;
use holdfast_tests::lab::{self, Lab, LeaseWrite, Timers};
use tokio::time::{sleep, sleep_until};
use tokio::try_join;

use super::PATIENCE;

const WEBHOOK_DELAY: Duration = Duration::from_secs(6);
const SLOWEST_ROUND_TRIP: Duration = Duration::from_secs(5);
/// Four times a lone kubelet's silence under the webhook.
const WATCHED_FOR: Duration = Duration::from_secs(64);
const CALM: Duration = Duration::from_secs(35);

/// The longest time with no write by the kubelet itself, up to now.
fn kubelets_silence(lab: &Lab, node: &str, since: Instant) -> Duration {
    let writes = lab.observer().writes_since(node, since).into_iter();
    let own = writes.filter(LeaseWrite::by_kubelet).map(|write| write.at);
    let marks: Vec<_> = [since]
        .into_iter()
        .chain(own)
        .chain([Instant::now()])
        .collect();
    let gaps = marks.windows(2).map(|pair| pair[1] - pair[0]);
    gaps.max().expect("there are at least two marks")
}

/// From now on, each write of the kubelets of both nodes takes `delay`. The second has no agent.
async fn the_kubelet_gets_its_turn(lab: &Lab, nodes: [&str; 2], delay: Duration) -> Result<()> {
    let began = Instant::now();
    sleep(WATCHED_FOR).await;
    let [beside, alone] = nodes.map(|it| kubelets_silence(lab, it, began));
    let figures = format!(
        "{}: the kubelet was silent for {beside:.1?}, against {alone:.1?} alone",
        nodes[0]
    );
    println!("{figures}");
    ensure!(
        alone >= lab.timers().kubelet_period() + delay / 2,
        "no write was delayed"
    );
    ensure!(beside <= alone * 2, "{figures}");
    Ok(())
}

async fn under_a_slow_webhook(lab: &Lab) -> Result<()> {
    let nodes = ["delayed", "delayed-alone"];
    try_join!(
        ProtectedNode::start(lab, nodes[0]),
        lab.start_kubelet(nodes[1], lab.balancer().address()),
    )?;
    lab.delay_lease_writes(&nodes, WEBHOOK_DELAY).await?;
    the_kubelet_gets_its_turn(lab, nodes, WEBHOOK_DELAY).await
}

async fn over_the_slowest_link(lab: &Lab) -> Result<()> {
    let nodes = ["farthest", "farthest-alone"];
    let alone_link = lab.link_to(lab.balancer().address())?;
    let (node, _) = try_join!(
        ProtectedNode::start_with(lab, nodes[0], |config| config.api.discover = false),
        lab.start_kubelet(nodes[1], alone_link.address()),
    )?;
    for link in [&node.kubelet_link, &node.seed_link, &alone_link] {
        link.delay(SLOWEST_ROUND_TRIP / 2);
    }
    the_kubelet_gets_its_turn(lab, nodes, SLOWEST_ROUND_TRIP).await
}

/// The kubelet and the agent each have a link with this round trip.
async fn works_at(round_trip: Duration, lab: &Lab, name: &str) -> Result<()> {
    let (observer, balancer) = (lab.observer(), lab.balancer().address());
    let (kubelet_link, agent_link) = (lab.link_to(balancer)?, lab.link_to(balancer)?);
    let kubelet = lab.start_kubelet(name, kubelet_link.address()).await?;
    kubelet_link.delay(round_trip / 2);
    agent_link.delay(round_trip / 2);
    let mut config = Agent::config_for(lab, &kubelet);
    config.api.discover = false;
    let began = Instant::now();
    let agent = Agent::start(lab, name, agent_link.address(), config).await?;
    sleep_until((began + CALM).into()).await;

    let last = observer
        .next_write_where(name, PATIENCE, LeaseWrite::by_kubelet)
        .await?;
    kubelet_link.refuse();
    let silence = kubelets_silence(lab, name, began);
    // An outage enters the history once the agent has seen the write that ends it.
    sleep(round_trip).await;
    let outages = agent.status().await?.heartbeat.outages.len();

    // Two writes, since the first may have been on its way.
    let deadline = last.at + lab.timers().grace_period;
    let landed = || {
        observer
            .writes_since(name, last.at)
            .iter()
            .filter(|it| !it.by_kubelet())
            .count()
    };
    while landed() < 2 && Instant::now() < deadline {
        sleep(Duration::from_millis(100)).await;
    }
    let figures = format!(
        "{name}: {outages} outages in calm, with the kubelet silent for up to {silence:.1?}; \
         then {} writes in {:.1?}",
        landed(),
        last.at.elapsed()
    );
    println!("{figures}");
    ensure!(outages == 0 && landed() >= 2, "{figures}");
    ensure!(
        observer.not_ready_at(name, began).is_none(),
        "{name} went NotReady"
    );
    Ok(())
}

#[test]
fn slow_writes_and_slow_links_leave_the_kubelet_its_turn() -> Result<()> {
    lab::sandboxed(async || {
        let lab = &lab_of(1, Timers::DEFAULT).await?;
        side_by_side([
            under_a_slow_webhook(lab).boxed_local(),
            over_the_slowest_link(lab).boxed_local(),
            works_at(Duration::from_millis(2000), lab, "far").boxed_local(),
            works_at(Duration::from_millis(3200), lab, "farther").boxed_local(),
        ])
        .await
    })
}

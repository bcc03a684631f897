//! A kubelet that renews every 5 s needs no write from Holdfast to ride through the grace
//! period less 7 s.

use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_common::config::Auto;
use holdfast_common::time::Span;
use holdfast_tests::agent::Agent;
use holdfast_tests::heartbeat::{Fault, bring_into_phase};
use holdfast_tests::lab::{self, Kubelet, Lab, Timers};
use tokio::time::sleep;
use tokio::try_join;

use super::{PATIENCE, lab_of};

const CALM: Duration = Duration::from_secs(22);

fn ride_through(lab: &Lab) -> Duration {
    lab.timers().grace_period - Duration::from_secs(7)
}

async fn start_agent(lab: &Lab, kubelet: &Kubelet) -> Result<()> {
    let mut config = Agent::config_for(lab, kubelet);
    config.heartbeat.ride_through = Auto::Fixed(Span(ride_through(lab)));
    Agent::start(lab, kubelet.name(), lab.balancer().address(), config)
        .await
        .map(drop)
}

/// Holdfast's writes since then, and the Lease errors in the kubelet's log.
fn price(lab: &Lab, kubelet: &Kubelet, since: Instant) -> (usize, usize) {
    let writes = lab.observer().writes_since(kubelet.name(), since);
    let log = kubelet.process().log().to_lowercase();
    (
        writes.iter().filter(|write| !write.by_kubelet()).count(),
        log.matches("failed to update lease").count(),
    )
}

#[test]
fn a_lease_of_20_s_rides_through_as_long_with_no_extra_write() -> Result<()> {
    lab::sandboxed(async || {
        let lab = &lab_of(2, Timers::DEFAULT).await?;
        let (observer, balancer) = (lab.observer(), lab.balancer().address());
        let (short_link, alone_link) = (lab.link_to(balancer)?, lab.link_to(balancer)?);
        // The controls have the usual Lease of 40 s: one pays for its agent, and one has none.
        let (short, usual, _) = try_join!(
            lab.start_kubelet_with_lease("short", short_link.address(), Duration::from_secs(20)),
            lab.start_kubelet("usual", balancer),
            lab.start_kubelet("alone", alone_link.address()),
        )?;
        let began = Instant::now();
        try_join!(start_agent(lab, &short), start_agent(lab, &usual))?;
        sleep(CALM).await;
        assert_eq!(price(lab, &short, began), (0, 0));
        let (writes, errors) = price(lab, &usual, began);
        assert!(writes > 0 && errors > 0, "{writes} writes, {errors} errors");

        let just_before_the_next_write = [
            (&alone_link, Duration::from_millis(9600)),
            (&short_link, Duration::from_millis(4700)),
        ];
        bring_into_phase(lab, "alone", &just_before_the_next_write).await;
        let began = Instant::now();
        let seconds = ride_through(lab).as_secs();
        Fault::AllServersLoseEtcd { seconds }.inflict(lab).await;
        let ended = Instant::now();
        let is_back = |node| !observer.writes_since(node, ended).is_empty();
        lab::wait_until("both Leases to be renewed", PATIENCE, async || {
            is_back("short") && is_back("alone")
        })
        .await?;
        // A verdict that the controller has reached may still be on its way.
        sleep(Duration::from_secs(2)).await;

        let [short, alone] = ["short", "alone"].map(|it| observer.longest_silence(it, began));
        println!("silent for {short:.1?}, against {alone:.1?} with the usual Lease alone");
        let grace = lab.timers().grace_period;
        assert!(
            short > grace - Duration::from_secs(4),
            "the fault missed the worst phase"
        );
        assert!(short < grace && alone > grace);
        assert_eq!(observer.not_ready_at("short", began), None);
        Ok(())
    })
}

//! Faults that touch one node only, so that they can share a lab.

use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use holdfast_common::config::{Config, Mode, PlainHttpUrl};
use holdfast_common::heartbeat::{RENEWAL_ANNOTATION, Renewal};
use holdfast_common::time::Span;
use holdfast_tests::agent::{Agent, HOLDFAST, lab_of};
use holdfast_tests::drain::{grant_rights_in, side_by_side};
use holdfast_tests::heartbeat::ProtectedNode;
use holdfast_tests::lab::{self, BlackHole, Lab, Timers, unused_address, wait_until};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::Patch;
use nix::mount::{MsFlags, mount};
use serde_json::{Value, json};
use tokio::net::lookup_host;
use tokio::time::sleep;

use super::{AFTER_NOTICING, PATIENCE, drains_within, is_covered};

/// A server trusts a token that it has checked for another 10 s.
const REPORTED_WITHIN: Duration = Duration::from_secs(40);

/// Waits for `heartbeat.FIELD` in the status to be `wanted`.
async fn reports(agent: &Agent, field: &str, wanted: Value) -> Result<()> {
    let what = format!("{} to report {field}: {wanted}", agent.node);
    wait_until(&what, REPORTED_WITHIN, async || {
        let status = agent.get("/status").await.ok();
        let status = status.and_then(|(_, body)| serde_json::from_str::<Value>(&body).ok());
        status.is_some_and(|status| status["heartbeat"][field] == wanted)
    })
    .await
}

async fn reports_unprotected(agent: &Agent, reason: &str) -> Result<()> {
    let reported = reports(agent, "unprotected", reason.into()).await;
    let status = agent.status().await?.to_string();
    let first_line = status.lines().next().unwrap_or_default();
    reported.context(first_line.to_owned())?;
    ensure!(first_line.contains("unprotected"), "{first_line}");
    let metrics = lab::Metrics::new(agent.get("/metrics").await?.1);
    let raised = metrics.sum("holdfast_heartbeat_unprotected", &[("reason", reason)]);
    ensure!(raised == 1.0, "the metric for {reason} is {raised}");
    Ok(())
}

/// Its ServiceAccount and rights are in a namespace of its own, named as the node is.
async fn start_apart(lab: &Lab, name: &str) -> Result<Agent> {
    grant_rights_in(lab, name).await?;
    let api = lab.balancer().address();
    let config = Agent::config_for(lab, &lab.start_kubelet(name, api).await?);
    let agent = Agent::start_in(name, lab, name, api, config).await?;
    let status = agent.wait_for_status("a renewal", |it| it.heartbeat.totals.renewals > 0);
    let status = status.await?.to_string();
    ensure!(!status.contains("unprotected"), "{status}");
    Ok(agent)
}

async fn a_revoked_token_is_reported(lab: &Lab) -> Result<()> {
    let agent = start_apart(lab, "revoked").await?;
    lab.kubectl(["delete", "serviceaccount", HOLDFAST, "--namespace=revoked"])
        .await?;
    reports_unprotected(&agent, "refused").await
}

async fn lost_rights_are_reported_until_they_return(lab: &Lab) -> Result<()> {
    let agent = start_apart(lab, "forbidden").await?;
    let binding = "rolebinding/holdfast-node-leases.forbidden";
    lab.kubectl(["delete", binding, "--namespace=kube-node-lease"])
        .await?;
    reports_unprotected(&agent, "refused").await?;
    grant_rights_in(lab, "forbidden").await?;
    reports(&agent, "unprotected", Value::Null).await
}

async fn a_wrong_health_port_is_reported(lab: &Lab) -> Result<()> {
    let closed = PlainHttpUrl(format!("http://{}/healthz", unused_address()).parse()?);
    let wrong_port = |config: &mut Config| config.heartbeat.kubelet_health_url = closed;
    let node = ProtectedNode::start_with(lab, "wrong-port", wrong_port).await?;
    reports_unprotected(&node.agent, "healthCheck").await
}

/// Changes only the date in the annotation that the agent last wrote.
async fn misdate_renewal(lab: &Lab, node: &str, date: &str) -> Result<()> {
    let last = lab.observer().last_write(node).context("no write")?;
    let annotation = last
        .annotations
        .get(RENEWAL_ANNOTATION)
        .context("no annotation")?;
    let renewal = Renewal {
        renew_time: date.parse()?,
        ..serde_json::from_str(annotation)?
    };
    let annotations = json!({ RENEWAL_ANNOTATION: serde_json::to_string(&renewal)? });
    let patch = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
    Api::<Lease>::namespaced(lab.client(), "kube-node-lease")
        .patch(node, &Default::default(), &patch)
        .await?;
    Ok(())
}

async fn a_renewal_dated_9999_is_ignored(lab: &Lab) -> Result<()> {
    let mut node = ProtectedNode::start(lab, "misdated").await?;
    node.next_renewal_by_holdfast(lab).await?;
    let cut = node.cut_off_kubelet(lab).await?;
    let renews = async || {
        sleep(lab.timers().grace_period / 2).await;
        is_covered(lab, "misdated", cut)?;
        let stamp = lab
            .observer()
            .last_write("misdated")
            .and_then(|it| it.renew_time);
        ensure!(
            stamp <= Some(Timestamp::now()),
            "the Lease is dated {stamp:?}"
        );
        Ok(())
    };

    // Nothing can be added to this date.
    misdate_renewal(lab, "misdated", "9999-12-30T22:00:00.999999Z").await?;
    tokio::try_join!(
        renews(),
        reports(&node.agent, "ignoredRenewal", true.into())
    )?;

    node.agent.process.kill().await;
    misdate_renewal(lab, "misdated", "9999-01-01T00:00:00Z").await?;
    node.agent.restart(lab).await?;
    renews().await
}

/// The sandbox's own `/etc/hosts` stands in for DNS.
async fn each_address_of_a_name_is_a_path(lab: &Lab) -> Result<()> {
    // It is in the servers' certificate.
    const NAME: &str = "kubernetes.default.svc.cluster.local";
    let (balancer, port) = (lab.balancer().address(), unused_address().port());
    let addresses = [1, 2, 3].map(|host| SocketAddr::from(([127, 79, 0, host], port)));
    let _first = BlackHole::at(addresses[0]).await?;
    let links = [
        lab.link_at(addresses[1], balancer)?,
        lab.link_at(addresses[2], balancer)?,
    ];
    let entries = addresses.map(|address| format!("{} {NAME}\n", address.ip()));
    let hosts = lab.write("hosts", entries.concat())?;
    mount(
        Some(&hosts),
        "/etc/hosts",
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )?;
    let resolved: Vec<_> = lookup_host((NAME, port)).await?.collect();
    ensure!(resolved == addresses, "{NAME} resolves to {resolved:?}");

    let mut node = ProtectedNode::start_with(lab, "named", |config| {
        config.api.discover = false;
        config.heartbeat.max_cover = Span::from_secs(600);
    })
    .await?;
    node.agent.process.kill().await;
    fs::remove_dir_all(&node.agent.state_dir)?;
    let (kubeconfig, seed) = (&node.agent.kubeconfig.path, node.seed_link.url());
    let by_name = fs::read_to_string(kubeconfig)?.replace(&seed, &format!("https://{NAME}:{port}"));
    fs::write(kubeconfig, by_name)?;
    let cut = node.cut_off_kubelet(lab).await?;
    node.seed_link.refuse();
    let stays_covered = async |when: &'static str| {
        sleep(lab.timers().grace_period / 2).await;
        is_covered(lab, "named", cut).context(when)
    };

    node.agent.restart(lab).await?;
    stays_covered("when the first address drops packets").await?;

    fs::write(&hosts, "")?;
    ensure!(
        lookup_host((NAME, port)).await.is_err(),
        "{NAME} still resolves"
    );
    links[0].refuse();
    links[1].sever();
    stays_covered("when the name no longer resolves").await?;

    node.agent.restart(lab).await?;
    stays_covered("after a restart").await
}

/// The agent's connections stall, and new ones work.
async fn a_stalled_watch_is_replaced(lab: &Lab, name: &str, mode: Mode) -> Result<()> {
    let node = ProtectedNode::start_with(lab, name, |config| {
        (config.api.discover, config.heartbeat.mode) = (false, mode);
    })
    .await?;
    node.seed_link.silence_open_connections();
    drains_within(AFTER_NOTICING, lab, name).await
}

/// The control for the nodes above whose kubelets are cut off.
async fn a_kubelet_alone_is_lost(lab: &Lab) -> Result<()> {
    let link = lab.link_to(lab.balancer().address())?;
    lab.start_kubelet("alone", link.address()).await?;
    link.refuse();
    let lost = lab
        .observer()
        .wait_not_ready("alone", Instant::now(), PATIENCE);
    lost.await.map(drop)
}

#[test]
fn an_agent_that_cannot_renew_says_so() -> Result<()> {
    lab::sandboxed(async || {
        let lab = &lab_of(1, Timers::SHORT).await?;
        side_by_side([
            a_revoked_token_is_reported(lab).boxed_local(),
            lost_rights_are_reported_until_they_return(lab).boxed_local(),
            a_wrong_health_port_is_reported(lab).boxed_local(),
        ])
        .await
    })
}

#[test]
fn bad_names_dates_and_watches_are_worked_around() -> Result<()> {
    lab::sandboxed(async || {
        let lab = &lab_of(1, Timers::SHORT).await?;
        side_by_side([
            each_address_of_a_name_is_a_path(lab).boxed_local(),
            a_renewal_dated_9999_is_ignored(lab).boxed_local(),
            a_stalled_watch_is_replaced(lab, "observing", Mode::Observe).boxed_local(),
            a_stalled_watch_is_replaced(lab, "disabled", Mode::Disabled).boxed_local(),
            a_kubelet_alone_is_lost(lab).boxed_local(),
        ])
        .await
    })
}

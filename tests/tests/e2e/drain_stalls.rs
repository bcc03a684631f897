//! A drain that cannot go on says why, holds up no other node, and does not hang the command.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_common::config::DrainConfig;
use holdfast_common::drain::{DrainPhase, DrainStatus, LEASE_LABEL, PodPhase};
use holdfast_common::time::Span;
use holdfast_tests::drain::{
    Fault, Operation, Pool, Storage, Weather, Workload, limited, side_by_side, start_lab,
};
use holdfast_tests::lab::{self, Identity, Lab, wait_until};
use holdfast_tests::says;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);
const SLOT_TIMEOUT: Span = Span::from_secs(15);

#[test]
fn a_stalled_drain_names_its_cause() -> Result<()> {
    lab::sandboxed(async || {
        let lab = start_lab(&[]).await?;
        side_by_side([
            Box::pin(a_finalizer_is_named(&lab)),
            Box::pin(a_dead_kubelet_is_named(&lab)),
            Box::pin(blocked_nodes_give_up_their_turns(&lab)),
            Box::pin(the_holder_of_stuck_slots_is_named(&lab)),
            Box::pin(a_dead_holders_turn_goes_to_the_first_in_line(&lab)),
            Box::pin(the_agent_dies_while_it_waits(&lab)),
            Box::pin(the_command_loses_the_api(&lab)),
            Box::pin(a_resent_eviction_stays_blocked(&lab)),
            Box::pin(a_lookup_is_forbidden(&lab)),
            Box::pin(a_halved_store_keeps_the_limit(&lab)),
        ])
        .await
    })
}

fn taking_turns(turns: u32) -> DrainConfig {
    DrainConfig {
        max_draining_nodes: NonZeroU32::new(turns).unwrap(),
        slot_timeout: SLOT_TIMEOUT,
        ..DrainConfig::default()
    }
}

fn leases(pool: &Pool) -> Api<Lease> {
    Api::namespaced(pool.lab.client(), &pool.holdfast_namespace())
}

/// Takes or renews the first turn, for a node that has no agent here.
async fn hold_turn(pool: &Pool<'_>, seconds: u64) -> Result<()> {
    let turn = Patch::Apply(json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": { "name": "holdfast-turn-0", "labels": { LEASE_LABEL: "turn" } },
        "spec": {
            "holderIdentity": "another",
            "leaseDurationSeconds": seconds,
            "renewTime": MicroTime(jiff::Timestamp::now()),
        },
    }));
    let params = PatchParams::apply("lab");
    leases(pool)
        .patch("holdfast-turn-0", &params, &turn)
        .await?;
    Ok(())
}

async fn a_finalizer_is_named(lab: &Lab) -> Result<()> {
    let db = Workload::new("db", 1, Storage::None).with_finalizer("example.com/keep");
    let pool = Pool::start(lab, "finalizer", &[db]).await?;
    let agent = pool.start_agent(DrainConfig::default()).await?;
    let command = pool.begin_drain(&["--grace-period=1"])?;
    let drain = pool.wait_for_drain(&agent, "it to be blocked", |drain| drain.blocked);
    says!(drain.await?.message, "finalizer/db-0", "example.com/keep");
    says!(
        pool.wait_for_event("DrainBlocked").await?,
        "example.com/keep"
    );

    let released = Patch::Merge(json!({ "metadata": { "finalizers": null } }));
    pool.pods()
        .patch("db-0", &Default::default(), &released)
        .await?;
    pool.expect_exit(&command, 0).await.map(drop)
}

async fn a_dead_kubelet_is_named(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "dead", &[Workload::new("db", 1, Storage::None)]).await?;
    let agent = pool.start_agent(DrainConfig::default()).await?;
    pool.kill_kubelets();
    pool.drain(&["--grace-period=1", "--no-wait"], 0).await?;
    let drain = pool.wait_for_drain(&agent, "it to be blocked", |drain| drain.blocked);
    says!(drain.await?.message, "dead/db-0", "kubelet");
    says!(pool.wait_for_event("DrainBlocked").await?, "kubelet");
    Ok(())
}

async fn blocked_nodes_give_up_their_turns(lab: &Lab) -> Result<()> {
    let on_node = |(node, name)| Workload::new(name, 1, Storage::None).on_node(node);
    let pool = Pool::start(lab, "turns", &[(0, "a"), (1, "b"), (2, "c")].map(on_node)).await?;
    pool.add_budget("a", "a", 0).await?;
    pool.add_budget("b", "b", 0).await?;
    let agents = pool.start_agents(taking_turns(2)).await?;
    let blocked = pool.begin_drain(&["turns-1"])?;
    for agent in &agents[..2] {
        pool.wait_for_drain(agent, "the budget", |drain| drain.blocked)
            .await?;
    }
    pool.expect_exit(&pool.begin_drain_of("turns-2", &[])?, 0)
        .await?;
    assert_eq!(pool.record().departed(), ["c-0"]);

    pool.add_budget("a", "a", 1).await?;
    pool.add_budget("b", "b", 1).await?;
    pool.expect_exit(&blocked, 0).await?;
    pool.wait_until_no_leases().await
}

async fn the_holder_of_stuck_slots_is_named(lab: &Lab) -> Result<()> {
    let on_node = |(node, name)| Workload::new(name, 1, Storage::Disk).on_node(node);
    let pool = Pool::start(lab, "stuck", &[(0, "a"), (1, "b")].map(on_node)).await?;
    let config = DrainConfig {
        cluster_eviction_limit: NonZeroU32::MIN,
        ..taking_turns(2)
    };
    let agents = pool.start_agents(config).await?;
    let fault = Fault {
        operation: Operation::Detach,
        volume: "a-0",
        message: "VolumeInUse",
    };
    pool.cloud.change(|weather| weather.faults.push(fault));
    pool.drain(&["--no-wait"], 0).await?;
    pool.wait_for("the slot to be used", |record| {
        !record.departures.is_empty()
    })
    .await?;
    pool.begin_drain_of("stuck-1", &["--no-wait"])?;
    let drain = pool.wait_for_drain(&agents[1], "it to be blocked", |drain| drain.blocked);
    says!(drain.await?.message, "clusterEvictionLimit", "stuck-0");
    assert_eq!(pool.record().departed(), ["a-0"]);
    Ok(())
}

async fn a_dead_holders_turn_goes_to_the_first_in_line(lab: &Lab) -> Result<()> {
    let on_node = |(node, name)| Workload::new(name, 1, Storage::None).on_node(node);
    let pool = Pool::start(lab, "line", &[(0, "a"), (1, "b"), (2, "c")].map(on_node)).await?;
    pool.start_agents(taking_turns(1)).await?;
    let seconds = SLOT_TIMEOUT.0.as_secs();
    hold_turn(&pool, seconds).await?;
    let line_up = async {
        let mut commands = Vec::new();
        for (place, node) in ["line-2", "line-0", "line-1"].into_iter().enumerate() {
            commands.push(pool.begin_drain_of(node, &[])?);
            let in_line = async || {
                let all = leases(&pool).list(&Default::default()).await;
                all.is_ok_and(|all| all.items.len() == place + 2)
            };
            wait_until("a place in line", 60 * SECOND, in_line).await?;
        }
        anyhow::Ok(commands)
    };
    let renew = async {
        loop {
            sleep(2 * SECOND).await;
            hold_turn(&pool, seconds).await?;
        }
    };
    let commands = tokio::select! {
        commands = line_up => commands?,
        failure = renew => return failure,
    };
    let died = Instant::now();
    for command in &commands {
        pool.expect_exit(command, 0).await?;
    }
    let record = pool.expect_clean_drain(3).await?;
    assert_eq!(record.departed(), ["c-0", "a-0", "b-0"]);
    let waited = record.departures[0].at - died;
    assert!(waited < 2 * SLOT_TIMEOUT.0, "{waited:?}");
    pool.wait_until_no_leases().await
}

async fn the_agent_dies_while_it_waits(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "silent", &[Workload::new("web", 1, Storage::None)]).await?;
    let agent = pool.start_agent(taking_turns(1)).await?;
    hold_turn(&pool, 3600).await?;
    let command = pool.begin_drain(&["--timeout=10s"])?;
    // For longer than the command lets an agent be silent.
    pool.wait_for("five keepalives", |record| {
        let counts = record.answers.iter().filter_map(|it| it.status.keepalive);
        counts
            .map(|it| it.count)
            .collect::<std::collections::BTreeSet<_>>()
            .len()
            > 5
    })
    .await?;
    assert_eq!(command.exit_status(), None, "{}", command.log());
    agent.process.kill().await;
    says!(
        pool.expect_exit(&command, 1).await?,
        "no news from the agent for 20s, after \"Waiting: ",
        "the request stands"
    );
    Ok(())
}

async fn the_command_loses_the_api(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "cut-off", &[Workload::new("web", 1, Storage::None)]).await?;
    pool.start_agent(taking_turns(1)).await?;
    hold_turn(&pool, 3600).await?;
    let link = lab.link_to(lab.server(0).address())?;
    let role = "--clusterrole=cluster-admin --serviceaccount=cut-off:operator";
    lab.kubectl(format!("create clusterrolebinding operator {role}").split(' '))
        .await?;
    let operator = Identity::new("cut-off", "operator");
    let kubeconfig = lab.kubeconfig(&operator, link.address()).await?.path;
    let flag = format!("--kubeconfig={}", kubeconfig.display());
    let command = pool.begin_drain(&["--timeout=10s", &flag])?;
    let has_answer = async || command.log().contains("Waiting: ");
    wait_until("the first answer", 60 * SECOND, has_answer).await?;
    link.refuse();
    let output = pool.expect_exit(&command, 1).await?;
    says!(
        output.lines().last().unwrap(),
        "cannot read the node for 20s",
        "Connection refused"
    );
    Ok(())
}

/// Otherwise each attempt would restart the wait for the alert, and for the Event.
async fn a_resent_eviction_stays_blocked(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "resent", &[Workload::new("db", 1, Storage::None)]).await?;
    pool.add_budget("strict", "db", 0).await?;
    let link = lab.link_to(lab.server(0).address())?;
    let config = Pool::config(DrainConfig::default());
    let agent = pool
        .start_agent_on(pool.node(), link.address(), config)
        .await?;
    pool.drain(&["--no-wait"], 0).await?;
    pool.wait_for_drain(&agent, "the refusal", |drain| drain.blocked)
        .await?;
    link.delay(SECOND);
    let drain = pool.wait_for_drain(&agent, "the next eviction", |drain| {
        drain.pods.iter().any(|pod| pod.phase == PodPhase::Evicting)
    });
    let drain = drain.await?;
    assert!(drain.blocked, "{drain}");
    says!(drain.message, "disruption budget strict");
    Ok(())
}

async fn a_lookup_is_forbidden(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "denied", &[Workload::new("db", 1, Storage::Disk)]).await?;
    let roles = Api::<ClusterRole>::all(lab.client());
    let name = format!("holdfast-drain.{}", pool.holdfast_namespace());
    let mut role = roles.get(&name).await?;
    for resources in role
        .rules
        .iter_mut()
        .flatten()
        .flat_map(|rule| &mut rule.resources)
    {
        resources.retain(|resource| resource != "persistentvolumeclaims");
    }
    roles.replace(&name, &Default::default(), &role).await?;
    pool.start_agent(DrainConfig::default()).await?;
    let output = pool.drain(&[], 1).await?;
    says!(
        output.lines().last().unwrap(),
        "Failed: ",
        "look up a claim",
        "forbidden"
    );
    assert!(!pool.is_cordoned(pool.node()).await?);
    Ok(())
}

async fn a_halved_store_keeps_the_limit(lab: &Lab) -> Result<()> {
    let pool = Pool::start(lab, "halved", &[Workload::new("db", 12, Storage::Disk)]).await?;
    let config = DrainConfig {
        detach_timeout: Span::from_secs(15),
        reattach_timeout: Span::from_secs(15),
        ..limited(4)
    };
    let mut agent = pool.start_agent(config).await?;
    pool.cloud.set(Weather::taking(4 * SECOND));
    let command = pool.begin_drain(&[])?;
    let is_detaching = |drain: &DrainStatus| {
        let detaching = drain
            .pods
            .iter()
            .filter(|pod| pod.phase == PodPhase::Detaching);
        drain.phase == DrainPhase::Draining && drain.moved == 4 && detaching.count() == 4
    };
    pool.wait_for_drain(&agent, "the second round", is_detaching)
        .await?;
    agent.process.kill().await;
    let store = std::fs::File::options()
        .write(true)
        .open(agent.state_dir.join("store/db"))?;
    store.set_len(store.metadata()?.len() / 2)?;
    agent.restart(lab).await?;
    says!(pool.expect_exit(&command, 0).await?, "warning: ", "journal");
    assert_eq!(pool.expect_clean_drain(12).await?.most_in_flight(), 4);
    Ok(())
}

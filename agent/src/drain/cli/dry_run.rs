//! `--dry-run`: the plan that the agent would make now, from reads alone.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::bail;
use futures::{StreamExt, TryStreamExt, stream};
use holdfast_common::drain::{
    Answer, Budget, Call, Group, Inventory, Options, Plan, Pod, budget_obstacle,
};
use holdfast_common::text::printable;

use super::call::ask;
use super::display::Display;
use crate::clock;
use crate::drain::cluster::Cluster;

const LOOKUPS_AT_ONCE: usize = 8;

type Budgets = BTreeMap<String, Vec<Budget>>;

async fn survey(cluster: &Cluster) -> anyhow::Result<(Inventory, Budgets)> {
    let mut inventory = Inventory::default();
    if let Answer::Pods(pods) = ask(cluster, Call::ScanPods).await? {
        inventory.replace(pods);
    }
    let mut budgets: Budgets = inventory
        .pods()
        .map(|pod| (pod.name.namespace.clone(), Vec::new()))
        .collect();
    let lists = budgets.keys().map(|namespace| Call::ListBudgets {
        namespace: namespace.clone(),
    });
    let calls: Vec<_> = inventory.open_lookups().into_iter().chain(lists).collect();
    let mut answers = stream::iter(calls)
        .map(async |call| anyhow::Ok((ask(cluster, call.clone()).await?, call)))
        .buffer_unordered(LOOKUPS_AT_ONCE);
    while let Some(answer) = answers.try_next().await? {
        match answer {
            (Answer::Budgets(list), Call::ListBudgets { namespace }) => {
                _ = budgets.insert(namespace, list)
            }
            (answer, call) => inventory.learn(&call, answer),
        }
    }
    Ok((inventory, budgets))
}

/// Fails if the drain would be refused.
pub async fn print(
    cluster: &Cluster,
    options: &Options,
    display: &RefCell<Display>,
) -> anyhow::Result<String> {
    let (inventory, budgets) = survey(cluster).await?;
    let plan = Plan::new(&inventory, options, "");
    let mut lines = Vec::new();
    let mut blocked = 0;
    for (number, wave) in (1..).zip(plan.groups.chunk_by(|one, next| one.wave == next.wave)) {
        lines.push(format!("wave {number}, {}", wave[0].wave));
        for group in wave {
            blocked += describe(group, &inventory, &budgets, &mut lines);
        }
    }
    let name = |uid| {
        inventory
            .pod(uid)
            .map(|pod| pod.name.to_string())
            .unwrap_or_default()
    };
    let mut rest: Vec<_> = plan
        .staying
        .iter()
        .map(|(uid, why)| format!("stays: {} {why}", name(uid)))
        .collect();
    rest.extend(
        plan.objections
            .iter()
            .map(|(uid, why)| format!("stops the drain: {} {why}", name(uid))),
    );
    for pod in inventory.pods() {
        rest.extend(
            pod.wishes
                .ignored
                .iter()
                .map(|text| format!("warning: {}: {text}", pod.name)),
        );
    }
    rest.sort();
    let lines = lines
        .iter()
        .chain(&rest)
        .map(|line| format!("{}: {}", cluster.node, printable(line)));
    display.borrow_mut().print(&lines.collect::<Vec<_>>());

    if !plan.objections.is_empty() {
        bail!("Dry run: the drain would stop before its first eviction");
    }
    let leaving: usize = plan.groups.iter().map(|group| group.pods.len()).sum();
    Ok(format!(
        "Dry run: {leaving} would move, {blocked} of them blocked now, and {} would stay",
        plan.staying.len()
    ))
}

/// Returns how many of the group's pods are blocked.
fn describe(
    group: &Group,
    inventory: &Inventory,
    budgets: &Budgets,
    lines: &mut Vec<String>,
) -> usize {
    let pods: Vec<&Pod> = group
        .pods
        .iter()
        .filter_map(|uid| inventory.pod(uid))
        .collect();
    let budgets = pods
        .first()
        .and_then(|pod| budgets.get(&pod.name.namespace));
    let budget = budgets.and_then(|budgets| budget_obstacle(&pods, budgets));
    let mut blocked = 0;
    for (index, pod) in pods.iter().enumerate() {
        let volumes: Vec<_> = inventory
            .volumes(pod)
            .map(|(_, volume)| volume.to_string())
            .collect();
        let mut line = match index {
            _ if !group.takes_slot => format!("  {} goes at once", pod.name),
            0 => format!("  {} takes a slot for {}", pod.name, volumes.join(", ")),
            _ => format!("  {} shares the slot of {}", pod.name, pods[0].name),
        };
        if let Some(obstacle) = pod.hold(clock::uptime()).or(budget.as_deref()) {
            line += &format!("; blocked: waits for {obstacle}");
            blocked += 1;
        }
        lines.push(line);
    }
    blocked
}

//! `--dry-run`: the plan that the agent would make now, and what would stop it.

use std::cell::RefCell;

use anyhow::bail;
use holdfast_common::drain::{Concern, Group, Options, Plan, Pod, Preflight, budget_obstacle};
use holdfast_common::text::printable;

use super::display::Display;
use super::survey::{ClusterSurvey, NodeSurvey};
use crate::clock;
use crate::drain::cluster::Cluster;

/// Fails if the drain would be refused, or could not finish.
pub async fn print(
    cluster: &Cluster,
    whole: &ClusterSurvey,
    options: &Options,
    display: &RefCell<Display>,
) -> anyhow::Result<String> {
    let survey = whole.read_node(cluster).await?;
    let plan = Plan::new(&survey.inventory, options, "");
    let preflight = Preflight {
        inventory: &survey.inventory,
        plan: &plan,
        budgets: &survey.budgets,
        node: &survey.health,
        lease: survey.lease.as_ref(),
        other_nodes: whole.other_nodes.as_deref(),
        is_installed: whole.is_installed,
        now: clock::now(),
    };
    let concerns = preflight.concerns();

    let mut lines = Vec::new();
    let mut blocked = 0;
    for (number, wave) in (1..).zip(plan.groups.chunk_by(|one, next| one.wave == next.wave)) {
        lines.push(format!("wave {number}, {}", wave[0].wave));
        for group in wave {
            blocked += describe(group, &survey, &mut lines);
        }
    }
    let stays = |(uid, why): &_| Some(format!("stays: {} {why}", survey.inventory.pod(uid)?.name));
    let mut staying: Vec<_> = plan.staying.iter().filter_map(stays).collect();
    staying.sort();
    lines.extend(staying);
    for (purpose, error) in &survey.forbidden.0 {
        lines.push(format!("warning: not checked: cannot {purpose}: {error}"));
    }
    lines.extend(concerns.iter().map(Concern::to_string));
    let label = |line: &String| format!("{}: {}", cluster.node, printable(line));
    display
        .borrow_mut()
        .print(&lines.iter().map(label).collect::<Vec<_>>());

    if !plan.objections.is_empty() {
        bail!("Dry run: the drain would stop before its first eviction");
    }
    if concerns.iter().any(|it| matches!(it, Concern::Stop(_))) {
        bail!("Dry run: the drain could not finish");
    }
    let leaving: usize = plan.groups.iter().map(|group| group.pods.len()).sum();
    Ok(format!(
        "Dry run: {leaving} would move, {blocked} of them blocked now, and {} would stay",
        plan.staying.len()
    ))
}

/// Returns how many of the group's pods are blocked.
fn describe(group: &Group, survey: &NodeSurvey, lines: &mut Vec<String>) -> usize {
    let NodeSurvey {
        inventory, budgets, ..
    } = survey;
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

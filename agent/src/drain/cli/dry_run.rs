//! `--dry-run`: the plan that the agent would make now, and what would stop it.

use futures::future::join_all;
use holdfast_common::drain::{
    Concern, Group, Inventory, Options, Plan, Pod, Preflight, Stay, Uid, budget_obstacle,
};
use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, EvictParams};

use super::call::Caller;
use super::forecast::{Forecast, LeavingPod, StayingPod, Wave};
use super::request;
use super::survey::{ClusterSurvey, NodeSurvey};
use crate::clock;
use crate::drain::cluster::Cluster;
use crate::objects::{Objects, optional};

pub async fn forecast(
    caller: &Caller,
    cluster: &Cluster,
    whole: &ClusterSurvey,
    options: &Options,
    on_server: bool,
) -> anyhow::Result<Forecast> {
    let mut survey = whole.read_node(caller, cluster).await?;
    let now = clock::now();
    survey.inventory.mark_overdue(Some(options), now.uptime);
    let plan = Plan::new(&survey.inventory, options, "");
    let preflight = Preflight {
        inventory: &survey.inventory,
        options,
        plan: &plan,
        budgets: &survey.budgets,
        node: &survey.health,
        lease: survey.lease.as_ref(),
        other_nodes: whole.other_nodes.as_deref(),
        is_installed: whole.is_installed,
        now,
    };
    let mut concerns = preflight.concerns();
    if on_server {
        concerns.extend(try_request(caller, cluster, options).await);
        concerns.extend(try_evictions(caller, &plan, &mut survey).await);
    }

    let wave = |groups: &[Group]| Wave {
        name: groups[0].wave.to_string(),
        pods: groups.iter().flat_map(|it| leaving(it, &survey)).collect(),
    };
    let waves = plan.groups.chunk_by(|one, next| one.wave == next.wave);
    let stays = |(uid, why): &(Uid, Stay)| staying(uid, *why, &survey.inventory);
    let mut forecast = Forecast {
        waves: waves.map(wave).collect(),
        staying: plan.staying.iter().filter_map(stays).collect(),
        warnings: Vec::new(),
        stops: Vec::new(),
        is_refused: !plan.objections.is_empty(),
    };
    forecast.staying.sort();
    for (purpose, error) in &survey.forbidden.0 {
        (forecast.warnings).push(format!("not checked: cannot {purpose}: {error}"));
    }
    for concern in concerns {
        match concern {
            Concern::Warning(text) => forecast.warnings.push(text),
            Concern::Stop(text) => forecast.stops.push(text),
        }
    }
    Ok(forecast)
}

fn leaving(group: &Group, survey: &NodeSurvey) -> Vec<LeavingPod> {
    let inventory = &survey.inventory;
    let pods = Vec::from_iter(group.pods.iter().filter_map(|uid| inventory.pod(uid)));
    let budgets = (pods.first()).and_then(|pod| survey.budgets.get(&pod.name.namespace));
    let budget = budgets.and_then(|budgets| budget_obstacle(&pods, budgets));
    let describe = |(index, pod): (usize, &&Pod)| LeavingPod {
        pod: pod.name.to_string(),
        volumes: (inventory.volumes(pod).map(|(_, volume)| volume.to_string())).collect(),
        takes_slot: group.takes_slot && index == 0,
        shares_slot_of: (group.takes_slot && index > 0).then(|| pods[0].name.to_string()),
        waiting_for: (pod.hold(clock::uptime()).map(String::from)).or(budget.clone()),
    };
    pods.iter().enumerate().map(describe).collect()
}

fn staying(uid: &Uid, why: Stay, inventory: &Inventory) -> Option<StayingPod> {
    Some(StayingPod {
        pod: inventory.pod(uid)?.name.to_string(),
        reason: match inventory.is_overdue(uid) {
            true => "has been terminating for too long to wait for".into(),
            false => why.to_string(),
        },
    })
}

async fn try_request(caller: &Caller, cluster: &Cluster, options: &Options) -> Option<Concern> {
    let nodes = Objects::<core::Node>::all(&caller.client);
    let (_, patch) = request::draft(options);
    let tried = caller.call(|| nodes.dry_run_patch(&cluster.node, &patch));
    let error = tried.await.err()?;
    Some(Concern::Stop(format!("cannot annotate the node: {error}")))
}

/// A refusal is only a warning, since the agent would try again.
async fn try_evictions(caller: &Caller, plan: &Plan, survey: &mut NodeSurvey) -> Vec<Concern> {
    let mut params = EvictParams {
        delete_options: Some(DeleteParams::default().dry_run()),
        ..EvictParams::default()
    };
    params.post_options.dry_run = true;
    let uids = plan.groups.iter().flat_map(|group| &group.pods);
    let pods = uids.filter_map(|uid| survey.inventory.pod(uid));
    let pods = pods.filter(|pod| pod.hold(clock::uptime()).is_none());
    let tries = pods.map(async |pod| {
        let api = Objects::<core::Pod>::namespaced(&caller.client, &pod.name.namespace);
        // A budget refuses with 429, as a busy server does.
        let tried = caller.call_once(api.evict(&pod.name.name, &params)).await;
        let error = optional::<core::Pod, _>(&pod.name.name, tried).err()?;
        Some((&pod.name, error))
    });
    let mut concerns = Vec::new();
    for (pod, error) in join_all(tries).await.into_iter().flatten() {
        // A webhook may refuse with 403 too.
        if error.code == Some(403) && error.message.contains("cannot create resource") {
            survey
                .forbidden
                .0
                .entry("try the evictions")
                .or_insert(error);
        } else {
            concerns.push(Concern::Warning(format!(
                "{pod}: its eviction is refused now: {error}"
            )));
        }
    }
    concerns
}

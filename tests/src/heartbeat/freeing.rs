//! Whether nodes still work while their kubelets' API server is bad: one pod on each is created as
//! the fault begins, and another crashes.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use holdfast_common::status::Outage;
use holdfast_common::time::Seconds;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use kube::api::ListParams;
use serde::Serialize;
use tokio::time::sleep;

use super::{Ailment, PodCluster, ServerFault};
use crate::deploy::Image;
use crate::lab::{LeaseWrite, Spec, wait_until};

const PATIENCE: Duration = Duration::from_secs(120);
const SERVICE: &str = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}";
const MAX_SILENCE_SECONDS: f64 = 25.0;
const MAX_POD_SECONDS: f64 = 35.0;

/// Times count from the fault's start. `None` means not while it lasted.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeWork {
    pub node: String,
    pub has_holdfast: bool,
    /// The longest time between two writes by the kubelet itself, up to the fault's end.
    pub kubelet_silence_seconds: Seconds,
    pub new_pod_ran_seconds: Option<Seconds>,
    pub crashed_pod_left_seconds: Option<Seconds>,
    pub not_ready_seconds: Option<Seconds>,
    /// The agent's own record.
    pub outage: Option<Outage>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FreeingResult {
    pub fault: String,
    pub seconds: u64,
    pub nodes: Vec<NodeWork>,
}

pub struct Freeing {
    pub cluster: PodCluster,
    protected: Vec<String>,
}

impl Freeing {
    pub const ALONE: &str = "alone";

    /// Two servers at default timers, and every kubelet on A through the balancer. All nodes but
    /// [`Self::ALONE`] get the chart as it is shipped.
    pub async fn start(protected: &[&str], image: &Image) -> Result<Self> {
        let spec = Spec {
            servers: 2,
            ..Spec::default()
        };
        let mut cluster = PodCluster::start(spec).await?;
        let balancer = cluster.lab.balancer().address();
        let names = protected.iter().chain([&Self::ALONE]);
        let nodes: Vec<_> = names.map(|name| (*name, balancer)).collect();
        cluster.add_nodes(&nodes, image).await?;
        cluster.lab.apply(SERVICE).await?;
        for (node, _) in &nodes {
            (cluster.create_pod(&format!("old-{node}"), node, "web")).await?;
        }
        cluster.install(protected, &[]).await?;
        let protected = protected.iter().map(|it| it.to_string()).collect();
        let trial = Self { cluster, protected };
        let all_serve = async || (trial.serving().await).is_ok_and(|it| it.len() == nodes.len());
        wait_until("the Service to list each pod", PATIENCE, all_serve).await?;
        Ok(trial)
    }

    /// The nodes whose pods the Service sends traffic to.
    async fn serving(&self) -> Result<Vec<String>> {
        let slices = Api::<EndpointSlice>::namespaced(self.cluster.lab.client(), "default");
        let of_service = ListParams::default().labels("kubernetes.io/service-name=web");
        let slices = slices.list(&of_service).await?.into_iter();
        let endpoints = slices.flat_map(|it| it.endpoints);
        let ready = endpoints.filter(|it| it.conditions.as_ref().unwrap().ready != Some(false));
        Ok(ready.filter_map(|it| it.node_name).collect())
    }

    /// The fault begins just before the first kubelet's next write, so that the balancer notices as
    /// late as it can. `show` is called twice a second with the time and the state so far.
    pub async fn run(
        &self,
        ailment: Ailment,
        dropped_after: Option<Duration>,
        length: Duration,
        mut show: impl FnMut(Duration, &[NodeWork]),
    ) -> Result<FreeingResult> {
        let (cluster, lab) = (&self.cluster, &self.cluster.lab);
        let observer = lab.observer();
        (observer.next_write_where(&self.protected[0], PATIENCE, LeaseWrite::by_kubelet)).await?;
        sleep(lab.timers().kubelet_period() - Duration::from_millis(200)).await;

        let began = Instant::now();
        let fault = ServerFault::start(lab, lab.server(0), ailment, dropped_after);
        let names = self.protected.iter().map(String::as_str);
        let mut nodes: Vec<_> = names.chain([Self::ALONE]).map(NodeWork::new).collect();
        for NodeWork { node, .. } in &nodes {
            (cluster.create_pod(&format!("new-{node}"), node, "new")).await?;
            cluster.crash(&format!("old-{node}"))?;
        }
        while began.elapsed() < length {
            sleep(Duration::from_millis(500)).await;
            let serving = self.serving().await?;
            for work in &mut nodes {
                self.look_at(work, &serving, began).await?;
            }
            show(began.elapsed(), &nodes);
        }
        for work in nodes.iter_mut().filter(|it| it.has_holdfast) {
            let mut heartbeat = cluster.status(&work.node).await?.heartbeat;
            work.outage = heartbeat.ongoing_outage.or(heartbeat.outages.pop());
        }
        Ok(FreeingResult {
            fault: fault.to_string(),
            seconds: length.as_secs(),
            nodes,
        })
    }

    async fn look_at(&self, work: &mut NodeWork, serving: &[String], began: Instant) -> Result<()> {
        let (lab, node) = (&self.cluster.lab, &work.node);
        if work.new_pod_ran_seconds.is_none() {
            let runs = self.cluster.is_running(&format!("new-{node}")).await?;
            work.new_pod_ran_seconds = runs.then(|| began.elapsed().into());
        }
        if !serving.contains(node) {
            (work.crashed_pod_left_seconds).get_or_insert(began.elapsed().into());
        }
        let not_ready_at = lab.observer().not_ready_at(node, began);
        work.not_ready_seconds = not_ready_at.map(|at| (at - began).into());

        let before = began - lab.timers().kubelet_period() * 3 / 2;
        let writes = lab.observer().writes_since(node, before).into_iter();
        let writes = writes.filter(LeaseWrite::by_kubelet).map(|write| write.at);
        let times: Vec<_> = writes.chain([Instant::now()]).collect();
        let longest = times.array_windows().map(|[from, to]| *to - *from).max();
        work.kubelet_silence_seconds = longest.unwrap_or(before.elapsed()).into();
        Ok(())
    }
}

impl NodeWork {
    fn new(node: &str) -> Self {
        Self {
            node: node.into(),
            has_holdfast: node != Freeing::ALONE,
            kubelet_silence_seconds: Seconds(0.0),
            new_pod_ran_seconds: None,
            crashed_pod_left_seconds: None,
            not_ready_seconds: None,
            outage: None,
        }
    }
}

impl FreeingResult {
    fn protected(&self) -> impl Iterator<Item = &NodeWork> {
        self.nodes.iter().filter(|it| it.has_holdfast)
    }

    /// Fails unless each node with Holdfast stayed Ready and did its work, and the other was deaf.
    pub fn shows_working_nodes(&self) -> Result<()> {
        let works = |it: &NodeWork| {
            it.not_ready_seconds.is_none()
                && it.new_pod_ran_seconds.is_some()
                && it.crashed_pod_left_seconds.is_some()
        };
        ensure!(
            self.protected().all(works),
            "a node with Holdfast failed.\n{self}"
        );
        let is_control =
            |it: &NodeWork| !it.has_holdfast && it.kubelet_silence_seconds.0 > MAX_POD_SECONDS;
        ensure!(
            self.nodes.iter().any(is_control),
            "the fault did no harm.\n{self}"
        );
        Ok(())
    }

    /// For a balancer that drops the server after 10 s.
    pub fn meets_its_targets(&self) -> Result<()> {
        let is_soon = |time: Option<Seconds>| time.is_some_and(|it| it.0 < MAX_POD_SECONDS);
        let is_fast = |it: &NodeWork| {
            it.kubelet_silence_seconds.0 < MAX_SILENCE_SECONDS
                && is_soon(it.new_pod_ran_seconds)
                && is_soon(it.crashed_pod_left_seconds)
        };
        ensure!(
            self.protected().all(is_fast),
            "a kubelet must be back within {MAX_SILENCE_SECONDS} s, and its pods within {MAX_POD_SECONDS} s.\n{self}"
        );
        Ok(())
    }
}

impl fmt::Display for FreeingResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "For {} s, {}", self.seconds, self.fault)?;
        writeln!(
            f,
            "node         kubelet silent  new pod runs  crashed pod leaves its Service  NotReady  reconnects"
        )?;
        let at = |time: Option<Seconds>| time.map_or("never".into(), |it| format!("{:.1} s", it.0));
        self.nodes.iter().try_for_each(|it| {
            writeln!(
                f,
                "{:<12}{:>15}{:>14}{:>32}{:>10}{:>12}",
                it.node,
                at(Some(it.kubelet_silence_seconds)),
                at(it.new_pod_ran_seconds),
                at(it.crashed_pod_left_seconds),
                at(it.not_ready_seconds),
                it.outage.as_ref().map_or(0, |it| it.reconnects.len()),
            )
        })
    }
}

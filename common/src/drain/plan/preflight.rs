//! Predicts what would stop a drain, or surprise whoever starts it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use super::groups::{Group, Plan};
use super::inventory::Inventory;
use crate::drain::api::Options;
use crate::k8s::{Budget, Lifecycle, Pod, budget_overlap};
use crate::keys::COVERED_TAINT;
use crate::time::{Now, Span};

/// The label and its value on the agents' DaemonSet and pods.
pub const AGENT_LABEL: (&str, &str) = ("app.kubernetes.io/name", "holdfast");

/// What could be read before a drain.
pub struct Preflight<'a> {
    pub inventory: &'a Inventory,
    pub options: &'a Options,
    pub plan: &'a Plan,
    /// By namespace.
    pub budgets: &'a BTreeMap<String, Vec<Budget>>,
    pub node: &'a NodeHealth,
    pub lease: Option<&'a NodeLease>,
    /// The nodes that are not to be drained. `None` if they could not be listed.
    pub other_nodes: Option<&'a [NodeHealth]>,
    /// Whether the agents' DaemonSet exists. `None` if that could not be read.
    pub is_installed: Option<bool>,
    pub now: Now,
}

#[derive(Clone, Debug, Default)]
pub struct NodeHealth {
    /// The `Ready` condition. `None` for `Unknown`, which means that the kubelet is silent.
    pub ready: Option<bool>,
    pub unschedulable: bool,
    /// The keys of its `NoSchedule` and `NoExecute` taints.
    pub repelling_taints: Vec<String>,
}

/// The kubelet's Lease, and when it was last renewed.
#[derive(Clone, Debug)]
pub struct NodeLease {
    pub duration: Duration,
    pub renewed: Timestamp,
    pub by_kubelet: Timestamp,
    pub by_agent: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concern {
    Warning(String),
    /// The drain cannot finish unless somebody acts.
    Stop(String),
}

impl Preflight<'_> {
    /// The warnings come first.
    pub fn concerns(&self) -> Vec<Concern> {
        let mut all = Vec::from_iter(self.objections().chain(self.ignored_wishes()));
        all.extend((self.plan.groups.iter()).flat_map(|group| self.budget_concerns(group)));
        all.extend(self.leaving().filter_map(|pod| self.killed_job(pod)));
        all.extend(
            [self.kubelet(), self.agent(), self.room()]
                .into_iter()
                .flatten(),
        );
        all.sort();
        all
    }

    fn pods_of(&self, group: &Group) -> impl Iterator<Item = &Pod> {
        group.pods.iter().filter_map(|uid| self.inventory.pod(uid))
    }

    /// The API server deletes a finished pod without the kubelet, and nothing replaces it.
    fn leaving(&self) -> impl Iterator<Item = &Pod> {
        let pods = self.plan.groups.iter().flat_map(|it| self.pods_of(it));
        pods.filter(|pod| !pod.is_finished())
    }

    fn objections(&self) -> impl Iterator<Item = Concern> {
        self.plan.objections.iter().filter_map(|(uid, why)| {
            Some(Concern::Stop(format!(
                "{} {why}",
                self.inventory.pod(uid)?.name
            )))
        })
    }

    fn ignored_wishes(&self) -> impl Iterator<Item = Concern> {
        self.inventory.pods().flat_map(|pod| {
            let ignored = pod.wishes.ignored.iter();
            ignored.map(|text| Concern::Warning(format!("{}: {text}", pod.name)))
        })
    }

    fn budget_concerns(&self, group: &Group) -> Vec<Concern> {
        // A protected pod may finish, and then no budget covers it.
        let evicted = self
            .pods_of(group)
            .filter(|pod| pod.hold(self.now.uptime).is_none());
        let evicted: Vec<_> = evicted.collect();
        let concern = |pod: &&Pod| {
            let why = lasting_obstacle(pod, &evicted, self.budgets.get(&pod.name.namespace)?)?;
            Some(Concern::Stop(format!("{}: {why}", pod.name)))
        };
        evicted.iter().filter_map(concern).collect()
    }

    fn killed_job(&self, pod: &Pod) -> Option<Concern> {
        let job = pod.controller.as_ref().filter(|it| it.kind == "Job")?;
        let is_running = pod.lifecycle != Lifecycle::Pending && !pod.terminating;
        (is_running && pod.hold(self.now.uptime).is_none()).then(|| {
            Concern::Warning(format!(
                "{}: the running pod of Job {} will be killed; to wait for it, label the pod \
                 cluster.x-k8s.io/drain=wait-completed",
                pod.name, job.name
            ))
        })
    }

    fn kubelet(&self) -> Option<Concern> {
        let Some(is_ready) = self.node.ready else {
            let text = "the kubelet has stopped reporting, so no pod can finish terminating: \
                        bring it back, or shut the machine down and delete the Node";
            return Some(match self.leaving().next() {
                Some(_) if self.options.skip_wait_for_delete_timeout.is_none() => {
                    Concern::Stop(text.into())
                }
                _ => Concern::Warning("the kubelet has stopped reporting".into()),
            });
        };
        let silence = self.lease.and_then(|lease| {
            let age = self.age(lease.renewed);
            (age > lease.duration).then(|| Span::rounded(age))
        });
        let text = if let Some(silence) = silence {
            format!("the kubelet's Lease is {silence} old; pods cannot stop while it is away")
        } else if self.is_covered() {
            "Holdfast covers for the kubelet, which does not reach the API; pods cannot stop \
             until it does"
                .into()
        } else if !is_ready {
            "the node is NotReady; its kubelet may be unable to stop pods".into()
        } else {
            return None;
        };
        Some(Concern::Warning(text))
    }

    /// Holdfast also renews between the kubelet's writes, which come four times in a Lease's
    /// duration. It covers once the kubelet has missed two.
    fn is_covered(&self) -> bool {
        let by_lease =
            (self.lease).is_some_and(|it| between(it.by_kubelet, it.renewed) > it.duration / 2);
        by_lease || (self.node.repelling_taints.iter()).any(|key| key == COVERED_TAINT)
    }

    fn agent(&self) -> Option<Concern> {
        let has_renewed = (self.lease)
            .is_some_and(|it| it.by_agent.is_some_and(|time| self.age(time) < it.duration));
        let pods = self.inventory.pods().filter(|pod| is_agent(pod));
        let best = pods.min_by_key(|pod| match pod.lifecycle {
            Lifecycle::Ready => 0,
            Lifecycle::Unready => 1,
            Lifecycle::Pending | Lifecycle::Finished => 2,
        });
        Some(match (best, self.is_installed) {
            _ if has_renewed => return None,
            (Some(pod), _) => match pod.lifecycle {
                Lifecycle::Ready => return None,
                Lifecycle::Unready => {
                    Concern::Warning(format!("the agent's pod {} is not Ready", pod.name))
                }
                Lifecycle::Pending | Lifecycle::Finished => {
                    Concern::Stop(format!("the agent's pod {} is not running", pod.name))
                }
            },
            (None, Some(true)) => Concern::Stop(
                "Holdfast's DaemonSet has no pod on this node, so no agent would answer: \
                 check its nodeSelector and tolerations"
                    .into(),
            ),
            // An idle agent that runs outside a pod, and does not renew, leaves no trace.
            (None, Some(false)) => Concern::Warning(
                "Holdfast's DaemonSet is not installed; no agent will answer, unless one runs on \
                 the node outside a pod"
                    .into(),
            ),
            (None, None) => Concern::Warning(
                "the node has no pod of Holdfast; no agent will answer, unless one runs there \
                 outside a pod"
                    .into(),
            ),
        })
    }

    fn room(&self) -> Option<Concern> {
        self.leaving().find(|pod| pod.controller.is_some())?;
        let open = self.other_nodes?.iter();
        let open: Vec<_> = open
            .filter(|it| it.ready == Some(true) && !it.unschedulable)
            .collect();
        let text = if open.is_empty() {
            "no other node is Ready and schedulable, so replacements will be Pending"
        } else if open.iter().all(|node| !node.repelling_taints.is_empty()) {
            "every other schedulable node has a taint, so replacements without a toleration will \
             be Pending"
        } else {
            return None;
        };
        Some(Concern::Warning(format!(
            "{text}; add a node, or wait for one with --require-replacements"
        )))
    }

    fn age(&self, time: Timestamp) -> Duration {
        between(time, self.now.wall)
    }
}

fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

fn is_agent(pod: &Pod) -> bool {
    let (key, value) = AGENT_LABEL;
    pod.daemon_set().is_some() && pod.labels.get(key).is_some_and(|it| it == value)
}

/// Why no wait would let `pod` go together with its `group`, and what to do about it.
fn lasting_obstacle(pod: &Pod, group: &[&Pod], budgets: &[Budget]) -> Option<String> {
    if let Some(overlap) = budget_overlap(pod, budgets) {
        return Some(format!(
            "disruption budgets {overlap}: let only one select it"
        ));
    }
    let budget = budgets.iter().find(|it| it.is_spent_by(pod))?;
    let Budget {
        name,
        desired_healthy,
        expected_pods,
        ..
    } = budget;
    let needs =
        format!("disruption budget {name} needs {desired_healthy} of {expected_pods} pods healthy");
    if budget.never_allows() {
        return Some(format!(
            "{needs}, so it never allows an eviction: set maxUnavailable: 1, or run more replicas \
             than its minAvailable"
        ));
    }
    let together = group.iter().filter(|it| budget.is_spent_by(it)).count();
    let most = usize::try_from(expected_pods.saturating_sub(*desired_healthy)).ok()?;
    (*expected_pods > 0 && together > most).then(|| {
        format!(
            "{needs}, but {together} share a volume and must go together: set maxUnavailable: \
             {together}"
        )
    })
}

impl fmt::Display for Concern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Warning(text) => write!(f, "warning: {text}"),
            Self::Stop(text) => write!(f, "stops the drain: {text}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drain::api::Options;
    use crate::k8s::{Controller, Mount, ObjectName, Selector, Uid, Volume};
    use crate::time::Uptime;

    const NOW: i64 = 1000;

    /// A healthy node with an agent and one pod, and a node for that pod to go to.
    struct Cluster {
        agent: Option<Pod>,
        pods: Vec<Pod>,
        budgets: Vec<Budget>,
        node: NodeHealth,
        lease: Option<NodeLease>,
        other_nodes: Option<Vec<NodeHealth>>,
        is_installed: Option<bool>,
    }

    fn pod(name: &str, kind: &str) -> Pod {
        Pod {
            name: ObjectName {
                namespace: "ns".into(),
                name: name.into(),
            },
            uid: Uid(name.into()),
            controller: Some(Controller {
                kind: kind.into(),
                name: "owner".into(),
                uid: Uid::default(),
            }),
            ..Pod::default()
        }
    }

    fn budget(name: &str, desired_healthy: i32, expected_pods: i32) -> Budget {
        Budget {
            name: name.into(),
            selector: Some(Selector::default()),
            current_healthy: desired_healthy,
            desired_healthy,
            expected_pods,
            ..Budget::default()
        }
    }

    /// The ages are in seconds.
    fn lease(kubelet_age: i64, agent_age: Option<i64>) -> Option<NodeLease> {
        let time = |age| Timestamp::from_second(NOW - age).unwrap();
        Some(NodeLease {
            duration: Duration::from_secs(40),
            renewed: time(agent_age.unwrap_or(kubelet_age).min(kubelet_age)),
            by_kubelet: time(kubelet_age),
            by_agent: agent_age.map(time),
        })
    }

    /// The concerns after `change` must start with `expected`, one each.
    #[track_caller]
    fn check(change: impl FnOnce(&mut Cluster), expected: &[&str]) {
        let healthy = NodeHealth {
            ready: Some(true),
            ..NodeHealth::default()
        };
        let mut agent = pod("agent", "DaemonSet");
        agent
            .labels
            .insert(AGENT_LABEL.0.into(), AGENT_LABEL.1.into());
        let mut cluster = Cluster {
            agent: Some(agent),
            pods: vec![pod("db", "StatefulSet")],
            budgets: Vec::new(),
            node: healthy.clone(),
            lease: lease(9, None),
            other_nodes: Some(vec![healthy]),
            is_installed: Some(true),
        };
        change(&mut cluster);
        let mut inventory = Inventory::default();
        inventory.replace(cluster.pods.into_iter().chain(cluster.agent).collect());
        let preflight = Preflight {
            inventory: &inventory,
            options: &Options::default(),
            plan: &Plan::new(&inventory, &Options::default(), "ns"),
            budgets: &[("ns".into(), cluster.budgets)].into(),
            node: &cluster.node,
            lease: cluster.lease.as_ref(),
            other_nodes: cluster.other_nodes.as_deref(),
            is_installed: cluster.is_installed,
            now: Now {
                uptime: Uptime::ZERO,
                wall: Timestamp::from_second(NOW).unwrap(),
            },
        };
        let found: Vec<_> = preflight
            .concerns()
            .iter()
            .map(Concern::to_string)
            .collect();
        let mut pairs = found.iter().zip(expected);
        let is_expected = pairs.all(|(line, start)| line.starts_with(start));
        assert!(is_expected && found.len() == expected.len(), "{found:#?}");
    }

    #[test]
    fn a_healthy_node_has_no_concern() {
        check(|_| {}, &[]);
    }

    #[test]
    fn a_pod_that_needs_a_flag_stops_the_drain() {
        check(
            |it| it.pods[0].controller = None,
            &["stops the drain: ns/db has no controller"],
        );
    }

    #[test]
    fn only_a_budget_that_can_never_allow_the_eviction_stops_the_drain() {
        let never =
            "stops the drain: ns/db: disruption budget a needs 1 of 1 pods healthy, so it never";
        check(|it| it.budgets = vec![budget("a", 1, 1)], &[never]);
        check(|it| it.budgets = vec![budget("a", 2, 3)], &[]);
        check(|it| it.budgets = vec![budget("a", 0, 0)], &[]);
        let overlap = "stops the drain: ns/db: disruption budgets a and b overlap";
        check(
            |it| it.budgets = vec![budget("a", 0, 3), budget("b", 0, 3)],
            &[overlap],
        );
    }

    #[test]
    fn a_budget_does_not_stop_a_pod_that_it_exempts_or_that_is_not_evicted() {
        let changes: [fn(&mut Pod); 4] = [
            |pod| pod.lifecycle = Lifecycle::Pending,
            |pod| pod.lifecycle = Lifecycle::Unready,
            |pod| pod.wishes.skip = true,
            |pod| pod.wishes.wait_completed = true,
        ];
        for change in changes {
            let under_budget = |it: &mut Cluster| {
                it.budgets = vec![budget("a", 1, 1)];
                change(&mut it.pods[0]);
            };
            check(under_budget, &[]);
        }
    }

    #[test]
    fn pods_that_share_a_disk_need_a_budget_with_room_for_all() {
        let sharing = |desired_healthy| {
            move |it: &mut Cluster| {
                it.pods.push(pod("twin", "StatefulSet"));
                for pod in &mut it.pods {
                    pod.mounts.push(Mount::Disk(Volume::default()));
                }
                it.budgets = vec![budget("a", desired_healthy, 3)];
            }
        };
        let stop =
            "stops the drain: ns/db: disruption budget a needs 2 of 3 pods healthy, but 2 share";
        check(sharing(2), &[stop, "stops the drain: ns/twin"]);
        check(sharing(1), &[]);
    }

    #[test]
    fn a_dead_kubelet_stops_the_drain_only_if_it_has_pods_to_stop() {
        check(
            |it| it.node.ready = None,
            &["stops the drain: the kubelet has stopped"],
        );
        let finished = |it: &mut Cluster| {
            it.node.ready = None;
            it.pods[0].lifecycle = Lifecycle::Finished;
        };
        check(finished, &["warning: the kubelet has stopped"]);
        check(
            |it| it.node.ready = Some(false),
            &["warning: the node is NotReady"],
        );
        check(
            |it| it.lease = lease(45, None),
            &["warning: the kubelet's Lease is 45s old"],
        );
    }

    #[test]
    fn a_renewal_between_the_kubelets_writes_is_no_cover() {
        let covered = ["warning: Holdfast covers for the kubelet"];
        check(|it| it.lease = lease(9, Some(3)), &[]);
        check(|it| it.lease = lease(30, Some(3)), &covered);
        check(
            |it| it.node.repelling_taints.push(COVERED_TAINT.into()),
            &covered,
        );
    }

    #[test]
    fn a_missing_agent_stops_the_drain_where_that_is_certain() {
        let in_state = |state| move |it: &mut Cluster| it.agent.as_mut().unwrap().lifecycle = state;
        check(
            in_state(Lifecycle::Unready),
            &["warning: the agent's pod ns/agent is not Ready"],
        );
        check(
            in_state(Lifecycle::Pending),
            &["stops the drain: the agent's pod ns/agent"],
        );
        let without_pod = |is_installed, renewed| {
            move |it: &mut Cluster| {
                (it.agent, it.is_installed, it.lease) = (None, is_installed, lease(9, renewed));
            }
        };
        let no_pod = ["stops the drain: Holdfast's DaemonSet has no pod"];
        check(without_pod(Some(true), None), &no_pod);
        check(without_pod(Some(true), Some(600)), &no_pod);
        check(without_pod(Some(true), Some(3)), &[]);
        check(
            without_pod(Some(false), None),
            &["warning: Holdfast's DaemonSet is not installed"],
        );
        check(
            without_pod(None, None),
            &["warning: the node has no pod of Holdfast"],
        );
    }

    #[test]
    fn replacements_need_another_node() {
        let other = |change: fn(&mut NodeHealth)| {
            move |it: &mut Cluster| change(&mut it.other_nodes.as_mut().unwrap()[0])
        };
        let none = ["warning: no other node is Ready and schedulable"];
        check(other(|node| node.unschedulable = true), &none);
        check(other(|node| node.ready = None), &none);
        check(
            other(|node| node.repelling_taints.push("gpu".into())),
            &["warning: every other"],
        );
        check(|it| it.other_nodes = None, &[]);
        check(
            |it| (it.pods, it.other_nodes) = (Vec::new(), Some(Vec::new())),
            &[],
        );
    }

    #[test]
    fn a_job_is_named_only_if_its_work_would_be_lost() {
        let job = |change: fn(&mut Pod)| {
            move |it: &mut Cluster| {
                it.pods = vec![pod("sum", "Job")];
                change(&mut it.pods[0]);
            }
        };
        check(
            job(|_| {}),
            &["warning: ns/sum: the running pod of Job owner will be killed"],
        );
        check(job(|pod| pod.lifecycle = Lifecycle::Pending), &[]);
        check(job(|pod| pod.lifecycle = Lifecycle::Finished), &[]);
        check(job(|pod| pod.wishes.wait_completed = true), &[]);
    }
}

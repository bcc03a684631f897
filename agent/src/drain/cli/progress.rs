//! Says what became of each pod, from the watch on the node's pods and the agent's status.
//!
//! The status counts the moved pods without naming them, and lags behind the watch. A pod is called
//! moved only when the status leaves no other possibility.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_common::drain::{
    DrainPhase, DrainStatus, DriverSlots, Inventory, Options, PendingPod, Plan, Pod, PodChange, Uid,
};
use holdfast_common::text::printable;

/// What there is to show about one node.
#[derive(Default)]
pub struct Frame {
    pub headline: String,
    /// One line for each pod that is on its way or blocked.
    pub active: Vec<String>,
    /// Said once each.
    pub news: Vec<String>,
}

/// A pod that the drain is to remove.
struct Leaving {
    name: String,
    needs_replacement: bool,
}

pub struct Progress {
    options: Options,
    present: BTreeMap<Uid, Leaving>,
    /// Off the node, and not yet reported.
    left: Vec<Leaving>,
    reported: usize,
    /// An agent without a keepalive counts a pod as moved whether or not it is replaced.
    agent_follows_replacements: bool,
    warned: Vec<String>,
    drivers: Vec<DriverSlots>,
}

impl Progress {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            present: BTreeMap::new(),
            left: Vec::new(),
            reported: 0,
            agent_follows_replacements: false,
            warned: Vec::new(),
            drivers: Vec::new(),
        }
    }

    /// For a request that another run has placed.
    pub fn set_options(&mut self, options: Options) {
        self.options = options;
    }

    pub fn handle_pods(&mut self, change: PodChange) {
        match change {
            PodChange::Listed(pods) => {
                let listed: BTreeSet<_> = pods.iter().map(|pod| &pod.uid).collect();
                let gone = self.present.extract_if(.., |uid, _| !listed.contains(uid));
                self.left.extend(gone.map(|(_, pod)| pod));
                pods.into_iter().for_each(|pod| self.handle_pod(pod));
            }
            PodChange::Changed(pod) => self.handle_pod(*pod),
            PodChange::Deleted(uid) => self.left.extend(self.present.remove(&uid)),
            PodChange::Interrupted(_) => {}
        }
    }

    fn handle_pod(&mut self, pod: Pod) {
        // A kubelet marks a pod as finished when it has stopped it, which says nothing about the pod.
        if pod.terminating && self.present.contains_key(&pod.uid) {
            return;
        }
        let uid = pod.uid.clone();
        let leaving = Leaving {
            name: pod.name.to_string(),
            needs_replacement: pod.needs_replacement(),
        };
        if stays(pod, &self.options) {
            self.present.remove(&uid);
        } else {
            self.present.insert(uid, leaving);
        }
    }

    /// Whether the watch still shows pods that `status` counts as gone.
    pub fn lags_behind(&self, status: &DrainStatus) -> bool {
        let gone = status.moved as usize + status.pending as usize;
        !self.present.is_empty() && self.reported + self.left.len() < gone
    }

    pub fn frame(&mut self, status: &DrainStatus) -> Frame {
        self.agent_follows_replacements |= status.keepalive.is_some();
        let mut news = self.take_settled(status);
        let changed = status
            .drivers
            .iter()
            .filter(|it| !self.drivers.contains(it));
        news.extend(changed.map(ToString::to_string));
        self.drivers.clone_from(&status.drivers);
        let warnings = status.warnings.iter();
        let warnings = warnings.filter(|warning| !self.warned.contains(warning));
        news.extend(warnings.map(|warning| format!("warning: {}", printable(warning))));
        self.warned.clone_from(&status.warnings);
        if status.phase.is_final() {
            news.extend(self.take_rest(status));
            return Frame {
                news,
                ..Frame::default()
            };
        }

        let mut active: Vec<_> = status.pods.iter().map(ToString::to_string).collect();
        let queued = (status.remaining as usize).saturating_sub(active.len());
        if queued > 0 && status.phase == DrainPhase::Draining {
            let text = format!("{queued} more, for a slot or for their wave");
            active.push(line("Queued", &text));
        }
        // In any drain, a pod is pending for a moment.
        if status.blocked {
            active.extend(status.pending_pods.iter().map(pending_line));
        }
        Frame {
            headline: status.headline(),
            active,
            news,
        }
    }

    /// The pods that have left, and that `status` must be counting as moved.
    fn take_settled(&mut self, status: &DrainStatus) -> Vec<String> {
        let active = status.pods.iter().map(|it| it.pod.as_str());
        let pending = status.pending_pods.iter().map(|it| it.pod.as_str());
        let named: BTreeSet<_> = active.clone().chain(pending).collect();
        let present = self.present.values().map(|pod| pod.name.as_str());
        let known_to_remain: BTreeSet<_> = active.chain(present).collect();
        let unnamed = |pod: &Leaving| !named.contains(pod.name.as_str());
        let candidates = self.left.iter().filter(|pod| unnamed(pod)).count();
        let is_certain = status.remaining as usize <= known_to_remain.len()
            && status.pending as usize <= status.pending_pods.len()
            && (status.phase == DrainPhase::Done
                || self.reported + candidates <= status.moved as usize);
        if !is_certain {
            return Vec::new();
        }
        self.reported += candidates;
        let settled = self.left.extract_if(.., |pod| unnamed(pod));
        let describe = |pod: Leaving| match pod.needs_replacement {
            false => line("Removed", &pod.name),
            true if self.agent_follows_replacements => line("Moved", &pod.name),
            true => line("Left", &pod.name),
        };
        settled.map(describe).collect()
    }

    /// At the end: the pods whose fate is not known, and then the pending ones.
    fn take_rest(&mut self, status: &DrainStatus) -> Vec<String> {
        let is_pending = |pod: &Leaving| status.pending_pods.iter().any(|it| it.pod == pod.name);
        let unknown = self.left.drain(..).filter(|pod| !is_pending(pod));
        let describe = |pod: Leaving| match pod.needs_replacement {
            true => line("Left", &pod.name),
            false => line("Removed", &pod.name),
        };
        let mut lines: Vec<_> = unknown.map(describe).collect();
        lines.extend(status.pending_pods.iter().map(pending_line));
        let unnamed = (status.pending as usize).saturating_sub(status.pending_pods.len());
        if unnamed > 0 {
            let text = format!("{unnamed} more, which `holdfast status` on the node names");
            lines.push(line("Pending", &text));
        }
        lines
    }
}

/// The command reads no DaemonSets, so it takes each DaemonSet's pod to stay, as the agent's own does.
fn stays(pod: Pod, options: &Options) -> bool {
    let namespace = pod.name.namespace.clone();
    let mut inventory = Inventory::default();
    inventory.replace(vec![pod]);
    !Plan::new(&inventory, options, &namespace)
        .staying
        .is_empty()
}

fn pending_line(pending: &PendingPod) -> String {
    line("Pending", &format!("{}: {}", pending.pod, pending.reason))
}

fn line(label: &str, text: &str) -> String {
    format!("{label:<11} {}", printable(text))
}

#[cfg(test)]
mod tests {
    use holdfast_common::drain::{Controller, Keepalive, Lifecycle, ObjectName};

    use super::*;

    fn pod(name: &str, kind: &str) -> Pod {
        let controller = Controller {
            kind: kind.into(),
            name: "owner".into(),
            uid: Uid::default(),
        };
        Pod {
            name: ObjectName {
                namespace: "ns".into(),
                name: name.into(),
            },
            uid: Uid(name.into()),
            controller: Some(controller).filter(|_| !kind.is_empty()),
            ..Pod::default()
        }
    }

    fn draining(moved: u32, remaining: u32) -> DrainStatus {
        DrainStatus {
            phase: DrainPhase::Draining,
            moved,
            remaining,
            keepalive: Some(Keepalive {
                count: 0,
                seconds: 5,
            }),
            ..DrainStatus::default()
        }
    }

    #[test]
    fn what_was_found_of_a_cloud_is_said_once() {
        let mut progress = Progress::new(Options::default());
        let mut status = draining(0, 9);
        status.drivers = vec![DriverSlots {
            driver: "ebs".into(),
            allowed: 32,
            reason: "the cloud has room".into(),
        }];
        let line = "Slots       32 for ebs: the cloud has room";
        assert_eq!(progress.frame(&status).news, [line]);
        assert!(progress.frame(&status).news.is_empty());
    }

    fn done(moved: u32, pending: u32, named: &[&str]) -> DrainStatus {
        let entry = |name| PendingPod {
            pod: format!("ns/{name}"),
            reason: "no room".into(),
        };
        DrainStatus {
            phase: DrainPhase::Done,
            moved,
            pending,
            pending_pods: named.iter().map(entry).collect(),
            ..DrainStatus::default()
        }
    }

    /// The agent has answered once.
    fn following(pods: Vec<Pod>) -> Progress {
        let mut progress = Progress::new(Options::default());
        let first = draining(0, pods.len() as u32);
        progress.handle_pods(PodChange::Listed(pods));
        progress.frame(&first);
        progress
    }

    fn replicas(names: &[&str]) -> Vec<Pod> {
        names.iter().map(|name| pod(name, "ReplicaSet")).collect()
    }

    /// Stops them as a kubelet does.
    fn delete(progress: &mut Progress, pods: Vec<Pod>) {
        for mut pod in pods {
            (pod.terminating, pod.lifecycle) = (true, Lifecycle::Finished);
            progress.handle_pods(PodChange::Changed(Box::new(pod.clone())));
            progress.handle_pods(PodChange::Deleted(pod.uid));
        }
    }

    fn news(progress: &mut Progress, status: &DrainStatus) -> Vec<String> {
        let squeeze = |line: &String| line.split_whitespace().collect::<Vec<_>>().join(" ");
        progress.frame(status).news.iter().map(squeeze).collect()
    }

    #[test]
    fn each_pod_is_reported_once_and_a_pod_that_stays_never() {
        let mut pods = replicas(&["a", "b"]);
        pods.extend([pod("agent", "DaemonSet"), pod("bare", "")]);
        let mut progress = following(pods.clone());
        delete(&mut progress, pods);
        let expected = ["Moved ns/b", "Removed ns/bare", "Pending ns/a: no room"];
        assert_eq!(news(&mut progress, &done(2, 1, &["a"])), expected);
    }

    #[test]
    fn a_status_from_before_a_pod_left_does_not_make_it_moved() {
        let mut progress = following(replicas(&["a", "b"]));
        delete(&mut progress, replicas(&["a"]));
        // Five pods had moved before the command started.
        assert!(news(&mut progress, &draining(5, 2)).is_empty());
        assert_eq!(news(&mut progress, &draining(6, 1)), ["Moved ns/a"]);
    }

    #[test]
    fn no_pod_is_called_moved_while_a_pending_one_is_unnamed() {
        let mut progress = following(replicas(&["a", "b", "c"]));
        progress.handle_pods(PodChange::Listed(Vec::new()));
        let expected = [
            "Left ns/a",
            "Left ns/c",
            "Pending ns/b: no room",
            "Pending 1 more, which `holdfast status` on the node names",
        ];
        assert_eq!(news(&mut progress, &done(1, 2, &["b"])), expected);
    }

    #[test]
    fn an_agent_without_a_keepalive_shows_only_that_a_pod_left() {
        let mut progress = Progress::new(Options::default());
        progress.handle_pods(PodChange::Listed(replicas(&["a"])));
        assert!(progress.lags_behind(&done(1, 0, &[])));
        delete(&mut progress, replicas(&["a"]));
        assert!(!progress.lags_behind(&done(1, 0, &[])));
        assert_eq!(news(&mut progress, &done(1, 0, &[])), ["Left ns/a"]);
    }
}

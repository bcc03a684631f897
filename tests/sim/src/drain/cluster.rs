//! A model of the controllers, the scheduler, the kubelets, the CSI attacher and the cloud.

use std::collections::BTreeMap;
use std::time::Duration;

use holdfast_common::drain::{
    Budget, Controller, Labels, LeaseId, LeaseView, Lifecycle, Mount, NodeView, ObjectName, Pod,
    Selector, Uid, Volume, VolumeError, Wishes,
};
use holdfast_common::time::Uptime;
use jiff::Timestamp;

use super::scenario::{App, Fault, Operation, Quirk, Scenario, Storage, THROTTLED};
use super::timeline::{Happening, Timeline};

/// The attacher doubles its wait from one second up to this.
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// The numbers of a volume and a node.
pub type Place = (usize, usize);

#[derive(Debug)]
pub enum Step {
    Schedule(Uid),
    Stopped(Uid),
    Create {
        app: usize,
        ordinal: usize,
    },
    /// The number tells an operation from an earlier one at the same place.
    CallCloud(Place, u64),
    CloudFinishes(Place, u64),
}

pub struct Member {
    pub pod: Pod,
    pub app: usize,
    pub ordinal: usize,
    pub node: Option<usize>,
    pub volume: Option<usize>,
    /// It replaced an evicted pod, on a node that was cordoned.
    pub returned: bool,
}

pub struct Disk {
    pub volume: Volume,
    pub app: usize,
}

pub struct Link {
    /// `None` once it is attached, and until it is deleted.
    pub pending: Option<(Operation, u64)>,
    pub attached: bool,
    pub error: Option<VolumeError>,
    failures: u32,
}

impl Link {
    pub fn is_deleted(&self) -> bool {
        matches!(self.pending, Some((Operation::Detach, _)))
    }
}

pub struct Cluster<'a> {
    pub scenario: &'a Scenario,
    /// The last is the spare.
    pub nodes: Vec<NodeView>,
    pub pods: BTreeMap<Uid, Member>,
    pub disks: Vec<Disk>,
    /// The VolumeAttachments.
    pub links: BTreeMap<Place, Link>,
    /// The name of every VolumeAttachment that can exist.
    pub places: BTreeMap<String, Place>,
    /// Each with the time of its last write.
    pub leases: BTreeMap<LeaseId, (LeaseView, Uptime)>,
    /// When each node last gave a Lease back.
    pub last_released: BTreeMap<String, Uptime>,
    /// Rises with every change that a watch would show.
    pub revision: u64,
    /// Every pod that has gone, with its node.
    pub gone: Vec<(Option<usize>, Uid)>,
    /// For each app, when one of its pods last stopped or one of its volumes last moved.
    pub last_moved: BTreeMap<usize, Uptime>,
    last_number: u64,
    cloud_running: usize,
}

pub fn node_name(node: usize) -> String {
    format!("node{node}")
}

fn labels(app: &App) -> Labels {
    Labels::from([("app".into(), app.name.clone())])
}

impl<'a> Cluster<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let mut cluster = Self {
            scenario,
            nodes: vec![NodeView::default(); scenario.nodes + 1],
            pods: BTreeMap::new(),
            disks: Vec::new(),
            links: BTreeMap::new(),
            places: BTreeMap::new(),
            leases: BTreeMap::new(),
            last_released: BTreeMap::new(),
            revision: 0,
            gone: Vec::new(),
            last_moved: BTreeMap::new(),
            last_number: 0,
            cloud_running: 0,
        };
        for (app, App { homes, .. }) in scenario.apps.iter().enumerate() {
            for (ordinal, &home) in homes.iter().enumerate() {
                let uid = cluster.create(app, ordinal, Uptime::ZERO);
                cluster.bind(&uid, home);
                if let Some(volume) = cluster.pods[&uid].volume {
                    let link = Link {
                        pending: None,
                        attached: true,
                        error: None,
                        failures: 0,
                    };
                    cluster.links.insert((volume, home), link);
                }
            }
        }
        cluster.start_pods();
        cluster
    }

    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn change_node(&mut self, node: usize, change: impl FnOnce(&mut NodeView)) {
        self.revision += 1;
        change(&mut self.nodes[node]);
        self.nodes[node].version = self.revision;
    }

    pub fn app(&self, member: &Member) -> &'a App {
        &self.scenario.apps[member.app]
    }

    pub fn on_node(&self, node: usize) -> impl Iterator<Item = &Member> {
        self.pods
            .values()
            .filter(move |member| member.node == Some(node))
    }

    pub fn is_used(&self, (volume, node): Place) -> bool {
        self.on_node(node)
            .any(|member| member.volume == Some(volume))
    }

    pub fn disk_of_claim(&self, claim: &str) -> Option<usize> {
        self.disks
            .iter()
            .position(|disk| disk.volume.handle == claim)
    }

    pub fn budgets(&self, app: usize) -> Vec<Budget> {
        let spec = &self.scenario.apps[app];
        let (count, max_unavailable) = match (spec.quirk, spec.max_unavailable) {
            (Some(Quirk::TwoBudgets), _) => (2, 1),
            (_, Some(most)) => (1, most),
            _ => return Vec::new(),
        };
        let is_healthy = |it: &&Member| {
            it.app == app && it.pod.lifecycle == Lifecycle::Ready && !it.pod.terminating
        };
        let current_healthy = self.pods.values().filter(is_healthy).count() as i32;
        let desired_healthy = (spec.homes.len() as i32 - max_unavailable).max(0);
        let budget = |number| Budget {
            name: format!("{}-budget{number}", spec.name),
            selector: Some(Selector::exactly(&labels(spec))),
            disruptions_allowed: (current_healthy - desired_healthy).max(0),
            current_healthy,
            desired_healthy,
            expected_pods: spec.homes.len() as i32,
            always_allows_unready: false,
        };
        (0..count).map(budget).collect()
    }

    pub fn delete(&mut self, uid: &Uid, time: &mut Timeline) {
        let member = self.pods.get_mut(uid).expect("the caller found it");
        member.pod.terminating = true;
        self.revision += 1;
        let (app, ordinal) = (member.app, member.ordinal);
        let spec = &self.scenario.apps[app];
        time.after(
            spec.stop_takes,
            Happening::Cluster(Step::Stopped(uid.clone())),
        );
        if spec.is_deployment {
            soon(Step::Create { app, ordinal }, time);
        }
    }

    pub fn take(&mut self, step: Step, time: &mut Timeline) {
        match step {
            Step::Create { app, ordinal } => {
                let uid = self.create(app, ordinal, time.now);
                soon(Step::Schedule(uid), time);
            }
            Step::Schedule(uid) => self.schedule(&uid, time),
            Step::Stopped(uid) => {
                let Member {
                    app, ordinal, node, ..
                } = self.pods.remove(&uid).expect("it stops once");
                self.gone.push((node, uid));
                self.last_moved.insert(app, time.now);
                self.revision += 1;
                if !self.scenario.apps[app].is_deployment {
                    soon(Step::Create { app, ordinal }, time);
                }
            }
            Step::CallCloud(place, number) => self.call_cloud(place, number, time),
            Step::CloudFinishes(place, number) => {
                self.cloud_running -= 1;
                self.last_moved.insert(self.disks[place.0].app, time.now);
                match self.pending(place, number) {
                    Some((Operation::Attach, link)) => {
                        (link.pending, link.attached, link.error) = (None, true, None)
                    }
                    Some((Operation::Detach, _)) => _ = self.links.remove(&place),
                    None => {}
                }
            }
        }
        self.move_volumes(time);
        self.start_pods();
    }

    fn create(&mut self, app: usize, ordinal: usize, now: Uptime) -> Uid {
        let spec = &self.scenario.apps[app];
        let number = self.next_number();
        let suffix = if spec.is_deployment {
            number as usize
        } else {
            ordinal
        };
        let mount = match spec.storage {
            Storage::None => None,
            Storage::Own => Some(Mount::Claim(format!("{}-disk{ordinal}", spec.name))),
            Storage::Ephemeral => Some(Mount::Ephemeral(format!("{}-scratch{number}", spec.name))),
            Storage::Shared | Storage::Many => Some(Mount::Claim(format!("{}-disk", spec.name))),
        };
        let volume = mount
            .as_ref()
            .and_then(Mount::claim)
            .map(|claim| self.provision(claim, app));
        let uid = Uid(number.to_string());
        let pod = Pod {
            name: ObjectName {
                namespace: "shop".into(),
                name: format!("{}-{suffix}", spec.name),
            },
            uid: uid.clone(),
            created: whole_seconds(now),
            labels: labels(spec),
            controller: Some(Controller {
                kind: if spec.is_deployment {
                    "ReplicaSet"
                } else {
                    "StatefulSet"
                }
                .into(),
                name: spec.name.clone(),
                uid: Uid(spec.name.clone()),
            }),
            lifecycle: Lifecycle::Pending,
            ignores_cordon: spec.quirk == Some(Quirk::Returns),
            mounts: mount.into_iter().collect(),
            wishes: Wishes {
                order: spec.order,
                skip: spec.quirk == Some(Quirk::Skipped),
                ..Wishes::default()
            },
            ..Pod::default()
        };
        let member = Member {
            pod,
            app,
            ordinal,
            node: None,
            volume,
            returned: false,
        };
        self.pods.insert(uid.clone(), member);
        uid
    }

    fn provision(&mut self, claim: &str, app: usize) -> usize {
        self.disk_of_claim(claim).unwrap_or_else(|| {
            let volume = Volume {
                driver: "disk".into(),
                handle: claim.into(),
                persistent_volume: Some(claim.into()),
                multi_attach: self.scenario.apps[app].storage == Storage::Many,
            };
            let number = self.disks.len();
            let place = |node| (volume.attachment_name(&node_name(node)), (number, node));
            self.places.extend((0..self.nodes.len()).map(place));
            self.disks.push(Disk { volume, app });
            number
        })
    }

    /// Any open node will do, also one that is waiting for its own turn to drain.
    fn schedule(&mut self, uid: &Uid, time: &mut Timeline) {
        let member = &self.pods[uid];
        let (spec, spare) = (self.app(member), self.scenario.nodes);
        let any = time.rng.usize(..=spare);
        let node = match spec.quirk {
            Some(Quirk::Unschedulable) => return,
            Some(Quirk::Returns) => spec.homes[member.ordinal],
            _ if spec.storage == Storage::Shared || self.nodes[any].unschedulable => spare,
            _ => any,
        };
        self.bind(uid, node);
    }

    fn bind(&mut self, uid: &Uid, node: usize) {
        let member = self
            .pods
            .get_mut(uid)
            .expect("an unbound pod is never deleted");
        (member.node, member.pod.node) = (Some(node), Some(node_name(node)));
        member.returned = self.nodes[node].unschedulable;
        self.revision += 1;
    }

    fn start_pods(&mut self) {
        for member in self.pods.values_mut() {
            let (Some(node), Lifecycle::Pending) = (member.node, member.pod.lifecycle) else {
                continue;
            };
            let is_attached = |volume| {
                self.links
                    .get(&(volume, node))
                    .is_some_and(|link| link.pending.is_none())
            };
            if member.volume.is_none_or(is_attached) {
                member.pod.lifecycle = match self.scenario.apps[member.app].quirk {
                    Some(Quirk::NeverReady) => Lifecycle::Unready,
                    _ => Lifecycle::Ready,
                };
                self.revision += 1;
            }
        }
    }

    fn move_volumes(&mut self, time: &mut Timeline) {
        let unused = self
            .links
            .iter()
            .filter(|(place, link)| !link.is_deleted() && !self.is_used(**place));
        for place in unused.map(|(place, _)| *place).collect::<Vec<_>>() {
            self.ask_attacher(Operation::Detach, place, time);
        }
        let wanted = self.pods.values().filter(|member| !member.pod.terminating);
        let wanted: Vec<_> = wanted
            .filter_map(|member| member.volume.zip(member.node))
            .collect();
        for (volume, node) in wanted {
            let multi_attach = self.disks[volume].volume.multi_attach;
            let in_the_way =
                |place: &Place| place.0 == volume && (place.1 == node || !multi_attach);
            if !self.links.keys().any(in_the_way) {
                self.ask_attacher(Operation::Attach, (volume, node), time);
            }
        }
    }

    fn ask_attacher(&mut self, operation: Operation, place: Place, time: &mut Timeline) {
        let number = self.next_number();
        let attached = self.links.get(&place).is_some_and(|link| link.attached);
        let link = Link {
            pending: Some((operation, number)),
            attached,
            error: None,
            failures: 0,
        };
        self.links.insert(place, link);
        soon(Step::CallCloud(place, number), time);
    }

    fn pending(&mut self, place: Place, number: u64) -> Option<(Operation, &mut Link)> {
        let link = self.links.get_mut(&place)?;
        let (operation, _) = link.pending.filter(|(_, current)| *current == number)?;
        Some((operation, link))
    }

    fn call_cloud(&mut self, place: Place, number: u64, time: &mut Timeline) {
        let (scenario, running) = (self.scenario, self.cloud_running);
        let quirk = scenario.apps[self.disks[place.0].app].quirk;
        let Some((operation, link)) = self.pending(place, number) else {
            return;
        };
        let is_stuck = quirk == Some(Quirk::NeverDetaches) && operation == Operation::Detach;
        let refusal = scenario.faults_at(time.now).find_map(|fault| match fault {
            Fault::Cloud(failing, message) if failing == operation => Some(message),
            Fault::Quota(quota) if running >= quota => Some(THROTTLED),
            _ => None,
        });
        if let Some(message) =
            refusal.or((is_stuck || running >= scenario.quota).then_some(THROTTLED))
        {
            link.error = Some(VolumeError {
                time: Some(whole_seconds(time.now)),
                message: message.into(),
            });
            let backoff = Duration::from_secs(1 << link.failures.min(9)).min(LONGEST_BACKOFF);
            link.failures += 1;
            return time.after(backoff, Happening::Cluster(Step::CallCloud(place, number)));
        }
        self.cloud_running += 1;
        let takes = match operation {
            Operation::Attach => scenario.attach_takes,
            Operation::Detach => scenario.detach_takes,
        };
        time.after(
            takes,
            Happening::Cluster(Step::CloudFinishes(place, number)),
        );
    }
}

/// After the time that a controller takes to react.
fn soon(step: Step, time: &mut Timeline) {
    let wait = time.up_to(0.2);
    time.after(wait, Happening::Cluster(step));
}

/// As the API stores times.
fn whole_seconds(now: Uptime) -> Timestamp {
    Timestamp::UNIX_EPOCH + Duration::from_secs(now.since(Uptime::ZERO).as_secs())
}

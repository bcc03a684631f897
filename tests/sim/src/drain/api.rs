//! A model of the API server: what each call does once it arrives.

use holdfast_common::drain::{
    Answer, Attachment, Budget, Call, CallTimesByDriver, Cause, CordonChange, Failure, LeaseId,
    LeaseKind, LeaseView, LeaseWrite, Lifecycle, NodePatch, NodeView, ObjectName, Pod, PodQuery,
    Uid,
};
use holdfast_common::k8s::Subject;
use holdfast_common::time::Uptime;

use super::cluster::{Cluster, Lease, Party, node_name};
use super::coverage::Occurrence;
use super::judge::Judge;
use super::scenario::{Kind, Quirk, Sabotage, Trigger};
use super::timeline::{ClusterStep, Reply, Timeline};

/// All that an agent touches.
pub struct World<'a> {
    pub cluster: Cluster<'a>,
    pub judge: Judge,
    pub time: Timeline,
}

/// An API server's own 404.
pub fn not_found(resource: &str, name: &str) -> Failure {
    Failure {
        reason: "NotFound".into(),
        subject: Some(Subject {
            resource: resource.into(),
            name: name.into(),
        }),
        ..Failure::with_code(404, format!("{resource} {name:?} not found"))
    }
}

fn conflict(reason: &str, message: &str) -> Failure {
    Failure {
        reason: reason.into(),
        ..Failure::with_code(409, message)
    }
}

fn budget_refusal(budgets: &[Budget]) -> Option<Failure> {
    Some(match budgets {
        [] => return None,
        [Budget { name, .. }] => Failure {
            reason: "TooManyRequests".into(),
            causes: vec![Cause {
                reason: "DisruptionBudget".into(),
                message: format!("The disruption budget {name} needs more healthy pods"),
            }],
            ..Failure::with_code(429, "Cannot evict pod")
        },
        _ => Failure::with_code(500, "This pod has more than one PodDisruptionBudget"),
    })
}

impl World<'_> {
    pub fn suffers(&self, sabotage: Sabotage) -> bool {
        self.cluster.scenario.suffers(sabotage)
    }

    /// Carries out a call that the agent of `node` sent at `sent`.
    pub fn commit(&mut self, node: usize, call: Call, sent: Uptime) -> Reply {
        let cluster = &self.cluster;
        Ok(match call {
            Call::Save(_) => unreachable!("the journal goes to the store"),
            Call::PatchNode(patch) => self.patch_node(node, patch),
            Call::WithdrawRequest { version } => self.withdraw_request(node, version),
            Call::ReadDaemonSet(daemon_set) => {
                let mut apps = cluster.scenario.apps.iter();
                Answer::Exists(
                    apps.any(|it| it.name == daemon_set.name && it.kind == Kind::DaemonSet),
                )
            }
            Call::ReadClaim(claim) => {
                let disk = cluster.volumes.of_claim(&claim.name);
                Answer::Volume(disk.map(|disk| cluster.volumes.disks[disk].volume.clone()))
            }
            Call::ListBudgets { .. } if self.suffers(Sabotage::HideBudgets) => {
                Answer::Budgets(Vec::new())
            }
            Call::ListBudgets { .. } => Answer::Budgets(cluster.all_budgets()),
            Call::Evict { pod, uid, .. } => return self.evict(node, &pod, &uid, sent),
            Call::ReadPod(name) => self.pods(|pod| pod.name == name),
            Call::FindPods { selector, .. } => self.pods(|pod| selector.matches(&pod.labels)),
            Call::FindReplacements(query) => self.find_replacements(&query),
            Call::ScanPods => self.scan_pods(node),
            Call::ReadAttachment(name) => {
                Answer::Attachments(Vec::from_iter(self.attachment(&name)))
            }
            Call::ScanAttachments => {
                let here = cluster
                    .volumes
                    .places
                    .iter()
                    .filter(|(_, place)| place.1 == node);
                Answer::Attachments(here.filter_map(|(name, _)| self.attachment(name)).collect())
            }
            Call::ListLeases => self.list_leases(node),
            Call::WriteLease(write) => return self.write_lease(node, write, Default::default()),
            Call::WriteLeaseWithTimes(write, times) => return self.write_lease(node, write, times),
            Call::DeleteLease { lease, version } => {
                return self.delete_lease(node, lease, &version);
            }
        })
    }

    /// The Node as its agent gets it.
    pub fn node_view(&self, node: usize) -> NodeView {
        let mut view = self.cluster.nodes[node].view.clone();
        view.foreign_cordon &= !self.suffers(Sabotage::HideForeignCordon);
        view.cordoned_at.take_if(|_| {
            self.suffers(Sabotage::HideCordonTime) || self.suffers(Sabotage::ScanTheCache)
        });
        view
    }

    /// A pod as an agent gets it.
    fn pod_view(&self, pod: &Pod) -> Pod {
        let mut pod = pod.clone();
        if self.suffers(Sabotage::PendingLooksScheduled) && pod.unschedulable.take().is_some() {
            pod.node = Some(node_name(self.cluster.scenario.nodes()));
        }
        if self.suffers(Sabotage::UnreadyLooksReady) && pod.lifecycle == Lifecycle::Unready {
            pod.lifecycle = Lifecycle::Ready;
        }
        pod
    }

    fn pods(&self, wanted: impl Fn(&Pod) -> bool) -> Answer {
        let pods = self.cluster.pods.values().map(|state| &state.pod);
        Answer::Pods(
            pods.filter(|pod| wanted(pod))
                .map(|pod| self.pod_view(pod))
                .collect(),
        )
    }

    /// How much of the pods' history the caches have.
    pub fn cache_position(&self) -> usize {
        (self.cluster.cache).position_at(self.time.wall() - self.time.cache_lag())
    }

    fn scan_pods(&mut self, node: usize) -> Answer {
        self.judge.scanned(node, self.time.now);
        if self.suffers(Sabotage::ScanTheCache) {
            let pods = self.cluster.cache.list(Some(node), self.cache_position());
            return Answer::Pods(pods.cloned().collect());
        }
        let name = Some(node_name(node));
        self.pods(|pod| pod.node == name)
    }

    fn find_replacements(&mut self, query: &PodQuery) -> Answer {
        let (cache, position) = (&self.cluster.cache, self.cache_position());
        let mut found = Vec::new();
        (cache.list(None, position))
            .filter(|pod| pod.name.namespace == query.namespace)
            .filter(|pod| !query.pending_only || pod.lifecycle == Lifecycle::Pending)
            .for_each(|pod| query.collect(&mut found, self.pod_view(pod)));
        self.time
            .note_if(position < cache.len(), Occurrence::StaleReplacements);
        Answer::Pods(found)
    }

    fn attachment(&self, name: &str) -> Option<Attachment> {
        let volumes = &self.cluster.volumes;
        let place = volumes.places.get(name)?;
        let found = volumes.attachments.get(place)?;
        if found.is_deleted() && self.suffers(Sabotage::DetachLooksFinished) {
            return None;
        }
        Some(Attachment {
            name: name.into(),
            persistent_volume: volumes.disks[place.0].volume.persistent_volume.clone(),
            attached: found.attached,
            deleted: found.is_deleted(),
            attach_error: found.error.clone().filter(|_| !found.is_deleted()),
            detach_error: found.error.clone().filter(|_| found.is_deleted()),
        })
    }

    fn patch_node(&mut self, node: usize, patch: NodePatch) -> Answer {
        let Self {
            cluster,
            judge,
            time,
        } = self;
        if patch.version == cluster.nodes[node].view.version {
            if let Some(change) = patch.cordon {
                judge.changing_cordon(cluster, node, change, time);
                let object = &mut cluster.nodes[node];
                match change {
                    CordonChange::Set => object.cordon(Party::Holdfast, time),
                    CordonChange::Lift => object.uncordon(time),
                    CordonChange::Disown => {}
                }
                object.change(|view| view.own_cordon = change == CordonChange::Set);
            }
            let earlier = cluster.nodes[node].phase(cluster.scenario.trigger);
            cluster.nodes[node].change(|view| view.status = patch.status);
            judge.published(cluster, node, earlier, time);
        }
        Answer::Node(self.node_view(node))
    }

    fn withdraw_request(&mut self, node: usize, version: u64) -> Answer {
        if version == self.cluster.nodes[node].view.version {
            self.judge.withdrawing(node);
            self.cluster.nodes[node].remove_request(Trigger::Annotation, &mut self.time);
        }
        Answer::Node(self.node_view(node))
    }

    /// As in Kubernetes, webhooks come first, and the budget is checked before the UID.
    fn evict(&mut self, node: usize, name: &ObjectName, uid: &Uid, sent: Uptime) -> Reply {
        let Self {
            cluster,
            judge,
            time,
        } = self;
        let scenario = cluster.scenario;
        if scenario.suffers(Sabotage::DenyLastNode) && node + 1 == scenario.nodes() {
            return Err(Failure::with_code(403, "forbidden"));
        }
        let found = cluster.pods.values_mut().find(|it| it.pod.name == *name);
        let state = found.ok_or_else(|| not_found("pods", &name.name))?;
        let found = state.pod.uid.clone();
        if scenario.apps[state.app].has(Quirk::Operated) && found == *uid {
            state.evictions_seen += 1;
            if state.evictions_seen == 2 {
                time.note(Occurrence::OperatorDeletes);
                time.soon(ClusterStep::Delete(found.clone()));
            }
        }
        let state = &cluster.pods[&found];
        if let Some(refusal) = budget_refusal(&cluster.refusing_budgets(state))
            && !scenario.suffers(Sabotage::DeleteInsteadOfEvicting)
        {
            return Err(refusal);
        }
        if found != *uid && (state.node.is_none() || !scenario.suffers(Sabotage::EvictByNameAlone))
        {
            return Err(conflict("Conflict", "Precondition failed: UID"));
        }
        if !state.pod.terminating {
            judge.evicting(cluster, state, node, sent, time);
            cluster.delete(&found, Some(sent), time);
        }
        Ok(Answer::Done)
    }

    fn list_leases(&self, node: usize) -> Answer {
        let is_hidden = |lease: &Lease| {
            self.suffers(Sabotage::HideWaiters)
                && lease.view.id.kind == LeaseKind::Wait
                && lease.holder != node
        };
        let leases = self.cluster.leases.values().filter(|it| !is_hidden(it));
        Answer::LeasesWithTimes(
            leases
                .map(|it| (it.view.clone(), it.times.clone()))
                .collect(),
        )
    }

    fn check_version(&self, id: LeaseId, version: Option<&String>) -> Result<(), Failure> {
        match self.cluster.leases.get(&id).map(|it| &it.view.version) {
            current if current == version => Ok(()),
            None => Err(not_found("leases", &id.to_string())),
            Some(_) if version.is_none() => Err(conflict("AlreadyExists", "the lease exists")),
            Some(_) => Err(conflict("Conflict", "the lease has changed")),
        }
    }

    fn delete_lease(&mut self, node: usize, id: LeaseId, version: &String) -> Reply {
        self.check_version(id, Some(version))?;
        let is_blocked = (self.cluster.nodes[node].status.as_ref()).is_some_and(|it| it.blocked);
        let mut lease = self.cluster.leases.remove(&id).expect("it has a version");
        if self.suffers(Sabotage::KeepBlockedTurns) && id.kind == LeaseKind::Turn && is_blocked {
            (lease.view.version, lease.written) =
                (self.cluster.next_number().to_string(), self.time.now);
            self.cluster.leases.insert(id, lease);
            return Err(conflict("Conflict", "the lease has changed"));
        }
        self.judge.released(&self.cluster, &lease, &mut self.time);
        Ok(Answer::Done)
    }

    fn write_lease(&mut self, node: usize, write: LeaseWrite, times: CallTimesByDriver) -> Reply {
        self.check_version(write.id, write.version.as_ref())?;
        let version = self.cluster.next_number().to_string();
        let lease = Lease {
            view: LeaseView {
                id: write.id,
                version: version.clone(),
                holder: node_name(node),
                duration: write.duration,
                throttled: write.throttled,
            },
            times,
            holder: node,
            written: self.time.now,
        };
        let earlier = self.cluster.leases.insert(write.id, lease);
        if earlier.as_ref().is_none_or(|it| it.holder != node) {
            let Self {
                cluster,
                judge,
                time,
            } = self;
            judge.acquired(cluster, node, write.id.kind, earlier, time);
        }
        Ok(Answer::Version(version))
    }
}

//! A model of the API server: what each call does once it arrives.

use holdfast_common::drain::{
    Answer, Attachment, Call, Cause, CordonChange, DrainStatus, Failure, LeaseId, LeaseView,
    LeaseWrite, Lifecycle, NodePatch, ObjectName, Pod, Uid,
};
use holdfast_common::time::Uptime;

use super::cluster::{Cluster, node_name};
use super::judge::Judge;
use super::scenario::Sabotage;
use super::timeline::Timeline;

pub type Reply = Result<Answer, Failure>;

/// One call of one node's agent.
pub struct Api<'a, 'b> {
    pub cluster: &'b mut Cluster<'a>,
    pub judge: &'b mut Judge,
    pub time: &'b mut Timeline,
    pub node: usize,
    pub sent: Uptime,
}

impl Api<'_, '_> {
    fn suffers(&self, sabotage: Sabotage) -> bool {
        self.cluster.scenario.sabotage == Some(sabotage)
    }

    pub fn commit(&mut self, call: Call) -> Reply {
        let cluster = &*self.cluster;
        Ok(match call {
            Call::Save(_) => unreachable!("the journal goes to the store"),
            Call::ReadDaemonSet(_) => unreachable!("the model has no DaemonSets"),
            Call::PatchNode(patch) => self.patch_node(patch),
            Call::ReadClaim(claim) => {
                let disk = cluster.disk_of_claim(&claim.name);
                Answer::Volume(disk.map(|disk| cluster.disks[disk].volume.clone()))
            }
            Call::ListBudgets { .. } if self.suffers(Sabotage::HideBudgets) => {
                Answer::Budgets(Vec::new())
            }
            Call::ListBudgets { .. } => {
                let apps = 0..cluster.scenario.apps.len();
                Answer::Budgets(apps.flat_map(|app| cluster.budgets(app)).collect())
            }
            Call::Evict { pod, uid, .. } => return self.evict(&pod, &uid),
            Call::ReadPod(name) => self.pods(|pod| pod.name == name),
            Call::FindPods { selector, .. } => self.pods(|pod| selector.matches(&pod.labels)),
            Call::FindReplacements(query) => {
                let listed = cluster.pods.values().map(|member| &member.pod);
                let mut found = Vec::new();
                listed
                    .filter(|pod| pod.name.namespace == query.namespace)
                    .filter(|pod| !query.pending_only || pod.lifecycle == Lifecycle::Pending)
                    .for_each(|pod| query.collect(&mut found, pod.clone()));
                Answer::Pods(found)
            }
            Call::WithdrawRequest { .. } => unreachable!("the model uncordons no node"),
            Call::ScanPods => self.pods(|pod| pod.node == Some(node_name(self.node))),
            Call::ReadAttachment(name) => {
                Answer::Attachments(self.attachment(&name).into_iter().collect())
            }
            Call::ScanAttachments => {
                let here = cluster
                    .places
                    .iter()
                    .filter(|(_, place)| place.1 == self.node);
                Answer::Attachments(here.filter_map(|(name, _)| self.attachment(name)).collect())
            }
            Call::ListLeases => Answer::Leases(
                cluster
                    .leases
                    .values()
                    .map(|(view, _)| view.clone())
                    .collect(),
            ),
            Call::WriteLease(write) => return self.write_lease(write),
            Call::DeleteLease { lease, version } => {
                self.check_version(lease, Some(&version))?;
                self.cluster.leases.remove(&lease);
                self.cluster
                    .last_released
                    .insert(node_name(self.node), self.time.now);
                Answer::Done
            }
        })
    }

    fn pods(&self, wanted: impl Fn(&Pod) -> bool) -> Answer {
        let pods = self.cluster.pods.values().map(|member| &member.pod);
        Answer::Pods(pods.filter(|pod| wanted(pod)).cloned().collect())
    }

    fn attachment(&self, name: &str) -> Option<Attachment> {
        let place = self.cluster.places.get(name)?;
        let link = self.cluster.links.get(place)?;
        if link.is_deleted() && self.suffers(Sabotage::DetachLooksFinished) {
            return None;
        }
        Some(Attachment {
            name: name.into(),
            persistent_volume: self.cluster.disks[place.0].volume.persistent_volume.clone(),
            attached: link.attached,
            attach_error: link.error.clone().filter(|_| !link.is_deleted()),
            detach_error: link.error.clone().filter(|_| link.is_deleted()),
        })
    }

    fn patch_node(&mut self, patch: NodePatch) -> Answer {
        if patch.version == self.cluster.nodes[self.node].version {
            let mut status = patch
                .status
                .as_deref()
                .and_then(DrainStatus::from_annotation);
            self.cluster.change_node(self.node, |view| {
                view.status = patch.status;
                if let Some(change) = patch.cordon {
                    view.unschedulable = change == CordonChange::Set;
                    view.own_cordon = view.unschedulable;
                }
            });
            if let Some(status) = &mut status {
                if self.suffers(Sabotage::BlankMessages) {
                    status.message.clear();
                }
                self.judge
                    .answered(self.cluster, self.node, status, self.time.now);
            }
        }
        Answer::Node(self.cluster.nodes[self.node].clone())
    }

    /// As in Kubernetes, the budget is checked before the UID.
    fn evict(&mut self, name: &ObjectName, uid: &Uid) -> Reply {
        let found = self
            .cluster
            .pods
            .values()
            .find(|member| member.pod.name == *name);
        let member = found.ok_or_else(|| Failure::with_code(404, "pod not found"))?;
        let pod = &member.pod;
        let is_exempt = pod.terminating || pod.lifecycle == Lifecycle::Pending;
        if !is_exempt && !self.suffers(Sabotage::DeleteInsteadOfEvicting) {
            match &self.cluster.budgets(member.app)[..] {
                [] => {}
                [budget] => {
                    let is_healthy = budget.desired_healthy > 0
                        && budget.current_healthy >= budget.desired_healthy;
                    if budget.disruptions_allowed == 0
                        && !(pod.lifecycle == Lifecycle::Unready && is_healthy)
                    {
                        let cause = Cause {
                            reason: "DisruptionBudget".into(),
                            message: format!(
                                "The disruption budget {} needs more healthy pods",
                                budget.name
                            ),
                        };
                        return Err(Failure {
                            causes: vec![cause],
                            ..Failure::with_code(429, "Cannot evict pod")
                        });
                    }
                }
                _ => {
                    return Err(Failure::with_code(
                        500,
                        "This pod has more than one PodDisruptionBudget",
                    ));
                }
            }
        }
        if pod.uid != *uid && (member.node.is_none() || !self.suffers(Sabotage::EvictByNameAlone)) {
            return Err(Failure::with_code(409, "Precondition failed: UID"));
        }
        if !pod.terminating {
            let victim = pod.uid.clone();
            self.judge
                .evicting(self.cluster, member, self.node, self.sent, self.time.now);
            self.cluster.delete(&victim, self.time);
        }
        Ok(Answer::Done)
    }

    fn check_version(&self, id: LeaseId, version: Option<&String>) -> Result<(), Failure> {
        match self.cluster.leases.get(&id).map(|(view, _)| &view.version) {
            current if current == version => Ok(()),
            None => Err(Failure::with_code(404, "lease not found")),
            Some(_) => Err(Failure::with_code(409, "the lease has changed")),
        }
    }

    fn write_lease(&mut self, write: LeaseWrite) -> Reply {
        self.check_version(write.id, write.version.as_ref())?;
        let view = LeaseView {
            id: write.id,
            version: self.cluster.next_number().to_string(),
            holder: node_name(self.node),
            duration: write.duration,
            throttled: write.throttled,
        };
        let now = self.time.now;
        if let Some((old, written)) = self.cluster.leases.insert(write.id, (view.clone(), now))
            && old.holder != view.holder
        {
            self.judge
                .taken_over(self.cluster.scenario, &old, written, now);
        }
        Ok(Answer::Version(view.version))
    }
}

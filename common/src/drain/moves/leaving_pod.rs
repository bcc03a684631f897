//! What must be remembered about a pod once it is gone.

use jiff::{SignedDuration, Timestamp};

use crate::drain::journal::{OwnerRecord, PodRecord, SuccessorRecord};
use crate::drain::plan::Inventory;
use crate::k8s::{Mount, ObjectName, Pod, Uid, Volume};

/// Two API servers stamp the deletion and the creation, each to the whole second.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone)]
pub struct LeavingPod {
    pub name: ObjectName,
    pub uid: Uid,
    pub volumes: Vec<(Mount, Volume)>,
    /// `None` if nothing will replace it.
    pub owner: Option<Owner>,
    /// A lagging cache may be all that shows it, after it has left and been counted.
    pub may_be_counted: bool,
    /// `None` if it went without being seen terminating, or the agent has restarted since.
    pub deleted_at: Option<Timestamp>,
}

/// The controller that will replace a pod.
#[derive(Clone)]
pub struct Owner {
    /// `None` in a journal of the first release.
    pub uid: Option<Uid>,
    /// The replacement will have the same name.
    pub keeps_names: bool,
    /// The replacement is created no earlier than this.
    pub since: Timestamp,
    /// Somebody else deleted the pod, maybe to scale down.
    pub was_terminating: bool,
}

impl LeavingPod {
    pub fn new(pod: &Pod, inventory: &Inventory, cordoned_at: Option<Timestamp>) -> Self {
        let controller = pod.controller.as_ref().filter(|_| pod.needs_replacement());
        let volumes = inventory.volumes(pod);
        Self {
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            volumes: volumes
                .map(|(mount, volume)| (mount.clone(), volume.clone()))
                .collect(),
            owner: controller.map(|controller| Owner {
                uid: Some(controller.uid.clone()),
                keeps_names: controller.kind == "StatefulSet",
                since: cordoned_at.map_or(pod.created, |at| at.max(pod.created)),
                was_terminating: pod.terminating,
            }),
            may_be_counted: false,
            deleted_at: None,
        }
    }

    pub fn handle_deletion(&mut self, at: Timestamp) {
        self.deleted_at = Some(at);
        if let Some(owner) = &mut self.owner {
            owner.since = at.checked_sub(CLOCK_SKEW).unwrap_or(at);
        }
    }

    pub fn record(&self) -> PodRecord {
        let owner = self.owner.clone().map(|owner| OwnerRecord {
            uid: owner.uid,
            keeps_names: owner.keeps_names,
            since: owner.since,
            was_terminating: owner.was_terminating,
        });
        PodRecord {
            name: self.name.clone(),
            uid: self.uid.clone(),
            volumes: self.volumes.clone(),
            // After a downgrade, this still makes the volumes keep their slot.
            successor: owner.as_ref().map(|_| SuccessorRecord::SameName),
            owner,
            may_be_counted: self.may_be_counted,
        }
    }
}

impl From<PodRecord> for LeavingPod {
    fn from(record: PodRecord) -> Self {
        let owner = match (record.owner, record.successor) {
            (Some(owner), _) => Some(Owner {
                uid: owner.uid,
                keeps_names: owner.keeps_names,
                since: owner.since,
                was_terminating: owner.was_terminating,
            }),
            (None, successor) => successor.map(|successor| Owner {
                uid: None,
                keeps_names: successor == SuccessorRecord::SameName,
                since: Timestamp::UNIX_EPOCH,
                was_terminating: false,
            }),
        };
        Self {
            name: record.name,
            uid: record.uid,
            volumes: record.volumes,
            owner,
            may_be_counted: record.may_be_counted,
            deleted_at: None,
        }
    }
}

//! The attach/detach controller, the CSI attacher and the cloud.

use std::collections::BTreeMap;
use std::time::Duration;

use holdfast_common::drain::{Volume, VolumeError};

use super::node::node_name;
use crate::drain::scenario::{Fault, Operation, Quirk, Scenario, Storage, THROTTLED};
use crate::drain::timeline::{ClusterStep, Happening, Place, Timeline, whole_seconds};

/// The attacher doubles its wait from one second up to this.
const MAX_BACKOFF: Duration = Duration::from_secs(300);

pub struct Disk {
    pub volume: Volume,
    pub app: usize,
}

#[derive(Default)]
pub struct VolumeAttachment {
    /// `None` once it is attached, and until it is deleted.
    pub pending: Option<(Operation, u64)>,
    pub attached: bool,
    pub error: Option<VolumeError>,
    failures: u32,
}

impl VolumeAttachment {
    pub fn is_deleted(&self) -> bool {
        matches!(self.pending, Some((Operation::Detach, _)))
    }
}

#[derive(Default)]
pub struct Volumes {
    pub disks: Vec<Disk>,
    pub attachments: BTreeMap<Place, VolumeAttachment>,
    /// The name of every VolumeAttachment that can exist.
    pub places: BTreeMap<String, Place>,
    operations_begun: u64,
    operations_running: usize,
}

impl Volumes {
    pub fn of_claim(&self, claim: &str) -> Option<usize> {
        self.disks.iter().position(|it| it.volume.handle == claim)
    }

    pub fn on_node(&self, node: usize) -> impl Iterator<Item = Place> {
        (self.attachments.keys().copied()).filter(move |place| place.1 == node)
    }

    pub fn is_attached(&self, place: Place) -> bool {
        (self.attachments.get(&place)).is_some_and(|it| it.pending.is_none())
    }

    pub fn provision(&mut self, claim: &str, app: usize, scenario: &Scenario) -> usize {
        self.of_claim(claim).unwrap_or_else(|| {
            let volume = Volume {
                driver: "disk".into(),
                handle: claim.into(),
                persistent_volume: Some(claim.into()),
                multi_attach: scenario.apps[app].storage == Storage::Many,
            };
            let number = self.disks.len();
            let place = |node| (volume.attachment_name(&node_name(node)), (number, node));
            self.places.extend((0..=scenario.nodes()).map(place));
            self.disks.push(Disk { volume, app });
            number
        })
    }

    pub fn attach_at_once(&mut self, place: Place) {
        self.attachments.entry(place).or_default().attached = true;
    }

    /// `users` has the place of each pod's volume, and whether that pod is terminating.
    pub fn reconcile(&mut self, users: &[(Place, bool)], time: &mut Timeline) {
        let unused = self.attachments.iter().filter(|(place, attachment)| {
            !attachment.is_deleted() && users.iter().all(|(used, _)| used != *place)
        });
        for place in unused.map(|(place, _)| *place).collect::<Vec<_>>() {
            self.ask_attacher(Operation::Detach, place, time);
        }
        for &((volume, node), _) in users.iter().filter(|(_, terminating)| !terminating) {
            let multi_attach = self.disks[volume].volume.multi_attach;
            let mut existing = self.attachments.range((volume, 0)..(volume + 1, 0));
            if !existing.any(|(place, _)| place.1 == node || !multi_attach) {
                self.ask_attacher(Operation::Attach, (volume, node), time);
            }
        }
    }

    fn ask_attacher(&mut self, operation: Operation, place: Place, time: &mut Timeline) {
        self.operations_begun += 1;
        let operation = (operation, self.operations_begun);
        let attachment = self.attachments.entry(place).or_default();
        *attachment = VolumeAttachment {
            pending: Some(operation),
            attached: attachment.attached,
            ..VolumeAttachment::default()
        };
        time.soon(ClusterStep::CallCloud(place, operation));
    }

    fn awaiting(
        &mut self,
        place: Place,
        operation: (Operation, u64),
    ) -> Option<&mut VolumeAttachment> {
        (self.attachments.get_mut(&place)).filter(|it| it.pending == Some(operation))
    }

    pub fn call_cloud(
        &mut self,
        place: Place,
        operation: (Operation, u64),
        scenario: &Scenario,
        time: &mut Timeline,
    ) {
        let (app, running) = (
            &scenario.apps[self.disks[place.0].app],
            self.operations_running,
        );
        let Some(attachment) = self.awaiting(place, operation) else {
            return;
        };
        let is_stuck = app.has(Quirk::NeverDetaches) && operation.0 == Operation::Detach;
        let refusal = time.faults().find_map(|fault| match fault {
            Fault::Cloud(failing, message) if failing == operation.0 => Some(message),
            Fault::Quota(quota) if running >= quota => Some(THROTTLED),
            _ => None,
        });
        if let Some(message) =
            refusal.or((is_stuck || running >= scenario.quota).then_some(THROTTLED))
        {
            attachment.error = Some(VolumeError {
                time: Some(whole_seconds(time.wall())),
                message: message.into(),
            });
            let backoff = Duration::from_secs(1 << attachment.failures.min(9)).min(MAX_BACKOFF);
            attachment.failures += 1;
            return time.after(
                backoff,
                Happening::Cluster(ClusterStep::CallCloud(place, operation)),
            );
        }
        self.operations_running += 1;
        let takes = match operation.0 {
            Operation::Attach => scenario.attach_takes,
            Operation::Detach => scenario.detach_takes,
        };
        time.after(
            takes,
            Happening::Cluster(ClusterStep::CloudFinishes(place, operation)),
        );
    }

    pub fn finish(&mut self, place: Place, operation: (Operation, u64), time: &mut Timeline) {
        self.operations_running -= 1;
        let Some(attachment) = self.awaiting(place, operation) else {
            return;
        };
        (attachment.pending, attachment.attached, attachment.error) = (None, true, None);
        if operation.0 == Operation::Detach {
            self.attachments.remove(&place);
        }
        let volume = &self.disks[place.0].volume;
        time.log(|| {
            format!(
                "cloud: {:?} of {volume} on node{} ends",
                operation.0, place.1
            )
        });
    }
}

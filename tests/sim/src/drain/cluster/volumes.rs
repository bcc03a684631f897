//! The attach/detach controller, and the VolumeAttachments that it shares with the attacher.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use holdfast_common::drain::{Volume, VolumeError};
use holdfast_common::time::Uptime;

use super::node::node_name;
use crate::cloud::{Attachment, Cloud, Failure, Operation, Outcome};
use crate::drain::coverage::Occurrence;
use crate::drain::scenario::{Fault, Quirk, Scenario, Storage, THROTTLED};
use crate::drain::timeline::{ClusterStep, Happening, Place, Timeline, whole_seconds};

/// How often the attach/detach controller first looks at a VolumeAttachment that it waits for.
const CONTROLLER_POLL: Duration = Duration::from_millis(500);
const MAX_CONTROLLER_POLL: Duration = Duration::from_secs(7);
/// It acts on what it found in its next pass.
const CONTROLLER_PASS: Duration = Duration::from_millis(100);

pub struct Disk {
    pub volume: Volume,
    pub app: usize,
    pub detach: Progress,
    pub attach: Progress,
}

/// How a disk's latest attach or detach has gone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub asked: Option<Uptime>,
    pub ended: Option<Uptime>,
    pub failures: u32,
}

#[derive(Default)]
pub struct VolumeAttachment {
    pub attached: bool,
    /// That of the detach once it is deleted, and of the attach before.
    pub error: Option<VolumeError>,
    deleted: bool,
    /// The controller has seen its detach fail, and no longer counts it as attached.
    uncertain: bool,
}

impl VolumeAttachment {
    pub fn is_deleted(&self) -> bool {
        self.deleted
    }
}

pub struct Volumes {
    pub disks: Vec<Disk>,
    pub attachments: BTreeMap<Place, VolumeAttachment>,
    /// The name of every VolumeAttachment that can exist.
    pub places: BTreeMap<String, Place>,
    pub refused_calls: u32,
    pub timed_out_calls: u32,
    /// The `volumesInUse` of all Nodes. `None` if the kubelets report each change at once.
    in_use: Option<BTreeSet<Place>>,
    /// These are gone, and the controller has yet to see it.
    detached_unseen: BTreeSet<Place>,
    cloud: Cloud<usize>,
    /// The earliest [`ClusterStep::CloudWakes`] on the timeline.
    wake: Option<Uptime>,
}

impl Disk {
    fn progress(&mut self, operation: Operation) -> &mut Progress {
        match operation {
            Operation::Attach => &mut self.attach,
            Operation::Detach => &mut self.detach,
        }
    }
}

impl Volumes {
    pub fn new(scenario: &Scenario, time: &mut Timeline) -> Self {
        Self {
            disks: Vec::new(),
            attachments: BTreeMap::new(),
            places: BTreeMap::new(),
            refused_calls: 0,
            timed_out_calls: 0,
            in_use: scenario.kubelet_delays.then(BTreeSet::new),
            detached_unseen: BTreeSet::new(),
            cloud: Cloud::new(scenario.cloud.clone(), time.rng.u64(..)),
            wake: None,
        }
    }

    pub fn of_claim(&self, claim: &str) -> Option<usize> {
        self.disks.iter().position(|it| it.volume.handle == claim)
    }

    pub fn on_node(&self, node: usize) -> impl Iterator<Item = Place> {
        (self.attachments.keys().copied()).filter(move |place| place.1 == node)
    }

    /// A kubelet mounts a volume only once it has reported it as in use.
    pub fn can_mount(&self, place: Place) -> bool {
        (self.attachments.get(&place)).is_some_and(|it| it.attached && !it.deleted)
            && self.in_use.as_ref().is_none_or(|it| it.contains(&place))
    }

    /// The node's kubelet has written its status.
    pub fn report_in_use(&mut self, node: usize, volumes: impl Iterator<Item = usize>) {
        if let Some(in_use) = &mut self.in_use {
            in_use.retain(|place| place.1 != node);
            in_use.extend(volumes.map(|volume| (volume, node)));
        }
    }

    pub fn provision(&mut self, claim: &str, app: usize, scenario: &Scenario) -> usize {
        self.of_claim(claim).unwrap_or_else(|| {
            let volume = Volume {
                driver: scenario.cloud.driver.clone(),
                handle: claim.into(),
                persistent_volume: Some(claim.into()),
                multi_attach: scenario.apps[app].storage == Storage::Many,
            };
            let number = self.disks.len();
            let place = |node| (volume.attachment_name(&node_name(node)), (number, node));
            self.places.extend((0..scenario.spares().end).map(place));
            self.disks.push(Disk {
                volume,
                app,
                detach: Progress::default(),
                attach: Progress::default(),
            });
            number
        })
    }

    pub fn attach_at_once(&mut self, place @ (volume, node): Place) {
        self.attachments.entry(place).or_default().attached = true;
        self.cloud.adopt(Attachment { volume, node });
        if let Some(in_use) = &mut self.in_use {
            in_use.insert(place);
        }
    }

    /// `users` has the place of each pod's volume, and whether that pod is terminating.
    pub fn reconcile(&mut self, users: &[(Place, bool)], time: &mut Timeline) {
        let used: BTreeSet<_> = users.iter().map(|(place, _)| *place).collect();
        let unused = self.attachments.iter().filter(|(place, attachment)| {
            !attachment.deleted
                && !used.contains(place)
                && self.in_use.as_ref().is_none_or(|it| !it.contains(place))
        });
        for place in unused.map(|(place, _)| *place).collect::<Vec<_>>() {
            self.ask_for(Operation::Detach, place, time);
        }
        for &((volume, node), _) in users.iter().filter(|(_, terminating)| !terminating) {
            let multi_attach = self.disks[volume].volume.multi_attach;
            let places = (volume, 0)..(volume + 1, 0);
            if !multi_attach && self.detached_unseen.range(places.clone()).next().is_some() {
                continue;
            }
            let existing = self.attachments.range(places);
            if !existing
                .clone()
                .any(|(place, it)| place.1 == node || !(multi_attach || it.uncertain))
            {
                let is_early = existing.count() > 0;
                time.note_if(is_early && !multi_attach, Occurrence::AttachBeforeDetach);
                self.ask_for(Operation::Attach, (volume, node), time);
            }
        }
    }

    /// From now on the disk may get a VolumeAttachment on its next node. The cloud refuses that
    /// attach until the detach has ended, and its back-off grows meanwhile.
    pub fn mark_uncertain(&mut self, place: Place) {
        if let Some(attachment) = self.attachments.get_mut(&place) {
            attachment.uncertain = attachment.deleted;
        }
    }

    pub fn mark_detached(&mut self, place: Place) {
        self.detached_unseen.remove(&place);
    }

    fn ask_for(&mut self, operation: Operation, place: Place, time: &mut Timeline) {
        let attachment = self.attachments.entry(place).or_default();
        (attachment.deleted, attachment.error) = (operation == Operation::Detach, None);
        let is_detach = attachment.deleted;
        time.note_if(
            is_detach && self.in_use.is_some(),
            Occurrence::DetachAwaitsKubelet,
        );
        *self.disks[place.0].progress(operation) = Progress {
            asked: Some(time.now),
            ..Progress::default()
        };
        time.soon(ClusterStep::AttacherSees(place));
    }

    pub fn tell_attacher(&mut self, place @ (volume, node): Place, time: &mut Timeline) {
        let (now, name) = (time.now.since(Uptime::ZERO), Attachment { volume, node });
        match self.attachments.get(&place) {
            Some(it) if it.deleted => self.cloud.delete(now, name),
            Some(_) => (self.cloud).create(now, name, self.disks[volume].volume.multi_attach),
            None => {}
        }
        self.plan_wake(time);
    }

    /// Returns whether an attach or a detach has ended.
    pub fn run_cloud(&mut self, scenario: &Scenario, time: &mut Timeline) -> bool {
        self.wake.take_if(|wake| *wake <= time.now);
        let quotas = time.faults().filter_map(|fault| match fault {
            Fault::Quota(quota) => Some(quota),
            _ => None,
        });
        self.cloud.config.quota = quotas.fold(scenario.cloud.quota, usize::min);
        let fault = |call: &Attachment<usize>, operation| {
            let app = &scenario.apps[self.disks[call.volume].app];
            let is_stuck = app.has(Quirk::NeverDetaches) && operation == Operation::Detach;
            let message = time.faults().find_map(|fault| match fault {
                Fault::Cloud(failing, message) if failing == operation => Some(message),
                _ => None,
            });
            message.or(is_stuck.then_some(THROTTLED)).map(String::from)
        };
        let outcomes = self.cloud.advance(time.now.since(Uptime::ZERO), fault);
        let has_ended = outcomes.iter().any(|it| it.result.is_ok());
        let has_attached =
            (outcomes.iter()).any(|it| it.result.is_ok() && it.operation == Operation::Attach);
        (time.occurred).extend(
            scenario
                .preset
                .filter(|_| has_attached)
                .map(Occurrence::from),
        );
        outcomes.into_iter().for_each(|it| self.write(it, time));
        self.plan_wake(time);
        has_ended
    }

    fn plan_wake(&mut self, time: &mut Timeline) {
        // The timeline counts whole microseconds, and must not wake the cloud early.
        let next =
            (self.cloud.next_wake()).map(|it| Uptime::ZERO + (it + Duration::from_nanos(999)));
        if let Some(next) = next.filter(|next| self.wake.is_none_or(|set| *next < set)) {
            self.wake = Some(next);
            time.at(next, Happening::Cluster(ClusterStep::CloudWakes));
        }
    }

    fn write(&mut self, outcome: Outcome<usize>, time: &mut Timeline) {
        let Outcome {
            attachment: Attachment { volume, node },
            operation,
            result,
            ..
        } = outcome;
        let disk = &mut self.disks[volume];
        time.log(|| {
            let end = result.as_ref().err().map_or("done", Failure::message);
            format!(
                "cloud: {operation:?} of {} on node{node}: {end}",
                disk.volume
            )
        });
        let (progress, place) = (disk.progress(operation), (volume, node));
        let attachment = (self.attachments.get_mut(&place)).expect("only its detach removes it");
        let is_wanted = attachment.deleted == (operation == Operation::Detach);
        let Err(failure) = result else {
            progress.ended = Some(time.now);
            attachment.attached = true;
            attachment.error.take_if(|_| is_wanted);
            if operation == Operation::Detach {
                self.attachments.remove(&place);
                self.detached_unseen.insert(place);
                let waited = time.now.since(progress.asked.unwrap_or(time.now));
                let seen = Happening::Cluster(ClusterStep::DetachEnds(place));
                time.after(until_next_poll(waited), seen);
            }
            return;
        };
        progress.failures += 1;
        let (count, occurrence) = match failure {
            Failure::Refused(_) => (&mut self.refused_calls, Occurrence::CallRefused),
            Failure::TimedOut => (&mut self.timed_out_calls, Occurrence::CallTimedOut),
        };
        *count += 1;
        time.note(occurrence);
        if operation == Operation::Detach && attachment.error.is_none() {
            let seen = Happening::Cluster(ClusterStep::DetachFails(place));
            time.after(CONTROLLER_POLL, seen);
        }
        if is_wanted {
            attachment.error = Some(VolumeError {
                time: Some(whole_seconds(time.wall())),
                message: failure.message().into(),
            });
        }
    }
}

/// Each gap between the controller's polls is 5 % longer than the one before.
fn until_next_poll(waited: Duration) -> Duration {
    let (mut at, mut gap) = (CONTROLLER_POLL, CONTROLLER_POLL);
    while at < waited {
        gap = (gap * 21 / 20).min(MAX_CONTROLLER_POLL);
        at += gap;
    }
    at - waited + CONTROLLER_PASS
}

//! The proof behind `Done`: asked afresh, the cluster has nothing left on this node.

use std::time::Duration;

use super::agenda::{Agenda, Errand};
use super::call::{Answer, Call};
use super::inventory::Inventory;
use super::transfer::{Scene, poll_interval};
use super::volume::Attachment;
use crate::text::clipped;
use crate::time::Uptime;

#[derive(Default)]
enum Stage {
    #[default]
    Pods,
    Attachments,
    /// Attachments that no staying pod explains. They are followed by name, one after the other.
    Leftovers {
        attachments: Vec<Attachment>,
        since: Uptime,
    },
}

/// To be dropped whenever a pod turns up that has to leave.
pub struct FinalCheck {
    stage: Stage,
    errand: Errand,
}

impl Default for FinalCheck {
    fn default() -> Self {
        // Scans are the one thing that grows with the cluster, so failed ones are repeated slowly.
        let errand = Errand::backing_off(Duration::from_secs(2), Duration::from_secs(60));
        Self {
            stage: Stage::default(),
            errand,
        }
    }
}

impl FinalCheck {
    /// Call this only while the inventory is complete and all its pods stay. True once it passes.
    pub fn advance(
        &mut self,
        agenda: &mut Agenda,
        scene: Scene<'_>,
        inventory: &mut Inventory,
    ) -> bool {
        let answer = self.errand.ask(agenda, || match &self.stage {
            Stage::Pods => Call::ScanPods,
            Stage::Attachments => Call::ScanAttachments,
            Stage::Leftovers { attachments, .. } => {
                Call::ReadAttachment(attachments[0].name.clone())
            }
        });
        let mut pause = Duration::from_millis(1);
        match (&mut self.stage, answer) {
            (Stage::Pods, Some(Answer::Pods(pods))) => {
                inventory.refresh(pods);
                self.stage = Stage::Attachments;
            }
            (Stage::Attachments, Some(Answer::Attachments(mut attachments))) => {
                attachments.retain(|attachment| !is_in_use(attachment, inventory, scene.node));
                if attachments.is_empty() {
                    return true;
                }
                self.stage = Stage::Leftovers {
                    attachments,
                    since: agenda.now,
                };
            }
            (Stage::Leftovers { attachments, since }, Some(Answer::Attachments(mut found))) => {
                attachments.remove(0);
                found.retain(|attachment| !is_in_use(attachment, inventory, scene.node));
                if !found.is_empty() {
                    pause = poll_interval(agenda.now.since(*since));
                }
                attachments.extend(found);
                if attachments.is_empty() {
                    self.stage = Stage::Pods;
                }
            }
            _ => return false,
        }
        self.errand.rest(agenda, pause);
        false
    }

    /// Completes "waiting for ...".
    pub fn waiting_for(&self) -> Vec<String> {
        let leftover = |attachment: &Attachment| {
            let volume = attachment
                .persistent_volume
                .as_ref()
                .unwrap_or(&attachment.name);
            let error = attachment.detach_error.as_ref();
            let error = error.map(|error| format!(" ({})", clipped(&error.message, 300)));
            format!("volume {volume} to detach{}", error.unwrap_or_default())
        };
        match &self.stage {
            Stage::Pods => vec!["a fresh list of the node's pods".into()],
            Stage::Attachments => vec!["a scan of the VolumeAttachments".into()],
            Stage::Leftovers { attachments, .. } => {
                let mut lines: Vec<_> = attachments.iter().map(leftover).collect();
                lines.sort();
                lines
            }
        }
    }

    pub fn is_stuck(&self, now: Uptime, detach_timeout: Duration) -> bool {
        matches!(self.stage, Stage::Leftovers { since, .. } if since + detach_timeout <= now)
    }
}

fn is_in_use(attachment: &Attachment, inventory: &Inventory, node: &str) -> bool {
    let staying = inventory.pods().flat_map(|pod| inventory.volumes(pod));
    staying.map(|(_, volume)| volume).any(|volume| {
        let same_source = attachment.persistent_volume.is_some()
            && attachment.persistent_volume == volume.persistent_volume;
        same_source || attachment.name == volume.attachment_name(node)
    })
}

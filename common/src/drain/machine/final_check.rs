//! The proof behind `Done`: asked afresh, the cluster has nothing left on this node.

use std::time::Duration;

use crate::drain::calls::{Context, RetryingCall, poll_interval};
use crate::drain::plan::Inventory;
use crate::drain::protocol::{Answer, Call};
use crate::k8s::{Attachment, Pod, Volume};
use crate::text::clipped;
use crate::time::Uptime;

enum Step {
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
    step: Step,
    call: RetryingCall,
}

impl FinalCheck {
    pub fn new() -> Self {
        Self {
            step: Step::Pods,
            call: RetryingCall::slow(),
        }
    }

    /// Call this only while the inventory is complete and all its pods stay. Once the check passes,
    /// it returns the volumes that those keep attached, each with its pod.
    pub fn advance(
        &mut self,
        context: &mut Context,
        inventory: &mut Inventory,
    ) -> Option<Vec<String>> {
        let answer = self.call.fetch(context, || match &self.step {
            Step::Pods => Call::ScanPods,
            Step::Attachments => Call::ScanAttachments,
            Step::Leftovers { attachments, .. } => {
                Call::ReadAttachment(attachments[0].name.clone())
            }
        })?;
        // The plan is made anew before the next call.
        let mut pause = Duration::from_millis(1);
        match (&mut self.step, answer) {
            (Step::Pods, Answer::Pods(pods)) => {
                inventory.handle_scan(pods);
                self.step = Step::Attachments;
            }
            (Step::Attachments, Answer::Attachments(mut attachments)) => {
                let mut in_use = Vec::new();
                attachments.retain(|it| {
                    let user = user_of(it, inventory, &context.node);
                    in_use.extend(user.map(|pod| format!("{} ({})", volume_name(it), pod.name)));
                    user.is_none()
                });
                if attachments.is_empty() {
                    in_use.sort();
                    return Some(in_use);
                }
                let since = context.now();
                self.step = Step::Leftovers { attachments, since };
            }
            (Step::Leftovers { attachments, since }, Answer::Attachments(mut found)) => {
                attachments.remove(0);
                found.retain(|it| user_of(it, inventory, &context.node).is_none());
                if !found.is_empty() {
                    pause = poll_interval(context.now().since(*since));
                }
                attachments.extend(found);
                if attachments.is_empty() {
                    self.step = Step::Pods;
                }
            }
            _ => {}
        }
        self.call.delay(context, pause);
        None
    }

    /// Completes "waiting for ...".
    pub fn waiting_for(&self) -> Vec<String> {
        let leftover = |attachment: &Attachment| {
            let error = attachment.detach_error.as_ref();
            let error = error.map(|error| format!(" ({})", clipped(&error.message, 300)));
            let volume = volume_name(attachment);
            format!("volume {volume} to detach{}", error.unwrap_or_default())
        };
        match &self.step {
            Step::Pods => vec!["a fresh list of the node's pods".into()],
            Step::Attachments => vec!["a scan of the VolumeAttachments".into()],
            Step::Leftovers { attachments, .. } => {
                let mut lines: Vec<_> = attachments.iter().map(leftover).collect();
                lines.sort();
                lines
            }
        }
    }

    pub fn is_stuck(&self, context: &Context) -> bool {
        let timeout = context.config.detach_timeout.0;
        matches!(self.step, Step::Leftovers { since, .. } if since + timeout <= context.now())
    }
}

fn volume_name(attachment: &Attachment) -> &str {
    (attachment.persistent_volume.as_ref()).unwrap_or(&attachment.name)
}

fn user_of<'a>(attachment: &Attachment, inventory: &'a Inventory, node: &str) -> Option<&'a Pod> {
    inventory.user_of(|volume: &Volume| {
        let same_source = attachment.persistent_volume.is_some()
            && attachment.persistent_volume == volume.persistent_volume;
        same_source || attachment.name == volume.attachment_name(node)
    })
}

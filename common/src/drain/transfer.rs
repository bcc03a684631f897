//! One volume's way from this node to the next, after its pods have stopped.

use std::time::Duration;

use super::agenda::{Agenda, Errand, Stopwatch};
use super::call::{Answer, Call, Notice};
use super::cloud::{CloudErrorClass, classify, retry_hint};
use super::departure::{Evictee, Successor};
use super::inventory::Inventory;
use super::pod::{ObjectName, Pod};
use super::status::{PodPhase, PodStatus};
use super::volume::{Attachment, Mount, Volume, VolumeError};
use crate::config::DrainConfig;
use crate::text::clipped;
use crate::time::{Span, Uptime};

const SHORTEST_POLL: Duration = Duration::from_millis(200);
const LONGEST_POLL: Duration = Duration::from_secs(4);
/// The attacher's first retries come seconds apart, too soon to show that fewer slots did not help.
const BETWEEN_COUNTED_REFUSALS: Duration = Duration::from_secs(5);

/// Looks often at first, and then so that the delay stays a small part of the wait.
pub fn poll_interval(waited: Duration) -> Duration {
    (waited / 12).clamp(SHORTEST_POLL, LONGEST_POLL)
}

/// What a transfer can see of the drain.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub node: &'a str,
    pub config: &'a DrainConfig,
}

/// What the cloud said during one step.
#[derive(Default)]
pub struct Pushback {
    pub refusals: u32,
    pub hint: Option<Duration>,
}

enum Stage {
    /// Over only when the VolumeAttachment is gone: every other sign comes too early.
    Detach {
        attachment: String,
    },
    FindSuccessor,
    Attach {
        node: String,
        attachment: String,
    },
    Over,
}

pub struct Transfer {
    pod: ObjectName,
    mount: Mount,
    volume: Volume,
    successor: Option<Successor>,
    stage: Stage,
    errand: Errand,
    /// Restarts when the volume has detached.
    waited: Stopwatch,
    error: Option<(VolumeError, CloudErrorClass)>,
    refusal_counted: Option<Uptime>,
    overdue: bool,
    /// The cloud did its part, and never throttled it.
    pub clean: bool,
}

impl Transfer {
    pub fn new(pod: &Evictee, mount: &Mount, volume: &Volume, node: &str) -> Self {
        Self {
            pod: pod.name.clone(),
            mount: mount.clone(),
            volume: volume.clone(),
            successor: pod
                .successor
                .clone()
                .filter(|_| !matches!(mount, Mount::Ephemeral(_))),
            stage: Stage::Detach {
                attachment: volume.attachment_name(node),
            },
            errand: Errand::default(),
            waited: Stopwatch::default(),
            error: None,
            refusal_counted: None,
            overdue: false,
            clean: true,
        }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over)
    }

    /// Past its deadline, or failing for good: slowing the others down will not help it.
    pub fn is_stuck(&self) -> bool {
        let permanent = matches!(self.error, Some((_, CloudErrorClass::Permanent)));
        !self.is_over() && (self.overdue || permanent)
    }

    pub fn is_throttled(&self) -> bool {
        !self.is_stuck() && matches!(self.error, Some((_, CloudErrorClass::Throttled)))
    }

    pub fn advance(
        &mut self,
        agenda: &mut Agenda,
        scene: Scene<'_>,
        inventory: &Inventory,
        pushback: &mut Pushback,
    ) {
        if let Some(Ok(answer)) = self.errand.reply(agenda) {
            self.waited
                .look(agenda.now, LONGEST_POLL + Duration::from_secs(1));
            let moved_on = match answer {
                Answer::Attachments(found) => {
                    self.see_attachment(found.first(), agenda, scene, inventory, pushback)
                }
                Answer::Pods(pods) => self.see_successors(&pods),
                _ => false,
            };
            self.check_deadline(agenda, scene.config);
            if !moved_on {
                self.errand.rest(agenda, poll_interval(self.waited.elapsed));
            }
        }
        if self.is_over() || !self.errand.is_ready(agenda) {
            return;
        }
        let call = match (&self.stage, &self.successor) {
            (Stage::Detach { attachment } | Stage::Attach { attachment, .. }, _) => {
                Call::ReadAttachment(attachment.clone())
            }
            (_, Some(Successor::Selected(selector))) => Call::FindPods {
                namespace: self.pod.namespace.clone(),
                selector: selector.clone(),
            },
            _ => Call::ReadPod(self.pod.clone()),
        };
        self.errand.send(agenda, call);
    }

    /// Returns whether the next call is worth making at once.
    fn see_attachment(
        &mut self,
        found: Option<&Attachment>,
        agenda: &mut Agenda,
        scene: Scene<'_>,
        inventory: &Inventory,
        pushback: &mut Pushback,
    ) -> bool {
        let error = match (&self.stage, found) {
            (Stage::Detach { .. }, None) => return self.seek_successor(),
            (Stage::Detach { .. }, Some(attachment)) => match inventory.user_of(&self.volume) {
                Some(user) => return self.leave_attached(user, agenda),
                None => &attachment.detach_error,
            },
            (_, Some(attachment)) if attachment.attached => {
                self.stage = Stage::Over;
                &None
            }
            (_, Some(attachment)) => &attachment.attach_error,
            // Either it is too early, or the replacement has gone to yet another node.
            (_, None) => {
                self.stage = Stage::FindSuccessor;
                &None
            }
        };
        match error {
            Some(error) => self.see_error(error, agenda, scene.config, pushback),
            None => self.error = None,
        }
        self.is_over()
    }

    fn seek_successor(&mut self) -> bool {
        self.stage = if self.successor.is_some() {
            Stage::FindSuccessor
        } else {
            Stage::Over
        };
        self.waited = Stopwatch::default();
        self.error = None;
        self.overdue = false;
        true
    }

    /// Another pod on this node uses the volume, so its detach is not this transfer's to await.
    fn leave_attached(&mut self, user: &Pod, agenda: &mut Agenda) -> bool {
        if self.volume.multi_attach {
            return self.seek_successor();
        }
        if self.successor.is_some() && !user.terminating && user.name != self.pod {
            agenda.notify(Notice::Warning(format!(
                "{}: volume {} cannot follow it to another node while {} uses it here",
                self.pod, self.volume, user.name
            )));
        }
        self.clean = false;
        self.stage = Stage::Over;
        true
    }

    fn see_successors(&mut self, pods: &[Pod]) -> bool {
        let takes_over =
            |pod: &&Pod| !pod.terminating && !pod.is_finished() && pod.mounts.contains(&self.mount);
        // Of several pods on one volume, the newest replaces the evicted one.
        let newest = pods
            .iter()
            .filter(takes_over)
            .max_by_key(|p| (p.created, p.node.is_none()));
        let Some(node) = newest.and_then(|pod| pod.node.clone()) else {
            return false;
        };
        self.stage = Stage::Attach {
            attachment: self.volume.attachment_name(&node),
            node,
        };
        true
    }

    fn see_error(
        &mut self,
        error: &VolumeError,
        agenda: &mut Agenda,
        config: &DrainConfig,
        pushback: &mut Pushback,
    ) {
        if self.error.as_ref().is_some_and(|(seen, _)| seen == error) {
            return;
        }
        let earlier = self.error.take().map(|(_, class)| class);
        let class = classify(&error.message, earlier, &config.cloud_errors);
        self.error = Some((error.clone(), class));
        agenda.notify(Notice::CloudError(class));
        if class == CloudErrorClass::Permanent && earlier != Some(class) {
            self.warn(agenda, "");
        }
        if self.is_stuck() {
            return;
        }
        pushback.hint = pushback.hint.max(retry_hint(&error.message));
        if class == CloudErrorClass::Throttled {
            self.clean = false;
            if self
                .refusal_counted
                .is_none_or(|at| at + BETWEEN_COUNTED_REFUSALS <= agenda.now)
            {
                self.refusal_counted = Some(agenda.now);
                pushback.refusals += 1;
            }
        }
    }

    fn check_deadline(&mut self, agenda: &mut Agenda, config: &DrainConfig) {
        let (deadline, keeps_slot): (Span, bool) = match self.stage {
            Stage::Over => return,
            Stage::Detach { .. } => (config.detach_timeout, true),
            _ => (config.reattach_timeout, self.error.is_some()),
        };
        if self.waited.elapsed < deadline.0 {
            return;
        }
        self.clean = false;
        if !keeps_slot {
            self.warn(agenda, &format!("gave up its slot after {deadline}, "));
            self.stage = Stage::Over;
        } else if !self.overdue {
            self.warn(agenda, &format!("after {deadline}, still "));
            self.overdue = true;
        }
    }

    fn warn(&self, agenda: &mut Agenda, lead: &str) {
        let PodStatus {
            pod, waiting_for, ..
        } = self.status();
        agenda.notify(Notice::Warning(format!(
            "{pod}: {lead}waiting for {waiting_for}"
        )));
    }

    pub fn status(&self) -> PodStatus {
        let volume = &self.volume;
        let (phase, mut waiting_for) = match &self.stage {
            Stage::Detach { .. } => (PodPhase::Detaching, format!("volume {volume} to detach")),
            Stage::Attach { node, .. } => (
                PodPhase::Reattaching,
                format!("volume {volume} to attach to {node}"),
            ),
            _ => (
                PodPhase::Reattaching,
                format!("a replacement pod to take volume {volume}"),
            ),
        };
        if let Some((error, class)) = &self.error {
            waiting_for += &format!(" ({class}: {})", clipped(&error.message, 300));
        }
        PodStatus::new(&self.pod, phase, waiting_for, self.is_stuck())
    }
}

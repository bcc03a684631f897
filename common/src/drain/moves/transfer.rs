//! One volume's way from this node to the next, after its pods have stopped.

use std::time::Duration;

use super::cloud::{MAX_ATTACHER_BACKOFF, classify, retry_hint};
use super::leaving_pod::LeavingPod;
use super::replacement::{Replacement, State};
use super::replacements::Replacements;
use crate::config::CloudErrorClass;
use crate::drain::api::{PodPhase, PodStatus};
use crate::drain::calls::{Context, MAX_POLL_GAP, RetryingCall, Stopwatch, poll_interval};
use crate::drain::limits::CloudFeedback;
use crate::drain::plan::Inventory;
use crate::drain::protocol::{Answer, Call, Notice};
use crate::k8s::{Attachment, Mount, ObjectName, Pod, Uid, Volume, VolumeError};
use crate::text::clipped;
use crate::time::Uptime;

/// The attacher's first retries come seconds apart, too soon to show that fewer slots did not help.
const BETWEEN_COUNTED_REFUSALS: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
enum Step {
    /// Over only when the VolumeAttachment is gone: every other sign comes too early.
    Detach,
    AwaitReplacement {
        /// The scheduler's reason, if it has found no node.
        unschedulable: Option<String>,
        is_required: bool,
    },
    Attach {
        node: String,
    },
    Over,
}

pub struct Transfer {
    pod: ObjectName,
    /// The pod whose replacement takes the volume, if one does.
    replaced: Option<Uid>,
    mount: Mount,
    volume: Volume,
    step: Step,
    read: RetryingCall,
    /// Restarts when the volume has detached.
    waited: Stopwatch,
    error: Option<(VolumeError, CloudErrorClass)>,
    refusal_counted: Option<Uptime>,
    is_overdue: bool,
    /// Overdue by more than the attacher's back-off can explain.
    is_long_overdue: bool,
    /// The cloud did its part, and never throttled it.
    pub is_clean: bool,
}

impl Transfer {
    pub fn new(pod: &LeavingPod, mount: &Mount, volume: &Volume) -> Self {
        let reattaches = pod.owner.is_some() && !matches!(mount, Mount::Ephemeral(_));
        Self {
            pod: pod.name.clone(),
            replaced: reattaches.then(|| pod.uid.clone()),
            mount: mount.clone(),
            volume: volume.clone(),
            step: Step::Detach,
            read: RetryingCall::default(),
            waited: Stopwatch::default(),
            error: None,
            refusal_counted: None,
            is_overdue: false,
            is_long_overdue: false,
            is_clean: true,
        }
    }

    pub fn is_over(&self) -> bool {
        self.step == Step::Over
    }

    /// Past its deadline, or failing for good.
    pub fn is_stuck(&self) -> bool {
        let is_permanent = matches!(self.error, Some((_, CloudErrorClass::Permanent)));
        !self.is_over() && (self.is_overdue || is_permanent)
    }

    /// Refused for lack of room, which a new move would take from it.
    pub fn is_throttled(&self) -> bool {
        !self.is_long_overdue && matches!(self.error, Some((_, CloudErrorClass::Throttled)))
    }

    pub fn advance(
        &mut self,
        context: &mut Context,
        inventory: &Inventory,
        replacements: &mut Replacements,
        feedback: &mut CloudFeedback,
    ) {
        let are_required = replacements.are_required;
        let mut replacement = self.replaced.as_ref().and_then(|uid| replacements.of(uid));
        if let Some(Ok(Answer::Attachments(found))) = self.read.handle_reply(context) {
            self.waited.handle_answer(context.now(), MAX_POLL_GAP);
            self.read.delay(context, poll_interval(self.waited.elapsed));
            match (&self.step, found.first()) {
                (Step::Detach, found) => self.handle_detach(context, inventory, found, feedback),
                (_, Some(found)) if found.attached => self.step = Step::Over,
                (_, Some(found)) => self.handle_error(context, &found.attach_error, feedback),
                // Either it is too early, or the replacement has gone to yet another node.
                (_, None) => {
                    self.error = None;
                    replacement.iter_mut().for_each(|it| it.is_stale = true);
                }
            }
        }
        if !matches!(self.step, Step::Detach | Step::Over) {
            self.follow(context, replacement.as_deref(), are_required);
        }
        self.check_deadline(context);
        let node = match &self.step {
            Step::Detach => context.node.clone(),
            Step::Attach { node } => node.clone(),
            Step::AwaitReplacement { .. } | Step::Over => return,
        };
        let name = || Call::ReadAttachment(self.volume.attachment_name(&node));
        self.read.try_send(context, name);
    }

    fn handle_detach(
        &mut self,
        context: &mut Context,
        inventory: &Inventory,
        found: Option<&Attachment>,
        feedback: &mut CloudFeedback,
    ) {
        let user = inventory.user_of(|volume| volume.identity() == self.volume.identity());
        match (found, user) {
            (Some(found), None) => self.handle_error(context, &found.detach_error, feedback),
            (Some(_), Some(user)) if !self.volume.multi_attach => self.leave_here(context, user),
            _ => {
                self.step = Step::AwaitReplacement {
                    unschedulable: None,
                    is_required: false,
                };
                self.waited = Stopwatch::started(context.now());
                self.error = None;
                self.is_overdue = false;
            }
        }
    }

    /// Another pod on this node uses the volume, so its detach is not this transfer's to await.
    fn leave_here(&mut self, context: &mut Context, user: &Pod) {
        if self.replaced.is_some() && !user.terminating && user.name != self.pod {
            context.warn(format!(
                "{}: volume {} cannot follow it to another node while {} uses it here",
                self.pod, self.volume, user.name
            ));
        }
        self.is_clean = false;
        self.step = Step::Over;
    }

    /// Goes where the replacement is.
    fn follow(&mut self, context: &Context, replacement: Option<&Replacement>, is_required: bool) {
        // Of these no more news will come: one that was given up, or whose move has ended before.
        let is_followed = |it: &&Replacement| !it.has_left() && !matches!(it.state, State::GivenUp);
        let Some(replacement) = replacement.filter(is_followed) else {
            self.step = Step::Over;
            return;
        };
        let pod = replacement.pod();
        let step = match (pod, replacement.node()) {
            (Some(pod), _) if pod.is_finished() || !pod.mounts.contains(&self.mount) => Step::Over,
            (_, Some(node)) => Step::Attach { node: node.into() },
            _ => Step::AwaitReplacement {
                unschedulable: pod.and_then(|pod| pod.unschedulable.clone()),
                is_required,
            },
        };
        if matches!(step, Step::AwaitReplacement { .. }) {
            (self.waited).handle_answer(replacement.answered_at, MAX_POLL_GAP);
        }
        if step == self.step {
            return;
        }
        // A volume that has waited for a node to be added gets its time to attach anew.
        if self.is_overdue && self.error.is_none() && matches!(step, Step::Attach { .. }) {
            self.waited = Stopwatch::started(context.now());
            self.is_overdue = false;
        }
        self.read = RetryingCall::default();
        self.error = None;
        self.step = step;
    }

    fn handle_error(
        &mut self,
        context: &mut Context,
        error: &Option<VolumeError>,
        feedback: &mut CloudFeedback,
    ) {
        if self.error.as_ref().map(|(seen, _)| seen) == error.as_ref() {
            return;
        }
        let earlier = self.error.take().map(|(_, class)| class);
        let Some(error) = error else { return };
        let class = classify(&error.message, earlier, &context.config.cloud_errors);
        self.error = Some((error.clone(), class));
        context.notify(Notice::CloudError(class));
        if class == CloudErrorClass::Permanent && earlier != Some(class) {
            self.warn(context, "");
        }
        if self.is_stuck() {
            return;
        }
        feedback.hint = feedback.hint.max(retry_hint(&error.message));
        if class == CloudErrorClass::Throttled {
            self.is_clean = false;
            let next = self.refusal_counted.map(|at| at + BETWEEN_COUNTED_REFUSALS);
            if next.is_none_or(|next| next <= context.now()) {
                self.refusal_counted = Some(context.now());
                feedback.refusals += 1;
            }
        }
    }

    fn check_deadline(&mut self, context: &mut Context) {
        let config = &context.config;
        let (deadline, keeps_slot) = match self.step {
            Step::Over => return,
            Step::Detach => (config.detach_timeout, true),
            Step::AwaitReplacement { is_required, .. } => (config.reattach_timeout, is_required),
            Step::Attach { .. } => (config.reattach_timeout, self.error.is_some()),
        };
        self.is_long_overdue = self.waited.elapsed >= deadline.0 + MAX_ATTACHER_BACKOFF;
        if self.waited.elapsed < deadline.0 {
            return;
        }
        self.is_clean = false;
        if !keeps_slot {
            self.warn(context, &format!("gave up its slot after {deadline}, "));
            self.step = Step::Over;
        } else if !self.is_overdue {
            self.warn(context, &format!("after {deadline}, still "));
            self.is_overdue = true;
        }
    }

    fn warn(&self, context: &mut Context, lead: &str) {
        let waiting_for = self.status().waiting_for;
        context.warn(format!("{}: {lead}waiting for {waiting_for}", self.pod));
    }

    pub fn status(&self) -> PodStatus {
        let volume = &self.volume;
        let mut is_blocked = self.is_stuck();
        let (phase, mut waiting_for) = match &self.step {
            Step::Detach => (PodPhase::Detaching, format!("volume {volume} to detach")),
            Step::Attach { node } => (
                PodPhase::Reattaching,
                format!("volume {volume} to attach to {node}"),
            ),
            Step::AwaitReplacement {
                unschedulable: Some(reason),
                is_required,
            } => {
                is_blocked |= is_required;
                let reason = clipped(reason, 300);
                (
                    PodPhase::Reattaching,
                    format!("a node for its replacement ({reason})"),
                )
            }
            _ => (
                PodPhase::Reattaching,
                format!("a replacement pod to take volume {volume}"),
            ),
        };
        if let Some((error, class)) = &self.error {
            waiting_for += &format!(" ({class}: {})", clipped(&error.message, 300));
        }
        PodStatus::new(&self.pod, phase, waiting_for, is_blocked)
    }
}

//! One call at a time, with back-off after a failure.

use std::time::Duration;

use super::context::{BACKOFF, Context};
use crate::client::retry_after;
use crate::drain::protocol::{Answer, Call, CallId};
use crate::k8s::ApiError;
use crate::retry::{Backoff, FailureClass};
use crate::time::Uptime;

/// Dropping this ignores the reply.
#[derive(Clone, Debug)]
pub struct RetryingCall {
    id: Option<CallId>,
    /// When the latest call was sent.
    pub sent: Uptime,
    /// For a write, 404 and 409 only mean that somebody else came first.
    is_write: bool,
    not_before: Uptime,
    backoff: Backoff,
}

impl Default for RetryingCall {
    fn default() -> Self {
        Self::new(BACKOFF)
    }
}

impl RetryingCall {
    pub fn new(backoff: Backoff) -> Self {
        Self {
            id: None,
            sent: Uptime::ZERO,
            is_write: false,
            not_before: Uptime::ZERO,
            backoff,
        }
    }

    /// For scans. They grow with the cluster, so failed ones are repeated slowly.
    pub fn slow() -> Self {
        Self::new(Backoff::new(
            Duration::from_secs(2),
            Duration::from_secs(60),
        ))
    }

    pub fn is_in_flight(&self, context: &Context) -> bool {
        self.id.is_some_and(|id| context.is_in_flight(id))
    }

    /// Takes the reply, and leaves an error to the caller.
    pub fn take_reply(&mut self, context: &mut Context) -> Option<Result<Answer, ApiError>> {
        Some(context.take_reply(self.id?)?.result)
    }

    /// Takes the reply. An error is shown in the status and delays the next call.
    pub fn handle_reply(&mut self, context: &mut Context) -> Option<Result<Answer, ApiError>> {
        let reply = context.take_reply(self.id?)?;
        match &reply.result {
            Ok(_) => {
                self.backoff.reset();
                context.clear_failing(reply.purpose);
            }
            Err(error) if self.is_write && error.lost_a_race() => self.back_off(context, error),
            Err(error) => {
                self.back_off(context, error);
                context.set_failing(reply.purpose, error.clone(), self.not_before);
                if error.class() != FailureClass::Permanent {
                    context.back_off_all(error);
                }
            }
        }
        Some(reply.result)
    }

    pub fn back_off(&mut self, context: &mut Context, error: &ApiError) {
        let wait = self.backoff.next_wait(&mut context.rng);
        let asked = retry_after(error.retry_after, &mut context.rng);
        self.delay(context, wait.max(asked));
    }

    /// Sends nothing for `length`.
    pub fn delay(&mut self, context: &mut Context, length: Duration) {
        self.not_before = context.now() + length;
        context.wait_until(self.not_before);
    }

    /// Returns true if no call is in flight and any delay is over.
    pub fn wait_until_idle(&self, context: &mut Context) -> bool {
        !self.is_in_flight(context) && context.wait_until(self.not_before)
    }

    /// Sends the call if it may go now, and returns whether it did.
    pub fn try_send(&mut self, context: &mut Context, call: impl FnOnce() -> Call) -> bool {
        self.wait_until_idle(context)
            && context.wait_for_room()
            && self.try_send_urgent(context, call)
    }

    /// The same, for a call that must not queue behind the ordinary ones.
    pub fn try_send_urgent(&mut self, context: &mut Context, call: impl FnOnce() -> Call) -> bool {
        let is_idle = self.wait_until_idle(context);
        if is_idle {
            let call = call();
            self.is_write = matches!(
                call,
                Call::PatchNode(_)
                    | Call::WithdrawRequest { .. }
                    | Call::WriteLease(_)
                    | Call::WriteLeaseWithTimes(..)
                    | Call::DeleteLease { .. }
            );
            self.id = Some(context.send(call));
            self.sent = context.now();
        }
        is_idle
    }

    /// Sends the call until it works, and returns its answer in the step that brings it.
    pub fn fetch(&mut self, context: &mut Context, call: impl FnOnce() -> Call) -> Option<Answer> {
        let answer = self.handle_reply(context).and_then(Result::ok);
        if answer.is_none() {
            self.try_send(context, call);
        }
        answer
    }
}

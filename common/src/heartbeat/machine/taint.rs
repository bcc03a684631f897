//! Keeps new pods off a node that is Ready only because Holdfast renews for it.

use super::{Heartbeat, LeaseState};
use crate::client::Job;
use crate::client::limiter::Turn;
use crate::config::Mode;
use crate::heartbeat::protocol::{Action, Notice};
use crate::status::Writer;
use crate::time::{Now, Uptime};

/// Of the grace period. It leaves time for the patch to land, and comes after the 45 s in which a
/// kubelet leaves a silent server by itself.
const LATEST_SHARE: f64 = 0.96;
/// A large fleet starts as much earlier as this rate needs, by a fifth of the grace period at most.
const FLEET_TAINTS_PER_SECOND: u32 = 750;

impl Heartbeat {
    /// Since when the node counts as staying covered. The Lease alone says that it is covered, so
    /// a restart changes nothing.
    fn stays_covered_from(&self, now: Uptime) -> Option<Uptime> {
        let lease = self.lease.as_ref()?;
        let is_covered = self.config.mode == Mode::Renew
            && lease.writer == Writer::Holdfast
            && lease.written_at >= lease.kubelet_late_at();
        let began = lease.kubelet_wrote_at.filter(|_| is_covered)?;
        let grace = self.timing(now).grace;
        let spread = Turn::spread(self.cluster.nodes, FLEET_TAINTS_PER_SECOND).min(grace / 5);
        // The nodes that are reconnected first are also due first, and by then need no taint.
        let due = began + grace.mul_f64(LATEST_SHARE) - spread.mul_f64(1.0 - self.position);
        Some(due.max(self.servers_back_at))
    }

    /// Returns when it next has something to do.
    pub(super) fn reconcile_taint(&mut self, now: Uptime) -> Option<Uptime> {
        let from = self.stays_covered_from(now);
        let stays_covered = from.is_some_and(|from| from <= now) && self.round.is_none();
        let may_taint = self.config.taint_covered && self.config.mode == Mode::Renew;
        let kubelet_is_back = self.lease_state != LeaseState::Missing
            && (self.lease.as_ref()).is_some_and(|it| now < it.kubelet_late_at());

        let lacks_taint = may_taint && self.is_tainted == Some(false);
        let window_ends = now + self.allowance().window;
        self.is_taint_near = lacks_taint && from.is_some_and(|from| from <= window_ends);
        let taint = lacks_taint && stays_covered;
        (self.jobs).set_wanted(Job::Taint, taint, || Turn::first(now));
        let untaint = (kubelet_is_back || !may_taint) && self.is_tainted == Some(true);
        (self.jobs).set_wanted(Job::Untaint, untaint, || Turn::random(now, &mut self.rng));

        // The patch may have landed, or the taints that it names may have changed.
        if self.is_taint_unconfirmed() && self.jobs.runs_on(Job::ReadNode).is_none() {
            self.jobs.request(Job::ReadNode, now, &mut self.rng);
        }

        if stays_covered && !std::mem::replace(&mut self.has_announced_cover, true) {
            self.jobs.request(Job::PostCovered, now, &mut self.rng);
        } else if kubelet_is_back && std::mem::take(&mut self.has_announced_cover) {
            self.jobs.withdraw(Job::PostCovered);
        }
        from
    }

    /// A patch has ended, and the Node has not been seen since it was sent.
    pub(super) fn is_taint_unconfirmed(&self) -> bool {
        let is_running = |job| self.jobs.runs_on(job).is_some();
        self.has_unconfirmed_patch && !is_running(Job::Taint) && !is_running(Job::Untaint)
    }

    pub(super) fn taint_seen(&mut self, now: Now, is_tainted: bool, actions: &mut Vec<Action>) {
        self.has_unconfirmed_patch = false;
        if self.is_tainted.replace(is_tainted).unwrap_or(false) == is_tainted {
            return;
        }
        let (set, cleared) = (Job::Taint, Job::Untaint);
        self.jobs.succeeded(if is_tainted { set } else { cleared });
        if is_tainted && self.stays_covered_from(now.uptime).is_some() {
            self.history
                .outage_tracker
                .tainted_at
                .get_or_insert(now.wall);
        }
        actions.push(Action::Report(Notice::Tainted(is_tainted)));
    }
}

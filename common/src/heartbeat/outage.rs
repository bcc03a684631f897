//! Collects what happens after each write by the kubelet, for an outage record if the next is late.

use std::time::Duration;

use jiff::Timestamp;

use super::lease::TrackedLease;
use crate::config::Endpoint;
use crate::status::{Outage, OutageCause, Reconnect, Verdict};
use crate::time::{Now, Seconds, Uptime};

/// Bounds a record in the store.
const MAX_SERVERS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct OutageTracker {
    pub longest_silence: Duration,
    pub renewals: u32,
    pub attempts: u32,
    /// The longest time in which no request was answered, if that was longer than a failover.
    pub cut_off_for: Duration,
    /// The longest time between two answers, which in `observe` mode stand for renewals.
    pub longest_unanswered: Duration,
    /// The agent's requests succeed, and the kubelet has had time to recover but is still silent.
    pub kubelet_is_stuck: bool,
    pub kubelet_failed_check: bool,
    /// A connection failed, to one of `servers` or through a balancer.
    pub any_server_failed: bool,
    pub servers: Vec<Endpoint>,
    pub tainted_at: Option<Timestamp>,
}

/// The settings and current state that an outage record also needs.
pub struct OutageContext {
    pub grace: Duration,
    pub max_cover: Duration,
    pub is_observing: bool,
    pub is_refused: bool,
    /// For how long the agent has been cut off, if it is now.
    pub cut_off_for: Duration,
    pub unanswered_for: Duration,
    pub reconnects: Vec<Reconnect>,
}

pub fn add_server(servers: &mut Vec<Endpoint>, server: &Endpoint) {
    if let (Err(index), ..MAX_SERVERS) = (servers.binary_search(server), servers.len()) {
        servers.insert(index, server.clone());
    }
}

impl OutageTracker {
    /// The outage as it stands at `until`, if the kubelet is late by then.
    pub fn outage(
        &self,
        now: Now,
        until: Uptime,
        lease: &TrackedLease,
        context: OutageContext,
    ) -> Option<Outage> {
        let began = (lease.kubelet_silent_since()).filter(|_| until >= lease.kubelet_late_at())?;
        let kubelet_silence = until.since(began);
        let longest_silence = self
            .longest_silence
            .max(until.since(lease.grace_started_at()));
        let cause = self.cause(kubelet_silence, &context);
        let margin = context.grace.as_millis() as f64 - longest_silence.as_millis() as f64;
        let started = now.wall.checked_sub(now.uptime.since(began));
        Some(Outage {
            started: started.unwrap_or(now.wall),
            kubelet_silent_seconds: kubelet_silence.into(),
            longest_silence_seconds: longest_silence.into(),
            margin_seconds: Seconds(margin / 1e3),
            renewals: self.renewals,
            attempts: self.attempts,
            cause,
            servers: match cause {
                Some(OutageCause::SomeServers) => self.servers.clone(),
                _ => Vec::new(),
            },
            verdict: Some(self.verdict(kubelet_silence, longest_silence, &context)),
            reconnects: context.reconnects,
            tainted_at: self.tainted_at,
        })
    }

    fn cause(&self, kubelet_silence: Duration, context: &OutageContext) -> Option<OutageCause> {
        let was_cut_off = !self.cut_off_for.is_zero()
            && (!self.kubelet_is_stuck || self.cut_off_for * 2 > kubelet_silence);
        if self.kubelet_failed_check {
            Some(OutageCause::KubeletUnhealthy)
        } else if context.is_refused {
            None
        } else if was_cut_off || !context.cut_off_for.is_zero() {
            Some(OutageCause::AllServers)
        } else if self.any_server_failed {
            Some(OutageCause::SomeServers)
        } else {
            Some(OutageCause::KubeletConnection)
        }
    }

    fn verdict(
        &self,
        kubelet_silence: Duration,
        silence: Duration,
        context: &OutageContext,
    ) -> Verdict {
        let unanswered = self.longest_unanswered.max(context.unanswered_for);
        if kubelet_silence <= context.grace {
            Verdict::WithinGrace
        } else if silence < context.grace {
            Verdict::Kept
        } else if !context.is_observing {
            Verdict::PastGrace
        } else if self.kubelet_failed_check || unanswered >= context.grace {
            Verdict::WouldNotHaveKept
        } else if kubelet_silence > context.max_cover + context.grace {
            Verdict::WouldHaveKeptIfFreed
        } else {
            Verdict::WouldHaveKept
        }
    }
}

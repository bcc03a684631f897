//! The time since the kubelet's last write, which is an outage if it grows long.

use std::time::Duration;

use jiff::Timestamp;

use super::lease::Tracked;
use crate::config::Endpoint;
use crate::status::{Outage, OutageCause, Reconnect, Verdict};
use crate::time::{Now, Seconds, Uptime};

/// Bounds a record in the store.
const MAX_SERVERS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Stretch {
    pub longest_silence: Duration,
    pub renewals: u32,
    pub attempts: u32,
    /// The longest that the agent went on asking and got no answer, if that was more than a failover.
    pub cut_off_for: Duration,
    /// The longest time between two answers, which in `observe` mode stand for renewals.
    pub longest_unanswered: Duration,
    /// The agent got through when the kubelet should have too.
    pub kubelet_is_stuck: bool,
    pub kubelet_failed_check: bool,
    /// A connection failed, to one of `servers` or through a balancer.
    pub any_server_failed: bool,
    pub servers: Vec<Endpoint>,
    pub tainted_at: Option<Timestamp>,
}

/// What a record needs besides the stretch.
pub struct Setting {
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
    if let (Err(place), ..MAX_SERVERS) = (servers.binary_search(server), servers.len()) {
        servers.insert(place, server.clone());
    }
}

impl Stretch {
    /// The outage as it stands at `until`, if the kubelet is late by then.
    pub fn outage(
        &self,
        now: Now,
        until: Uptime,
        lease: &Tracked,
        setting: Setting,
    ) -> Option<Outage> {
        let began = (lease.kubelet_heard_at()).filter(|_| until >= lease.kubelet_late_at())?;
        let kubelet_silence = until.since(began);
        let longest_silence = self.longest_silence.max(until.since(lease.counted_at()));
        let cause = self.cause(kubelet_silence, &setting);
        let margin = setting.grace.as_millis() as f64 - longest_silence.as_millis() as f64;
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
            verdict: Some(self.verdict(kubelet_silence, longest_silence, &setting)),
            reconnects: setting.reconnects,
            tainted_at: self.tainted_at,
        })
    }

    fn cause(&self, kubelet_silence: Duration, setting: &Setting) -> Option<OutageCause> {
        let was_cut_off = !self.cut_off_for.is_zero()
            && (!self.kubelet_is_stuck || self.cut_off_for * 2 > kubelet_silence);
        if self.kubelet_failed_check {
            Some(OutageCause::KubeletUnhealthy)
        } else if setting.is_refused {
            None
        } else if was_cut_off || !setting.cut_off_for.is_zero() {
            Some(OutageCause::AllServers)
        } else if self.any_server_failed {
            Some(OutageCause::SomeServers)
        } else {
            Some(OutageCause::KubeletConnection)
        }
    }

    fn verdict(&self, kubelet_silence: Duration, silence: Duration, setting: &Setting) -> Verdict {
        let unanswered = self.longest_unanswered.max(setting.unanswered_for);
        if kubelet_silence <= setting.grace {
            Verdict::WithinGrace
        } else if silence < setting.grace {
            Verdict::Kept
        } else if !setting.is_observing {
            Verdict::PastGrace
        } else if self.kubelet_failed_check || unanswered >= setting.grace {
            Verdict::WouldNotHaveKept
        } else if kubelet_silence > setting.max_cover + setting.grace {
            Verdict::WouldHaveKeptIfFreed
        } else {
            Verdict::WouldHaveKept
        }
    }
}

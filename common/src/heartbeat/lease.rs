//! Works out from the Lease who wrote it, and when the kubelet last did.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::status::Writer;
use crate::time::{BootId, Now, Uptime};

/// The kubelet renews four times per Lease duration, which is 40 s unless it is told otherwise.
pub const USUAL_KUBELET_PERIOD: Duration = Duration::from_secs(10);

/// An annotation that is dated further ahead cannot come from a real clock step, and is ignored.
const MAX_AHEAD: SignedDuration = SignedDuration::from_hours(366 * 24);

/// The parts of a node's Lease that matter here.
#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    /// `resourceVersion`, which grows with each write.
    pub version: u64,
    pub renew_time: Timestamp,
    pub duration: Duration,
    pub last_renewal: Option<Renewal>,
}

/// Written with each renewal, so that the Lease alone tells Holdfast's writes from the kubelet's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Renewal {
    pub renew_time: Timestamp,
    pub kubelet_renew_time: Timestamp,
    pub boot_id: BootId,
    /// When the kubelet last wrote, on the boot clock, so that no clock step extends the cover.
    #[serde(rename = "kubeletUptimeMicros")]
    pub kubelet_wrote_at: Uptime,
    /// On the boot clock too, since `renewTime` is not the time after the clock stepped back.
    #[serde(rename = "uptimeMicros")]
    pub sent_at: Uptime,
}

/// The newest version that was seen, and what followed from the versions before it.
#[derive(Clone, Debug)]
pub struct TrackedLease {
    pub version: u64,
    pub renew_time: Timestamp,
    pub writer: Writer,
    /// The controller counts only a `renewTime` above the highest that it has seen.
    pub highest: Timestamp,
    /// No later than the last write that raised `highest`.
    pub raised_at: Uptime,
    pub kubelet_renew_time: Timestamp,
    /// `None` if the kubelet has not written since the machine started.
    pub kubelet_wrote_at: Option<Uptime>,
    pub kubelet_period: Duration,
    /// From the last write's stamp until it was seen, or zero if that is not known.
    pub latency: Duration,
    /// The same, for the write before.
    latency_before: Duration,
    /// The same, for the kubelet's last write.
    pub kubelet_latency: Duration,
    /// The annotation is dated more than `MAX_AHEAD` ahead.
    pub ignores_renewal: bool,
    pub written_at: Uptime,
    /// The latest `written_at` that was known, as opposed to estimated.
    dated_at: Uptime,
    /// When the last write was committed, and the kubelet's last. This is later than its timestamp
    /// if a server held it.
    landed_at: Uptime,
    kubelet_landed_at: Uptime,
}

impl TrackedLease {
    pub fn new(lease: &Lease, before: Option<&Self>, boot_id: &BootId, now: Now) -> Self {
        let kubelet_period = if lease.duration.is_zero() {
            USUAL_KUBELET_PERIOD
        } else {
            lease.duration / 4
        };
        let is_plausible = |it: &&Renewal| {
            it.renew_time.duration_since(now.wall.max(lease.renew_time)) < MAX_AHEAD
        };
        let last_renewal = lease.last_renewal.as_ref().filter(is_plausible);
        let ignores_renewal = lease.last_renewal.is_some() && last_renewal.is_none();
        if let Some(before) = before.filter(|before| before.renew_time == lease.renew_time) {
            return Self {
                version: lease.version,
                kubelet_period,
                ignores_renewal,
                ..before.clone()
            };
        }

        let own = last_renewal.filter(|own| own.renew_time == lease.renew_time);
        let own_from_this_boot =
            own.filter(|own| own.boot_id == *boot_id && own.sent_at <= now.uptime);
        // The kubelet takes `renewTime` from this node's clock just before it sends, so that dates
        // a write even if the watch delivers it late. A time in the future does not: at startup,
        // such a Lease is treated as overdue.
        let stamp_age = Duration::try_from(now.wall.duration_since(lease.renew_time)).ok();
        let is_a_guess = stamp_age.is_none() && own_from_this_boot.is_none();
        let stamp_age =
            stamp_age.unwrap_or(before.map_or(kubelet_period * 6 / 5, |_| Duration::ZERO));
        let dated_before = before.map_or(Uptime::ZERO, |before| before.dated_at);
        let written_at = own_from_this_boot
            .map_or(now.uptime - stamp_age, |own| own.sent_at)
            .max(dated_before);

        let highest_before =
            (before.map(|before| before.highest)).max(last_renewal.map(|it| it.renew_time));
        let raised_at = match before {
            Some(before) if lease.renew_time <= before.highest => before.raised_at,
            Some(before) => written_at.max(before.raised_at),
            None => written_at,
        };
        let (writer, kubelet_renew_time, kubelet_wrote_at) = match own {
            Some(own) => (
                Writer::Holdfast,
                own.kubelet_renew_time,
                own_from_this_boot.map(|own| own.kubelet_wrote_at.min(own.sent_at)),
            ),
            None => {
                let this_boot = before.is_some() || stamp_age <= now.uptime.since(Uptime::ZERO);
                (
                    Writer::Kubelet,
                    lease.renew_time,
                    this_boot.then_some(written_at),
                )
            }
        };
        Self {
            version: lease.version,
            renew_time: lease.renew_time,
            writer,
            highest: highest_before
                .map_or(lease.renew_time, |highest| highest.max(lease.renew_time)),
            raised_at,
            kubelet_renew_time,
            kubelet_wrote_at,
            kubelet_period,
            latency: Duration::ZERO,
            latency_before: before.map_or(Duration::ZERO, |before| before.latency),
            kubelet_latency: before.map_or(Duration::ZERO, |before| before.kubelet_latency),
            ignores_renewal,
            written_at,
            dated_at: if is_a_guess { dated_before } else { written_at },
            landed_at: before.map_or(Uptime::ZERO, |before| before.landed_at),
            kubelet_landed_at: before.map_or(Uptime::ZERO, |before| before.kubelet_landed_at),
        }
    }

    pub fn landed(&mut self, at: Uptime) {
        if !self.is_set_back() {
            self.landed_at = at;
        }
        if self.writer == Writer::Kubelet {
            self.kubelet_landed_at = at;
        }
    }

    /// When the node controller last restarted its grace period.
    pub fn grace_started_at(&self) -> Uptime {
        self.raised_at.max(self.landed_at)
    }

    /// When the kubelet's last write arrived, which is where its silence starts.
    pub fn kubelet_silent_since(&self) -> Option<Uptime> {
        Some(self.kubelet_wrote_at?.max(self.kubelet_landed_at))
    }

    pub fn took(&mut self, latency: Duration) {
        self.latency = latency;
        if self.writer == Writer::Kubelet {
            self.kubelet_latency = latency;
        }
    }

    /// The lower latency of the last two writes. One slow write alone may only have waited out an
    /// outage.
    pub fn lasting_latency(&self) -> Duration {
        self.latency.min(self.latency_before)
    }

    /// The kubelet has put an earlier time in place, as it does after the clock stepped back.
    pub fn is_set_back(&self) -> bool {
        self.renew_time < self.highest
    }

    /// From then on the kubelet has missed a renewal, even with its longest jitter. Its period
    /// starts when a write ends, and the next write may need a conflict and a read.
    pub fn kubelet_late_at(&self) -> Uptime {
        self.kubelet_wrote_at.map_or(Uptime::ZERO, |wrote_at| {
            let sleeps_from = (wrote_at + self.kubelet_latency * 3).max(self.kubelet_landed_at);
            sleeps_from + self.kubelet_period * 3 / 2
        })
    }

    pub fn cover_ends(&self, max_cover: Duration) -> Uptime {
        self.kubelet_wrote_at
            .map_or(Uptime::ZERO, |wrote_at| wrote_at + max_cover)
    }

    pub fn next_renewal(&self, boot_id: &BootId, now: Now) -> Option<Renewal> {
        let just_above = self
            .highest
            .checked_add(SignedDuration::from_micros(1))
            .ok()?;
        Some(Renewal {
            // The API keeps microseconds, and the annotation must match the Lease to the digit.
            renew_time: Timestamp::from_microsecond(now.wall.max(just_above).as_microsecond())
                .ok()?,
            kubelet_renew_time: self.kubelet_renew_time,
            boot_id: boot_id.clone(),
            kubelet_wrote_at: self.kubelet_wrote_at?,
            sent_at: now.uptime,
        })
    }
}

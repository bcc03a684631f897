//! How long one driver's detaches take, or its attaches, and how much of that is spent in a queue.

use std::collections::VecDeque;
use std::time::Duration;

use super::load::{TimedCall, Traffic};
use crate::time::Uptime;

/// Calls are timed by polling, so a difference this small means nothing.
const POLLING_ERROR: Duration = Duration::from_millis(300);
/// Starts are polled less closely than ends.
const CLEARLY_EARLIER: Duration = Duration::from_secs(1);
/// The fewest calls that say anything. Of a probe of four, one may straggle.
pub const MIN_CALLS: usize = 3;
const MIN_KEPT: usize = 6;
/// Call times are compared only between loads that differ by this factor.
const DISTINCT_LOAD: f64 = 1.4;
/// In a queue, time grows in proportion to the load. Below this power of it, there is none.
const FLAT_POWER: f64 = 0.3;

#[derive(Clone, Default)]
pub struct Timing {
    /// How long a call takes if it does not queue.
    pub unqueued: Option<Duration>,
    /// The least that another draining node has measured. A node at the back of a shared queue
    /// cannot tell by itself.
    pub unqueued_elsewhere: Option<Duration>,
    /// `unqueued` was shown to hold no queue, so other nodes' times no longer count.
    is_confirmed: bool,
    /// The latest, by their ends.
    calls: VecDeque<TimedCall>,
    /// The end of the call before those.
    since: Uptime,
    /// The typical time at an earlier load.
    earlier: Option<(Traffic, Duration)>,
}

impl Timing {
    pub fn resumed(unqueued: Option<Duration>) -> Self {
        Self {
            unqueued,
            ..Self::default()
        }
    }

    /// Keeps about as many calls as are `in_flight`: the first of those to end are the quick ones.
    pub fn push(&mut self, call: TimedCall, in_flight: u32) {
        self.calls.push_back(call);
        while self.calls.len() > MIN_KEPT.max(in_flight as usize) {
            self.since = self.calls.pop_front().map_or(self.since, |it| it.ended);
        }
        if self.unqueued.is_none() && self.count() >= MIN_CALLS {
            self.unqueued = self.typical();
        }
    }

    /// For a queue that is getting shorter.
    pub fn lower_unqueued(&mut self) {
        if self.count() >= MIN_KEPT {
            self.unqueued = self.unqueued.min(self.typical());
        }
    }

    pub fn count(&self) -> usize {
        self.calls.len()
    }

    pub fn typical(&self) -> Option<Duration> {
        percentile(self.calls.iter().map(TimedCall::time), 50)
    }

    /// A call that was never seen under way may not have been made: its volume was not attached.
    pub fn quickest(&self) -> Option<Duration> {
        let times = self.calls.iter().map(TimedCall::time);
        times.min_by_key(|time| (time.is_zero(), *time))
    }

    pub fn slowest(&self) -> Option<Duration> {
        self.calls.iter().map(TimedCall::time).max()
    }

    /// How long a move holds its slot before such a call. It is among the longer leads: a kubelet
    /// releases volumes only every 10 s, and the window has to span that.
    pub fn lead(&self) -> Option<Duration> {
        percentile(self.calls.iter().map(|it| it.lead), 85)
    }

    /// Whether all the calls were under way at one moment.
    pub fn have_overlapped(&self) -> bool {
        let first_end = self.calls.iter().map(|it| it.ended).min();
        self.calls.iter().map(|it| it.started).max() <= first_end
    }

    /// The best guess at the time without a queue.
    pub fn base(&self) -> Option<Duration> {
        let elsewhere = self.unqueued_elsewhere.filter(|_| !self.is_confirmed);
        let own = self.unqueued.or(self.quickest());
        own.into_iter().chain(elsewhere).min()
    }

    /// How many times as long as without a queue the calls take.
    pub fn slowdown(&self) -> f64 {
        self.over_base(self.typical())
    }

    pub fn latest_slowdown(&self) -> f64 {
        self.over_base(self.calls.back().map(TimedCall::time))
    }

    fn over_base(&self, time: Option<Duration>) -> f64 {
        let times = time.zip(self.base());
        times.map_or(0.0, |(time, base)| ratio(time, base))
    }

    /// Calls ended per second, in the time that one was under way.
    pub fn rate(&self) -> f64 {
        let mut calls: Vec<_> = self.calls.iter().collect();
        calls.sort_by_key(|it| it.started);
        let (mut busy, mut until) = (Duration::ZERO, self.since);
        for call in calls {
            busy += call.ended.since(call.started.max(until));
            until = until.max(call.ended);
        }
        self.count() as f64 / busy.max(POLLING_ERROR).as_secs_f64()
    }

    /// Returns true if calls take as long as they did at a much higher load. Then that
    /// is the cloud's own time, and no queue that fewer slots would shorten.
    pub fn confirm_unqueued(&mut self) -> bool {
        let (Some(latest), Some(typical)) = (self.calls.back(), self.typical()) else {
            return false;
        };
        let Some((traffic, time)) = self.earlier else {
            self.earlier = Some((latest.traffic, typical));
            return false;
        };
        let changes = self.calls.iter().map(|it| load_change(traffic, it.traffic));
        let (least, most) = changes.fold((f64::MAX, 0.0), |(least, most), it| {
            (it.min(least), it.max(most))
        });
        if most < DISTINCT_LOAD {
            self.earlier = Some((traffic, typical));
        }
        if least < DISTINCT_LOAD {
            return false;
        }
        self.earlier = Some((latest.traffic, typical));
        // A rise proves nothing: its moves may only have filled the time that the cloud was idle.
        let has_fallen = latest.traffic.on_node < traffic.on_node;
        let is_flat =
            has_fallen && ratio(typical.max(time), typical.min(time)) < least.powf(FLAT_POWER);
        if is_flat {
            self.confirm();
        }
        is_flat
    }

    /// Returns true if the call that has just ended was overtaken, which does not happen
    /// in a queue. It does so only once, since a queue can be a little unfair.
    pub fn confirm_by_overtaking(&mut self) -> bool {
        let mut calls = self.calls.iter().rev();
        let was_overtaken = calls.next().is_some_and(|latest| {
            calls.any(|it| {
                latest.started + CLEARLY_EARLIER < it.started
                    && it.ended + POLLING_ERROR < latest.ended
            })
        });
        let is_news = was_overtaken && !self.is_confirmed;
        if is_news {
            self.confirm();
        }
        is_news
    }

    fn confirm(&mut self) {
        self.unqueued = self.typical();
        self.is_confirmed = true;
    }

    /// Forgets the load that [`Self::confirm_unqueued`] compares with.
    pub fn forget_earlier(&mut self) {
        self.earlier = None;
    }
}

/// `time` over `base`, less what polling can explain.
pub fn ratio(time: Duration, base: Duration) -> f64 {
    (time.saturating_sub(POLLING_ERROR)).div_duration_f64(base.max(POLLING_ERROR))
}

/// The factor by which both the node's load and the cluster's have risen, or both have fallen.
fn load_change(from: Traffic, to: Traffic) -> f64 {
    let factor = |from: u32, to: u32| f64::from(to.max(1)) / f64::from(from.max(1));
    let on_node = factor(from.on_node, to.on_node);
    let in_cluster = factor(from.in_cluster, to.in_cluster);
    (on_node.min(in_cluster)).max(1.0 / on_node.max(in_cluster))
}

fn percentile(times: impl Iterator<Item = Duration>, percent: usize) -> Option<Duration> {
    let mut times: Vec<_> = times.collect();
    times.sort();
    times
        .get(times.len().checked_sub(1)? * percent / 100)
        .copied()
}

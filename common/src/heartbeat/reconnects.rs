//! Recent reconnects of the kubelet: their results, and when the next is allowed.

use std::time::Duration;

use crate::config::Endpoint;
use crate::status::{Reconnect, ReconnectResult};
use crate::text::clipped;
use crate::time::{Now, Uptime};

/// From each try of an outage to the next. The second comes after a balancer's usual 10 s, and the
/// last after a slow one's 90 s. Each doubles the back-off of the kubelet's watches, so they are few.
const GAPS_IN_SECONDS: [u64; 5] = [7, 10, 15, 25, 35];
/// A kubelet that dials the failed server's own address this often has no other.
const MAX_ON_FAILED_SERVER: usize = 3;
/// Enough for two outages. It stops reconnects of a kubelet that is late again and again.
const MAX_IN_WINDOW: usize = 12;
const WINDOW: Duration = Duration::from_secs(30 * 60);
/// The longest that a kubelet waits between its attempts.
const FREES_WITHIN: Duration = Duration::from_secs(10);
const MAX_ERROR_CHARS: usize = 200;

/// Oldest first. They are stored, so that the limits hold over a restart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reconnects(pub Vec<(Uptime, Reconnect)>);

impl Reconnects {
    pub fn since(&self, from: Uptime) -> impl Iterator<Item = &Reconnect> {
        let later = self.0.iter().filter(move |(at, _)| *at > from);
        later.map(|(_, reconnect)| reconnect)
    }

    /// `None` once the tries are spent for the outage that began at `began`.
    pub fn next_at(&self, began: Uptime, failed_servers: &[Endpoint]) -> Option<Uptime> {
        let on_failed = |it: &&Reconnect| it.peers.iter().any(|peer| failed_servers.contains(peer));
        if self.since(began).filter(on_failed).count() >= MAX_ON_FAILED_SERVER {
            return None;
        }
        let after_gap = match self.since(began).count().checked_sub(1) {
            Some(last) => self.0.last()?.0 + Duration::from_secs(*GAPS_IN_SECONDS.get(last)?),
            None => Uptime::ZERO,
        };
        let oldest = self.0.first().filter(|_| self.0.len() >= MAX_IN_WINDOW);
        Some(oldest.map_or(after_gap, |(at, _)| after_gap.max(*at + WINDOW)))
    }

    pub fn begin(&mut self, now: Now) {
        let reconnect = Reconnect {
            at: now.wall,
            peers: Vec::new(),
            result: ReconnectResult::Pending,
            error: None,
        };
        self.0.push((now.uptime, reconnect));
        self.0.drain(..self.0.len().saturating_sub(MAX_IN_WINDOW));
    }

    /// Records the driver's answer. Returns the reconnect if that ends it.
    pub fn answered(
        &mut self,
        answer: Result<Vec<Endpoint>, String>,
        is_dry_run: bool,
    ) -> Option<Reconnect> {
        let (_, last) = self.pending()?;
        match answer {
            Ok(peers) if is_dry_run => {
                (last.peers, last.result) = (peers, ReconnectResult::WouldHaveClosed);
            }
            Ok(peers) => last.peers = peers,
            Err(why) => {
                last.error = Some(clipped(&why, MAX_ERROR_CHARS));
                last.result = ReconnectResult::NothingClosed;
            }
        }
        (last.result != ReconnectResult::Pending).then(|| last.clone())
    }

    /// When the pending reconnect counts as failed.
    pub fn fails_at(&self) -> Option<Uptime> {
        let (at, last) = self.0.last()?;
        (last.result == ReconnectResult::Pending).then(|| *at + FREES_WITHIN)
    }

    /// Ends the pending reconnect, if there is one.
    pub fn settle(&mut self, result: ReconnectResult) -> Option<Reconnect> {
        let (_, last) = self.pending()?;
        last.result = result;
        if last.peers.is_empty() {
            last.result = ReconnectResult::NothingClosed;
            last.error = Some("the connections were not found in time".into());
        }
        Some(last.clone())
    }

    fn pending(&mut self) -> Option<&mut (Uptime, Reconnect)> {
        (self.0.last_mut()).filter(|(_, it)| it.result == ReconnectResult::Pending)
    }

    pub fn restore(&mut self, older: Self) {
        self.0.splice(..0, older.0);
    }
}

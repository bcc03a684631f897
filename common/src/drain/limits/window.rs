//! How many volume moves the cloud is given at a time.

use std::time::Duration;

use crate::drain::journal::WindowRecord;
use crate::time::Uptime;

const FIRST_SIZE: u32 = 4;
/// Each refused call costs its pod a long back-off, so a size that was refused is tried again only
/// after this many rounds of clean moves. Any other step up takes one round.
const ROUNDS_BEFORE_RETRY: u32 = 4;

pub struct Window {
    size: u32,
    clean_moves: u32,
    refused_at: Option<u32>,
    /// No move starts before this.
    pub paused_until: Uptime,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: FIRST_SIZE,
            clean_moves: 0,
            refused_at: None,
            paused_until: Uptime::ZERO,
        }
    }
}

impl From<WindowRecord> for Window {
    fn from(record: WindowRecord) -> Self {
        Self {
            size: record.size,
            clean_moves: record.clean_moves,
            refused_at: record.refused_at,
            paused_until: record.paused_until,
        }
    }
}

impl Window {
    pub fn record(&self) -> WindowRecord {
        WindowRecord {
            size: self.size,
            clean_moves: self.clean_moves,
            refused_at: self.refused_at,
            paused_until: self.paused_until,
        }
    }

    pub fn size(&self, limit: u32) -> u32 {
        self.size.min(limit)
    }

    /// Gives up one slot for one refused move, so that as many remain as the cloud has accepted.
    pub fn handle_refusal(&mut self, limit: u32) {
        let size = self.size(limit);
        self.refused_at = Some(size.max(2));
        self.size = (size - 1).max(1);
        self.clean_moves = 0;
    }

    /// Counts a move that the cloud never refused, out of `in_flight`.
    pub fn handle_clean_move(&mut self, in_flight: u32, limit: u32) {
        // A window that was not full has proved nothing.
        if in_flight < self.size || self.size >= limit {
            return;
        }
        self.clean_moves += 1;
        let refused_before = self.refused_at == Some(self.size + 1);
        let rounds = if refused_before {
            ROUNDS_BEFORE_RETRY
        } else {
            1
        };
        if self.clean_moves >= rounds * self.size {
            self.size += 1;
            self.clean_moves = 0;
        }
    }

    pub fn pause(&mut self, now: Uptime, length: Duration) {
        self.paused_until = self.paused_until.max(now + length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moves_until_it_grows(window: &mut Window) -> Option<u32> {
        let size = window.size(12);
        (1..100).find(|_| {
            window.handle_clean_move(size, 12);
            window.size(12) > size
        })
    }

    #[test]
    fn it_grows_by_one_per_round_and_returns_slowly_to_a_refused_size() {
        let mut window = Window::default();
        assert_eq!(moves_until_it_grows(&mut window), Some(4));
        window.handle_refusal(12);
        assert_eq!(window.size(12), 4);
        assert_eq!(moves_until_it_grows(&mut window), Some(16));
        assert_eq!(moves_until_it_grows(&mut window), Some(5));
    }

    #[test]
    fn it_never_closes_and_grows_only_while_full() {
        let mut window = Window::default();
        (0..50).for_each(|_| window.handle_clean_move(2, 12));
        assert_eq!(window.size(12), 4);
        (0..50).for_each(|_| window.handle_refusal(12));
        assert_eq!(window.size(12), 1);
    }
}

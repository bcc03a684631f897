//! Things that are due at a time. Those due together keep the order in which they were set.

use std::collections::BTreeMap;

use crate::Time;

pub type TimerId = (Time, u64);

pub struct Timers<T> {
    due: BTreeMap<TimerId, T>,
    set: u64,
}

impl<T> Timers<T> {
    pub fn new() -> Self {
        Self {
            due: BTreeMap::new(),
            set: 0,
        }
    }

    pub fn set(&mut self, at: Time, what: T) -> TimerId {
        self.set += 1;
        self.due.insert((at, self.set), what);
        (at, self.set)
    }

    pub fn cancel(&mut self, id: TimerId) {
        self.due.remove(&id);
    }

    pub fn next(&self) -> Option<Time> {
        self.due.keys().next().map(|(at, _)| *at)
    }

    pub fn pop(&mut self) -> Option<T> {
        self.due.pop_first().map(|(_, what)| what)
    }
}

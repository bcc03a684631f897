//! Which states of one object are news, when they come from caches that lag and from an etcd that
//! may be restored from a backup.

use std::time::Duration;

use crate::time::Uptime;

/// A cache that only lags has caught up after this long.
const CACHE_MAY_LAG: Duration = Duration::from_secs(3);

/// Each `handle_*` returns the state to pass on, if there is one.
#[derive(Debug)]
pub struct Newest<T> {
    version: u64,
    /// The last version before a read showed that etcd went back. A cache may still serve it.
    void_version: Option<u64>,
    watch: Watch<T>,
}

#[derive(Debug)]
enum Watch<T> {
    New,
    /// It started from an older version, which counts from `until` on.
    Behind {
        until: Uptime,
        version: u64,
        object: T,
    },
    Following,
}

impl<T> Default for Newest<T> {
    fn default() -> Self {
        Self {
            version: 0,
            void_version: None,
            watch: Watch::New,
        }
    }
}

impl<T> Newest<T> {
    pub fn version(&self) -> u64 {
        self.version
    }

    /// When to call [`Self::handle_timeout`], if the watch is still open then.
    pub fn next_wake(&self) -> Option<Uptime> {
        match self.watch {
            Watch::Behind { until, .. } => Some(until),
            Watch::New | Watch::Following => None,
        }
    }

    pub fn handle_new_watch(&mut self) {
        self.watch = Watch::New;
    }

    pub fn handle_watched(&mut self, now: Uptime, version: u64, object: T) -> Option<T> {
        if Some(version) == self.void_version {
            return None;
        }
        if version >= self.version {
            return self.accept(version, object);
        }
        let until = match self.watch {
            Watch::New => now + CACHE_MAY_LAG,
            Watch::Behind { until, .. } => until,
            Watch::Following => return None,
        };
        self.watch = Watch::Behind {
            until,
            version,
            object,
        };
        None
    }

    pub fn handle_timeout(&mut self, now: Uptime) -> Option<T> {
        self.next_wake().filter(|until| *until <= now)?;
        match std::mem::replace(&mut self.watch, Watch::Following) {
            Watch::Behind {
                version, object, ..
            } => self.accept(version, object),
            Watch::New | Watch::Following => None,
        }
    }

    /// For a read from etcd. `known` is what [`Self::version`] was when it was sent.
    pub fn handle_read(&mut self, known: u64, version: u64, object: T) -> Option<T> {
        if version < known {
            self.void_version = Some(self.version);
        } else if version < self.version {
            return None;
        }
        self.accept(version, object)
    }

    fn accept(&mut self, version: u64, object: T) -> Option<T> {
        (self.version, self.watch) = (version, Watch::Following);
        Some(object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> Uptime {
        Uptime::ZERO + Duration::from_secs(second)
    }

    fn watched(newest: &mut Newest<u64>, second: u64, version: u64) -> Option<u64> {
        newest.handle_watched(at(second), version, version)
    }

    /// Version 900 was seen, and then a new watch started from version 40.
    fn behind() -> Newest<u64> {
        let mut newest = Newest::default();
        assert_eq!(watched(&mut newest, 0, 900), Some(900));
        newest.handle_new_watch();
        assert_eq!(watched(&mut newest, 10, 40), None);
        newest
    }

    #[test]
    fn a_new_watch_that_stays_behind_is_believed() {
        let mut newest = behind();
        assert_eq!(watched(&mut newest, 12, 41), None);
        assert_eq!(newest.handle_timeout(at(12)), None);
        assert_eq!(newest.next_wake(), Some(at(13)));
        assert_eq!(newest.handle_timeout(at(13)), Some(41));
        assert_eq!(watched(&mut newest, 14, 42), Some(42));
    }

    #[test]
    fn a_new_watch_that_catches_up_shows_nothing_old() {
        let mut newest = behind();
        assert_eq!(watched(&mut newest, 11, 900), Some(900));
        assert_eq!(newest.handle_timeout(at(13)), None);
    }

    #[test]
    fn a_watch_that_lags_behind_a_read_is_not_believed() {
        let mut newest = behind();
        assert_eq!(newest.handle_read(900, 910, 910), Some(910));
        assert_eq!(watched(&mut newest, 11, 905), None);
        assert_eq!(newest.next_wake(), None);
    }

    #[test]
    fn an_older_read_counts_unless_the_watch_overtook_it() {
        let mut newest = behind();
        assert_eq!(newest.handle_read(800, 800, 800), None);
        assert_eq!(newest.handle_read(900, 40, 40), Some(40));
        newest.handle_new_watch();
        assert_eq!(watched(&mut newest, 20, 900), None);
    }
}

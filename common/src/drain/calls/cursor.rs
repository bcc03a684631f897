//! Where a watch resumes, when it starts over with a list, and how long it waits first.

use std::mem;
use std::time::Duration;

use fastrand::Rng;

use crate::client::Reopen;
use crate::k8s::ApiError;

const MAX_WAIT: Duration = Duration::from_secs(8);

/// The place of a client that lists some objects, and then watches them.
#[derive(Clone, Debug)]
pub struct WatchCursor {
    version: Option<String>,
    /// The current watch has brought an event or a bookmark.
    has_advanced: bool,
    reopen: Reopen,
}

/// How a watch ended, or a list failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct WatchEnd<'a> {
    /// Since the request was sent.
    pub took: Duration,
    /// Since a server accepted the watch. Zero if none did.
    pub served_for: Duration,
    pub error: Option<&'a ApiError>,
}

impl Default for WatchCursor {
    fn default() -> Self {
        Self {
            version: None,
            has_advanced: false,
            reopen: Reopen::new(MAX_WAIT),
        }
    }
}

impl WatchCursor {
    /// The `resourceVersion` to watch from. `None` if the next call is a list.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// The back-off stands: a watch that fails after each list must still slow down.
    pub fn handle_list(&mut self, version: String) {
        self.version = Some(version);
    }

    pub fn handle_event(&mut self, version: Option<String>) {
        self.version = version.or(self.version.take());
        self.has_advanced = true;
    }

    /// Returns the wait before the next call.
    pub fn handle_end(&mut self, end: WatchEnd<'_>, rng: &mut Rng) -> Duration {
        let has_advanced = mem::take(&mut self.has_advanced);
        let must_list = match end.error {
            Some(error) => error.code == Some(410),
            // After an etcd restore, a server accepts a version that it has yet to reach, and
            // sends nothing. Only a list tells that from a quiet cluster.
            None => !has_advanced,
        };
        if must_list {
            self.version = None;
        }
        let asked = end.error.and_then(|error| error.retry_after);
        let wait = self.reopen.next_wait(end.served_for, asked, rng);
        match end.error {
            // A request that hung has waited already, and the next has a new connection.
            Some(ApiError { code: None, .. }) => wait.saturating_sub(end.took),
            _ => wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The version to resume from and the wait, after a list at version 5 and one watch.
    fn after(event: Option<&str>, seconds: [u64; 2], error: Option<ApiError>) -> (String, f64) {
        let mut cursor = WatchCursor::default();
        cursor.handle_list("5".into());
        if let Some(version) = event {
            cursor.handle_event(Some(version.into()));
        }
        let [took, served_for] = seconds.map(Duration::from_secs);
        let end = WatchEnd {
            took,
            served_for,
            error: error.as_ref(),
        };
        let wait = cursor.handle_end(end, &mut Rng::with_seed(1));
        (
            cursor.version().unwrap_or("list").into(),
            wait.as_secs_f64(),
        )
    }

    #[test]
    fn a_watch_that_worked_resumes_at_once_however_it_ends() {
        let reset = Some(ApiError::without_reply("reset"));
        assert_eq!(after(Some("6"), [20, 20], None), ("6".into(), 0.0));
        assert_eq!(after(None, [10, 10], reset), ("5".into(), 0.0));
    }

    #[test]
    fn a_request_that_hung_is_repeated_at_once_and_one_that_failed_fast_is_not() {
        let reset = || Some(ApiError::without_reply("reset"));
        assert_eq!(after(None, [3, 0], reset()).1, 0.0);
        assert!(after(None, [0, 0], reset()).1 >= 0.5);
    }

    #[test]
    fn an_expired_version_or_a_silent_watch_leads_to_a_list() {
        let expired = Some(ApiError::with_code(410, "too old"));
        assert_eq!(after(Some("6"), [9, 9], expired).0, "list");
        assert_eq!(after(None, [20, 20], None), ("list".into(), 0.0));
    }

    #[test]
    fn retry_after_counts_from_the_reply() {
        let throttled = ApiError {
            retry_after: Some(Duration::from_secs(30)),
            ..ApiError::with_code(429, "later")
        };
        let (version, wait) = after(None, [15, 0], Some(throttled));
        assert!(version == "5" && (30.0..32.0).contains(&wait), "{wait}");
    }
}

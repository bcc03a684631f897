//! The calls in flight, their retries, and the next time to wake.

mod context;
mod cursor;
mod polling;
mod retrying;

pub use self::context::Context;
pub use self::cursor::{WatchCursor, WatchEnd};
pub use self::polling::{MAX_POLL_GAP, Stopwatch, poll_interval};
pub use self::retrying::RetryingCall;

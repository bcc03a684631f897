//! What the text of a cloud's error means. `docs/cloud-errors.md` has the rules and the sources.

mod class;
mod hint;
mod matching;
mod phrases;
#[cfg(test)]
mod tests;

pub use self::class::{classify, is_timeout};
pub use self::hint::{MAX_ATTACHER_BACKOFF, retry_hint};

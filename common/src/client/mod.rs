//! When to call, dial and reopen: the rules that every request to the API shares.

mod reopen;
mod retry_after;

pub use self::reopen::Reopen;
pub use self::retry_after::retry_after;

//! What Kubernetes says, as plain data.

mod error;
mod newest;

pub use self::error::{ApiError, Cause, Subject};
pub use self::newest::Newest;

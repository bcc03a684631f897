//! What Kubernetes says, as plain data.

mod error;

pub use self::error::{ApiError, Cause};

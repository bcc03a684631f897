//! What Kubernetes says, as plain data.

mod error;
mod newest;

pub use self::error::{ApiError, Cause};
pub use self::newest::Newest;

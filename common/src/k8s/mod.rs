//! What Kubernetes says, as plain data.

mod error;
mod meta;
mod newest;
mod pdb;
mod pod;
mod selector;
mod volume;
mod wishes;

pub use self::error::{ApiError, Cause, Subject};
pub use self::meta::{Labels, ObjectName, Uid};
pub use self::newest::Newest;
pub(crate) use self::pdb::budget_overlap;
pub use self::pdb::{Budget, budget_obstacle};
pub use self::pod::{CORDON_TAINT, Controller, Lifecycle, Pod};
pub use self::selector::{Requirement, Selector, Test};
pub use self::volume::{Attachment, InTreeDisk, Mount, Volume, VolumeError};
pub use self::wishes::{ORDER_ANNOTATION, SKIP_ANNOTATION, Wishes};

//! What the agent says about itself. One type is behind the JSON, the page, the terminal and the
//! metrics.

mod heartbeat;
mod outage;
mod page;
mod snapshot;
mod terminal;
mod wording;

pub use self::heartbeat::*;
pub use self::outage::*;
pub use self::snapshot::{Status, StoreStatus};
pub use self::wording::name_of;
pub use crate::client::path_status::*;
pub use crate::config::ConfigStatus;

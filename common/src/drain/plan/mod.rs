//! The node's pods, which of them leave, and what their budgets allow.

mod budgets;
mod groups;
mod inventory;
mod originals;
mod preflight;

pub use self::budgets::Budgets;
pub use self::groups::{Group, Objection, Plan, Stay};
pub use self::inventory::Inventory;
pub use self::originals::Originals;
pub use self::preflight::{AGENT_LABEL, Concern, NodeHealth, NodeLease, Preflight};

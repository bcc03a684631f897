//! The node's pods, which of them leave, and what their budgets allow.

mod budgets;
mod groups;
mod inventory;
mod originals;

pub use self::budgets::Budgets;
pub use self::groups::{Group, Objection, Plan, Stay};
pub use self::inventory::Inventory;
pub use self::originals::Originals;

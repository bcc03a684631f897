//! Short timelines for the parts of the drain. The simulator tests the whole.

mod admission;
mod inventory;
mod moves;
mod plan;
mod replacements;
pub(super) mod rig;
mod windows;

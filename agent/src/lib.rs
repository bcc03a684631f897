//! The drivers that carry out the decisions of `holdfast_common`, and the command line.

pub mod clock;
pub mod drain;
pub mod store;

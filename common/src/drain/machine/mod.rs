//! The phases of a drain, its queue, and its status.

mod drain;
mod final_check;
mod journal_writer;
mod open_waves;
mod own_node;
mod publisher;
mod queue;
mod refusals;
mod report;
mod run;
mod workload;

pub use self::drain::Drain;

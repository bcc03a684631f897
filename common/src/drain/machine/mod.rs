//! The phases of a drain, its queue, and its status.

mod activity;
mod drain;
mod final_check;
mod handover;
mod journal_writer;
mod open_waves;
mod own_node;
mod phase;
mod publisher;
mod queue;
mod refusals;
mod report;
mod run;
mod workload;

pub use self::drain::Drain;

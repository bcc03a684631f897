//! Timelines against the state machine. The simulator in `tests/` adds random schedules.

mod connections;
mod cover;
mod pace;
mod paths;
mod renewing;
mod rig;

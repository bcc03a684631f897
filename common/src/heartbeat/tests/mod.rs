//! Timelines against the state machine. The simulator in `tests/` adds random schedules.

mod connections;
mod cover;
mod outages;
mod pace;
mod paths;
mod reconnect;
mod renewing;
mod rig;
mod sockets;
mod taint;

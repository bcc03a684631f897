//! The drivers that carry out the decisions of `holdfast_common`, and the command line.

pub mod api;
pub mod cleanup;
pub mod cli;
pub mod clock;
pub mod cluster;
pub mod config;
mod config_events;
mod cordon;
pub mod doctor;
pub mod drain;
mod events;
pub mod files;
mod flags;
mod fleet;
pub mod heartbeat;
pub mod logging;
mod objects;
pub mod plain_http;
mod reconnect;
mod retry;
pub mod run;
#[cfg(test)]
mod scripted_api;
pub mod state_dir;
pub mod status;
pub mod store;
mod taint;
mod tasks;
mod view;

//! The end-to-end tests. They share one binary, since each further one costs a long link.

mod check_config;
mod heartbeat;
mod install_chart;
mod install_rights;
mod lab_cluster;
mod lab_sandbox;

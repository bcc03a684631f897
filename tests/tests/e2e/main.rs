//! The end-to-end tests. They share one binary, since each further one costs a long link.

mod check_config;
mod drain_clouds;
mod drain_command;
mod drain_faults;
mod drain_limits;
mod drain_mounts;
mod drain_outcomes;
mod drain_parity;
mod drain_pods;
mod drain_preflight;
mod drain_scale;
mod drain_stalls;
mod heartbeat;
mod install_chart;
mod install_cluster;
mod install_from_git;
mod install_rights;
mod lab_cluster;
mod lab_sandbox;
mod operate_config;
mod operate_doctor;
mod operate_flow_control;
mod operate_monitoring;
mod operate_status;
mod operate_surroundings;
mod reach;

//! The end-to-end tests. They share one binary, since each further one costs a long link.

mod heartbeat_baseline;
mod lab_cluster;
mod lab_sandbox;

//! What Holdfast is tested on: a real Kubernetes on one machine, with faults on demand.

mod command;
pub mod digest;
pub mod lab;
pub mod programs;

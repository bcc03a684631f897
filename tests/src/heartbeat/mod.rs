//! Control-plane faults against real kubelets at Kubernetes' default timers, with and without
//! Holdfast. The demo, the tests and the benchmark all run these.

mod failover;
mod fault;
mod freeing;
mod phase;
mod pod_cluster;
mod protected;
mod server_fault;
mod trial;

pub use self::failover::{Failover, FailoverResult};
pub use self::fault::Fault;
pub use self::freeing::{Freeing, FreeingResult, NodeWork};
pub use self::phase::bring_into_phase;
pub use self::pod_cluster::PodCluster;
pub use self::protected::ProtectedNode;
pub use self::server_fault::{Ailment, ServerFault};
pub use self::trial::{Group, NodeResult, Trial, TrialResult};

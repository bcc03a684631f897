//! Control-plane faults against real kubelets at Kubernetes' default timers, with and without
//! Holdfast. The demo, the tests and the benchmark all run these.

mod failover;
mod fault;
mod phase;
mod protected;
mod trial;

pub use self::failover::{Failover, FailoverResult};
pub use self::fault::Fault;
pub use self::phase::bring_into_phase;
pub use self::protected::ProtectedNode;
pub use self::trial::{Group, NodeResult, Trial, TrialResult};

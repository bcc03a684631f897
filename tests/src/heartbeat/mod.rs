//! Control-plane faults against real kubelets at Kubernetes' default timers, with and without
//! Holdfast. The demo, the tests and the benchmark all run these.

mod fault;
mod protected;
mod trial;

pub use self::fault::Fault;
pub use self::protected::ProtectedNode;
pub use self::trial::{Group, NodeResult, Trial, TrialResult};

//! The short way for a test to say how its cloud behaves.

use std::time::Duration;

use holdfast_sim::cloud::{self as model, CloudConfig};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Attach,
    Detach,
}

/// A plain cloud: its calls take an even time, and its attacher has no limit and no timeout.
#[derive(Clone, Debug)]
pub struct Weather {
    /// It runs this many operations at once, and refuses the rest.
    pub quota: usize,
    pub latency: Duration,
    pub faults: Vec<Fault>,
}

/// Fails an operation on every volume whose name ends in `volume`.
#[derive(Clone, Debug)]
pub struct Fault {
    pub operation: Operation,
    pub volume: &'static str,
    pub message: &'static str,
}

impl Weather {
    pub const THROTTLED: &str = model::THROTTLED;

    /// No quota and no faults.
    pub fn taking(latency: Duration) -> Self {
        Self {
            quota: usize::MAX,
            latency,
            faults: Vec::new(),
        }
    }

    /// All but its faults.
    pub fn config(&self) -> CloudConfig {
        CloudConfig {
            quota: self.quota,
            workers: usize::MAX,
            timeout: Duration::MAX,
            ..CloudConfig::default().taking(self.latency)
        }
    }
}

impl From<model::Operation> for Operation {
    fn from(operation: model::Operation) -> Self {
        match operation {
            model::Operation::Attach => Self::Attach,
            model::Operation::Detach => Self::Detach,
        }
    }
}

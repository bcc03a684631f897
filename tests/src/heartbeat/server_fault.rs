//! A fault of one API server that lasts until it is ended.

use std::fmt;
use std::time::Duration;

use holdfast_common::time::Span;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use crate::lab::{ApiServer, Lab, Link};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ailment {
    /// It still takes connections and answers pings.
    LosesEtcd,
    /// Its connections stay open, and nothing comes of them.
    GoesSilent,
}

impl fmt::Display for Ailment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LosesEtcd => "loses etcd",
            Self::GoesSilent => "goes silent",
        })
    }
}

/// Dropping it ends the fault.
pub struct ServerFault {
    server: ApiServer,
    ailment: Ailment,
    dropped_after: Option<Duration>,
    balancers: [Link; 2],
    health_check: Option<JoinHandle<()>>,
}

impl ServerFault {
    /// The balancer and the Service stop sending it new connections after `dropped_after`.
    pub fn start(
        lab: &Lab,
        server: ApiServer,
        ailment: Ailment,
        dropped_after: Option<Duration>,
    ) -> Self {
        let balancers = [lab.balancer().clone(), lab.service().clone()];
        let health_check = dropped_after.map(|wait| {
            let (balancers, address) = (balancers.clone(), server.address());
            tokio::spawn(async move {
                tokio::time::sleep(wait).await;
                balancers.iter().for_each(|it| it.drop_target(address));
            })
        });
        let fault = Self {
            server,
            ailment,
            dropped_after,
            balancers,
            health_check,
        };
        fault.link().stall();
        fault
    }

    fn link(&self) -> &Link {
        match self.ailment {
            Ailment::LosesEtcd => self.server.etcd_link(),
            Ailment::GoesSilent => self.server.link(),
        }
    }
}

impl Drop for ServerFault {
    fn drop(&mut self) {
        self.health_check.iter().for_each(JoinHandle::abort);
        self.link().restore();
        (self.balancers.iter()).for_each(|it| it.add_target(self.server.address()));
    }
}

impl fmt::Display for ServerFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, address) = (self.server.name(), self.server.address());
        write!(f, "{name} ({address}) {}, and the balancer ", self.ailment)?;
        match self.dropped_after {
            Some(wait) => write!(f, "drops it after {}", Span(wait)),
            None => f.write_str("never drops it"),
        }
    }
}

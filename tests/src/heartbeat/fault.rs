//! The faults, on a control plane of two API servers, A and B.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::lab::Lab;

/// How long the balancer's health check takes to notice a bad server.
const BALANCER_NOTICES_AFTER: Duration = Duration::from_secs(10);
const ONE_SERVER_FAULT: Duration = Duration::from_secs(90);
/// A kubelet and an API server both give up on a silent connection within 45 s.
const SILENCE_IS_NOTICED_WITHIN: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    OneServerLosesEtcd,
    OneServerGoesSilent,
    BalancerConnectionsGoSilent,
    EtcdConnectionsGoSilent,
    AllServersLoseEtcd { seconds: u64 },
    EtcdFreezes { seconds: u64 },
}

impl Fault {
    pub const BASELINE: [Self; 7] = [
        Self::OneServerLosesEtcd,
        Self::OneServerGoesSilent,
        Self::BalancerConnectionsGoSilent,
        Self::EtcdConnectionsGoSilent,
        Self::AllServersLoseEtcd { seconds: 41 },
        Self::AllServersLoseEtcd { seconds: 43 },
        Self::EtcdFreezes { seconds: 43 },
    ];

    pub fn leaves_a_server_working(self) -> bool {
        matches!(
            self,
            Self::OneServerLosesEtcd
                | Self::OneServerGoesSilent
                | Self::BalancerConnectionsGoSilent
        )
    }

    /// Returns when the fault is over.
    pub async fn inflict(self, lab: &Lab) {
        let (a, servers) = (lab.server(0), lab.servers());
        match self {
            Self::OneServerLosesEtcd | Self::OneServerGoesSilent => {
                let link = if self == Self::OneServerLosesEtcd {
                    a.etcd_link()
                } else {
                    a.link()
                };
                link.stall();
                sleep(BALANCER_NOTICES_AFTER).await;
                lab.balancer().drop_target(a.address());
                sleep(ONE_SERVER_FAULT - BALANCER_NOTICES_AFTER).await;
                link.restore();
                lab.balancer().add_target(a.address());
            }
            Self::BalancerConnectionsGoSilent => {
                lab.balancer().silence_open_connections();
                sleep(SILENCE_IS_NOTICED_WITHIN).await;
            }
            Self::EtcdConnectionsGoSilent => {
                servers
                    .iter()
                    .for_each(|server| server.etcd_link().silence_open_connections());
                sleep(SILENCE_IS_NOTICED_WITHIN).await;
            }
            Self::AllServersLoseEtcd { seconds } => {
                servers.iter().for_each(|server| server.etcd_link().stall());
                sleep(Duration::from_secs(seconds)).await;
                servers
                    .iter()
                    .for_each(|server| server.etcd_link().restore());
            }
            Self::EtcdFreezes { seconds } => {
                lab.etcd().freeze();
                sleep(Duration::from_secs(seconds)).await;
                lab.etcd().thaw();
            }
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OneServerLosesEtcd => {
                f.write_str("A loses etcd for 90 s; the balancer drops A at 10 s")
            }
            Self::OneServerGoesSilent => {
                f.write_str("A goes silent for 90 s; the balancer drops A at 10 s")
            }
            Self::BalancerConnectionsGoSilent => {
                f.write_str("the balancer's open connections go silent")
            }
            Self::EtcdConnectionsGoSilent => f.write_str("A's and B's etcd connections go silent"),
            Self::AllServersLoseEtcd { seconds } => write!(f, "A and B lose etcd for {seconds} s"),
            Self::EtcdFreezes { seconds } => write!(f, "etcd is frozen for {seconds} s"),
        }
    }
}

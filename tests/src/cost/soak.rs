//! One agent through a fault each minute, to show that nothing piles up.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use tokio::time::{sleep, sleep_until};

use super::usage::Usage;
use crate::agent::lab_of;
use crate::heartbeat::{Fault, ProtectedNode};
use crate::lab::{Lab, Link, Timers};

const MINUTES: u32 = 30;
const FAULT_LASTS: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
enum Trouble {
    AllServersLoseEtcd,
    AllServersGoSilent,
    AllServersRefuse,
    AllServersThrottle,
    KubeletIsCutOff,
    RollingRestart,
}

impl Trouble {
    const IN_TURN: [Self; 6] = [
        Self::AllServersLoseEtcd,
        Self::AllServersGoSilent,
        Self::AllServersRefuse,
        Self::AllServersThrottle,
        Self::KubeletIsCutOff,
        Self::RollingRestart,
    ];

    async fn inflict(self, lab: &Lab, node: &ProtectedNode) -> Result<()> {
        let servers = lab.servers();
        let all = || servers.iter().map(|server| server.link()).collect();
        match self {
            Self::AllServersLoseEtcd => {
                let seconds = FAULT_LASTS.as_secs();
                Fault::AllServersLoseEtcd { seconds }.inflict(lab).await;
            }
            Self::AllServersGoSilent => for_a_while(all(), Link::stall).await,
            Self::AllServersRefuse => for_a_while(all(), Link::refuse).await,
            Self::AllServersThrottle => {
                for_a_while(all(), |link| link.throttle(Duration::from_secs(2))).await;
            }
            Self::KubeletIsCutOff => for_a_while(vec![&node.kubelet_link], Link::refuse).await,
            Self::RollingRestart => {
                for server in &servers {
                    server.restart().await?;
                }
            }
        }
        Ok(())
    }
}

async fn for_a_while(links: Vec<&Link>, fault: impl Fn(&Link)) {
    links.iter().copied().for_each(fault);
    sleep(FAULT_LASTS).await;
    links.into_iter().for_each(Link::restore);
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Soak {
    minutes: Vec<Minute>,
    went_not_ready: bool,
}

/// Read at the minute's end.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Minute {
    fault: Trouble,
    resident_mib: f64,
    anonymous_mib: f64,
    descriptors: usize,
    store_kib: u64,
}

impl Soak {
    pub async fn measure() -> Result<Self> {
        let lab = &lab_of(2, Timers::DEFAULT).await?;
        let node = ProtectedNode::start(lab, "node").await?;
        let (began, mut minutes) = (Instant::now(), Vec::new());
        for (minute, fault) in (1..=MINUTES).zip(Trouble::IN_TURN.into_iter().cycle()) {
            fault.inflict(lab, &node).await?;
            sleep_until((began + Duration::from_secs(60) * minute).into()).await;
            node.agent.get("/metrics").await?;
            let store_kib = node.agent.status().await?.store.bytes >> 10;
            let usage = Usage::of(&node.agent.process)?;
            let reading = Minute {
                fault,
                resident_mib: usage.resident_mib,
                anonymous_mib: usage.anonymous_mib,
                descriptors: usage.descriptors,
                store_kib,
            };
            println!("minute {minute:>2}: {reading}");
            minutes.push(reading);
        }
        Ok(Self {
            minutes,
            went_not_ready: lab.observer().not_ready_at("node", began).is_some(),
        })
    }

    /// The peak in each third of the run.
    fn peaks(&self, figure: impl Fn(&Minute) -> f64) -> [f64; 3] {
        let mut thirds = self.minutes.chunks(self.minutes.len() / 3);
        [(); 3].map(|()| {
            let third = thirds.next().unwrap_or_default();
            third.iter().map(&figure).fold(0.0, f64::max)
        })
    }

    /// Each figure's name, its peaks, and by how much the last may exceed those before it.
    fn trends(&self) -> [(&'static str, [f64; 3], f64); 3] {
        [
            // The kernel drops and reloads the executable's pages as it likes, which could hide a leak.
            ("anonymous MiB", self.peaks(|it| it.anonymous_mib), 0.25),
            ("descriptors", self.peaks(|it| it.descriptors as f64), 1.0),
            // The size is a sawtooth, and a minute's reading may miss its top by two writes.
            ("store KiB", self.peaks(|it| it.store_kib as f64), 8.0),
        ]
    }

    pub fn meets_its_targets(&self) -> Result<()> {
        ensure!(!self.went_not_ready, "the node went NotReady");
        for (name, [first, second, last], slack) in self.trends() {
            ensure!(last <= first.max(second) + slack, "{name} still grow");
        }
        Ok(())
    }
}

impl fmt::Display for Minute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.2} MiB resident, {:.2} anonymous, {} descriptors, a store of {} KiB, after {:?}",
            self.resident_mib, self.anonymous_mib, self.descriptors, self.store_kib, self.fault
        )
    }
}

impl fmt::Display for Soak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("peak in minutes   1-10   11-20   21-30")?;
        self.trends()
            .iter()
            .try_for_each(|(name, [a, b, c], _)| write!(f, "\n{name:<14}{a:>8.1}{b:>8.1}{c:>8.1}"))
    }
}

//! What the real binary costs a node and a control plane. These are benchmarks, not tests.

mod crowd;
mod footprint;
mod growth;
mod soak;
mod stand_in;
mod usage;

use anyhow::Result;

pub use self::crowd::Crowd;
pub use self::footprint::Footprint;
pub use self::growth::Growth;
pub use self::soak::Soak;
use crate::agent::Agent;
use crate::lab::{Lab, Spec};

async fn lab_of(servers: usize) -> Result<Lab> {
    let lab = Lab::start(Spec {
        servers,
        ..Spec::default()
    })
    .await?;
    Agent::grant_heartbeat_rights(&lab).await?;
    Ok(lab)
}

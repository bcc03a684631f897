//! What all sections of the config share.

use serde::{Deserialize, Deserializer};

/// Reads a section whose keys are all commented out as one that is not there.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    section: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(section)?.unwrap_or_default())
}

/// A value that is well formed, but cannot work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The dotted key, such as `heartbeat.rideThrough`.
    pub key: &'static str,
    /// What is wrong, and what would be right.
    pub advice: String,
}

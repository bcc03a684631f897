//! Moves a node's pods away, as fast as the cloud allows.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What the drain is doing, for `/status`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DrainStatus {}

impl fmt::Display for DrainStatus {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

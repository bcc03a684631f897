//! Leaves `CAP_NET_ADMIN` with the helper, and the agent with no capability.

use anyhow::Context;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use super::Helper;

/// Starts the helper, or says why not. Fails only if the capabilities cannot be dropped.
pub fn hand_over_capability() -> anyhow::Result<Result<Helper, String>> {
    let held = capabilities(None).context("cannot read the capabilities")?;
    let helper = match held.permitted.contains(CapabilitySet::NET_ADMIN) {
        true => Helper::start().map_err(|error| format!("cannot start the helper: {error}")),
        false => Err("the agent was started without CAP_NET_ADMIN".into()),
    };
    keep_only(CapabilitySet::empty()).context("cannot drop the capabilities")?;
    Ok(helper)
}

/// For good: no program that this thread runs gets more, as root or from its file.
pub fn keep_only(kept: CapabilitySet) -> rustix::io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let sets = CapabilitySets {
        effective: kept,
        permitted: kept,
        inheritable: CapabilitySet::empty(),
    };
    set_capabilities(None, sets)
}

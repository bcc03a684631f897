//! Drops capabilities.

use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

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

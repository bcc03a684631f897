//! How many more volume moves may start.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Room {
    pub on_node: u32,
    pub in_cluster: u32,
    pub(super) by_driver: BTreeMap<String, u32>,
    /// For each driver that has had no move yet.
    pub(super) for_new_driver: u32,
}

impl Room {
    /// Within the node's limit.
    pub fn for_driver(&self, driver: &str) -> u32 {
        let room = self.by_driver.get(driver).unwrap_or(&self.for_new_driver);
        self.on_node.min(*room)
    }

    /// Counts a move with volumes of `drivers`, whether or not it fits.
    pub fn take<'a>(&mut self, drivers: impl IntoIterator<Item = &'a str>) {
        for driver in drivers {
            let room = self.by_driver.entry(driver.into());
            let room = room.or_insert(self.for_new_driver);
            *room = room.saturating_sub(1);
        }
        self.on_node = self.on_node.saturating_sub(1);
        self.in_cluster = self.in_cluster.saturating_sub(1);
    }
}

//! Which waves may start moves.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::drain::calls::Context;
use crate::drain::wave::{Tier, Wave};
use crate::time::Uptime;

/// A tier can be waiting for a later one, as when a storage engine's budget holds until the disk of
/// a critical pod has detached. But in a healthy drain, too, a budget holds for a moment.
const BLOCKED_BEFORE_NEXT_TIER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct OpenWaves {
    /// The first wave of each tier that may go, and since when it has only been blocked.
    open: BTreeMap<Tier, (Wave, Option<Uptime>)>,
}

impl OpenWaves {
    /// `groups` has the wave of each group that waits or moves, and whether the group is blocked.
    pub fn update(&mut self, context: &mut Context, groups: impl Iterator<Item = (Wave, bool)>) {
        // `false` sorts first, so this finds each tier's first wave, and if all of that is blocked.
        let mut first = BTreeMap::new();
        for group in groups {
            let earliest = first.entry(group.0.tier).or_insert(group);
            *earliest = group.min(*earliest);
        }
        let before = std::mem::take(&mut self.open);
        for (tier, (wave, is_blocked)) in first {
            let earlier = before.get(&tier).and_then(|(_, since)| *since);
            let since = is_blocked.then(|| earlier.unwrap_or(context.now()));
            self.open.insert(tier, (wave, since));
            if !since.is_some_and(|since| context.wait_until(since + BLOCKED_BEFORE_NEXT_TIER)) {
                break;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// The wave that `wave` has to wait for, if any.
    pub fn ahead_of(&self, wave: Wave) -> Option<Wave> {
        let (_, (open, _)) = self.open.range(..=wave.tier).next_back()?;
        (*open != wave).then_some(*open)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn wave(tier: Tier, order: i32) -> Wave {
        Wave { tier, order }
    }

    const FIRST: Wave = wave(Tier::Ordinary, 0);
    const ORDERED: Wave = wave(Tier::Ordinary, 5);
    const CRITICAL: Wave = wave(Tier::Critical, 0);
    const ATTACHER: Wave = wave(Tier::Attacher, 0);

    /// Each step has its second, and whether all of the first wave is blocked or only a part.
    fn open_after(steps: &[(u64, bool)]) -> Vec<Wave> {
        let (mut waves, mut context) = (
            OpenWaves::default(),
            Context::new("", Default::default(), 1),
        );
        let all = [FIRST, ORDERED, CRITICAL, ATTACHER];
        for &(second, is_only_blocked) in steps {
            context.begin_step(Uptime::ZERO + Duration::from_secs(second));
            let others = all.map(|wave| (wave, wave == FIRST && is_only_blocked));
            waves.update(&mut context, [(FIRST, true)].into_iter().chain(others));
        }
        all.into_iter()
            .filter(|it| waves.ahead_of(*it).is_none())
            .collect()
    }

    #[test]
    fn a_tier_that_is_only_blocked_opens_the_next_but_not_a_users_later_order() {
        assert_eq!(open_after(&[(0, true), (9, true)]), [FIRST]);
        assert_eq!(open_after(&[(0, true), (10, true)]), [FIRST, CRITICAL]);
        assert_eq!(
            open_after(&[(0, true), (5, false), (6, true), (15, true)]),
            [FIRST]
        );
    }
}

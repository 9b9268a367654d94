//! Who reads a value.

use std::collections::BTreeSet;

use super::{GraphId, NodeId};

/// A reader of a value, and the position at which it reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Node(NodeId, u32),
    Output(GraphId, u32),
}

/// An ordered set. Most values have one use, which needs no allocation.
#[derive(Clone, Debug, Default)]
pub(super) struct Uses {
    first: Option<Use>,
    later: BTreeSet<Use>,
}

impl Uses {
    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.later.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Use> + '_ {
        self.first.into_iter().chain(self.later.iter().copied())
    }

    pub fn contains(&self, used: Use) -> bool {
        self.first == Some(used) || self.later.contains(&used)
    }

    pub fn insert(&mut self, used: Use) {
        let first = self.first.unwrap_or(used);
        self.first = Some(first.min(used));
        if first != used {
            self.later.insert(first.max(used));
        }
    }

    pub fn remove(&mut self, used: Use) {
        if self.first == Some(used) { self.first = self.later.pop_first() } else { _ = self.later.remove(&used) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_acts_as_an_ordered_set(edits in prop::collection::vec((any::<bool>(), 0..5_u32), 0..30)) {
            let (mut uses, mut set) = (Uses::default(), BTreeSet::new());
            for (inserts, slot) in edits {
                let used = Use::Output(GraphId::MAIN, slot);
                if inserts { uses.insert(used) } else { uses.remove(used) }
                _ = if inserts { set.insert(used) } else { set.remove(&used) };
                prop_assert!(uses.iter().eq(set.iter().copied()));
                prop_assert_eq!((uses.len(), uses.contains(used)), (set.len(), inserts));
            }
        }
    }
}

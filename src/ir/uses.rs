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

//! Maximum flow by Dinic's method, without recursion.
//!
//! An edge into the sink is usable from any level. Otherwise a long chain would need a round for each of its links.

use std::collections::VecDeque;

pub const SOURCE: usize = 0;
pub const SINK: usize = 1;
/// More than all finite capacities together, and far from overflow.
pub const UNLIMITED: u64 = 1 << 62;

const UNREACHED: usize = usize::MAX;

pub struct Network {
    /// The edges that leave each vertex.
    leaving: Vec<Vec<usize>>,
    /// The head and spare capacity of each edge. Edge `e ^ 1` is the reverse of `e`.
    edges: Vec<(usize, u64)>,
}

impl Default for Network {
    fn default() -> Self {
        Self { leaving: vec![Vec::new(); 2], edges: Vec::new() }
    }
}

impl Network {
    pub fn vertex(&mut self) -> usize {
        self.leaving.push(Vec::new());
        self.leaving.len() - 1
    }

    pub fn edge(&mut self, from: usize, to: usize, capacity: u64) {
        if capacity > 0 {
            for (from, to, capacity) in [(from, to, capacity), (to, from, 0)] {
                self.leaving[from].push(self.edges.len());
                self.edges.push((to, capacity));
            }
        }
    }

    /// For each vertex, whether it is on the source's side of the minimum cut that has the fewest there.
    pub fn cut(mut self) -> Vec<bool> {
        loop {
            let levels = self.levels();
            if levels[SINK] == UNREACHED {
                return levels.into_iter().map(|level| level != UNREACHED).collect();
            }
            self.saturate(&levels);
        }
    }

    fn levels(&self) -> Vec<usize> {
        let mut levels = vec![UNREACHED; self.leaving.len()];
        levels[SOURCE] = 0;
        let mut queue = VecDeque::from([SOURCE]);
        while let Some(vertex) = queue.pop_front() {
            for &edge in &self.leaving[vertex] {
                let (head, spare) = self.edges[edge];
                if spare > 0 && levels[head] == UNREACHED {
                    levels[head] = levels[vertex] + 1;
                    queue.extend((head != SINK).then_some(head));
                }
            }
        }
        levels
    }

    /// Sends a blocking flow. Each vertex passes on all that it can before its own edge is charged.
    fn saturate(&mut self, levels: &[usize]) {
        struct Visit {
            vertex: usize,
            offered: u64,
            sent: u64,
        }
        let mut next = vec![0; self.leaving.len()];
        let mut path = vec![Visit { vertex: SOURCE, offered: u64::MAX, sent: 0 }];
        while let Some(&Visit { vertex, offered, sent }) = path.last() {
            match self.leaving[vertex].get(next[vertex]).map(|&edge| self.edges[edge]) {
                Some((head, spare)) if vertex != SINK && sent < offered => {
                    if spare > 0 && (head == SINK || levels[head] == levels[vertex] + 1) {
                        let offered = spare.min(offered - sent);
                        path.push(Visit { vertex: head, offered, sent: if head == SINK { offered } else { 0 } });
                    } else {
                        next[vertex] += 1;
                    }
                }
                _ => {
                    path.pop();
                    let Some(parent) = path.last_mut() else { break };
                    let edge = self.leaving[parent.vertex][next[parent.vertex]];
                    self.edges[edge].1 -= sent;
                    self.edges[edge ^ 1].1 += sent;
                    parent.sent += sent;
                    next[parent.vertex] += usize::from(sent < offered);
                }
            }
        }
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
        fn no_cut_is_cheaper(edges in prop::collection::vec((0..8_usize, 0..8_usize, 0..20_u64), 0..30)) {
            let mut network = Network::default();
            (2..8).for_each(|_| _ = network.vertex());
            edges.iter().for_each(|&(from, to, capacity)| network.edge(from, to, capacity));
            let cost = |side: &dyn Fn(usize) -> bool| edges.iter().filter(|edge| side(edge.0) && !side(edge.1)).map(|edge| edge.2).sum::<u64>();
            let cheapest = (0..64).map(|free| cost(&|vertex| (free << 2 | 1) >> vertex & 1 == 1)).min();
            let found = network.cut();
            prop_assert_eq!(Some(cost(&|vertex| found[vertex])), cheapest);
        }
    }
}

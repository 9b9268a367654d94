//! The invariants that every pass keeps. Debug builds check them after each pass.

use anyhow::{Result, ensure};

use super::{GraphId, Model, Use, ValueId};

impl Model {
    /// Checks that:
    /// - no graph has a cycle;
    /// - every value that is read has a live producer, in the reader's graph or one around it;
    /// - use lists hold exactly the live readers.
    pub fn verify(&self) -> Result<()> {
        let mut reads = 0;
        let graphs = self.graphs_under(GraphId::MAIN);
        for &graph in &graphs {
            for node in self.try_order(graph)? {
                for (slot, input) in (0..).zip(&self[node].inputs) {
                    if let Some(input) = input {
                        self.verify_read(*input, Use::Node(node, slot))?;
                        reads += 1;
                    }
                }
            }
            for (slot, port) in (0..).zip(self[graph].outputs()) {
                self.verify_read(port.value, Use::Output(graph, slot))?;
                reads += 1;
            }
        }
        let in_main = |used: &Use| self.enclosing(self.graph_of(*used)).last() == Some(GraphId::MAIN);
        let listed: usize = self.value_ids().map(|value| self[value].uses().filter(in_main).count()).sum();
        ensure!(listed == reads, "use lists hold {listed} reads, and the graphs make {reads}");
        Ok(())
    }

    fn verify_read(&self, id: ValueId, used: Use) -> Result<()> {
        let (value, name) = (&self[id], &self[id].name);
        ensure!(value.uses.contains(used), "a read of {name:?} is not in its use list");
        ensure!(value.producer().is_none_or(|node| self.is_live(node)), "{name:?} is read, but its producer is gone");
        let in_scope = |home| self.enclosing(self.graph_of(used)).any(|graph| graph == home);
        ensure!(self.home(id).is_none_or(in_scope), "{name:?} is read outside its graph");
        Ok(())
    }
}

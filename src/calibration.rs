//! What `benches/cost_model.rs` needs to refit the cost model. Not part of the stable API.

use crate::cost::PRICES;
use crate::target::Machine;
use crate::{Model, OrtVersion};

/// Each unit of work, and its price in nanoseconds.
pub fn prices() -> Vec<(String, f64)> {
    PRICES.iter().map(|(unit, price)| (format!("{unit:?}"), *price)).collect()
}

/// How much of each unit one run of `model` takes on `cores`.
pub fn work(Model(model): &Model, cores: usize) -> Vec<f64> {
    let machine = Machine { block: model.block, cores, runtime: OrtVersion::OLDEST };
    machine.graph(model).0.to_vec()
}

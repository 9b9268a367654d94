//! Sometimes only a filter tells how many channels its input has, as after an unknown operator. A blocked filter is
//! padded and no longer does, so the count goes in the metadata, where expansion finds it. Declaring the shape instead
//! would lead the runtime's inference into parts of the graph where it has faults.

use rustc_hash::FxHashMap;

use crate::ir::{Dim, Facts, GraphId, Model, NodeView, Op, ValueId};
use crate::ops;
use crate::tensor::DType;

/// Followed by the name of a value.
const KEY: &str = "nchwc-opt.channels:";

/// The input of `node`, if it may be plain NCHW that a blocked operator reads.
fn entrance(node: NodeView) -> Option<ValueId> {
    let is_stem = node.op == Op::BlockedConv && node.source(0).is_none_or(|source| !source.op.is_blocked());
    node.input(0).filter(|_| is_stem || (node.op == Op::ReorderInput && !node.flag("channels_last")))
}

/// The model must be settled.
pub fn write(model: &mut Model) {
    let entrances = model.deep_order(GraphId::MAIN).into_iter().filter_map(|node| entrance(model.view(node)));
    let note = |value: ValueId| {
        Some((format!("{KEY}{}", model[value].name), model[value].shape()?.get(1)?.known()?.to_string()))
    };
    let notes: std::collections::BTreeMap<String, String> =
        entrances.filter(|&value| model[value].constant().is_none()).filter_map(note).collect();
    model.metadata.extend(notes);
}

/// Removes the notes, and infers the model with their help.
pub fn infer_with(model: &mut Model) {
    let notes = model.metadata.extract_if(.., |entry| entry.0.starts_with(KEY));
    let counts: FxHashMap<String, u16> =
        notes.filter_map(|(key, count)| Some((key[KEY.len()..].to_owned(), count.parse().ok()?))).collect();
    ops::infer_model(model);
    for node in model.deep_order(GraphId::MAIN).into_iter().filter(|_| !counts.is_empty()) {
        if let Some((value, &count)) =
            entrance(model.view(node)).and_then(|value| Some((value, counts.get(&*model[value].name)?)))
        {
            let shape = vec![Dim::symbol(None, 1), Dim::Known(count.into()), Dim::unknown(), Dim::unknown()];
            ops::learn(model, value, Facts::new(Some(DType::F32), Some(shape)));
        }
        ops::refresh(model, node);
    }
}

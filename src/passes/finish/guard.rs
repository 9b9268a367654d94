//! A model that runs at the wrong block size gives garbage without a word. These nodes make it fail to load instead.
//!
//! ReorderInput pads four channels to one block of the CPU at hand, and adding a tensor of the model's block size
//! fails in shape inference, with the Add's name in the message. The Shape lets the runtime fold all three away.

use crate::ir::{GraphId, Model, Node, Op, Origin, Source, Value, ValueId};
use crate::ops;
use crate::options::Target;
use crate::tensor::Tensor;

/// Begins the names of all that the guard and the portable switch add.
pub const PREFIX: &str = "nchwc-opt/";

pub fn add_constant(model: &mut Model, role: &str, tensor: Tensor) -> ValueId {
    let facts = crate::ir::Facts::of(&tensor);
    let value = model.add_value(Value::new(format!("{PREFIX}{role}"), Source::Constant(tensor)));
    (model[value].facts, model[value].generated) = (facts, true);
    value
}

/// Adds a node to the main graph, after all others.
pub fn add_last(model: &mut Model, role: &str, op: Op, inputs: &[ValueId]) -> ValueId {
    let output = model.add_value(Value::new(format!("{PREFIX}{role}"), Source::Input(GraphId::MAIN)));
    model[output].generated = true;
    let origin = Origin { position: u32::MAX, name: model[output].name.clone() };
    let node = model.add_node(Node::new(op, inputs, output, Vec::new(), GraphId::MAIN, origin));
    ops::refresh(model, node);
    output
}

fn zeros(model: &mut Model, role: &str, channels: usize) -> ValueId {
    add_constant(model, role, Tensor::from_f32(vec![1, channels, 1, 1], &vec![0.0; channels]))
}

/// A tensor with as many channels as a block has on the CPU that loads the model.
pub fn add_probe(model: &mut Model) -> ValueId {
    let four = zeros(model, "four", 4);
    add_last(model, "probe", Op::ReorderInput, &[four])
}

/// It goes last, so that the runtime checks it first.
pub fn add(model: &mut Model, target: Target, block: usize) {
    let (probe, expected) = (add_probe(model), zeros(model, "block", block));
    let sum = add_last(model, "guard", Op::Add, &[probe, expected]);
    let other = if target == Target::Avx2 { Target::Avx512 } else { Target::Avx2 };
    if let Some(node) = model[sum].producer() {
        model[node].name = format!("nchwc-opt: this model was built with --target {target}, which does not suit this CPU. Rewrite it with --target {other} or --target portable").into();
    }
    add_last(model, "unused", Op::Shape, &[sum]);
}

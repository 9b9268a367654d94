//! On a small map, larger filters take longer to read than their products save. So where sizes are dynamic, an If
//! keeps the direct convolution for such maps.

use super::choice::Choices;
use super::plan::Layer;
use crate::ir::{GraphId, Model, NodeId, NodeView};
use crate::layout::scheme::Scheme;
use crate::rewrite::{Builder, Context};

/// The direct filter is kept only where it can save this many nanoseconds.
const CLEAR_LOSS: f64 = 40_000.0;

/// The most elements in the input of `node` on which the transform has no clear gain, if it may lose by much.
pub fn threshold(context: &Context, choices: &mut Choices, node: NodeView) -> Option<i64> {
    (context.options.cost_model && node.graph == GraphId::MAIN).then_some(())?;
    let layer =
        Layer::of(&super::candidate(context, node)?, node.shape(0)?).filter(|layer| layer.is_static != [true; 2])?;
    choices.methods(&layer).first()?;
    let shrunk = |larger: &Layer| {
        let size = [0, 1].map(|axis| match larger.shape.size[axis] {
            size if layer.is_static[axis] => size,
            size => (size * 4 / 5).max(1),
        });
        (size != larger.shape.size).then(|| larger.at(size))
    };
    let machine = &context.machine;
    let times: Vec<(Layer, f64, f64)> = std::iter::successors(shrunk(&layer), shrunk)
        .map(|small| (small, choices.time_at(&layer, small.shape.size), machine.time(machine.conv(&small.shape))))
        .collect();
    let (largest, ..) = times.iter().find(|(_, transformed, direct)| *transformed > Scheme::CLEAR_GAIN * direct)?;
    let may_lose = times.iter().any(|(_, transformed, direct)| transformed - direct > CLEAR_LOSS);
    may_lose.then(|| largest.shape.input_len() as i64)
}

/// Puts `node` in both branches of an If, and returns the copy that gets inputs of more than `threshold` elements.
pub fn branch(model: &mut Model, node: NodeId, threshold: i64) -> Option<NodeId> {
    let branches = ["large", "small"].map(|name| model.add_graph(name.to_owned(), Some(GraphId::MAIN)));
    model[branches[0]].is_never_empty = true;
    let node = model.view(node);
    let mut builder = Builder::at(node);
    for branch in branches {
        builder.enter(branch);
        let copy = builder.copy(&[]);
        builder.give(branch, copy);
    }
    builder.enter(GraphId::MAIN);
    let result = builder.if_larger(node.input(0)?, threshold, branches);
    builder.replacing(node, result)?.apply(model);
    model.nodes_of(branches[0]).next()
}

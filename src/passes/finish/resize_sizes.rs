//! The runtime's inference fails on a Resize if it knows the rank of the input but not the length of `sizes`. Where a
//! filter told us a rank, our Reshapes may tell the runtime. So a Reshape then states that length too.

use crate::ir::{Dim, GraphId, Model, Op};
use crate::rewrite::Builder;

pub fn state_lengths(model: &mut Model) {
    for node in model.deep_order(GraphId::MAIN) {
        let stated = || {
            let node = model.view(node).of(Op::Resize).filter(|node| node.constant(3).is_none())?;
            // Old exporters give empty sizes beside their scales.
            node.input(2).is_none_or(|_| node.shape(2) == Some(&[Dim::Known(0)])).then_some(())?;
            let len = node.ints("axes").map(<[_]>::len).or(node.rank(0))?;
            let (mut builder, mut inputs) = (Builder::at(node), node.inputs.clone());
            let sizes = inputs.get_mut(3)?.as_mut()?;
            *sizes = builder.reshape_by(*sizes, &[len as i64]);
            let resized = builder.node(Op::Resize, &inputs, node.attributes.clone(), 1, true)[0];
            builder.replacing(node, resized)
        };
        if let Some(patch) = stated() {
            patch.apply(model);
        }
    }
}

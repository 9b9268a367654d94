//! LSTM and GRU.

use crate::ir::{Facts, NodeView};
use crate::tensor::Interval;

/// What is known of the output at every step, of the last state and of the last cell.
pub(super) fn outputs(node: NodeView) -> Option<Vec<Facts>> {
    let shapes = || {
        let ([steps, batch, _], [directions, _, hidden]) = (node.shape(0)?, node.shape(2)?) else { return None };
        let last = vec![directions.clone(), batch.clone(), hidden.clone()];
        (!node.flag("layout")).then(|| [[std::slice::from_ref(steps), &last].concat(), last.clone(), last])
    };
    // The usual activations are bounded.
    let is_finite = node.attribute("activations").is_none()
        && node.present_inputs().all(|input| node.scope.value(input).is_finite());
    let (dtype, range) = (node.dtype(1)?, is_finite.then_some(Interval::FINITE));
    let shapes = shapes().map_or([None, None, None], |shapes| shapes.map(Some));
    Some(shapes.map(|shape| Facts { range, ..Facts::new(Some(dtype), shape) }).into())
}

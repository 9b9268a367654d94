//! Rows as the pixels of a map, and back. They make its height, which the runtime shares among its threads.
//!
//! A convolution takes an empty batch but no empty map. So no rows at all are a batch of no maps, one pixel high.

use crate::ir::{Attribute, Dim, Op, ValueId};
use crate::rewrite::Builder;
use crate::tensor::DType;

/// From this opset on, a Reshape can give an axis no elements.
const ALLOWS_ZERO: i64 = 14;
/// From this one on, the runtime infers a Slice with computed bounds rightly.
const SLICES_FREELY: i64 = 11;

/// The map for all tensors with the same sizes before their last axis. Its values are int64 vectors.
pub struct Frame {
    /// The batch and the height.
    dims: [Dim; 2],
    leading: ValueId,
    rows: ValueId,
    height: ValueId,
}

/// Whether only the batch may be dynamic, so that a constant can describe the shape.
fn is_fixed(leading: &[Dim]) -> bool {
    leading.iter().skip(1).all(|size| size.known().is_some())
}

impl Frame {
    pub fn can_hold(leading: &[Dim], opset: i64) -> bool {
        let can_reshape = is_fixed(leading) || opset >= ALLOWS_ZERO || (opset >= SLICES_FREELY && leading.len() <= 3);
        can_reshape && !leading.is_empty() && !leading.contains(&Dim::Known(0))
    }

    /// Dynamic sizes are read from `source`.
    pub fn new(builder: &mut Builder, source: ValueId) -> Option<Self> {
        let shape = builder.shape(source)?;
        let (depth, leading) = shape.split_last()?;
        let (count, axes) = (Dim::product(leading), (0..leading.len() as i64).collect::<Vec<_>>());
        let sizes = builder.op(Op::Shape, &[source]);
        let leading = builder.gather(sizes, 0, &axes);
        if let Some(number) = count.known() {
            let rows = builder.ints(&[number]);
            return Some(Self { dims: [Dim::ONE, count], leading, rows, height: rows });
        }
        let [size, depth, zero] =
            [builder.op(Op::Size, &[source]), builder.ints(&[depth.known()?]), builder.ints(&[0])];
        let rows = builder.op(Op::Div, &[size, depth]);
        let is_empty = builder.op(Op::Equal, &[rows, zero]);
        let extra = builder.cast(is_empty, DType::I64);
        let height = builder.op(Op::Add, &[rows, extra]);
        Some(Self { dims: [Dim::symbol(None, 1), count.similar()], leading, rows, height })
    }

    pub fn blocked(&self, builder: &mut Builder, plain: ValueId) -> Option<ValueId> {
        let depth = builder.shape(plain)?.pop()?;
        let target = match self.dims[1].known() {
            Some(height) => builder.ints(&[1, height, 1, depth.known()?]),
            None => {
                let pieces = [builder.ints(&[-1]), self.height, builder.ints(&[1, depth.known()?])];
                builder.concat(&pieces, 0)
            }
        };
        let map = builder.op(Op::Reshape, &[plain, target]);
        builder.assume_shape(map, [&self.dims[..], &[Dim::ONE, depth]].concat());
        Some(builder.op_with(Op::ReorderInput, &[map], vec![Attribute::new("channels_last", 1_i64)]))
    }

    pub fn plain(&self, builder: &mut Builder, blocked: ValueId, shape: &[Dim]) -> Option<ValueId> {
        let (depth, leading) = shape.split_last()?;
        let map = builder.reorder_output(blocked, depth.size()?, true);
        if is_fixed(leading) {
            return builder.reshape(map, shape, &[]);
        }
        let pieces = [self.leading, builder.ints(&[depth.known()?])];
        let target = builder.concat(&pieces, 0);
        let rows = if builder.opset() >= ALLOWS_ZERO {
            builder.op_with(Op::Reshape, &[map, target], vec![Attribute::new("allowzero", 1_i64)])
        } else {
            // A size of zero in the target stands for the input's, so an empty map must be empty on every axis.
            let (starts, ends) = (builder.ints(&[0; 3]), builder.concat(&[self.rows; 3], 0));
            let whole = builder.op(Op::Slice, &[map, starts, ends]);
            builder.op(Op::Reshape, &[whole, target])
        };
        builder.assume_shape(rows, shape.to_vec());
        Some(rows)
    }
}

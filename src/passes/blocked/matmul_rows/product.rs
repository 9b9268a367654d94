//! Products that can become pointwise convolutions.

use super::frame::Frame;
use crate::ir::{NodeView, Op, Use};
use crate::layout::lanes_of;
use crate::ops::{Affine, Gemm};
use crate::rewrite::is_quantized;
use crate::tensor::{DType, FilterKind, Tensor};

/// Looking at every reader of a shared matrix, from each of them, would take quadratic time.
const READERS_SEEN: usize = 16;

/// A MatMul or Gemm whose constant matrix fills whole blocks.
pub struct Product<'m> {
    pub matrix: &'m Tensor,
    /// Whether the matrix has a row for each output.
    pub is_transposed: bool,
    inputs: usize,
    outputs: usize,
    pub bias: Vec<f64>,
    /// The node itself, or the Add of its bias.
    pub last: NodeView<'m>,
}

impl<'m> Product<'m> {
    pub fn parse(node: NodeView<'m>, block: usize) -> Option<Self> {
        let is_transposed = match node.op {
            Op::MatMul => false,
            _ => Gemm::parse(node).filter(Gemm::is_linear_layer)?.transposes[1],
        };
        let matrix = node.constant(1).filter(|matrix| matrix.dtype() == DType::F32 && matrix.len() > 0)?;
        let &[rows, columns] = matrix.dims() else { return None };
        let (inputs, outputs) = if is_transposed { (columns, rows) } else { (rows, columns) };
        let (depth, leading) = node.shape(0)?.split_last()?;
        // Another kind of reader would need the matrix stored twice.
        let is_private = node
            .value(1)?
            .uses()
            .take(READERS_SEEN)
            .all(|used| matches!(used, Use::Node(reader, 1) if node.model()[reader].op == node.op));
        let fits = depth.size() == Some(inputs) && inputs % block == 0 && outputs % block == 0;
        (fits && is_private && Frame::can_hold(leading, node.opset())).then_some(())?;

        let shift = |add: NodeView| {
            Affine::parse_along(add.of(Op::Add)?, leading.len()).filter(|affine| affine.shifts().len() == outputs)
        };
        let added = || {
            node.sole_reader()
                .filter(|&add| !is_quantized(add))
                .and_then(|add| Some((shift(add)?.shifts().to_vec(), add)))
        };
        let (bias, last) = match node.input(2) {
            Some(_) => (node.constant(2).filter(|bias| bias.dims() == [outputs])?.to_f64()?, node),
            None => added().unwrap_or((Vec::new(), node)),
        };
        Some(Self { matrix, is_transposed, inputs, outputs, bias, last })
    }

    pub fn filter(&self, block: usize) -> Tensor {
        let dims = vec![self.outputs, self.inputs, 1, 1];
        if self.is_transposed {
            let [outputs, inputs] = [self.outputs, self.inputs].map(|len| lanes_of(0..len, block));
            return self.matrix.reshaped(dims).blocked_filter(outputs, inputs, FilterKind::OihwBiBo, block);
        }
        // Each block of a row is one of the filter already.
        self.matrix.reshaped(vec![1, self.inputs, self.outputs / block, block]).transposed(&[0, 2, 1, 3]).reshaped(dims)
    }
}

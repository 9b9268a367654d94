//! MatMul and Gemm.

use super::broadcast;
use crate::ir::{Dim, NodeView, Op};

/// `alpha * A * B + beta * C`, with either matrix transposed.
#[derive(Clone, Copy, Debug)]
pub struct Gemm {
    pub alpha: f32,
    pub beta: f32,
    pub transposes: [bool; 2],
}

impl Gemm {
    pub fn parse(node: NodeView) -> Option<Self> {
        (node.op == Op::Gemm).then(|| Self {
            alpha: node.float("alpha").unwrap_or(1.0),
            beta: node.float("beta").unwrap_or(1.0),
            transposes: [node.flag("transA"), node.flag("transB")],
        })
    }

    /// Whether it only multiplies the rows of `A` by `B`, either way round, and adds `C`.
    pub fn is_linear_layer(&self) -> bool {
        self.alpha == 1.0 && self.beta == 1.0 && !self.transposes[0]
    }
}

pub(super) fn shape(node: NodeView) -> Option<Vec<Dim>> {
    let (a, b) = (node.shape(0)?, node.shape(1)?);
    if let Some(Gemm { transposes: [flip_a, flip_b], .. }) = Gemm::parse(node) {
        return Some(vec![a.get(usize::from(flip_a))?.clone(), b.get(usize::from(!flip_b))?.clone()]);
    }
    let batch = |shape: &[Dim]| shape.len().saturating_sub(2);
    let mut shape = broadcast(&a[..batch(a)], &b[..batch(b)])?;
    // A vector has no rows or columns to keep.
    shape.extend(a.iter().rev().nth(1).cloned());
    shape.extend(b.last().filter(|_| b.len() > 1).cloned());
    Some(shape)
}

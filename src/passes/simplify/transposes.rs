//! Two Transposes in a row are one.

use crate::ir::NodeView;
use crate::ops::{is_identity, permutation, permute};
use crate::rewrite::{Builder, Context, Patch, is_quantized};

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    let (second, source) = (permutation(node)?, node.source(0).filter(|&source| !is_quantized(source))?);
    let first = permutation(source).filter(|first| first.len() == second.len())?;
    let both = permute(&first, &second);
    if !is_identity(&both) && node.private_source(0).is_none() {
        return None;
    }
    let mut builder = Builder::at(node);
    let transposed = builder.transpose(source.input(0)?, &both);
    builder.replacing(node, transposed)
}

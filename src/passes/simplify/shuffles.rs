//! Reshape, Transpose, Reshape, as exporters spell a channel shuffle or a pixel shuffle, becomes the Gather or
//! DepthToSpace that layout can see through.

use crate::ir::{Attribute, Dim, NodeView, Op};
use crate::ops;
use crate::rewrite::{Builder, Context, Patch};

/// More channels than this are not worth a table of indices.
const MOST_CHANNELS: usize = 1 << 14;

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    let transpose = node.of(Op::Reshape)?.private_source(0)?;
    let (perm, split) = (ops::permutation(transpose)?, transpose.private_source(0)?.of(Op::Reshape)?);
    let (before, parts, after) =
        (split.shape(0).filter(|shape| shape.len() == 4)?, split.result_shape()?, node.result_shape()?);
    let mut builder = Builder::at(node);
    let result = match perm[..] {
        [0, 2, 1, 3, 4] | [0, 1, 2, 4, 3] if before == after => {
            let axis = if perm[1] == 2 { 1 } else { 3 };
            let (groups, members) = (parts[axis].size()?, parts[axis + 1].size()?);
            let is_shuffle = parts[..axis] == before[..axis] && parts[axis + 2..] == before[axis + 1..];
            let channels = before[axis]
                .size()
                .filter(|&channels| is_shuffle && channels == groups * members && channels <= MOST_CHANNELS)?;
            let indices: Vec<i64> = (0..channels).map(|at| (at % groups * members + at / groups) as i64).collect();
            builder.gather(split.input(0)?, axis, &indices)
        }
        [0, 1, 4, 2, 5, 3] | [0, 3, 4, 1, 5, 2] if node.opset() >= 11 && node.dtype(0)?.is_float() => {
            let [batch, channels, height, size, width, other] = transpose.result_shape()? else { return None };
            let whole = [batch.clone(), Dim::product([channels, size, size]), height.clone(), width.clone()];
            let is_move = size == other
                && before == whole
                && after == [batch.clone(), channels.clone(), height * size, width * size];
            let attributes = vec![
                Attribute::new("blocksize", size.known().filter(|_| is_move)?),
                Attribute::new("mode", if perm[1] == 1 { "CRD" } else { "DCR" }),
            ];
            builder.op_with(Op::DepthToSpace, &[split.input(0)?], attributes)
        }
        _ => return None,
    };
    builder.replacing(node, result)
}

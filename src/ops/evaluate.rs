//! Computing nodes whose inputs are constants.

use super::{
    Pad, Slice, axis, concat_axis, elementwise, gather_axis, is_elementwise, is_reshape, operand_count, permutation,
    reduce, split,
};
use crate::ir::{Attr, NodeView, Op};
use crate::tensor::{DType, HOLE, Tensor};

/// The value of a Constant node.
pub(super) fn constant(node: NodeView) -> Option<Tensor> {
    let [attribute] = &node.attributes[..] else { return None };
    match &attribute.value {
        Attr::Tensor(tensor) => Some(tensor.clone()),
        Attr::Float(value) => Some(Tensor::from_f32(Vec::new(), &[*value])),
        Attr::Floats(values) => Some(Tensor::from_f32(vec![values.len()], values)),
        Attr::Int(value) => Some(Tensor::from_i64(&[*value]).reshaped(Vec::new())),
        Attr::Ints(values) => Some(Tensor::from_i64(values)),
        _ => None,
    }
}

/// The one element that a ConstantOfShape repeats.
pub(super) fn filler(node: NodeView) -> Option<Tensor> {
    match node.attribute("value") {
        Some(Attr::Tensor(value)) => (value.len() == 1).then(|| value.reshaped(Vec::new())),
        Some(_) => None,
        None => Some(Tensor::from_f32(Vec::new(), &[0.0])),
    }
}

/// Output `index` of `node`, in the type and shape that inference gave it. The caller bounds that size.
pub fn evaluate(node: NodeView, index: usize) -> Option<Tensor> {
    if node.op == Op::Constant {
        return constant(node);
    }
    let facts = &node.scope.value(node.output(index)?).facts;
    let (dtype, dims) = (facts.dtype.filter(|dtype| dtype.size().is_some())?, facts.sizes()?);
    let len: usize = dims.iter().product();
    let first = node.constant(0).filter(|first| first.dtype().size().is_some())?;
    let result = match node.op {
        _ if is_reshape(&node.op) => first.clone(),
        _ if len == 0 || (first.len() == 0 && !matches!(node.op, Op::Concat | Op::ConstantOfShape)) => return None,
        _ if is_elementwise(&node.op) => {
            let operands: Vec<Tensor> =
                (0..operand_count(node)).map(|index| expand(node.constant(index)?, &dims)).collect::<Option<_>>()?;
            elementwise::evaluate(node, &operands, dtype, dims.clone())?
        }
        Op::ReduceL2 | Op::ReduceMax | Op::ReduceMin => reduce::evaluate(node, first, len)?,
        Op::ConstantOfShape => expand(&filler(node)?, &dims)?,
        Op::Expand => expand(first, &dims)?,
        Op::Concat => concat(node, dtype, &dims)?,
        Op::Range if dtype.is_integer() => {
            let (start, step) = (*node.numbers(0)?.first()?, *node.numbers(2)?.first()?);
            Tensor::from_integers(
                dtype,
                dims.clone(),
                (0..len as i64).map(|at| start.wrapping_add(at.wrapping_mul(step))),
            )
        }
        _ => rearranged(node, first, index, &dims)?,
    };
    (result.len() == len && result.dtype() == dtype).then(|| result.reshaped(dims))
}

/// Output `index`, of shape `dims`, of a node that only moves the elements of `input`.
pub(super) fn rearranged(node: NodeView, input: &Tensor, index: usize, dims: &[usize]) -> Option<Tensor> {
    Some(match node.op {
        Op::Transpose => input.transposed(&permutation(node)?),
        _ => input.moved(selection(node, input, index, dims)?),
    })
}

fn expand(tensor: &Tensor, dims: &[usize]) -> Option<Tensor> {
    if tensor.len() == dims.iter().product::<usize>() {
        return Some(tensor.reshaped(dims.to_vec()));
    }
    tensor.dtype().size().filter(|_| tensor.len() > 0)?;
    let own = std::iter::repeat_n(vec![0], dims.len().checked_sub(tensor.dims().len())?).chain(tensor.offsets());
    Some(tensor.moved(own.zip(dims).map(|(offsets, &size)| repeat(&offsets, size)).collect()))
}

fn repeat(offsets: &[isize], size: usize) -> Vec<isize> {
    offsets.iter().copied().cycle().take(size).collect()
}

/// The offsets at which a Slice, Split, Gather, Tile or zero Pad reads `input`.
fn selection(node: NodeView, input: &Tensor, index: usize, dims: &[usize]) -> Option<Vec<Vec<isize>>> {
    if !matches!(node.op, Op::Slice | Op::Split | Op::Gather | Op::Tile | Op::Pad) {
        return None;
    }
    let mut offsets = input.offsets();
    match node.op {
        Op::Slice => {
            for slice in Slice::parse(node)? {
                let all = &offsets[slice.axis];
                offsets[slice.axis] = slice.indices(all.len())?.map(|at| all[at]).collect();
            }
        }
        Op::Split => {
            let (axis, sizes) = split(node)?;
            let start: usize = sizes[..index].iter().map(|size| size.size()).sum::<Option<_>>()?;
            offsets[axis] = offsets[axis].get(start..start + dims[axis])?.to_vec();
        }
        Op::Gather => {
            let all = &mut offsets[gather_axis(node)?];
            *all = node
                .constant(1)?
                .to_i64()?
                .into_iter()
                .map(|at| axis(at, all.len()).map(|at| all[at]))
                .collect::<Option<_>>()?;
        }
        Op::Tile => offsets.iter_mut().zip(dims).for_each(|(offsets, &size)| *offsets = repeat(offsets, size)),
        _ => {
            for (offsets, (before, after)) in offsets.iter_mut().zip(Pad::parse(node).filter(Pad::adds_zeros)?.pads) {
                *offsets = [&vec![HOLE; before as usize][..], offsets, &vec![HOLE; after as usize]].concat();
            }
        }
    }
    Some(offsets)
}

fn concat(node: NodeView, dtype: DType, dims: &[usize]) -> Option<Tensor> {
    let rows: usize = dims[..concat_axis(node)?].iter().product();
    let part = |index| node.constant(index).filter(|part| part.dtype() == dtype).map(Tensor::bytes);
    let parts: Vec<_> = (0..node.inputs.len()).map(part).collect::<Option<_>>()?;
    let pieces: Vec<&[u8]> = (0..rows)
        .flat_map(|row| parts.iter().map(move |part| &part[row * (part.len() / rows)..][..part.len() / rows]))
        .collect();
    Some(Tensor::from_bytes(dtype, dims.to_vec(), pieces.concat().into()))
}

//! The runtime has vector kernels for a Transpose that moves a single axis, and copies whole runs where the last axis
//! stays. Any other moves one float at a time, so one of each kind in its place is several times as fast.

use crate::ir::{Dim, NodeView, Op};
use crate::ops;
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::DType;

/// On smaller tensors the extra nodes cost more than they save.
const SMALLEST: f64 = 4096.0;
/// The same holds for shorter runs.
const SHORTEST_RUN: i64 = 8;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let perm = ops::permutation(node.of(Op::Transpose)?).filter(|perm| !moves_one_axis(perm))?;
    let is_large = node.facts(0)?.guessed_len() >= SMALLEST || !context.options.cost_model;
    let shape = node.shape(0).filter(|_| is_large && node.dtype(0) == Some(DType::F32))?;
    // Constant targets can hold one dynamic size, and keep a batch where it stands.
    let fixed = usize::from(perm[0] == 0);
    (shape[1..].iter().all(|size| size.size().is_some()) && !shape.contains(&Dim::Known(0))).then_some(())?;

    // Axes of one element drop out, and those that move together are one. These are in the order of the result.
    let moving: Vec<usize> = perm[fixed..].iter().copied().filter(|&axis| !shape[axis].is_one()).collect();
    let follows = |&a: &usize, &b: &usize| a < b && shape[a + 1..b].iter().all(Dim::is_one);
    let groups: Vec<&[usize]> = moving.chunk_by(follows).collect();
    let (last, others) = groups.split_last()?;
    let len = |group: &[usize]| Dim::product(group.iter().map(|&axis| &shape[axis]));
    let [before, after] = [&shape[fixed..last[0]], &shape[last.last()? + 1..]].map(Dim::product);
    let mut sorted = others.to_vec();
    sorted.sort();
    // The groups that keep their places before the last are copied along with it.
    let kept = sorted.iter().rev().zip(others.iter().rev()).take_while(|(a, b)| a == b).map(|pair| len(pair.0));
    let run = kept.fold(len(last), |run, size| &run * &size);
    let pays = context.machine.transposes_quickly((&len(last) * &after).guess()) || !context.options.cost_model;
    (pays && !after.is_one() && (sorted == others || run.guess() >= SHORTEST_RUN)).then_some(())?;

    let mut builder = Builder::at(node);
    let with_batch = |sizes: Vec<Dim>| [shape[..fixed].to_vec(), sizes].concat();
    let order = |axes: Vec<usize>| (0..fixed).chain(axes.into_iter().map(|axis| axis + fixed)).collect::<Vec<_>>();
    let matrices = builder.reshape(node.input(0)?, &with_batch(vec![before, len(last), after]), &[])?;
    let mut moved = builder.transpose(matrices, &order(vec![0, 2, 1]));
    if sorted != others {
        let rows =
            builder.reshape(moved, &with_batch(sorted.iter().chain([last]).map(|group| len(group)).collect()), &[])?;
        let places = others.iter().map(|group| sorted.partition_point(|other| other < group));
        moved = builder.transpose(rows, &order(places.chain([others.len()]).collect()));
    }
    let result = builder.reshape(moved, node.result_shape()?, &[])?;
    builder.replacing(node, result)
}

fn moves_one_axis(perm: &[usize]) -> bool {
    let is_sorted_without = |moved: usize| perm.iter().filter(|&&axis| axis != moved).is_sorted();
    perm.is_empty() || (0..perm.len()).any(is_sorted_without)
}

//! Reshaping and cropping to sizes that may be known only at run time.

use super::Builder;
use crate::ir::{Dim, Graph, Op, ValueId};
use crate::ops::Slice;

/// `target` as a constant that a Reshape of `input` reads rightly at every size that `graph` runs on, if there is one.
pub fn constant_target(graph: &Graph, input: &[Dim], target: &[Dim]) -> Option<Vec<i64>> {
    let entry = |(axis, size): (usize, &Dim)| match size.known() {
        _ if input.get(axis) == Some(size) && size.known().is_none_or(|size| size == 0) => Some(0),
        Some(0) => None,
        known => Some(known.unwrap_or(-1)),
    };
    let entries: Vec<i64> = target.iter().enumerate().map(entry).collect::<Option<_>>()?;
    // The runtime cannot work out a -1 beside a size of zero, and a batch may be empty.
    match entries.iter().filter(|&&entry| entry == -1).count() {
        0 => Some(entries),
        1 if graph.is_never_empty || !entries.contains(&0) => Some(entries),
        _ => None,
    }
}

impl Builder<'_> {
    /// `size` as an int64 vector of one element, computed from the shapes of `sources`.
    fn size(&mut self, size: &Dim, sources: &[ValueId]) -> Option<ValueId> {
        if let Some(number) = size.known() {
            return Some(self.ints(&[number]));
        }
        let mut candidates = Vec::new();
        for &source in sources {
            let dynamic = self.shape(source)?.into_iter().enumerate().filter(|(_, dim)| dim.known().is_none());
            candidates.extend(dynamic.filter_map(|(axis, dim)| {
                let product = size.div_exact(&dim).map(|rest| (Op::Mul, rest));
                product
                    .or_else(|| Some((Op::Add, size - &dim)).filter(|sum| sum.1.known().is_some()))
                    .map(|(op, rest)| (source, axis, op, rest))
            }));
        }
        let (source, axis, op, rest) = candidates
            .into_iter()
            .min_by_key(|(.., op, rest)| (rest.known().is_none(), *op != Op::Mul || !rest.is_one()))?;
        let shape = self.op(Op::Shape, &[source]);
        let factor = self.gather(shape, 0, &[axis as i64]);
        if op == Op::Mul && rest.is_one() {
            return Some(factor);
        }
        let rest = self.size(&rest, sources)?;
        Some(self.op(op, &[factor, rest]))
    }

    /// `sizes` as an int64 vector. Each must be a product of sizes of `sources` and a number, or such a sum.
    pub fn sizes(&mut self, sizes: &[Dim], sources: &[ValueId]) -> Option<ValueId> {
        let mut pieces = Vec::new();
        for run in sizes.chunk_by(|a, b| a.known().and(b.known()).is_some()) {
            pieces.push(match run.iter().map(Dim::known).collect::<Option<Vec<_>>>() {
                Some(numbers) => self.ints(&numbers),
                None => self.size(&run[0], sources)?,
            });
        }
        Some(self.concat(&pieces, 0))
    }

    /// `input` as `target`. Sizes that no constant can express are read from `input` and `sources`.
    pub fn reshape(&mut self, input: ValueId, target: &[Dim], sources: &[ValueId]) -> Option<ValueId> {
        let shape = self.shape(input)?;
        if shape == target {
            return Some(input);
        }
        let reshaped = match constant_target(self.graph(), &shape, target) {
            Some(entries) => self.reshape_by(input, &entries),
            None => {
                let target = self.sizes(target, &[sources, &[input]].concat())?;
                self.op(Op::Reshape, &[input, target])
            }
        };
        self.assume_shape(reshaped, target.to_vec());
        Some(reshaped)
    }

    /// The part of `input` that begins at `starts` and has the shape `target`. A size that differs from the input's by
    /// more than a number is read from `sources`, which needs opset 10.
    pub fn crop(&mut self, input: ValueId, starts: &[i64], target: &[Dim], sources: &[ValueId]) -> Option<ValueId> {
        let shape = self.shape(input)?;
        let axes: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] != target[axis]).collect();
        let end = |&axis: &usize| {
            let end = &target[axis] + starts[axis];
            let from_the_back = (&end - &shape[axis]).known().map(|back| if back == 0 { i64::MAX } else { back });
            end.known().or(from_the_back).map_or(end, Dim::Known)
        };
        let ends: Vec<Dim> = axes.iter().map(end).collect();
        let cropped = match ends.iter().map(Dim::known).collect::<Option<Vec<_>>>() {
            _ if axes.is_empty() => return Some(input),
            Some(ends) => self.slice(
                input,
                &axes.iter().zip(ends).map(|(&axis, end)| Slice::new(axis, starts[axis], end)).collect::<Vec<_>>(),
            )?,
            None if self.opset() < 10 => return None,
            None => {
                let (starts, ends) = (
                    self.ints(&axes.iter().map(|&axis| starts[axis]).collect::<Vec<_>>()),
                    self.sizes(&ends, sources)?,
                );
                let axes = self.ints(&axes.iter().map(|&axis| axis as i64).collect::<Vec<_>>());
                self.op(Op::Slice, &[input, starts, ends, axes])
            }
        };
        self.assume_shape(cropped, target.to_vec());
        Some(cropped)
    }
}

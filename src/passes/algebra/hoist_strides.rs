//! Pixels that a stride or crop discards need not be computed: the selection moves above the pointwise work before it.

use crate::ir::{NodeView, Op, Use, ValueId};
use crate::ops::{self, Conv, Extent, Slice, Window};
use crate::rewrite::{Builder, Context, Patch, is_quantized};

/// How many operators a selection may pass at once.
const FARTHEST: usize = 6;
const MOST_READERS: usize = 4;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let (slices, value) = (selection(node)?, node.value(0).filter(|value| value.use_count() <= MOST_READERS)?);
    let alike = |used: Use| {
        let Use::Node(reader, 0) = used else { return None };
        let reader = node.model().view(reader);
        (reader.graph == node.graph && selection(reader)? == slices && !is_quantized(reader)).then_some(reader)
    };
    let readers: Vec<NodeView> = value.uses().map(alike).collect::<Option<_>>()?;
    let mut hoist = Hoist { builder: Builder::at(node), slices, passed: readers.clone() };
    let selected = hoist.through(node.source(0)?, FARTHEST)?;
    let Hoist { mut builder, passed, .. } = hoist;
    for reader in readers {
        builder.move_to(reader);
        let unstrided = Conv::parse(reader).map(|conv| Conv {
            input: selected,
            window: Window::new(vec![Extent::POINT; conv.window.extents.len()]),
            ..conv
        });
        let result = unstrided.map_or(selected, |conv| builder.conv(&conv));
        builder.replace(reader.output(0)?, result);
    }
    let saves_conv = passed.iter().any(|other| other.op == Op::Conv && other.input(0) != node.input(0));
    (saves_conv && context.pays(context.cost(passed), context.cost(builder.nodes()))).then(|| builder.finish())
}

/// The pixels that a spatial Slice or a strided pointwise Conv reads.
fn selection(node: NodeView) -> Option<Vec<Slice>> {
    if node.op == Op::Slice {
        return Slice::parse(node)
            .filter(|slices| slices.iter().all(|slice| slice.axis >= 2 && slice.bounds().is_some()));
    }
    let window = Conv::parse(node.of(Op::Conv)?)
        .map(|conv| conv.window)
        .filter(|window| window.is_pointwise() && window.is_strided())?;
    let every =
        |(axis, extent): (usize, &Extent)| Slice { step: extent.stride as i64, ..Slice::new(axis, 0, i64::MAX) };
    Some((2..).zip(&window.extents).map(every).collect())
}

struct Hoist<'m> {
    builder: Builder<'m>,
    slices: Vec<Slice>,
    /// The nodes that the patch makes unnecessary.
    passed: Vec<NodeView<'m>>,
}

impl<'m> Hoist<'m> {
    /// The selection of `node`'s result, computed from the selection of its inputs.
    fn through(&mut self, node: NodeView<'m>, steps: usize) -> Option<ValueId> {
        if !self.can_pass(node) || steps == 0 {
            return None;
        }
        let result = match Conv::parse(node) {
            Some(mut conv) => {
                if self.is_stride() {
                    self.slices
                        .iter()
                        .for_each(|slice| conv.window.extents[slice.axis - 2].stride *= slice.step as usize);
                } else {
                    conv.input = self.input(node, 0, steps)?;
                }
                self.builder.move_to(node);
                self.builder.conv(&conv)
            }
            None => {
                let inputs: Vec<ValueId> =
                    (0..ops::operand_count(node)).map(|index| self.input(node, index, steps)).collect::<Option<_>>()?;
                self.builder.move_to(node);
                self.builder.copy(&inputs)
            }
        };
        self.passed.push(node);
        Some(result)
    }

    fn input(&mut self, node: NodeView<'m>, index: usize, steps: usize) -> Option<ValueId> {
        match node.private_source(index).filter(|&source| steps > 1 && self.can_pass(source)) {
            _ if is_spread(node, index) && node.op != Op::Conv => node.input(index),
            Some(source) => self.through(source, steps - 1),
            None => self.builder.slice(node.input(index)?, &self.slices),
        }
    }

    fn is_stride(&self) -> bool {
        self.slices.iter().all(|slice| slice.is_stride(64))
    }

    fn can_pass(&self, node: NodeView) -> bool {
        let is_whole = |index| {
            node.shape(index).is_some_and(|shape| {
                shape.get(2..) == node.result_shape().and_then(|result| result.get(2..))
                    && node.rank(index) == node.result_shape().map(<[_]>::len)
            })
        };
        let passes = match node.of(Op::Conv).and_then(Conv::parse) {
            Some(conv) if self.is_stride() => {
                conv.window.is_explicit() && conv.window.extents.iter().all(|extent| extent.stride <= 64)
            }
            Some(conv) => conv.window.is_point(),
            None => {
                let operands = || 0..ops::operand_count(node);
                ops::is_elementwise(&node.op)
                    && operands().all(|index| is_spread(node, index) || is_whole(index))
                    && !operands().all(|index| is_spread(node, index))
            }
        };
        passes && node.result_shape().is_some() && !is_quantized(node)
    }
}

/// Whether an operand is the same at every pixel.
fn is_spread(node: NodeView, index: usize) -> bool {
    let spatial = node.result_shape().map_or(0, |result| result.len().saturating_sub(2));
    node.shape(index).is_some_and(|shape| shape.iter().rev().take(spatial).all(|size| size.is_one()))
}

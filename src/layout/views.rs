//! Standard and blocked operators on the real storage of a blocked tensor, `[N, C/B, H, W, B]`.

use crate::ir::{Attribute, Dim, Op, ValueId};
use crate::ops::{Conv, Extent, Window};
use crate::rewrite::Builder;
use crate::tensor::Tensor;

impl Builder<'_> {
    pub fn block(&self) -> usize {
        self.model().block.expect("only a blocked target builds blocked operators")
    }

    /// The declared shape of a blocked tensor, with its channels as a number.
    pub fn blocked_shape(&self, value: ValueId) -> Option<(Dim, usize, Dim, Dim)> {
        let [batch, channels, height, width] = self.value(value).shape()? else { return None };
        Some((batch.clone(), channels.size()?, height.clone(), width.clone()))
    }

    /// A blocked tensor in the shape that it is stored in.
    pub fn storage(&mut self, value: ValueId) -> Option<ValueId> {
        self.reshape(value, &self.model().stored_shape(self.value(value).shape()?)?, &[])
    }

    /// Undoes [`storage`](Self::storage).
    pub fn declared(&mut self, storage: ValueId) -> Option<ValueId> {
        let [batch, blocks, height, width, lanes] = &self.shape(storage)?[..] else { return None };
        self.reshape(storage, &[batch.clone(), blocks * lanes, height.clone(), width.clone()], &[])
    }

    /// `size` rows and columns of a blocked tensor, from column `first` on. Dynamic sizes are read from `sources`.
    pub fn crop_blocked(&mut self, value: ValueId, first: usize, size: &[Dim], sources: &[ValueId]) -> Option<ValueId> {
        if self.shape(value)?[2..] == *size {
            return Some(value);
        }
        let storage = self.storage(value)?;
        let mut target = self.shape(storage)?;
        target[2..4].clone_from_slice(size);
        let cropped = self.crop(storage, &[0, 0, 0, first as i64, 0], &target, sources)?;
        self.declared(cropped)
    }

    /// A blocked tensor broadcast to `size` rows and columns. Dynamic sizes are read from `sources`.
    pub fn expand_blocked(&mut self, value: ValueId, size: &[Dim], sources: &[ValueId]) -> Option<ValueId> {
        if self.shape(value)?[2..] == *size {
            return Some(value);
        }
        let target = self.sizes(&[size, &[Dim::ONE]].concat(), sources).filter(|_| self.opset() >= 8)?;
        let storage = self.storage(value)?;
        let (mut shape, expanded) = (self.shape(storage)?, self.op(Op::Expand, &[storage, target]));
        shape[2..4].clone_from_slice(size);
        self.assume_shape(expanded, shape);
        self.declared(expanded)
    }

    /// A blocked convolution of `input` with a packed filter, as yet without bias, Sum or activation.
    pub fn blocked_conv(&self, input: ValueId, weight: ValueId, window: Window, group: usize) -> Option<Conv> {
        let (inputs, outputs) = (self.shape(input)?.get(1)?.size()?, self.shape(weight)?.first()?.size()?);
        let output_padding = Vec::new();
        Some(Conv {
            op: Op::BlockedConv,
            input,
            weight,
            bias: None,
            sum: None,
            activation: None,
            window,
            output_padding,
            group,
            inputs,
            outputs,
        })
    }

    /// The depthwise convolution that applies the same `taps` to every channel.
    pub fn stencil(&mut self, input: ValueId, extents: [Extent; 2], taps: &[f64]) -> Option<Conv> {
        let (channels, block) = (self.blocked_shape(input)?.1, self.block());
        let one_block: Vec<f32> = taps.iter().flat_map(|&tap| std::iter::repeat_n(tap as f32, block)).collect();
        let weights = Tensor::from_f32(
            vec![channels, 1, extents[0].kernel, extents[1].kernel],
            &one_block.repeat(channels / block),
        );
        let weight = self.constant("stencil", weights);
        self.blocked_conv(input, weight, Window::new(extents), channels)
    }

    /// The product or sum of `map` and `values`, which has one for each image and lane, as a depthwise filter or bias
    /// given at run time. A product may add `shifts`. `None` for a batch of unknown size, as the groups are an attribute.
    pub fn by_depthwise(&mut self, map: ValueId, op: &Op, values: ValueId, shifts: &[f64]) -> Option<ValueId> {
        let (batch, channels, height, width) = self.blocked_shape(map)?;
        let images = self.shape(values)?[0].size().filter(|&images| images * channels <= 1 << 20)?;
        let (groups, shape) = (images * channels, [batch, channels.into(), height.clone(), width.clone()]);
        let input = if images == 1 { map } else { self.reshape(map, &[Dim::ONE, groups.into(), height, width], &[])? };
        let conv = if *op == Op::Mul {
            let filter = self.reshape_by(values, &[groups as i64, 1, 1, 1]);
            Conv {
                bias: self.bias(shifts.repeat(images)),
                ..self.blocked_conv(input, filter, Window::point(), groups)?
            }
        } else {
            let bias = Some(self.reshape_by(values, &[groups as i64]));
            Conv { bias, ..self.stencil(input, [Extent::POINT; 2], &[1.0])? }
        };
        let applied = self.conv(&conv);
        self.reshape(applied, &shape, &[])
    }

    /// A plain map of one channel, repeated in every lane of one block. The plain-input kernel does that fastest.
    pub fn fill_lanes(&mut self, map: ValueId) -> Option<ValueId> {
        let ones = self.floats("ones", vec![self.block(), 1, 1, 1], vec![1.0; self.block()]);
        let conv = self.blocked_conv(map, ones, Window::point(), 1)?;
        let filled = self.conv(&conv);
        self.assume_range(filled, self.value(map).facts.range);
        Some(filled)
    }

    /// The first `channels` of a blocked tensor, as plain NCHW or NHWC.
    pub fn reorder_output(&mut self, blocked: ValueId, channels: usize, channels_last: bool) -> ValueId {
        let mut attributes = vec![Attribute::new("channels", channels)];
        attributes.extend(channels_last.then(|| Attribute::new("channels_last", 1_i64)));
        self.op_with(Op::ReorderOutput, &[blocked], attributes)
    }

    /// `stack` holds, for each image, `count` blocked tensors of shape `phase` one after another. This gives the one
    /// whose columns take turns among them. A ReorderOutput to channels last does that four times as fast as a
    /// Transpose. Dynamic sizes are read from `sources`.
    pub fn interleave_columns(
        &mut self,
        stack: ValueId,
        count: usize,
        phase: &[Dim],
        sources: &[ValueId],
    ) -> Option<ValueId> {
        let ([batch, channels, height, width], block) = (phase, self.block()) else { return None };
        let rows = &channels.div_floor(block as i64) * height;
        let stack = self.reshape(stack, &[batch.clone(), (count * block).into(), rows, width.clone()], sources)?;
        let interleaved = if count == 1 { stack } else { self.reorder_output(stack, count * block, true) };
        self.reshape(interleaved, &[batch.clone(), channels.clone(), height.clone(), width * count as i64], sources)
    }

    /// The blocked tensor whose rows take turns among `phases`. Dynamic sizes are read from `source` if they can
    /// be, since another reader would keep an activation from fusing into a phase.
    pub fn interleave_rows(&mut self, phases: &[ValueId], source: ValueId) -> Option<ValueId> {
        if let [only] = phases {
            return Some(*only);
        }
        let (batch, channels, height, width) = self.blocked_shape(phases[0])?;
        let stored: Vec<ValueId> = phases.iter().map(|&phase| self.storage(phase)).collect::<Option<_>>()?;
        let joined = self.concat(&stored, 3);
        self.reshape(joined, &[batch, channels.into(), &height * phases.len() as i64, width], &[source, phases[0]])
    }
}

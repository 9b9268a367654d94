//! Emitting operators in the form that the model's opset wants.

use super::Builder;
use crate::ir::{Attr, Attribute, NodeView, Op, ValueId};
use crate::ops::{self, Activation, Affine, Conv, Pad, Reduce, Resize, Slice};
use crate::tensor::{DType, Tensor};

impl Builder<'_> {
    pub fn ints(&mut self, values: &[i64]) -> ValueId {
        self.constant("ints", Tensor::from_i64(values))
    }

    /// A float32 constant.
    pub fn floats(&mut self, role: &str, dims: Vec<usize>, values: impl IntoIterator<Item = f64>) -> ValueId {
        self.constant(role, Tensor::from_floats(DType::F32, dims, values))
    }

    pub fn scalar(&mut self, value: f64) -> ValueId {
        self.floats("scalar", Vec::new(), [value])
    }

    /// A bias, unless it is all zeros.
    pub fn bias(&mut self, values: Vec<f64>) -> Option<ValueId> {
        values.iter().any(|&value| value != 0.0).then(|| self.floats("bias", vec![values.len()], values))
    }

    pub fn conv(&mut self, conv: &Conv) -> ValueId {
        let succeeds = matches!(self.anchor().op, Op::Conv | Op::ConvTranspose | Op::FusedConv | Op::BlockedConv);
        self.node(
            conv.op.clone(),
            &[Some(conv.input), Some(conv.weight), conv.bias, conv.sum],
            conv.attributes(),
            1,
            succeeds,
        )[0]
    }

    /// `conv` with new constants.
    pub fn conv_with(&mut self, conv: &Conv, weight: Tensor, bias: Vec<f64>) -> ValueId {
        let (weight, bias) = (self.constant("weight", weight), self.bias(bias));
        self.conv(&Conv { weight, bias, ..conv.clone() })
    }

    /// `conv` without its fused Sum and activation, and then those as nodes of their own.
    pub fn finish_conv(&mut self, conv: &Conv, linear: ValueId) -> ValueId {
        let summed = conv.sum.map_or(linear, |sum| self.op(Op::Add, &[linear, sum]));
        conv.activation.map_or(summed, |activation| self.activation(summed, activation))
    }

    pub fn activation(&mut self, input: ValueId, activation: Activation) -> ValueId {
        match activation {
            Activation::Clip { low, high } if self.opset() >= 11 => {
                let bounds = [low, high].map(|bound| self.scalar(bound.into()));
                self.op(Op::Clip, &[input, bounds[0], bounds[1]])
            }
            // The runtime has no HardSwish kernel of its own, and every opset has this form.
            Activation::HardSwish => {
                let gate = self.activation(input, Activation::HARD_SWISH_GATE);
                self.op(Op::Mul, &[input, gate])
            }
            _ => {
                let attributes = activation.parameters().into_iter().map(|(name, value)| Attribute::new(name, value));
                self.op_with(activation.op(), &[input], attributes.collect())
            }
        }
    }

    /// `affine` along axis 1 of its input, in one node at most.
    pub fn affine(&mut self, affine: &Affine) -> Option<ValueId> {
        let shape = self.shape(affine.input)?;
        let mut operand = |values: &[f64]| match values {
            [first, rest @ ..] if rest.iter().all(|value| value == first) => self.scalar(*first),
            _ => self.floats(
                "factors",
                (1..shape.len()).map(|axis| if axis == 1 { values.len() } else { 1 }).collect(),
                values.iter().copied(),
            ),
        };
        let (op, operand) = match (affine.is_scaled(), affine.is_shifted()) {
            (false, false) => return Some(affine.input),
            (true, false) => (Op::Mul, operand(affine.scales())),
            (false, true) => (Op::Add, operand(affine.shifts())),
            (true, true) => {
                let channels = shape.get(1)?.size().filter(|&channels| channels <= 1 << 20)?;
                let mut list =
                    |role, value: &dyn Fn(usize) -> f64| self.floats(role, vec![channels], (0..channels).map(value));
                let (scale, shift) = (list("scale", &|at| affine.scale(at)), list("shift", &|at| affine.shift(at)));
                // The variance and epsilon add up to exactly 1.
                let (mean, variance) = (list("mean", &|_| 0.0), list("variance", &|_| 0.5));
                let inputs = [affine.input, scale, shift, mean, variance];
                return Some(self.op_with(Op::BatchNormalization, &inputs, vec![Attribute::new("epsilon", 0.5_f32)]));
            }
        };
        Some(self.op(op, &[affine.input, operand]))
    }

    /// `input` resized in the manner of `resize`, by whole `factors`.
    pub fn resize_like(&mut self, resize: NodeView, input: ValueId, factors: &[usize]) -> ValueId {
        let mut inputs = vec![input];
        if resize.op == Op::Resize && self.opset() >= 11 {
            inputs.push(self.floats("region", vec![0], []));
        }
        if resize.inputs.len() > 1 {
            inputs.push(self.floats("scales", vec![factors.len()], factors.iter().map(|&factor| factor as f64)));
        }
        let is_kept = |attribute: &&Attribute| !matches!(&*attribute.name, "axes" | "keep_aspect_ratio_policy");
        self.op_with(resize.op.clone(), &inputs, resize.attributes.iter().filter(is_kept).cloned().collect())
    }

    /// `None` if the opset has no such coordinates.
    pub fn resize(&mut self, input: ValueId, resize: &Resize) -> Option<ValueId> {
        let coordinates = resize.linear.unwrap_or("asymmetric");
        let mut attributes = vec![Attribute::new("mode", if resize.linear.is_some() { "linear" } else { "nearest" })];
        let mut inputs = vec![input];
        if self.opset() >= 11 {
            attributes.extend([
                Attribute::new("coordinate_transformation_mode", coordinates),
                Attribute::new("nearest_mode", "floor"),
            ]);
            inputs.push(self.floats("region", vec![0], []));
        } else if coordinates != "asymmetric" {
            return None;
        }
        if self.opset() >= 9 {
            inputs.push(self.floats(
                "scales",
                vec![resize.factors.len()],
                resize.factors.iter().map(|&factor| factor as f64),
            ));
        } else {
            attributes.push(Attribute::new(
                "scales",
                Attr::Floats(resize.factors.iter().map(|&factor| factor as f32).collect()),
            ));
        }
        Some(self.op_with(if self.opset() >= 10 { Op::Resize } else { Op::Upsample }, &inputs, attributes))
    }

    pub fn cast(&mut self, input: ValueId, to: DType) -> ValueId {
        self.op_with(Op::Cast, &[input], vec![Attribute::new("to", i64::from(to.0))])
    }

    pub fn transpose(&mut self, input: ValueId, perm: &[usize]) -> ValueId {
        if ops::is_identity(perm) {
            input
        } else {
            self.op_with(Op::Transpose, &[input], vec![Attribute::new("perm", perm)])
        }
    }

    pub fn concat(&mut self, inputs: &[ValueId], axis: usize) -> ValueId {
        if let [only] = inputs { *only } else { self.op_with(Op::Concat, inputs, vec![Attribute::new("axis", axis)]) }
    }

    pub fn gather(&mut self, input: ValueId, axis: usize, indices: &[i64]) -> ValueId {
        let indices = self.ints(indices);
        self.op_with(Op::Gather, &[input, indices], vec![Attribute::new("axis", axis)])
    }

    /// A Reshape to `target` as ONNX reads it: 0 keeps a size and -1 takes the rest.
    pub fn reshape_by(&mut self, input: ValueId, target: &[i64]) -> ValueId {
        let target = self.ints(target);
        self.op(Op::Reshape, &[input, target])
    }

    /// An operator whose `axes` became an input at opset `since`.
    fn with_axes(
        &mut self,
        op: Op,
        input: ValueId,
        axes: &[usize],
        since: i64,
        mut attributes: Vec<Attribute>,
    ) -> ValueId {
        if self.opset() < since {
            attributes.push(Attribute::new("axes", axes));
            return self.op_with(op, &[input], attributes);
        }
        let axes = self.ints(&axes.iter().map(|&axis| axis as i64).collect::<Vec<_>>());
        self.op_with(op, &[input, axes], attributes)
    }

    pub fn squeeze(&mut self, input: ValueId, axes: &[usize]) -> ValueId {
        self.with_axes(Op::Squeeze, input, axes, 13, Vec::new())
    }

    pub fn unsqueeze(&mut self, input: ValueId, axes: &[usize]) -> ValueId {
        self.with_axes(Op::Unsqueeze, input, axes, 13, Vec::new())
    }

    /// One of the Reduce operators, over at least one axis.
    pub fn reduce(&mut self, op: Op, input: ValueId, reduce: &Reduce) -> ValueId {
        let since = if op == Op::ReduceSum { 13 } else { 18 };
        self.with_axes(op, input, &reduce.axes, since, vec![Attribute::new("keepdims", i64::from(reduce.keeps_dims))])
    }

    /// `None` if a bound is not a number, or the opset has no steps.
    pub fn slice(&mut self, input: ValueId, slices: &[Slice]) -> Option<ValueId> {
        let (starts, ends): (Vec<i64>, Vec<i64>) = slices.iter().map(Slice::bounds).collect::<Option<_>>()?;
        let (axes, steps): (Vec<i64>, Vec<i64>) = slices.iter().map(|slice| (slice.axis as i64, slice.step)).unzip();
        let is_stepped = steps.iter().any(|&step| step != 1);
        if self.opset() < 10 {
            let attributes = [("starts", starts), ("ends", ends), ("axes", axes)]
                .map(|(name, list)| Attribute::new(name, &list[..]));
            return (!is_stepped).then(|| self.op_with(Op::Slice, &[input], attributes.into()));
        }
        let mut inputs = vec![input];
        inputs.extend([starts, ends, axes].iter().chain(is_stepped.then_some(&steps)).map(|list| self.ints(list)));
        Some(self.op(Op::Slice, &inputs))
    }

    /// `None` if the value to pad with is not known. `input` is float32 unless that value is zero.
    pub fn pad(&mut self, input: ValueId, pad: &Pad) -> Option<ValueId> {
        let pads: Vec<i64> = pad.pads.iter().map(|pad| pad.0).chain(pad.pads.iter().map(|pad| pad.1)).collect();
        let value = Some(pad.value?).filter(|&value| value != 0.0);
        let mut attributes: Vec<_> =
            (pad.mode != "constant").then(|| Attribute::new("mode", pad.mode.as_str())).into_iter().collect();
        let mut inputs = vec![input];
        if self.opset() < 11 {
            attributes.push(Attribute::new("pads", &pads[..]));
            attributes.extend(value.map(|value| Attribute::new("value", value as f32)));
        } else {
            inputs.push(self.ints(&pads));
            inputs.extend(value.map(|value| self.scalar(value)));
        }
        Some(self.op_with(Op::Pad, &inputs, attributes))
    }
}

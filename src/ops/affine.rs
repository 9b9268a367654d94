//! Operators that scale and shift each channel by a constant: BatchNormalization, Neg, and Add, Sub, Mul and Div.

use crate::ir::{NodeView, Op, ValueId};
use crate::tensor::DType;

/// `input * scale + shift`, in float32. Each list has one entry, or one for each channel. All are finite.
#[derive(Clone, Debug, PartialEq)]
pub struct Affine {
    pub input: ValueId,
    scale: Vec<f64>,
    shift: Vec<f64>,
}

impl Affine {
    pub fn new(input: ValueId, scale: Vec<f64>, shift: Vec<f64>) -> Option<Self> {
        // Without an early exit, this vectorizes.
        let fits = |numbers: &[f64]| numbers.iter().fold(true, |fit, &number| fit & (number as f32).is_finite());
        (fits(&scale) && fits(&shift)).then_some(Self { input, scale, shift })
    }

    /// With the channels on axis 1.
    pub fn parse(node: NodeView) -> Option<Self> {
        Self::parse_along(node, 1)
    }

    /// The node that gives the input, if it `suits` and has no other reader, and the map. That node is looked at first,
    /// as parsing reads every number.
    pub fn after<'m>(node: NodeView<'m>, suits: impl Fn(NodeView) -> bool) -> Option<(NodeView<'m>, Self)> {
        let source = (0..2).find_map(|index| node.private_source(index).filter(|&source| suits(source)))?;
        Some((source, Self::parse(node)?))
    }

    pub fn parse_along(node: NodeView, axis: usize) -> Option<Self> {
        match node.op {
            Op::BatchNormalization if axis == 1 => Self::batch_norm(node),
            Op::Neg if node.dtype(0)? == DType::F32 => Self::new(node.input(0)?, vec![-1.0], vec![0.0]),
            Op::Add | Op::Sub | Op::Mul | Op::Div => node.either_order(|data, constant| {
                let numbers = Self::per_channel(node, data, constant, axis)?;
                let mapped = |map: fn(f64) -> f64| numbers.iter().copied().map(map).collect();
                let (scale, shift) = match (&node.op, data) {
                    (Op::Add, _) => (vec![1.0], numbers),
                    (Op::Sub, 0) => (vec![1.0], mapped(|number| -number)),
                    (Op::Sub, _) => (vec![-1.0], numbers),
                    (Op::Mul, _) => (numbers, vec![0.0]),
                    (_, 0) => (mapped(f64::recip), vec![0.0]),
                    _ => return None,
                };
                Self::new(node.input(data)?, scale, shift)
            }),
            _ => None,
        }
    }

    fn batch_norm(node: NodeView) -> Option<Self> {
        let is_inference =
            !node.flag("training_mode") && node.int("spatial") != Some(0) && node.present_outputs().count() == 1;
        let channels = node
            .shape(0)?
            .get(1)?
            .size()
            .filter(|&size| size > 0 && is_inference && node.dtype(0) == Some(DType::F32))?;
        let list = |index| node.constant(index).filter(|tensor| tensor.dims() == [channels])?.to_f64();
        let (gain, bias, mean, variance) = (list(1)?, list(2)?, list(3)?, list(4)?);
        let epsilon = f64::from(node.float("epsilon").unwrap_or(1e-5));
        let scale: Vec<f64> =
            gain.iter().zip(variance).map(|(gain, variance)| gain / (variance + epsilon).sqrt()).collect();
        let shift = (0..channels).map(|channel| bias[channel] - mean[channel] * scale[channel]).collect();
        Self::new(node.input(0)?, scale, shift)
    }

    pub fn scale(&self, channel: usize) -> f64 {
        *self.scale.get(channel).unwrap_or(&self.scale[0])
    }

    pub fn shift(&self, channel: usize) -> f64 {
        *self.shift.get(channel).unwrap_or(&self.shift[0])
    }

    pub fn scales(&self) -> &[f64] {
        &self.scale
    }

    pub fn shifts(&self) -> &[f64] {
        &self.shift
    }

    pub fn is_scaled(&self) -> bool {
        self.scale.iter().any(|&scale| scale != 1.0)
    }

    pub fn is_shifted(&self) -> bool {
        self.shift.iter().any(|&shift| shift != 0.0)
    }

    /// The scale and shift, if all channels share them.
    pub fn uniform(&self) -> Option<(f64, f64)> {
        let shared = |list: &[f64]| list.iter().all(|&number| number == list[0]).then_some(list[0]);
        shared(&self.scale).zip(shared(&self.shift))
    }

    /// This map followed by `next`.
    pub fn then(&self, next: &Self) -> Option<Self> {
        let scales = self.scale.len().max(next.scale.len());
        let shifts = if self.is_shifted() { self.shift.len().max(next.scale.len()) } else { 1 }.max(next.shift.len());
        let scale = (0..scales).map(|channel| self.scale(channel) * next.scale(channel));
        let shift = (0..shifts).map(|channel| self.shift(channel) * next.scale(channel) + next.shift(channel));
        Self::new(self.input, scale.collect(), shift.collect())
    }

    /// The numbers of input `constant`, if it varies along `axis` alone and does not grow input `data`.
    pub fn per_channel(node: NodeView, data: usize, constant: usize, axis: usize) -> Option<Vec<f64>> {
        let tensor = node.constant(constant).filter(|tensor| tensor.dtype() == DType::F32 && tensor.len() > 0)?;
        let shape = node.shape(data).filter(|_| node.constant(data).is_none())?;
        let skipped = shape.len().checked_sub(tensor.dims().len())?;
        let fits = |(at, &size): (usize, &usize)| size == 1 || (at == axis && shape[at].size() == Some(size));
        if (skipped..).zip(tensor.dims()).all(fits) { tensor.to_f64() } else { None }
    }
}

//! Resize and Upsample.

use super::axes::distinct;
use super::guesses;
use crate::ir::{Dim, NodeView, Op};

/// A resize by whole factors.
#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    /// For every axis.
    pub factors: Vec<usize>,
    /// `None` if it repeats each pixel. Otherwise it is linear, and this is the blocked Upsample's name for its
    /// coordinates.
    pub linear: Option<&'static str>,
}

/// Larger factors are left alone: no real model has them.
const LARGEST_FACTOR: usize = 1024;

impl Resize {
    /// The factor on each axis, if they are all whole.
    pub fn whole_factors(node: NodeView) -> Option<Vec<usize>> {
        let output =
            shape(node).filter(|_| node.string("coordinate_transformation_mode") != Some("tf_crop_and_resize"))?;
        let factor = |(output, input): (&Dim, &Dim)| {
            output.div_exact(input)?.size().filter(|factor| (1..=LARGEST_FACTOR).contains(factor))
        };
        let factors: Vec<usize> = output.iter().zip(node.shape(0)?).map(factor).collect::<Option<_>>()?;
        // A scale of 2.1 may give twice the size, and still moves the samples.
        scales(node)
            .is_none_or(|scales| scales.iter().zip(&factors).all(|(&scale, &factor)| scale == factor as f64))
            .then_some(factors)
    }

    /// `None` unless the node computes what a blocked Upsample could.
    pub fn parse(node: NodeView) -> Option<Self> {
        let factors = Self::whole_factors(node)?;
        let is_old = node.op != Op::Resize || node.opset() < 11;
        let coordinates =
            node.string("coordinate_transformation_mode").unwrap_or(if is_old { "asymmetric" } else { "half_pixel" });
        let rounding = node.string("nearest_mode").unwrap_or(if is_old { "floor" } else { "round_prefer_floor" });
        let doubles = factors.iter().all(|&factor| factor <= 2);
        let linear = match (node.string("mode").unwrap_or("nearest"), coordinates, rounding) {
            ("nearest", "asymmetric" | "tf_half_pixel_for_nn", "floor") => None,
            ("nearest", "asymmetric", "round_prefer_floor") if doubles => None,
            (
                "nearest",
                "half_pixel" | "pytorch_half_pixel" | "half_pixel_symmetric",
                "round_prefer_floor" | "round_prefer_ceil",
            ) => None,
            ("linear", ..) if node.flag("antialias") || node.flag("exclude_outside") => return None,
            ("linear", "asymmetric", _) => Some("asymmetric"),
            ("linear", "half_pixel" | "pytorch_half_pixel" | "half_pixel_symmetric", _) => Some("half_pixel"),
            ("linear", "align_corners", _) => Some("align_corners"),
            _ => return None,
        };
        (factors.len() >= 3 && factors[..2] == [1, 1]).then_some(Self { factors, linear })
    }
}

/// A linear Resize of the height and width alone, by any factors.
#[derive(Clone, Debug)]
pub enum Bilinear {
    Scales([f64; 2]),
    /// Where the height and width stand in its `sizes`.
    Sizes([i64; 2]),
}

impl Bilinear {
    pub fn parse(node: NodeView) -> Option<Self> {
        let (input, output) = (node.of(Op::Resize).filter(|_| node.opset() >= 11)?.shape(0)?, node.result_shape()?);
        // The other coordinates move the samples even along an axis that keeps its size.
        let coordinates = node.string("coordinate_transformation_mode").unwrap_or("half_pixel");
        let is_plain =
            node.string("mode") == Some("linear") && !coordinates.starts_with("tf_") && !node.flag("antialias");
        (is_plain && input.len() == 4 && output.get(..2) == input.get(..2)).then_some(())?;
        if let Some(scales) = scales(node) {
            return (scales[..2] == [1.0; 2]).then(|| Self::Scales([scales[2], scales[3]]));
        }
        let len = node.shape(3).filter(|_| stretches(node))?.first()?.size().filter(|&len| len <= 4)?;
        let places = over_all_axes(node, (0..len as i64).map(Some).collect(), vec![None; 4])?;
        Some(Self::Sizes([places[2]?, places[3]?]))
    }
}

/// Whether the result has exactly the `sizes` given, whatever its aspect ratio.
fn stretches(node: NodeView) -> bool {
    node.string("keep_aspect_ratio_policy").unwrap_or("stretch") == "stretch"
}

/// Spreads `values`, given for the node's `axes`, over all axes.
fn over_all_axes<T: Clone>(node: NodeView, values: Vec<T>, mut others: Vec<T>) -> Option<Vec<T>> {
    let axes =
        node.ints("axes").map_or_else(|| Some((0..others.len()).collect()), |axes| distinct(axes, others.len()))?;
    (axes.len() == values.len()).then(|| {
        axes.into_iter().zip(values).for_each(|(axis, value)| others[axis] = value);
        others
    })
}

fn scales(node: NodeView) -> Option<Vec<f64>> {
    let index = if node.op == Op::Resize && node.opset() >= 11 { 2 } else { 1 };
    let given = match (node.floats("scales"), node.ints("scales")) {
        (Some(scales), _) => scales.iter().map(|&scale| scale.into()).collect(),
        (_, Some(scales)) => scales.iter().map(|&scale| scale as f64).collect(),
        _ => node.constant(index).filter(|scales| scales.len() <= 8)?.to_f64()?,
    };
    over_all_axes(node, given, vec![1.0; node.rank(0)?])
}

pub(super) fn shape(node: NodeView) -> Option<Vec<Dim>> {
    if !matches!(node.op, Op::Resize | Op::Upsample | Op::BlockedUpsample) {
        return None;
    }
    let input = node.shape(0)?;
    let from_scales = || {
        let scaled = |(size, scale): (&Dim, f64)| match size.known() {
            _ if scale.fract() == 0.0 && scale > 0.0 => size * scale as i64,
            // The runtime multiplies in float32.
            Some(size) if scale > 0.0 => Dim::Known((size as f32 * scale as f32) as i64),
            _ => Dim::symbol(None, (size.guess() as f64 * scale) as i64),
        };
        Some(input.iter().zip(scales(node)?).map(scaled).collect())
    };
    let from_sizes = || {
        let sizes = node.facts(3).filter(|_| stretches(node))?.contents.as_ref()?;
        over_all_axes(node, sizes.clone(), input.iter().cloned().map(Some).collect())
    };
    let crops = node.string("coordinate_transformation_mode") == Some("tf_crop_and_resize");
    from_scales().filter(|_| !crops).or_else(|| {
        let sizes = from_sizes().unwrap_or_else(|| vec![None; input.len()]).into_iter().enumerate();
        Some(sizes.map(|(axis, size)| size.unwrap_or_else(|| guesses::resized(input, axis))).collect())
    })
}

//! For each node, its blocked form or the reason that it has none.

use std::borrow::Cow;

use super::phases::Phase;
use super::volumes;
use crate::ir::{Dim, Facts, NodeId, NodeView, Op, Source, Value, ValueId};
use crate::ops::{self, Affine, Bilinear, BlockMove, Conv, Norm, Pad, Pool, Reduce, Resize, Slice};
use crate::rewrite::is_quantized;
use crate::tensor::DType;

/// Each part of a Split, and each group of a convolution, may take a table of channels. This bounds all their entries.
const MOST_ENTRIES: usize = 1 << 24;
/// The most phases that a ConvTranspose or a move between depth and space is split into.
pub const MOST_PHASES: usize = 256;
/// The runtime's own normalization drifts with the length of a group: by up to 4e-5 here, and 6e-4 at a million. The
/// blocked form does not, and so would give other results.
const LONGEST_GROUP: usize = 1 << 17;
/// The height of a volume becomes a dilation and pads.
const LONGEST_EDGE: usize = 4096;

pub enum Form {
    Conv(Conv),
    Pool(Pool),
    GlobalPool {
        is_max: bool,
        keeps_dims: bool,
    },
    Upsample(Resize),
    Bilinear(Bilinear),
    Affine(Affine),
    Norm(Norm),
    /// With a slope for each channel.
    PRelu(Vec<f64>),
    Elementwise,
    /// Concat, Split or Gather on channels. Each output picks from the channels of all operands, in a row.
    Select(Vec<Vec<usize>>),
    Slice(Vec<Slice>),
    Pad(Pad),
    /// Concat or Split on another axis.
    Along(usize),
    DepthToSpace(BlockMove),
    SpaceToDepth(BlockMove),
    FromChannelsLast,
    ToChannelsLast,
    Shape,
}

/// Why a node has no blocked form.
pub struct Skip {
    /// A clause about the node, such as "its weights are sparse".
    pub cause: Cow<'static, str>,
    pub remedy: Option<&'static str>,
}

impl Skip {
    pub fn new(cause: impl Into<Cow<'static, str>>) -> Self {
        Self { cause: cause.into(), remedy: None }
    }

    pub fn with_remedy(cause: &'static str, remedy: &'static str) -> Self {
        Self { cause: cause.into(), remedy: Some(remedy) }
    }
}

fn require(holds: bool, cause: &'static str) -> Result<(), Skip> {
    if holds { Ok(()) } else { Err(Skip::new(cause)) }
}

fn needed<T>(found: Option<T>, cause: &'static str) -> Result<T, Skip> {
    found.ok_or_else(|| Skip::new(cause))
}

/// The channel count of a value that can be blocked: float32, with one to three spatial axes.
pub fn channels(value: &Value) -> Result<usize, Skip> {
    let shape = needed(value.shape(), "the shape of its data is not known")?;
    require(value.facts.dtype == Some(DType::F32), "its data is not float32")?;
    require(matches!(shape.len(), 3..=5), "its data does not have one to three spatial axes")?;
    if shape.len() == 5 {
        let size = volumes::size(shape)
            .ok_or_else(|| Skip::with_remedy("the sizes of its volume are not known", FIX_SIZES))?;
        require(size.iter().all(|&size| size <= LONGEST_EDGE), "its volume is too large")?;
    }
    require(!shape.contains(&Dim::Known(0)), "its data is empty")?;
    let unknown = || Skip::with_remedy("its channel count is not known", FIX_SIZES);
    let count = shape[1].size().ok_or_else(unknown)?;
    require(count <= ops::MOST_CHANNELS, "it has more than 65,536 channels").map(|()| count)
}

/// What an operand of an element-wise operator is to its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Scalar,
    /// It has all the channels, and is read blocked.
    Blocked,
    /// It has all the channels, and is packed now.
    Constant,
    /// It is the same in every channel, and is read plain.
    Shared,
}

impl Operand {
    pub fn of(node: NodeView, index: usize) -> Option<Self> {
        let (shape, result) = (node.shape(index)?, node.result_shape()?);
        let own_channels = (shape.len() + 1).checked_sub(result.len()).map_or(&Dim::ONE, |axis| &shape[axis]);
        match node.constant(index) {
            _ if node.dtype(index) != Some(DType::F32) && !(node.op == Op::Pow && node.is_scalar(index)) => None,
            None if shape.len() == result.len() && *own_channels == result[1] => Some(Self::Blocked),
            _ if node.is_scalar(index) => Some(Self::Scalar),
            Some(_) if *own_channels == result[1] => Some(Self::Constant),
            _ => own_channels.is_one().then_some(Self::Shared),
        }
    }
}

impl Form {
    pub fn of(node: NodeView) -> Result<Self, Skip> {
        require(!is_quantized(node), QUANTIZED)?;
        require(!node.is_foldable(), "it reads only constants, so the runtime computes it once as it loads")?;
        let form = Self::parse(node)?;
        let model = node.model();
        for value in form.reads(node).into_iter().chain(form.writes(node)) {
            channels(&model[value])?;
        }
        require(
            node.result_shape().is_none_or(|shape| shape.len() < 5) || form.takes_volumes(node),
            "it has no blocked form for volumes",
        )?;
        let may_differ = model.has_learned_shapes && !form.reads(node).is_empty() && !form.writes(node).is_empty();
        require(!may_differ || infers_its_channels(node), "a filter after it expects other channels than it gives")?;
        let entries = match &form {
            Self::Conv(conv) if !conv.is_depthwise() => conv.group * conv.inputs,
            Self::Select(parts) => parts.len() * parts.iter().map(Vec::len).sum::<usize>(),
            _ => 0,
        };
        require(entries <= MOST_ENTRIES, "it has too many groups or parts")?;
        Ok(form)
    }

    fn parse(node: NodeView) -> Result<Self, Skip> {
        const VARIABLE: &str = "its axes or bounds are not constant";
        let input_channels = || channels(needed(node.value(0), "it has no input")?);
        require(node.output(0).is_some(), "its result is not used")?;
        Ok(match node.op {
            Op::Conv | Op::ConvTranspose | Op::FusedConv => Self::Conv(convolution(node)?),
            Op::MaxPool | Op::AveragePool => Self::Pool(pool(node)?),
            Op::GlobalMaxPool | Op::GlobalAveragePool => {
                require(node.op == Op::GlobalAveragePool || has_finite_input(node), NON_FINITE)?;
                Self::GlobalPool { is_max: node.op == Op::GlobalMaxPool, keeps_dims: true }
            }
            Op::ReduceMean | Op::ReduceMax => {
                let (reduce, rank) = needed(Reduce::parse(node).zip(node.rank(0)), VARIABLE)?;
                require(reduce.axes.iter().copied().eq(2..rank), "it does not reduce exactly the spatial axes")?;
                require(node.op == Op::ReduceMean || has_finite_input(node), NON_FINITE)?;
                Self::GlobalPool { is_max: node.op == Op::ReduceMax, keeps_dims: reduce.keeps_dims }
            }
            Op::Resize | Op::Upsample => {
                let form =
                    Resize::parse(node).map(Self::Upsample).or_else(|| Bilinear::parse(node).map(Self::Bilinear));
                let form =
                    needed(form, "only a linear resizing of space, or one that repeats each pixel, can be blocked")?;
                require(
                    matches!(form, Self::Upsample(Resize { linear: None, .. })) || has_finite_input(node),
                    NON_FINITE,
                )?;
                form
            }
            Op::Concat => match needed(ops::concat_axis(node), VARIABLE)? {
                1 => Self::Select(vec![(0..channels(needed(node.result(), VARIABLE)?)?).collect()]),
                axis => Self::Along(axis),
            },
            Op::Split => match needed(ops::split(node).filter(|_| node.outputs.iter().all(Option::is_some)), VARIABLE)?
            {
                (1, sizes) => {
                    let mut all = 0..input_channels()?;
                    Self::Select(needed(
                        sizes.iter().map(|size| Some(all.by_ref().take(size.size()?).collect())).collect(),
                        VARIABLE,
                    )?)
                }
                (axis, _) => Self::Along(axis),
            },
            Op::Gather => {
                require(
                    ops::gather_axis(node) == Some(1) && node.rank(1) == Some(1),
                    "it does not pick a list of channels",
                )?;
                let count = input_channels()?;
                Self::Select(vec![needed(
                    node.numbers(1).and_then(|picks| picks.into_iter().map(|pick| ops::axis(pick, count)).collect()),
                    VARIABLE,
                )?])
            }
            Op::Slice => Self::Slice(needed(
                Slice::parse(node).filter(|slices| slices.iter().all(|slice| slice.bounds().is_some())),
                VARIABLE,
            )?),
            Op::Pad => {
                let pad = needed(Pad::parse(node).filter(|pad| pad.value.is_some()), VARIABLE)?;
                require(pad.pads.get(1) == Some(&(0, 0)), "it pads the channels")?;
                require(pad.mode != "wrap", "it wraps around")?;
                Self::Pad(pad)
            }
            Op::DepthToSpace | Op::SpaceToDepth => {
                let block = needed(
                    BlockMove::parse(node).filter(|block| block.size * block.size <= MOST_PHASES),
                    "its block is too large",
                )?;
                if node.op == Op::DepthToSpace { Self::DepthToSpace(block) } else { Self::SpaceToDepth(block) }
            }
            Op::Transpose => match needed(ops::permutation(node), VARIABLE)?[..] {
                [0, 2, 3, 1] => Self::ToChannelsLast,
                [0, 2, 1]
                    if node.source(0).is_some_and(|source| source.op != Op::Transpose && leads_from_conv(source)) =>
                {
                    Self::ToChannelsLast
                }
                [0, 3, 1, 2] | [0, 2, 1] => {
                    require(
                        channels(needed(node.result(), VARIABLE)?)?.is_multiple_of(4),
                        "its channel count is not a multiple of 4",
                    )?;
                    Self::FromChannelsLast
                }
                _ => return Err(Skip::new("it does not just move the channels to the end or back")),
            },
            Op::InstanceNormalization => Self::Norm(norm(node)?),
            Op::Shape => {
                needed(node.result().and_then(|result| result.facts.contents.as_ref()), VARIABLE)?;
                Self::Shape
            }
            _ => elementwise(node)?,
        })
    }

    /// A blocked volume has one axis for its depth and height, which nothing may then treat differently.
    fn takes_volumes(&self, node: NodeView) -> bool {
        let spans_both = |index: usize| {
            let rows = |shape: &[Dim]| Dim::product(shape.iter().rev().skip(1).take(2));
            node.shape(index)
                .zip(node.result_shape())
                .is_some_and(|(own, result)| [Dim::ONE, rows(result)].contains(&rows(own)))
        };
        match self {
            Self::Elementwise => (0..ops::operand_count(node)).all(spans_both),
            Self::Slice(slices) => slices.iter().all(|slice| slice.axis == 1),
            Self::Pad(_) | Self::Along(_) => false,
            _ => true,
        }
    }

    /// Whether it is a convolution that can read its few input channels plain.
    pub fn is_stem(&self, block: usize) -> bool {
        matches!(self, Self::Conv(conv) if conv.is_dense() && conv.inputs < block)
    }

    /// The inputs that the blocked form reads blocked.
    pub fn reads(&self, node: NodeView) -> Vec<ValueId> {
        match self {
            Self::FromChannelsLast => Vec::new(),
            Self::Affine(affine) | Self::Norm(Norm { affine, .. }) => vec![affine.input],
            Self::Elementwise => (0..ops::operand_count(node))
                .filter(|&index| Operand::of(node, index) == Some(Operand::Blocked))
                .filter_map(|index| node.input(index))
                .collect(),
            Self::PRelu(_) => node.input(0).into_iter().collect(),
            _ => node.present_inputs().take(ops::operand_count(node)).collect(),
        }
    }

    /// The outputs that it gives blocked.
    pub fn writes(&self, node: NodeView) -> Vec<ValueId> {
        match self {
            Self::ToChannelsLast | Self::Shape | Self::GlobalPool { keeps_dims: false, .. } => Vec::new(),
            Self::Norm(norm) => vec![norm.result],
            _ => node.present_outputs().collect(),
        }
    }

    /// The neighbours that it stands in for too.
    pub fn other_nodes(&self) -> &[NodeId] {
        if let Self::Norm(norm) = self { &norm.others } else { &[] }
    }
}

/// Whether the channels of the outputs follow from the inputs. Those that were learned from a filter may not.
fn infers_its_channels(node: NodeView) -> bool {
    let count = |facts: &Facts| facts.shape.as_ref()?.get(1)?.size();
    let mut outputs = node.outputs.iter().zip(ops::infer(node));
    outputs.all(|(output, inferred)| output.is_none_or(|output| count(&node.model()[output].facts) == count(&inferred)))
}

const FIX_SIZES: &str = "fix the input's sizes with --input-shape";
const QUANTIZED: &str = "it is in a quantized region, which the runtime fuses itself";
const NON_FINITE: &str = "its input may hold NaN or infinity, which the blocked form would treat differently";

fn has_finite_input(node: NodeView) -> bool {
    node.value(0).is_some_and(Value::is_finite)
}

/// A 1-D Transpose is its own inverse, so its direction shows only in where its data comes from.
fn leads_from_conv(node: NodeView) -> bool {
    let chain = std::iter::successors(Some(node), |node| node.source(0).filter(|_| ops::is_elementwise(&node.op)));
    chain.take(8).any(|node| matches!(node.op, Op::Conv | Op::ConvTranspose))
}

fn convolution(node: NodeView) -> Result<Conv, Skip> {
    for parameter in (1..3).filter_map(|index| node.value(index)) {
        match parameter.source {
            Source::Constant(_) => {}
            Source::Default(..) => {
                return Err(Skip::with_remedy("callers may override its weights", "pass --freeze-initializers"));
            }
            Source::Sparse(..) => return Err(Skip::new("its weights are sparse")),
            Source::Input(_) | Source::Node(_) => return Err(Skip::new("its weights are not constant")),
        }
    }
    require(node.dtype(1) == Some(DType::F32), "its weights are not float32")?;
    let (conv, ..) =
        needed(Conv::with_constants(node), "its attributes are not valid, or leave its padding to the runtime")?;
    require(node.model()[conv.weight].is_finite(), "a weight is NaN or infinite")?;
    require(
        conv.window.is_explicit() || !conv.window.is_dilated(),
        "the blocked kernel cannot work out SAME padding with a dilation",
    )?;
    require(conv.window.extents.len() < 3 || conv.window.taps() <= ops::MOST_MIXED_TAPS, "its kernel is too large")?;
    if conv.is_transposed() {
        require(
            conv.window.extents.iter().map(|extent| extent.stride).fold(1, usize::saturating_mul) <= MOST_PHASES,
            "its stride is too large",
        )?;
        let phases = needed(Phase::of_transposed(&conv), "its kernel is too large")?;
        require(has_finite_input(node) || phases.iter().flatten().all(Phase::is_full), NON_FINITE)?;
    }
    Ok(conv)
}

fn pool(node: NodeView) -> Result<Pool, Skip> {
    let pool = needed(Pool::parse(node), "releases of the runtime disagree on its padding")?;
    require(node.present_outputs().count() == 1, "it also gives indices")?;
    let is_disputed = pool.rounds_up && (pool.counts_padding || pool.window.is_dilated() || pool.may_overshoot());
    require(!is_disputed, "the blocked pool rounds up differently with these attributes")?;
    require(!pool.counts_padding || pool.window.is_explicit(), "releases of the runtime disagree on its padding")?;
    require(!pool.is_max || has_finite_input(node), NON_FINITE).map(|()| pool)
}

fn norm(node: NodeView) -> Result<Norm, Skip> {
    let norm = needed(Norm::parse(node), "its gains are not constant, or its epsilon is not positive")?;
    let map = &node.model()[norm.affine.input];
    require(!norm.others.iter().any(|&other| is_quantized(node.model().view(other))), QUANTIZED)?;
    // This holds for both block sizes.
    require(channels(map)?.is_multiple_of(16) || 8 % norm.members == 0, "its groups do not fill its padded channels")?;
    let unknown = || Skip::with_remedy("its sizes are not known", FIX_SIZES);
    let sizes = map.facts.sizes().ok_or_else(unknown)?;
    let len = sizes[2..].iter().fold(norm.members, |len, &size| len.saturating_mul(size));
    require(len <= LONGEST_GROUP, "the runtime's own rounding shows in groups of this size")?;
    // The runtime keeps eight sums for a group, and the blocked pool one for each row of each channel.
    let sums = len / sizes[sizes.len() - 1];
    require(sums >= 8, "the blocked pool would sum its rows less exactly").map(|()| norm)
}

fn elementwise(node: NodeView) -> Result<Form, Skip> {
    let affine = Affine::parse(node)
        .filter(|affine| node.op == Op::BatchNormalization || affine.scales().len().max(affine.shifts().len()) > 1);
    if let Some(affine) = affine {
        return Ok(Form::Affine(affine));
    }
    if !ops::is_elementwise(&node.op) || node.present_outputs().count() > 1 {
        return Err(Skip::new(format!("{} has no blocked form", node.op)));
    }
    let result = needed(node.result(), "its result is not used")?;
    channels(result)?;
    // The runtime's Gelu fusions remove such a node without looking for other readers. What keeps them off the
    // original, such as a graph output, may be gone once it is blocked.
    let halves = Affine::parse(node).is_some_and(|affine| affine.uniform() == Some((0.5, 0.0)));
    require(!halves || result.use_count() <= 1, "the runtime might fuse it into a Gelu and lose it")?;
    let slopes = node.of(Op::PRelu).filter(|_| has_finite_input(node)).and_then(|_| Affine::per_channel(node, 0, 1, 1));
    if let Some(slopes) = slopes.filter(|slopes| slopes.iter().all(|slope| slope.abs() < 16.0)) {
        return Ok(Form::PRelu(slopes));
    }
    let operands: Option<Vec<Operand>> = (0..ops::operand_count(node)).map(|index| Operand::of(node, index)).collect();
    let operands = needed(operands, "an operand is not float32, or has a lower rank")?;
    require(operands.contains(&Operand::Blocked), "no operand has all the channels").map(|()| Form::Elementwise)
}

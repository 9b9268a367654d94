//! A convolution over a map whose pixels were repeated is a few small convolutions over the map itself.
//!
//! Doubling a pixel is putting a zero after it and then summing neighbours, and that sum can wait until after the
//! convolution. So after doubling, a 3x3 takes a quarter of the work.

use crate::cost::{ConvShape, Work};
use crate::ir::{Dim, NodeView, Op, ValueId};
use crate::layout::{Phase, polyphase};
use crate::ops::{Conv, Extent, Resize, Window};
use crate::rewrite::{Builder, Context, Patch};

/// Larger factors make too many phases.
const LARGEST_FACTOR: usize = 16;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let upsample = node.of(Op::BlockedConv)?.source(0)?.of(Op::BlockedUpsample)?;
    let (conv, size) = (Conv::parse(node)?, &node.result_shape()?[2..]);
    let plan = Plan::best(context, &conv, upsample)?;
    context.pays(context.cost([node].into_iter().chain(node.private_source(0))), plan.work).then_some(())?;
    let mut builder = Builder::at(node);
    let result = plan.build(&mut builder, &Conv { input: upsample.input(0)?, ..conv }, size)?;
    builder.replacing(node, result)
}

pub struct Plan {
    phases: [Vec<Phase>; 2],
    /// Along each axis, the window that sums neighbours afterwards.
    pairs: [Extent; 2],
    pub work: Work,
}

impl Plan {
    /// The cheapest plan of `conv` over the result of `upsample`.
    pub fn best(context: &Context, conv: &Conv, upsample: NodeView) -> Option<Self> {
        let resize = Resize::parse(upsample).filter(|resize| resize.linear.is_none())?;
        let factors = [resize.factors[2], resize.factors[3]];
        let is_short = factors.iter().all(|&factor| factor <= LARGEST_FACTOR);
        (is_short && conv.window.is_explicit() && !conv.window.is_strided()).then_some(())?;
        let small = upsample.value(0).filter(|small| small.is_finite())?.shape()?;
        let whole = ConvShape::of(conv, upsample.result_shape()?)?;
        // Every phase must keep a tap.
        let can_pair = [0, 1].map(|axis| {
            let Extent { kernel, dilation, .. } = whole.extents[axis];
            factors[axis].is_multiple_of(2) && kernel > 1 && !dilation.is_multiple_of(2)
        });
        let plans = [can_pair, [false; 2]].into_iter();
        let mut plans = plans.filter_map(|is_paired| Self::new(context, &whole, small, factors, is_paired));
        let time = |plan: &Self| context.machine.time(plan.work);
        if context.options.cost_model { plans.min_by(|a, b| time(a).total_cmp(&time(b))) } else { plans.next() }
    }

    fn new(
        context: &Context,
        whole: &ConvShape,
        small: &[Dim],
        factors: [usize; 2],
        is_paired: [bool; 2],
    ) -> Option<Self> {
        let of_axis = |axis: usize| Phase::of_upsampled(whole.extents[axis], factors[axis], is_paired[axis]);
        let phases = Some([of_axis(0)?, of_axis(1)?]).filter(|phases| Phase::can_mix(phases))?;
        let windows = Phase::distinct(&phases[0])
            .flat_map(|row| Phase::distinct(&phases[1]).map(|column| Window::new([row.extent, column.extent])));
        let shapes: Vec<ConvShape> = windows
            .map(|window| ConvShape::sliding(&window, small, whole.inputs, whole.outputs, whole.group))
            .collect::<Option<_>>()?;
        context.may_grow(whole.taps(), shapes.iter().map(ConvShape::taps).sum()).then_some(())?;

        // Phases come in whole sets. After doubling, a third tap of zero drops the spare position and saves a crop.
        let pairs = [0, 1].map(|axis| {
            let extent = whole.extents[axis];
            let ends_on_zero = factors[axis] == 2 && !(extent.before + extent.after + extent.span()).is_multiple_of(2);
            Extent { kernel: if is_paired[axis] { 2 + usize::from(ends_on_zero) } else { 1 }, ..Extent::POINT }
        });
        let (machine, len) = (&context.machine, whole.output_len());
        let mut work = shapes.iter().map(|shape| machine.conv(shape)).sum::<Work>()
            + machine.interleave(len)
            + machine.pass(len) * 2.0;
        if is_paired.contains(&true) {
            let summing = ConvShape { inputs: whole.outputs, group: whole.outputs, extents: pairs, ..*whole };
            let crops = pairs.iter().any(|pair| pair.kernel == 2);
            work = work + machine.depthwise(&summing) + machine.pass(len) * f64::from(crops);
        }
        Some(Self { phases, pairs, work })
    }

    /// `conv`, whose input is the small map, with an output of `size`.
    fn build(&self, builder: &mut Builder, conv: &Conv, size: &[Dim]) -> Option<ValueId> {
        if self.pairs == [Extent::POINT; 2] {
            // The phases can apply the activation, unless a Sum must come first.
            let (early, late) = if conv.sum.is_some() { (None, conv.activation) } else { (conv.activation, None) };
            let interleaved =
                polyphase(builder, &Conv { sum: None, activation: early, ..conv.clone() }, &self.phases, size)?;
            return Some(builder.finish_conv(&Conv { activation: late, ..conv.clone() }, interleaved));
        }
        let size = [0, 1].map(|axis| &size[axis] + (self.pairs[axis].kernel as i64 - 1));
        let linear = Conv { bias: None, sum: None, activation: None, ..conv.clone() };
        let interleaved = polyphase(builder, &linear, &self.phases, &size)?;
        let [rows, columns] = self.pairs.map(|pair| pair.kernel);
        let taps: Vec<f64> = (0..rows * columns).map(|tap| f64::from(tap / columns < 2 && tap % columns < 2)).collect();
        let summing = builder.stencil(interleaved, self.pairs, &taps)?;
        Some(builder.conv(&Conv { bias: conv.bias, sum: conv.sum, activation: conv.activation, ..summing }))
    }
}

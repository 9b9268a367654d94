//! Which values are finite, and within what bounds.
//!
//! A rewrite that adds zero weights or sums that cancel is right only on finite values. Graph inputs are taken to be
//! finite, and sums and products of finite values too. So is Exp, unless its input is bounded
//! beyond what it can take, or visibly amplified.

use super::{Activation, Affine, Conv, Pad, attention, is_reshape};
use crate::ir::{NodeView, Op};
use crate::tensor::Interval;

/// `exp` of anything larger overflows float32.
const LARGEST_EXPONENT: f64 = 88.0;
/// Anything nearer to zero may be zero in float32.
const SMALLEST: f64 = f32::MIN_POSITIVE as f64;

/// The range of a node's floating-point outputs, or `None` if an element may be NaN or infinite.
pub(super) fn infer(node: NodeView) -> Option<Interval> {
    use Op::*;
    let of = |index: usize| node.facts(index)?.range;
    let all = || node.present_inputs().map(|input| node.scope.value(input).facts.range);
    let finite = || {
        // Weights and biases come after the data, and large ones amplify it.
        let is_amplified = all().skip(1).flatten().any(|range| amplifies(range, Interval::ZERO));
        all().all(|range| range.is_some()).then_some(Interval::FINITE.amplified_if(is_amplified))
    };
    let provided = |holds: bool| holds.then_some(Interval::FINITE);
    if let Some(activation) = Activation::parse(node) {
        return Some(activation.range(of(0)?)?.amplified_if(of(0)?.is_amplified));
    }
    match node.op {
        _ if is_reshape(&node.op) => of(0),
        Identity
        | Cast
        | CastLike
        | Transpose
        | Slice
        | Split
        | Gather
        | GatherElements
        | GatherND
        | Expand
        | Tile
        | DepthToSpace
        | SpaceToDepth
        | ReorderOutput
        | MaxPool
        | BlockedMaxPool
        | GlobalMaxPool
        | BlockedGlobalMaxPool
        | GlobalAveragePool
        | BlockedGlobalAveragePool
        | BlockedUpsample
        | ReduceMax
        | ReduceMin
        | ReduceMean
        | TopK => of(0),
        ReorderInput | AveragePool | BlockedAveragePool | Trilu => Some(of(0)?.union(Interval::ZERO)),
        Concat | Min | Mean => all().reduce(|a, b| Some(a?.union(b?)))?,
        Max => all().reduce(|a, b| Some(Interval::new(a?.low.max(b?.low), a?.high.max(b?.high))))?,
        Where => Some(of(1)?.union(of(2)?)),
        Op::Pad => {
            let value = if node.input(2).is_some() {
                of(2)?
            } else {
                Interval::around([node.float("value").unwrap_or(0.0).into()])
            };
            let is_finite = self::Pad::parse(node).and_then(|pad| pad.value).is_none_or(f64::is_finite);
            of(0).filter(|_| is_finite).map(|range| range.union(value))
        }
        Add | Sum => all().reduce(|a, b| Some(add(a?, b?)))?,
        Sub => Some(add(of(0)?, negate(of(1)?))),
        Neg => Some(negate(of(0)?)),
        Mul if node.input(0) == node.input(1) => of(0).and(Some(Interval::NON_NEGATIVE.amplified_if(true))),
        Mul => Some(multiply(of(0)?, of(1)?)),
        Div => Some(multiply(of(0)?, reciprocal(of(1)?)?)),
        Reciprocal => reciprocal(of(0)?),
        Sqrt => of(0).filter(|range| range.low >= 0.0).map(|range| Interval::new(range.low.sqrt(), range.high.sqrt())),
        Log => provided(of(0)?.low >= SMALLEST),
        Exp => of(0)
            .filter(|range| range.high < LARGEST_EXPONENT || (range.high.is_infinite() && !range.is_amplified))
            .map(|range| Interval::new(libm::exp(range.low), libm::exp(range.high)).amplified_if(true)),
        Pow => {
            let (base, exponent) = (of(0)?, node.scalar(1).filter(|exponent| exponent.abs() <= 4.0)?);
            let is_defined = if exponent > 0.0 {
                base.low >= 0.0 || exponent.fract() == 0.0
            } else {
                base.low >= SMALLEST && libm::pow(base.low, exponent) < f32::MAX.into()
            };
            is_defined.then_some(
                if base.low >= 0.0 || exponent % 2.0 == 0.0 { Interval::NON_NEGATIVE } else { Interval::FINITE }
                    .amplified_if(true),
            )
        }
        Abs | Softplus | ReduceL1 | ReduceL2 | ReduceSumSquare => {
            Some(Interval::NON_NEGATIVE.amplified_if(of(0)?.is_amplified))
        }
        ReduceSum => of(0).map(|range| if range.low >= 0.0 { Interval::NON_NEGATIVE } else { Interval::FINITE }),
        Softmax => of(0).and(Some(Interval::UNIT)),
        Erf | Sin | Cos | Sign | Softsign => of(0).and(Some(Interval::new(-1.0, 1.0))),
        BatchNormalization => Affine::parse(node).and(finite()),
        InstanceNormalization | LayerNormalization | GroupNormalization | RMSNormalization => {
            finite().filter(|_| node.float("epsilon").is_none_or(|epsilon| epsilon > 0.0))
        }
        Attention => finite().filter(|_| attention::hides_no_row(node)),
        LRN => {
            finite().filter(|_| node.float("bias").unwrap_or(1.0) > 0.0 && node.float("alpha").unwrap_or(0.0) >= 0.0)
        }
        Resize | Upsample => of(0).and(provided(node.float("extrapolation_value").is_none_or(f32::is_finite))),
        FusedConv | BlockedConv => {
            self::Conv::parse(node)?.activation.map_or(finite(), |activation| activation.range(finite()?))
        }
        Op::Conv
        | ConvTranspose
        | MatMul
        | Gemm
        | Einsum
        | RotaryEmbedding
        | RoiAlign
        | LpNormalization
        | Swish
        | PRelu
        | Elu
        | Selu
        | Celu
        | Gelu
        | MicrosoftGelu
        | QuickGelu
        | Mish
        | Atan
        | Asinh
        | Ceil
        | Floor
        | Round
        | ThresholdedRelu
        | CumSum
        | LogSoftmax
        | ScatterND
        | ScatterElements
        | GridSample
        | Range
        | DequantizeLinear => finite(),
        RandomNormalLike | RandomUniformLike => Some(Interval::FINITE),
        _ => None,
    }
}

/// Whether arithmetic on `a` and `b` gives an amplified result.
fn amplifies(a: Interval, b: Interval) -> bool {
    const LARGE: f64 = 8.0;
    [a, b].iter().any(|range| {
        range.is_amplified || [range.low, range.high].iter().any(|bound| (LARGE..1e38).contains(&bound.abs()))
    })
}

fn add(a: Interval, b: Interval) -> Interval {
    Interval::new(a.low + b.low, a.high + b.high).amplified_if(amplifies(a, b))
}

fn negate(a: Interval) -> Interval {
    Interval { low: -a.high, high: -a.low, ..a }
}

fn multiply(a: Interval, b: Interval) -> Interval {
    // An infinite bound stands for a finite value, so zero wins.
    let times = |a: f64, b: f64| if a == 0.0 || b == 0.0 { 0.0 } else { a * b };
    Interval::around([times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)])
        .amplified_if(amplifies(a, b))
}

fn reciprocal(a: Interval) -> Option<Interval> {
    (a.low >= SMALLEST || a.high <= -SMALLEST).then(|| Interval::new(a.high.recip(), a.low.recip()))
}

//! The activations that a blocked Conv can apply.

use crate::ir::{Attr, Attribute, NodeView, Op};
use crate::tensor::Interval;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Relu,
    Sigmoid,
    Tanh,
    LeakyRelu { alpha: f32 },
    Clip { low: f32, high: f32 },
    HardSigmoid { alpha: f32, beta: f32 },
    HardSwish,
}

impl Activation {
    /// The gate of HardSwish, which is `x` times this.
    pub const HARD_SWISH_GATE: Self = Self::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 };

    pub fn parse(node: NodeView) -> Option<Self> {
        Some(match node.op {
            Op::Relu => Self::Relu,
            Op::Sigmoid => Self::Sigmoid,
            Op::Tanh => Self::Tanh,
            Op::HardSwish => Self::HardSwish,
            Op::LeakyRelu => Self::LeakyRelu { alpha: node.float("alpha").unwrap_or(0.01) },
            Op::HardSigmoid => {
                Self::HardSigmoid { alpha: node.float("alpha").unwrap_or(0.2), beta: node.float("beta").unwrap_or(0.5) }
            }
            Op::Clip => {
                let bound = |index: usize, name: &str, default: f32| match node.input(index) {
                    Some(_) => node.scalar(index).map(|bound| bound as f32),
                    None => Some(node.float(name).unwrap_or(default)),
                };
                let (low, high) = (bound(1, "min", f32::MIN)?, bound(2, "max", f32::MAX)?);
                return (low <= high).then_some(Self::Clip { low, high });
            }
            _ => return None,
        })
    }

    /// From the attributes of a fused or blocked Conv.
    pub fn named(name: &str, parameters: &[f32]) -> Option<Self> {
        Some(match (name, parameters) {
            ("Relu", _) => Self::Relu,
            ("Sigmoid", _) => Self::Sigmoid,
            ("Tanh", _) => Self::Tanh,
            ("HardSwish", _) => Self::HardSwish,
            ("LeakyRelu", &[alpha]) => Self::LeakyRelu { alpha },
            ("Clip", &[low, high]) if low <= high => Self::Clip { low, high },
            ("HardSigmoid", &[alpha, beta]) => Self::HardSigmoid { alpha, beta },
            _ => return None,
        })
    }

    pub fn op(self) -> Op {
        match self {
            Self::Relu => Op::Relu,
            Self::Sigmoid => Op::Sigmoid,
            Self::Tanh => Op::Tanh,
            Self::LeakyRelu { .. } => Op::LeakyRelu,
            Self::Clip { .. } => Op::Clip,
            Self::HardSigmoid { .. } => Op::HardSigmoid,
            Self::HardSwish => Op::HardSwish,
        }
    }

    /// Each with its attribute's name in the standard operator.
    pub fn parameters(self) -> Vec<(&'static str, f32)> {
        match self {
            Self::Relu | Self::Sigmoid | Self::Tanh | Self::HardSwish => Vec::new(),
            Self::LeakyRelu { alpha } => vec![("alpha", alpha)],
            Self::Clip { low, high } => vec![("min", low), ("max", high)],
            Self::HardSigmoid { alpha, beta } => vec![("alpha", alpha), ("beta", beta)],
        }
    }

    pub fn fused_attributes(self) -> Vec<Attribute> {
        let parameters: Vec<f32> = self.parameters().into_iter().map(|parameter| parameter.1).collect();
        let parameters =
            (!parameters.is_empty()).then(|| Attribute::new("activation_params", Attr::Floats(parameters)));
        [Attribute::new("activation", self.op().name())].into_iter().chain(parameters).collect()
    }

    /// Whether this is the gate of HardSwish, to within the rounding of exporters.
    pub fn is_hard_swish_gate(self) -> bool {
        matches!(self, Self::HardSigmoid { alpha, beta } if (alpha * 6.0 - 1.0).abs() < 3e-6 && (beta - 0.5).abs() < 1e-6)
    }

    /// Bounds on the result for a finite input.
    pub(super) fn range(self, input: Interval) -> Option<Interval> {
        let clamped = |low: f64, high: f64| Interval::new(input.low.max(low).min(high), input.high.max(low).min(high));
        let range = match self {
            Self::Relu => clamped(0.0, f64::INFINITY),
            Self::Clip { low, high } => {
                return (low < f32::INFINITY && high > f32::NEG_INFINITY).then(|| clamped(low.into(), high.into()));
            }
            Self::Sigmoid | Self::HardSigmoid { .. } => Interval::UNIT,
            Self::Tanh => Interval::new(-1.0, 1.0),
            Self::LeakyRelu { .. } | Self::HardSwish => Interval::FINITE,
        };
        self.parameters().iter().all(|parameter| parameter.1.is_finite()).then_some(range)
    }
}

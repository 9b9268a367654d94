//! The runtime computes Mish, Elu, Selu and a square one element at a time. Spelled out, every step runs on vectors.

use crate::ir::{NodeView, Op, ValueId};
use crate::ops::{Activation, Affine};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::DType;

/// From here on, Mish's gate is 1 in float32. The square of its exponential is still finite.
const SATURATED: f32 = 20.0;
const SELU_ALPHA: f32 = 1.673_263_2;
const SELU_GAMMA: f32 = 1.050_701;

pub fn rule(context: &Context, node: NodeView) -> Option<Patch> {
    let softplus = node.of(Op::Tanh).and_then(|tanh| tanh.private_source(0)?.of(Op::Softplus));
    let first = softplus.unwrap_or(node);
    let input = first.input(0).filter(|_| first.dtype(0) == Some(DType::F32))?;
    let (mut builder, is_finite) = (Builder::at(node), first.value(0)?.is_finite());
    let parameter = |name, default| f64::from(node.float(name).unwrap_or(default));
    let result = match first.op {
        Op::Pow => is_lone_square(node).then(|| builder.op(Op::Mul, &[input, input]))?,
        _ if !is_finite => return None,
        Op::Softplus if softplus.is_some() => mish_gate(&mut builder, input),
        Op::Mish => {
            let gate = mish_gate(&mut builder, input);
            builder.op(Op::Mul, &[input, gate])
        }
        Op::Elu => elu(&mut builder, input, parameter("alpha", 1.0))?,
        Op::Selu => {
            let unscaled = elu(&mut builder, input, parameter("alpha", SELU_ALPHA))?;
            builder.affine(&Affine::new(unscaled, vec![parameter("gamma", SELU_GAMMA)], vec![0.0])?)?
        }
        _ => return None,
    };
    let before = context.cost(softplus.into_iter().chain([node]));
    context.pays(before, context.cost(builder.nodes())).then(|| builder.replacing(node, result))?
}

/// The runtime fuses the square in a normalization, if it finds a Pow there.
fn is_lone_square(node: NodeView) -> bool {
    let is_averaged = |reader| node.model().view(reader).op == Op::ReduceMean;
    node.scalar(1) == Some(2.0)
        && node.rank(0) >= node.rank(1)
        && node.result().is_some_and(|result| !result.readers().any(is_averaged))
}

fn exp_up_to(builder: &mut Builder, input: ValueId, high: f32) -> ValueId {
    let bounded = builder.activation(input, Activation::Clip { low: f32::MIN, high });
    builder.op(Op::Exp, &[bounded])
}

/// `tanh(ln(1 + e))` is `n / (n + 2)` with `n = e * (e + 2)`, in which nothing cancels.
fn mish_gate(builder: &mut Builder, input: ValueId) -> ValueId {
    let (power, two) = (exp_up_to(builder, input, SATURATED), builder.scalar(2.0));
    let raised = builder.op(Op::Add, &[power, two]);
    let numerator = builder.op(Op::Mul, &[power, raised]);
    let denominator = builder.op(Op::Add, &[numerator, two]);
    builder.op(Op::Div, &[numerator, denominator])
}

fn elu(builder: &mut Builder, input: ValueId, alpha: f64) -> Option<ValueId> {
    let (power, minus_one) = (exp_up_to(builder, input, 0.0), builder.scalar(-1.0));
    let lowered = builder.op(Op::Add, &[power, minus_one]);
    let negative = builder.affine(&Affine::new(lowered, vec![alpha], vec![0.0])?)?;
    let positive = builder.activation(input, Activation::Relu);
    Some(builder.op(Op::Add, &[negative, positive]))
}

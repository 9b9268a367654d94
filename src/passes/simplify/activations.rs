//! Activations that exporters spell out, put back in their cheapest form.

use crate::ir::{NodeView, Op, ValueId};
use crate::ops::{Activation, Affine};
use crate::rewrite::{Builder, Context, Patch};
use crate::tensor::DType;

pub fn rule(_: &Context, node: NodeView) -> Option<Patch> {
    let mut builder = Builder::at(node);
    let result = match node.op {
        _ if node.dtype(0) != Some(DType::F32) => None,
        Op::HardSwish => Some(builder.activation(node.input(0)?, Activation::HardSwish)),
        Op::Clip | Op::Min | Op::Max | Op::Relu => clip(&mut builder, node),
        Op::PRelu => leaky_relu(&mut builder, node),
        Op::Mul => gelu(&mut builder, node).or_else(|| hard_gate(&mut builder, node)),
        Op::Div => sigmoid(&mut builder, node),
        Op::Add | Op::Sub => prelu(&mut builder, node),
        _ => None,
    }?;
    builder.replacing(node, result)
}

/// `value` as `source * scale + shift`, through as many scalar operators as have no other reader.
fn scalar_chain(node: NodeView, index: usize) -> Option<(ValueId, f64, f64)> {
    let (mut value, mut scale, mut shift) = (node.input(index)?, 1.0, 0.0);
    let model = node.model();
    // Longer chains are merged by another rule.
    for _ in 0..4 {
        let source = model.producer(value).filter(|source| source.graph == node.graph && model[value].has_one_reader());
        let Some((affine, (gain, offset))) =
            source.and_then(Affine::parse).and_then(|affine| affine.uniform().map(|numbers| (affine, numbers)))
        else {
            break;
        };
        (value, scale, shift) = (affine.input, scale * gain, shift + scale * offset);
    }
    Some((value, scale, shift))
}

/// The input and bounds of a node that clamps.
fn clamp(node: NodeView) -> Option<(usize, f32, f32)> {
    let bound = |data, other| {
        Some((
            data,
            node.scalar(other).filter(|bound| bound.is_finite() && node.rank(data) >= node.rank(other))? as f32,
        ))
    };
    match (&node.op, Activation::parse(node)) {
        (_, Some(Activation::Relu)) => Some((0, 0.0, f32::INFINITY)),
        (_, Some(Activation::Clip { low, high })) => Some((0, low, high)),
        (Op::Max, _) => node.either_order(bound).map(|(data, low)| (data, low, f32::INFINITY)),
        (Op::Min, _) => node.either_order(bound).map(|(data, high)| (data, f32::NEG_INFINITY, high)),
        _ => None,
    }
}

/// Relu6 and its like: `min(max(x, a), b)` is one Clip, and a Clip from zero up is Relu.
fn clip(builder: &mut Builder, node: NodeView) -> Option<ValueId> {
    let (data, mut low, mut high) = clamp(node)?;
    // These operators pass NaN on in different ways.
    let mut input = node.input(data).filter(|&input| builder.value(input).is_finite())?;
    if let Some((source, (inner, inner_low, inner_high))) =
        node.private_source(data).and_then(|source| Some((source, clamp(source)?)))
    {
        (input, low, high) = (source.input(inner)?, inner_low.clamp(low, high), inner_high.clamp(low, high));
    }
    let activation = if low == 0.0 && high >= f32::MAX {
        Activation::Relu
    } else {
        Activation::Clip { low: low.max(f32::MIN), high: high.min(f32::MAX) }
    };
    (Some(input) != node.input(data) || activation.op() != node.op).then(|| builder.activation(input, activation))
}

fn leaky_relu(builder: &mut Builder, node: NodeView) -> Option<ValueId> {
    let slopes = Affine::per_channel(node, 0, 1, 1).filter(|slopes| slopes.iter().all(|&slope| slope == slopes[0]))?;
    Some(builder.activation(node.input(0)?, Activation::LeakyRelu { alpha: slopes[0] as f32 }))
}

/// HardSwish and its like: `x * k * Clip(a*x + b, 0, c)` is `k*c * x * HardSigmoid(x)`, with slope `a/c` and
/// intercept `b/c`.
fn hard_gate(builder: &mut Builder, node: NodeView) -> Option<ValueId> {
    let (input, gate, factor) = node.either_order(|data, gate| {
        let ((input, gain, 0.0), (clipped, outer, 0.0)) = (scalar_chain(node, data)?, scalar_chain(node, gate)?) else {
            return None;
        };
        let clip = node.model().producer(clipped).filter(|clip| clip.sole_reader().is_some())?;
        let Some(Activation::Clip { low: 0.0, high }) = Activation::parse(clip) else { return None };
        let (_, slope, intercept) =
            scalar_chain(clip, 0).filter(|chain| chain.0 == input && high > 0.0 && high < 1e6)?;
        let top = f64::from(high);
        Some((
            input,
            Activation::HardSigmoid { alpha: (slope / top) as f32, beta: (intercept / top) as f32 },
            gain * outer * top,
        ))
    })?;
    let gate = builder.activation(input, gate);
    let gated = builder.op(Op::Mul, &[input, gate]);
    builder.affine(&Affine::new(gated, vec![factor], vec![0.0])?)
}

/// `y / (1 + exp(-x))` is `y * Sigmoid(x)`: SiLU, where `y` is `x`.
fn sigmoid(builder: &mut Builder, node: NodeView) -> Option<ValueId> {
    let (power, 1.0, 1.0) = scalar_chain(node, 1)? else { return None };
    let exp = node.model().producer(power)?.of(Op::Exp)?;
    let (input, -1.0, 0.0) = scalar_chain(exp, 0)? else { return None };
    let gate = builder.activation(input, Activation::Sigmoid);
    Some(builder.op(Op::Mul, &[node.input(0)?, gate]))
}

/// The runtime fuses Gelu when it finds `(x * 0.5) * (1 + Erf(..))`. With the half applied last instead, it would be
/// folded into the next filter or scale, and the pattern lost.
fn gelu(builder: &mut Builder, node: NodeView) -> Option<ValueId> {
    let half = Affine::parse(node).filter(|affine| affine.uniform() == Some((0.5, 0.0)))?;
    let may_absorb = |reader: NodeView| {
        matches!(reader.op, Op::Conv | Op::ConvTranspose | Op::Pad) || Affine::parse(reader).is_some()
    };
    let is_at_risk = node.result()?.readers().any(|reader| may_absorb(node.model().view(reader)));
    let product = node
        .model()
        .producer(half.input)
        .filter(|product| is_at_risk && product.sole_reader().is_some())?
        .of(Op::Mul)?;
    let (input, gate) = product.either_order(|data, gate| {
        let (curve, 1.0, 1.0) = scalar_chain(product, gate)? else { return None };
        node.model().producer(curve).filter(|curve| matches!(curve.op, Op::Erf | Op::Tanh))?;
        product.input(data).zip(product.input(gate))
    })?;
    let halved = builder.affine(&Affine::new(input, vec![0.5], vec![0.0])?)?;
    Some(builder.op(Op::Mul, &[halved, gate]))
}

/// Keras spells PRelu as `Relu(x) + k * Relu(-x)`, where the slope is `-k`.
fn prelu(builder: &mut Builder, node: NodeView) -> Option<ValueId> {
    let (input, scaling, factors) = node.either_order(|positive, negative| {
        let input =
            node.private_source(positive).filter(|_| node.op == Op::Add || positive == 0)?.of(Op::Relu)?.input(0)?;
        let scaling = node.private_source(negative)?.of(Op::Mul)?;
        scaling.either_order(|data, factors| {
            let relu = scaling.private_source(data)?.of(Op::Relu)?;
            let fits = scaling.result_shape().is_some() && scaling.result_shape() == relu.result_shape();
            (fits && scalar_chain(relu, 0)? == (input, -1.0, 0.0)).then_some((input, scaling, factors))
        })
    })?;
    let slopes = scaling
        .value(factors)
        .filter(|factors| factors.constant().is_some() && factors.is_finite())
        .and(scaling.input(factors))?;
    let slopes = if node.op == Op::Add { builder.op(Op::Neg, &[slopes]) } else { slopes };
    Some(builder.op(Op::PRelu, &[input, slopes]))
}

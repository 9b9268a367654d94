//! Operators that compute each element from the elements at the same place.

use super::Activation;
use crate::ir::{Dim, NodeView, Op};
use crate::tensor::{DType, Tensor};

/// Whether `op` maps its first input element by element. Any other inputs are scalars.
pub fn is_unary(op: &Op) -> bool {
    use Op::*;
    matches!(
        op,
        Abs | Acos
            | Acosh
            | Asin
            | Asinh
            | Atan
            | Atanh
            | Cast
            | Ceil
            | Celu
            | Clip
            | Cos
            | Cosh
            | Elu
            | Erf
            | Exp
            | Floor
            | Gelu
            | HardSigmoid
            | HardSwish
            | Identity
            | IsInf
            | IsNaN
            | LeakyRelu
            | Log
            | MicrosoftGelu
            | Mish
            | Neg
            | Not
            | QuickGelu
            | Reciprocal
            | Relu
            | Round
            | Selu
            | Sigmoid
            | Sign
            | Sin
            | Sinh
            | Softplus
            | Softsign
            | Sqrt
            | Swish
            | Tan
            | Tanh
            | ThresholdedRelu
    )
}

/// Whether `op` is unary, or broadcasts all its inputs against each other.
pub fn is_elementwise(op: &Op) -> bool {
    use Op::*;
    is_unary(op)
        || is_comparison(op)
        || matches!(op, Add | And | Div | Max | Mean | Min | Mod | Mul | Or | PRelu | Pow | Sub | Sum | Where | Xor)
}

/// How many of a node's first inputs are data, and not parameters such as bounds, axes or weights.
pub fn operand_count(node: NodeView) -> usize {
    if node.op == Op::Concat || (is_elementwise(&node.op) && !is_unary(&node.op)) { node.inputs.len() } else { 1 }
}

pub(super) fn is_comparison(op: &Op) -> bool {
    matches!(op, Op::Equal | Op::Greater | Op::GreaterOrEqual | Op::Less | Op::LessOrEqual)
}

/// The shape of `a` and `b` broadcast together, given that they can be.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> Option<Vec<Dim>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let (leading, long) = long.split_at(long.len() - short.len());
    let joined = long.iter().zip(short).map(|(a, b)| match (a, b) {
        _ if a == b || b.is_one() => Some(a.clone()),
        _ if a.is_one() => Some(b.clone()),
        (Dim::Known(_), Dim::Known(_)) => None,
        (known @ Dim::Known(_), _) | (_, known @ Dim::Known(_)) => Some(known.clone()),
        _ if a.is_never_one() => Some(a.clone()),
        _ if b.is_never_one() => Some(b.clone()),
        _ => Some(Dim::symbol(None, a.guess().max(b.guess()))),
    });
    leading.iter().cloned().map(Some).chain(joined).collect()
}

pub(super) fn shape(node: NodeView) -> Option<Vec<Dim>> {
    (1..operand_count(node)).try_fold(node.shape(0)?.to_vec(), |shape, index| broadcast(&shape, node.shape(index)?))
}

/// Computes a node whose operands are constants that have been broadcast to `dims`.
pub(super) fn evaluate(node: NodeView, operands: &[Tensor], dtype: DType, dims: Vec<usize>) -> Option<Tensor> {
    let first = operands.first()?;
    if node.op == Op::Where {
        let (condition, size) = (first.to_i64()?, dtype.size()?);
        let arms = [operands.get(2)?, operands.get(1)?].map(|arm| (arm.dtype() == dtype).then(|| arm.bytes()));
        let arms = [arms[0].as_ref()?, arms[1].as_ref()?];
        let chosen =
            condition.iter().enumerate().flat_map(|(at, &flag)| &arms[usize::from(flag != 0)][at * size..][..size]);
        return Some(Tensor::from_bytes(dtype, dims, chosen.copied().collect()));
    }
    if node.op == Op::Cast {
        return cast(first, dtype);
    }
    if let Some(columns) = operands.iter().map(Tensor::to_i64).collect::<Option<Vec<_>>>() {
        let values = combine(&columns, |a| unary_integer(&node.op, a), |a, b| binary_integer(node, a, b))?;
        return dtype.is_integer().then(|| Tensor::from_integers(dtype, dims, values));
    }
    let columns: Vec<Vec<f64>> = operands.iter().map(Tensor::to_f64).collect::<Option<_>>()?;
    let activation = Activation::parse(node).filter(|_| dtype == DType::F32);
    let values = combine(&columns, |a| unary_float(&node.op, activation, a), |a, b| binary_float(&node.op, a, b))?;
    match dtype {
        DType::BOOL => Some(Tensor::from_integers(dtype, dims, values.into_iter().map(|value| value as i64))),
        _ => dtype.is_float().then(|| Tensor::from_floats(dtype, dims, values)),
    }
}

fn combine<T: Copy>(
    columns: &[Vec<T>],
    unary: impl Fn(T) -> Option<T>,
    binary: impl Fn(T, T) -> Option<T>,
) -> Option<Vec<T>> {
    match columns {
        [only] => only.iter().map(|&a| unary(a)).collect(),
        _ => (0..columns[0].len())
            .map(|at| columns[1..].iter().try_fold(columns[0][at], |a, column| binary(a, column[at])))
            .collect(),
    }
}

fn cast(tensor: &Tensor, to: DType) -> Option<Tensor> {
    let dims = tensor.dims().to_vec();
    match (tensor.dtype(), to) {
        (DType::F16, DType::F32) => Some(tensor.widened()),
        (from, to) if from.is_integer() && to.is_integer() => Some(Tensor::from_integers(to, dims, tensor.to_i64()?)),
        // Going through float64 would round twice.
        (DType::I64, _) if tensor.to_i64()?.iter().any(|value| value.unsigned_abs() > 1 << 53) => None,
        (_, to) if to.is_float() => Some(Tensor::from_floats(to, dims, tensor.to_f64()?)),
        (_, DType::BOOL) => {
            Some(Tensor::from_integers(to, dims, tensor.to_f64()?.into_iter().map(|value| i64::from(value != 0.0))))
        }
        (_, to) if to.is_integer() => {
            // What does not fit is undefined, so it is left to the runtime.
            let whole: Vec<f64> = tensor.to_f64()?.into_iter().map(f64::trunc).collect();
            let result = Tensor::from_integers(to, dims, whole.iter().map(|&value| value as i64));
            (result.to_f64()? == whole && whole.iter().all(|value| value.abs() < 9e18)).then_some(result)
        }
        _ => None,
    }
}

fn compare<T: PartialOrd>(op: &Op, a: T, b: T) -> Option<bool> {
    Some(match op {
        Op::Equal => a == b,
        Op::Greater => a > b,
        Op::GreaterOrEqual => a >= b,
        Op::Less => a < b,
        Op::LessOrEqual => a <= b,
        _ => return None,
    })
}

fn unary_integer(op: &Op, a: i64) -> Option<i64> {
    match op {
        Op::Abs => a.checked_abs(),
        Op::Neg => a.checked_neg(),
        Op::Not => Some(i64::from(a == 0)),
        Op::Sign => Some(a.signum()),
        _ => None,
    }
}

fn binary_integer(node: NodeView, a: i64, b: i64) -> Option<i64> {
    match node.op {
        Op::Add => a.checked_add(b),
        Op::Sub => a.checked_sub(b),
        Op::Mul => a.checked_mul(b),
        Op::Div => a.checked_div(b),
        Op::Mod if node.flag("fmod") => a.checked_rem(b).filter(|_| a.unsigned_abs().max(b.unsigned_abs()) < 1 << 53),
        Op::Mod => a.checked_rem(b).map(|rest| if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest }),
        Op::Max => Some(a.max(b)),
        Op::Min => Some(a.min(b)),
        Op::And => Some(a & b),
        Op::Or => Some(a | b),
        Op::Xor => Some(a ^ b),
        _ => compare(&node.op, a, b).map(i64::from),
    }
}

/// Transcendental functions come from `libm`, which gives the same bits on every host.
fn unary_float(op: &Op, activation: Option<Activation>, a: f64) -> Option<f64> {
    let result = match (op, activation) {
        (_, Some(Activation::Clip { low, high })) => a.clamp(low.into(), high.into()),
        (Op::Abs, _) => a.abs(),
        (Op::Ceil, _) => a.ceil(),
        (Op::Cos, _) => libm::cos(a),
        (Op::Erf, _) => libm::erf(a),
        (Op::Exp, _) => libm::exp(a),
        (Op::Floor, _) => a.floor(),
        (Op::Log, _) => libm::log(a),
        (Op::Neg, _) => -a,
        (Op::Reciprocal, _) => a.recip(),
        (Op::Relu, _) => a.clamp(0.0, f64::INFINITY),
        (Op::Round, _) => a.round_ties_even(),
        (Op::Sigmoid, _) => (1.0 + libm::exp(-a)).recip(),
        (Op::Sin, _) => libm::sin(a),
        (Op::Sqrt, _) => a.sqrt(),
        (Op::Tanh, _) => libm::tanh(a),
        _ => return None,
    };
    not_nan(result)
}

fn binary_float(op: &Op, a: f64, b: f64) -> Option<f64> {
    not_nan(match op {
        Op::Add | Op::Sum => a + b,
        Op::Sub => a - b,
        Op::Mul => a * b,
        Op::Div => a / b,
        Op::Pow => libm::pow(a, b),
        Op::Max => not_nan(a)?.max(not_nan(b)?),
        Op::Min => not_nan(a)?.min(not_nan(b)?),
        _ => f64::from(compare(op, a, b)?),
    })
}

/// The bits of a computed NaN depend on the host, so none is folded.
fn not_nan(value: f64) -> Option<f64> {
    (!value.is_nan()).then_some(value)
}

//! The elements of small integer tensors, followed symbolically so that Shape arithmetic resolves.

use super::{Slice, evaluate, is_reshape, shape_axes};
use crate::ir::{Attr, Dim, Facts, NodeView, Op, TRACKED};
use crate::tensor::{DType, Tensor};

type Contents = Vec<Option<Dim>>;

/// The contents of the first output, whose type and shape are `result`.
pub(super) fn infer(node: NodeView, result: &Facts) -> Option<Contents> {
    let dtype = result.dtype.filter(|dtype| matches!(*dtype, DType::I64 | DType::I32 | DType::BOOL))?;
    let len = Dim::product(result.shape.as_ref()?).size().filter(|&len| len <= TRACKED)?;
    let contents = compute(node, result, len).filter(|contents| contents.len() == len)?;
    // Sizes are taken to fit int32 where a model casts them to it. Numbers are checked.
    let fits = |item: &Dim| dtype != DType::I32 || item.known().is_none_or(|number| i32::try_from(number).is_ok());
    Some(contents.into_iter().map(|item| item.filter(fits)).collect::<Contents>())
        .filter(|contents| len == 0 || contents.iter().any(Option::is_some))
}

fn compute(node: NodeView, result: &Facts, len: usize) -> Option<Contents> {
    let vector = |index: usize| match node.shape(index)? {
        [] => Some(node.facts(index)?.contents.clone().unwrap_or(vec![None])),
        [_] => super::reshape::listed_sizes(node, index),
        _ => None,
    };
    let operand =
        |index: usize| vector(index).map(|items| if items.len() == 1 { vec![items[0].clone(); len] } else { items });
    let binary = |apply: &dyn Fn(&Dim, &Dim) -> Option<Dim>| {
        Some(operand(0)?.iter().zip(&operand(1)?).map(|(a, b)| apply(a.as_ref()?, b.as_ref()?)).collect())
    };
    // Arithmetic that overflows gives a fresh symbol, and those stand for sizes.
    let checked = |result: Dim, a: &Dim, b: &Dim| {
        (a.known().and(b.known()).is_none() || result.known().is_some()).then_some(result)
    };
    match node.op {
        Op::Shape => Some(node.shape(0)?[shape_axes(node)?].iter().cloned().map(Some).collect()),
        Op::Size => Some(vec![Some(Dim::product(node.shape(0)?))]),
        Op::Identity => node.facts(0)?.contents.clone(),
        Op::Cast if result.dtype != Some(DType::BOOL) => node.facts(0)?.contents.clone(),
        _ if is_reshape(&node.op) => node.facts(0)?.contents.clone(),
        Op::Concat => Some((0..node.inputs.len()).map(vector).collect::<Option<Vec<_>>>()?.concat()),
        Op::Gather => {
            let items = vector(0)?;
            node.numbers(1)?
                .into_iter()
                .map(|index| super::axis(index, items.len()).map(|at| items[at].clone()))
                .collect()
        }
        // PyTorch's exporter reorders the pads of a Pad as a matrix.
        Op::Slice | Op::Transpose if node.rank(0)? > 1 && len > 0 => {
            let (facts, dims) = (node.facts(0)?, result.sizes()?);
            let items = facts.contents.as_ref().filter(|items| !items.is_empty())?;
            let places = Tensor::from_integers(DType::I64, facts.sizes()?, 0..items.len() as i64);
            let places = evaluate::rearranged(node, &places, 0, &dims)?.to_i64()?;
            places.into_iter().map(|at| items.get(at as usize).cloned()).collect()
        }
        Op::Slice => {
            let (items, [slice]) = (vector(0)?, &Slice::parse(node)?[..]) else { return None };
            Some(slice.indices(items.len())?.map(|at| items[at].clone()).collect())
        }
        Op::ConstantOfShape => match node.attribute("value")? {
            Attr::Tensor(value) if value.len() == 1 => Some(vec![value.to_i64()?.pop().map(Dim::Known); len]),
            _ => None,
        },
        Op::ReduceProd if len == 1 && node.input(1).is_none() && !node.flag("noop_with_empty_axes") => {
            let items = vector(0)?.into_iter().collect::<Option<Vec<_>>>()?;
            items.iter().all(Dim::is_non_negative).then(|| vec![Some(Dim::product(&items))])
        }
        Op::Neg => {
            Some(vector(0)?.iter().map(|item| item.as_ref().and_then(|item| checked(item * -1, item, item))).collect())
        }
        Op::Add => binary(&|a, b| checked(a + b, a, b)),
        Op::Sub => binary(&|a, b| checked(a - b, a, b)),
        Op::Mul => binary(&|a, b| checked(a * b, a, b)),
        Op::Div => binary(&|a, b| match b.known() {
            Some(divisor @ 1..) if a.is_non_negative() => Some(a.div_floor(divisor)),
            _ => a.div_exact(b),
        }),
        Op::Equal => binary(&|a, b| {
            let differs = [a - b, b - a].iter().any(|gap| gap.least().is_some_and(|least| least > 0));
            (a == b || differs).then(|| Dim::Known((a == b).into()))
        }),
        Op::Where => {
            let arms = [operand(2)?, operand(1)?];
            let choose =
                |(at, flag): (usize, &Option<Dim>)| arms[usize::from(flag.as_ref()?.known()? != 0)].get(at)?.clone();
            Some(operand(0)?.iter().enumerate().map(choose).collect())
        }
        _ => None,
    }
}

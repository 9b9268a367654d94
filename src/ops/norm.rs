//! InstanceNormalization, and the group normalization that exporters spell with it.

use super::{Affine, MOST_CHANNELS};
use crate::ir::{NodeId, NodeView, Op, ValueId};
use crate::tensor::DType;

/// Each group of neighbouring channels of an image gets a mean of 0 and a variance of 1, and then `affine` applies.
#[derive(Clone, Debug)]
pub struct Norm {
    pub affine: Affine,
    pub result: ValueId,
    /// The channels in a group.
    pub members: usize,
    pub epsilon: f64,
    /// The other nodes that spell it: a Reshape on either side, and any scale and shift after those.
    pub others: Vec<NodeId>,
}

impl Norm {
    pub fn parse(node: NodeView) -> Option<Self> {
        let groups = node.of(Op::InstanceNormalization)?.shape(0)?.get(1)?.size().filter(|&groups| groups > 0)?;
        let epsilon = f64::from(node.float("epsilon").unwrap_or(1e-5));
        (epsilon > 0.0 && epsilon.is_finite() && node.dtype(0)? == DType::F32).then_some(())?;
        let views = views_around(node, groups);
        let [first, mut last] = views.unwrap_or([node; 2]);
        let members = first.shape(0)?[1].size()? / groups;
        let list = |index| {
            let numbers = node.constant(index).filter(|tensor| tensor.dims() == [groups])?.to_f64()?;
            Some(numbers.into_iter().flat_map(|number| std::iter::repeat_n(number, members)).collect())
        };
        let mut affine = Affine::new(first.input(0)?, list(1)?, list(2)?)?;
        let mut others: Vec<NodeId> = views.iter().flatten().map(|view| view.id).collect();
        if let Some(next) = last.sole_reader()
            && let Some(both) = Affine::parse(next).and_then(|next| affine.then(&next))
        {
            (affine, last) = (both, next);
            others.push(next.id);
        }
        Some(Self { affine, result: last.output(0)?, members, epsilon, others })
    }
}

/// The Reshapes that make one channel of each of a map's `groups` for `node`, and then restore the map.
fn views_around(node: NodeView<'_>, groups: usize) -> Option<[NodeView<'_>; 2]> {
    let (before, after) = (node.private_source(0)?.of(Op::Reshape)?, node.sole_reader()?.of(Op::Reshape)?);
    let map = before.shape(0).filter(|&map| after.result_shape() == Some(map))?;
    let channels = map.get(1)?.size().filter(|channels| (1..=MOST_CHANNELS).contains(channels))?;
    (map[0] == node.shape(0)?[0] && channels.is_multiple_of(groups)).then_some([before, after])
}

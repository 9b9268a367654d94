//! Windowed pools, standard and blocked.

use super::{Extent, Window};
use crate::ir::{Attribute, Dim, GraphId, Model, NodeView, Op};

/// From this opset on, inference leaves out a last window that starts in the padding, as the kernels do.
const INFERS_POOLS: i64 = 22;

#[derive(Clone, Debug)]
pub struct Pool {
    pub is_max: bool,
    pub window: Window,
    /// Whether output sizes round up. False where that changes nothing.
    pub rounds_up: bool,
    pub counts_padding: bool,
}

impl Pool {
    pub fn parse(node: NodeView) -> Option<Self> {
        let is_max = match node.op {
            Op::MaxPool | Op::BlockedMaxPool => true,
            Op::AveragePool | Op::BlockedAveragePool => false,
            _ => return None,
        };
        let input = node.shape(0)?.get(2..)?;
        let window = Window::parse(node.node, node.ints("kernel_shape")?, Some(input))?;
        let pads_itself = !matches!(node.string("auto_pad").unwrap_or_default(), "" | "NOTSET");
        let is_uneven = |(extent, size): (&Extent, &Dim)| {
            let reach = extent.reach(size);
            reach.div_ceil(extent.stride as i64) != reach.div_floor(extent.stride as i64)
        };
        let rounds_up = node.flag("ceil_mode") && window.extents.iter().zip(input).any(is_uneven);
        // Releases of the runtime disagree on these.
        let is_disputed = pads_itself
            && (node.flag("ceil_mode")
                || window.is_dilated()
                || window.extents.iter().any(|extent| extent.stride > extent.kernel));
        let is_valid = window.extents.iter().all(|extent| extent.before.max(extent.after) < extent.kernel);
        (is_valid && !is_disputed).then_some(Self {
            is_max,
            window,
            rounds_up,
            counts_padding: !is_max && node.flag("count_include_pad"),
        })
    }

    /// Whether rounding up may add a window that starts past the data, which some releases keep and others drop.
    pub fn may_overshoot(&self) -> bool {
        self.rounds_up && self.window.extents.iter().any(|extent| extent.stride + extent.after > extent.kernel)
    }

    pub fn attributes(&self) -> Vec<Attribute> {
        let flags = [("ceil_mode", self.rounds_up), ("count_include_pad", self.counts_padding)];
        let flags = flags.into_iter().filter(|flag| flag.1).map(|flag| Attribute::new(flag.0, 1_i64));
        self.window.attributes_with_kernel().into_iter().chain(flags).collect()
    }
}

/// A pool whose size the runtime's inference may overestimate. An If sets aside its results by that inference, and then
/// fails. The true sizes cannot be declared either, as they would contradict it.
pub fn misjudged_pool(model: &Model) -> Option<NodeView<'_>> {
    let is_misjudged = |node: &NodeView| {
        let has_fixed_size =
            || node.shape(0).is_some_and(|shape| shape.iter().skip(2).any(|size| size.known().is_some()));
        node.flag("ceil_mode") && has_fixed_size() && Pool::parse(*node).is_none_or(|pool| pool.may_overshoot())
    };
    let nodes = model.nodes_under(GraphId::MAIN).map(|node| model.view(node));
    nodes.filter(|_| model.opset() < INFERS_POOLS).find(is_misjudged)
}

pub(super) fn shape(node: NodeView) -> Option<Vec<Dim>> {
    let (leading, input) = node.shape(0)?.split_at_checked(2)?;
    let spatial = match Pool::parse(node) {
        Some(pool) if !pool.rounds_up => pool.window.output(input),
        Some(pool) if !pool.may_overshoot() => {
            let rounded = |(extent, size): (&Extent, &Dim)| match extent.reach(size) {
                Dim::Known(..0) => Dim::unknown(),
                reach => &reach.div_ceil(extent.stride as i64) + 1,
            };
            pool.window.extents.iter().zip(input).map(rounded).collect()
        }
        Some(pool) => pool.window.output(input).iter().map(Dim::similar).collect(),
        None => input.iter().map(Dim::similar).collect(),
    };
    Some([leading, &spatial].concat())
}

pub(super) fn global_shape(node: NodeView) -> Option<Vec<Dim>> {
    let (leading, spatial) = node.shape(0)?.split_at_checked(2)?;
    Some([leading, &vec![Dim::ONE; spatial.len()]].concat())
}

//! The Winograd variants of a layer, and what each costs.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::cost::{ConvShape, Work};
use crate::ir::Dim;
use crate::layout::scheme::{Scheme, bands};
use crate::ops::{Conv, Extent};
use crate::target::Machine;
use crate::tensor::Matrix;

/// The most points along one axis, and the most for the product over both, that keep errors near those of the direct
/// sum.
const MOST_POINTS: usize = 8;
const MOST_POINTS_2D: usize = 48;
/// The same for a layer whose third axis is transformed already.
const MOST_POINTS_3D: usize = 36;
/// The pieces of a longer kernel must share their transform, or they would take too many nodes.
const LONGEST_CUT: usize = 11;
/// Banding makes a dilation and pads of this many rows.
const MOST_ROWS: usize = 1 << 16;

#[derive(Clone, Debug)]
pub struct Step {
    /// 0 for the height and 1 for the width.
    pub axis: usize,
    pub scheme: Rc<Scheme>,
    /// Along the width: whether all products come from one node and go through one grouped convolution.
    pub is_banded: bool,
    /// Along the height: the dilation. That many rows are viewed as one, which leaves a window without any.
    pub fold: usize,
}

impl Step {
    /// The axis is rounded up to a multiple of this.
    pub fn period(&self) -> usize {
        self.scheme.tile() * self.fold
    }

    /// What is left of the window along the axis, for each product.
    pub fn left(&self) -> Extent {
        match self.scheme.filters[0].rows() {
            1 => Extent::POINT,
            kernel => Extent { kernel, dilation: self.scheme.extent.dilation * self.fold, ..Extent::POINT },
        }
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// Outermost first.
    pub steps: Vec<Step>,
}

/// The schemes for each window seen so far.
pub type Schemes = FxHashMap<Extent, Vec<Rc<Scheme>>>;

/// A layer, as far as the choice of variant goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layer {
    pub shape: ConvShape,
    /// Whether the height and the width are known. Otherwise the sizes in `shape` are guesses.
    pub is_static: [bool; 2],
    pub is_batch_known: bool,
    pub has_sum: bool,
    pub has_activation: bool,
    /// Whether it is one of the products that a volume's transform has left.
    pub is_product: bool,
}

impl Layer {
    pub fn of(conv: &Conv, input: &[Dim]) -> Option<Self> {
        Some(Self {
            shape: ConvShape::of(conv, input)?,
            is_static: [2, 3].map(|axis| input[axis].known().is_some()),
            is_batch_known: input[0].known().is_some(),
            has_sum: conv.sum.is_some(),
            has_activation: conv.activation.is_some(),
            is_product: false,
        })
    }

    /// The same layer with an output of `size`.
    pub fn at(&self, size: [usize; 2]) -> Self {
        Self { shape: ConvShape { size, ..self.shape }, ..*self }
    }
}

impl Plan {
    /// The plans that transform one axis.
    pub fn along(axis: usize, layer: &Layer, known: &mut Schemes) -> Vec<Self> {
        let whole = layer.shape.extents[axis];
        let Extent { dilation, before, after, .. } = whole;
        let can_fold =
            axis == 0 && layer.is_static[0] && whole.stride == 1 && before % dilation == 0 && after % dilation == 0;
        let fold = if can_fold { dilation } else { 1 };
        let extent = Extent { dilation: dilation / fold, before: before / fold, after: after / fold, ..whole };
        let cuts = [extent.kernel]
            .into_iter()
            .chain([4, 3].into_iter().filter(|&longest| longest < extent.kernel.div_ceil(extent.stride)))
            .filter(|_| extent.kernel <= LONGEST_CUT);
        let make = || {
            cuts.flat_map(|longest| (2..=7).filter_map(move |tile| Scheme::new(extent, tile, longest)))
                .chain((2..=4).filter_map(|tile| Scheme::sliding(extent, tile)))
                .map(Rc::new)
                .collect()
        };
        let schemes = known.entry(extent).or_insert_with(make).iter().cloned();
        let is_banded = axis == 1
            && layer.is_static[0]
            && layer.shape.inputs * layer.shape.size[0] * layer.shape.extents[0].stride < MOST_ROWS * 8;
        schemes
            .filter(|scheme| scheme.points <= MOST_POINTS && (is_banded || scheme.early_tiles() == 0))
            .map(|scheme| Self { steps: vec![Step { axis, scheme, is_banded, fold }] })
            .collect()
    }

    /// The plans that nest a step along the height and one along the width.
    pub fn nested(layer: &Layer, height: &Step, width: &Step) -> impl Iterator<Item = Self> + use<> {
        let most = if layer.is_product { MOST_POINTS_3D } else { MOST_POINTS_2D };
        let is_accurate = width.scheme.points * height.scheme.points <= most;
        let orders =
            [is_accurate.then_some([height, width]), (is_accurate && width.is_banded).then_some([width, height])];
        orders.map(|steps| Some(Self { steps: steps?.map(Step::clone).into() })).into_iter().flatten()
    }

    /// How many times as many weights it needs.
    pub fn growth(&self) -> f64 {
        let growth = |filters: &[Matrix]| (filters.len() * filters[0].rows()) as f64 / filters[0].columns() as f64;
        self.steps.iter().map(|step| growth(&step.scheme.filters)).product()
    }

    /// The work of what [`build`](super::build::build) makes.
    pub fn cost(&self, machine: &Machine, layer: &Layer) -> Work {
        let (work, size) = nested_cost(machine, layer, layer.shape, &self.steps);
        let len = layer.shape.output_len();
        let is_sliced = self.steps.iter().any(|step| !layer.is_static[step.axis] || step.scheme.early_tiles() > 0);
        let is_fused = layer.is_static[1] && (self.steps[0].axis == 0 || (layer.is_static[0] && !layer.has_sum));
        let epilogue = machine.pass(len) * f64::from(u8::from(layer.has_sum) + u8::from(layer.has_activation));
        work + match size == layer.shape.size {
            _ if is_sliced => machine.copy(len, (size[1] * machine.lanes()) as f64) + machine.view() * 8.0 + epilogue,
            true if is_fused => Work::default(),
            true => epilogue,
            false => machine.depthwise(&stencil_shape(
                layer.shape.outputs,
                &layer.shape,
                layer.shape.size,
                [Extent { kernel: 2, ..Extent::POINT }; 2],
            )),
        }
    }
}

fn stencil_shape(channels: usize, like: &ConvShape, size: [usize; 2], extents: [Extent; 2]) -> ConvShape {
    ConvShape { batch: like.batch, inputs: channels, outputs: channels, group: channels, extents, size }
}

/// The work of `shape` under `steps`, and the size of its output in whole tiles.
fn nested_cost(machine: &Machine, layer: &Layer, shape: ConvShape, steps: &[Step]) -> (Work, [usize; 2]) {
    let [step @ Step { axis, scheme, is_banded, fold }, inner @ ..] = steps else {
        return (machine.conv(&shape), shape.size);
    };
    let (axis, count, tile) = (*axis, scheme.len(), scheme.tile());
    let mut reduced = shape;
    (reduced.extents[axis], reduced.size[axis]) =
        (step.left(), shape.size[axis].div_ceil(step.period()) * fold + scheme.early_tiles());
    let mut transformed = reduced.size;
    transformed[axis] += step.left().span() - 1;
    transformed[1 - axis] *= shape.extents[1 - axis].stride;
    let transform = |extent: Extent| {
        let mut extents = [Extent::POINT; 2];
        extents[axis] = extent;
        machine.depthwise(&stencil_shape(shape.inputs, &shape, transformed, extents))
    };
    let (forward, (products, mut size)) = if *is_banded {
        let stacked = ConvShape {
            inputs: shape.inputs * count,
            outputs: shape.outputs * count,
            group: shape.group * count,
            ..reduced
        };
        let rows = (transformed[0] * shape.inputs / machine.lanes()).max(1);
        let extents = [bands(count, rows), scheme.full_window()];
        (
            machine.depthwise(&stencil_shape(machine.lanes(), &shape, [rows * count, transformed[1]], extents))
                + machine.view() * 2.0,
            nested_cost(machine, layer, stacked, inner),
        )
    } else {
        let (work, size) = nested_cost(machine, layer, reduced, inner);
        let alike = scheme.stencils.chunk_by(|a, b| a.extent == b.extent);
        (alike.map(|run| transform(run[0].extent) * run.len() as f64).sum(), (work * count as f64, size))
    };
    let padding = if shape.size[0].is_multiple_of(*fold) { Work::default() } else { machine.pass(shape.input_len()) };
    let len = ConvShape { size, ..shape }.output_len();
    let (row, views) = (
        (size[1] * fold * machine.lanes()) as f64,
        machine.view() * if layer.is_static == [true; 2] { 1.0 } else { 1.5 },
    );
    // The output transform of rows that hold `floats` of each product.
    let combine = |floats: f64, is_static: bool| {
        let columns = floats as usize / machine.lanes();
        let window = scheme.output_window(is_static.then_some(columns));
        let banded = stencil_shape(machine.lanes(), &shape, [tile, columns], window);
        machine.depthwise(&ConvShape { batch: (len / floats) as usize, ..banded })
    };
    let backward = if axis == 0 {
        machine.join(len * count as f64, count, row)
            + combine(row, layer.is_static[1])
            + views * if inner.is_empty() { count + 2 } else { 2 } as f64
    } else {
        let join = if *is_banded { Work::default() } else { machine.join(len * count as f64, count, f64::INFINITY) };
        let delays = if scheme.early_tiles() > 0 {
            machine.join(len * tile as f64, tile, f64::INFINITY) + machine.pass(0.0) * tile as f64
        } else {
            Work::default()
        };
        join + delays
            + combine(len / shape.batch as f64, layer.is_static == [true; 2])
            + machine.interleave(len * tile as f64)
            + views * 3.0
    };
    size[axis] *= tile;
    (padding + forward + products + backward, size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_products_of_a_volume_get_fewer_points() {
        let extent = Extent { kernel: 3, ..Extent::POINT };
        let step =
            |axis, tile| Step { axis, scheme: Scheme::new(extent, tile, 3).unwrap().into(), is_banded: false, fold: 1 };
        let shape = ConvShape { batch: 1, inputs: 64, outputs: 64, group: 1, extents: [extent; 2], size: [24; 2] };
        let nests = |is_product, tile| {
            let layer = Layer {
                shape,
                is_static: [true; 2],
                is_batch_known: true,
                has_sum: false,
                has_activation: false,
                is_product,
            };
            Plan::nested(&layer, &step(0, tile), &step(1, 4)).next().is_some()
        };
        assert_eq!([nests(false, 6), nests(true, 6), nests(true, 4)], [true, false, true]);
    }
}

//! Choosing how to compute each layer.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::plan::{Layer, Plan, Schemes};
use crate::cost::ConvShape;
use crate::layout::scheme::Scheme;
use crate::ops::Extent;
use crate::rewrite::Context;
use crate::target::Machine;

/// [`Scheme::CLEAR_GAIN`] for a batch of unknown size. That is priced as one image, and gains more on several.
const GAIN_ON_ONE_IMAGE: f64 = 0.97;
/// A step is paired with one along the other axis only if, alone, it takes at most this share.
const PROMISING: f64 = 1.1;
/// Each time a layer's weights grow by their own size, that counts as this share of its time.
const PRICE_OF_GROWTH: f64 = 0.01;

pub enum Method {
    Winograd(Plan),
    /// At stride 2 the middle one of three taps shares no input with the others, and gains nothing from a transform.
    /// So along this axis it becomes a convolution of its own, which adds to that of the outer two.
    Split(usize),
}

/// The methods worth using for each layer seen so far, best first, with their predicted nanoseconds.
pub struct Choices {
    machine: Machine,
    /// Whether the cost model is off. Tests should meet many methods, so the choice is scattered by the layer's sizes.
    is_scattered: bool,
    ranked: FxHashMap<Layer, Rc<[(f64, Method)]>>,
    schemes: Schemes,
}

/// The windows of the outer taps and of the middle one, if `extent` can be split.
pub fn halves(extent: Extent) -> Option<[Extent; 2]> {
    let middle =
        Extent { kernel: 1, before: extent.before.checked_sub(1)?, after: extent.after.checked_sub(1)?, ..extent };
    ((extent.kernel, extent.stride, extent.dilation) == (3, 2, 1))
        .then_some([Extent { kernel: 2, dilation: 2, ..extent }, middle])
}

impl Choices {
    pub fn new(context: &Context) -> Self {
        let (ranked, schemes) = Default::default();
        Self { machine: context.machine, is_scattered: !context.options.cost_model, ranked, schemes }
    }

    /// For the body of a loop, whose nodes stay in the cache from turn to turn.
    pub fn repeated(context: &Context) -> Self {
        Self { machine: Machine { is_cached: true, ..context.machine }, ..Self::new(context) }
    }

    pub fn methods(&mut self, layer: &Layer) -> Rc<[(f64, Method)]> {
        if !self.ranked.contains_key(layer) {
            let ranked = self.rank(layer);
            self.ranked.insert(*layer, ranked.into());
        }
        Rc::clone(&self.ranked[layer])
    }

    /// The nanoseconds that `layer` takes by its best method, or directly.
    pub fn time(&mut self, layer: &Layer) -> f64 {
        let machine = self.machine;
        let direct = || machine.time(machine.conv(&layer.shape));
        self.methods(layer).first().map_or_else(direct, |best| best.0)
    }

    /// The nanoseconds that the best method for `layer` takes if its output turns out to have `size`.
    pub fn time_at(&mut self, layer: &Layer, size: [usize; 2]) -> f64 {
        let machine = self.machine;
        match self.methods(layer).first() {
            None => machine.time(machine.conv(&layer.at(size).shape)),
            Some((_, Method::Winograd(plan))) => machine.time(plan.cost(&machine, &layer.at(size))),
            Some((_, Method::Split(axis))) => {
                parts(layer, *axis).iter().flatten().map(|part| self.time_at(part, size)).sum()
            }
        }
    }

    fn rank(&mut self, layer: &Layer) -> Vec<(f64, Method)> {
        let (machine, is_scattered) = (self.machine, self.is_scattered);
        let direct = machine.time(machine.conv(&layer.shape));
        let price = |plan: Plan| {
            (machine.time(plan.cost(&machine, layer)) + direct * PRICE_OF_GROWTH * (plan.growth() - 1.0), plan)
        };
        let single =
            [0, 1].map(|axis| Plan::along(axis, layer, &mut self.schemes).into_iter().map(price).collect::<Vec<_>>());

        let steps = |axis: usize| {
            let is_promising = |priced: &&(f64, Plan)| priced.0 < PROMISING * direct || is_scattered;
            single[axis].iter().filter(is_promising).map(|priced| &priced.1.steps[0])
        };
        let nested: Vec<_> = steps(0)
            .flat_map(|height| steps(1).flat_map(|width| Plan::nested(layer, height, width)))
            .map(price)
            .collect();
        let plans = single.into_iter().flatten().chain(nested);
        let mut methods: Vec<(f64, Method)> = plans.map(|(time, plan)| (time, Method::Winograd(plan))).collect();
        methods.extend((0..2).filter_map(|axis| Some((self.split_cost(layer, axis)?, Method::Split(axis)))));
        if is_scattered {
            let scattered =
                |index: usize| xxhash_rust::xxh3::xxh3_64(format!("{:?} {index}", layer.shape).as_bytes()) % 1000;
            methods
                .iter_mut()
                .enumerate()
                .for_each(|(index, method)| method.0 = direct * scattered(index) as f64 / 2000.0);
        }
        let most = if layer.is_batch_known { Scheme::CLEAR_GAIN } else { GAIN_ON_ONE_IMAGE };
        methods.retain(|method| method.0 < most * direct);
        methods.sort_by(|a, b| a.0.total_cmp(&b.0));
        methods
    }

    fn split_cost(&mut self, layer: &Layer, axis: usize) -> Option<f64> {
        let machine = self.machine;
        let parts: f64 = parts(layer, axis)?.iter().map(|part| self.time(part)).sum();
        Some(parts + machine.time(machine.epilogue(layer.shape.output_len(), true, None)))
    }
}

/// The two layers that a split along `axis` makes.
fn parts(layer: &Layer, axis: usize) -> Option<[Layer; 2]> {
    let part = |extent: Extent, has_sum: bool, has_activation: bool| {
        let mut extents = layer.shape.extents;
        extents[axis] = extent;
        Layer { shape: ConvShape { extents, ..layer.shape }, has_sum, has_activation, ..*layer }
    };
    let [outer, middle] = halves(layer.shape.extents[axis])?;
    Some([part(outer, layer.has_sum, false), part(middle, true, layer.has_activation)])
}

//! Finding the first value at which two models part, by making the values that they share outputs.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::session::{Feed, Level, Session};
use super::{Runtime, Subject, compare};
use crate::Target;
use crate::ir::{Declared, GraphId, Port, Use, ValueId};
use crate::tensor::Tensor;

/// What a rewrite adds to the name of a value for its blocked counterpart.
const BLOCKED_SUFFIX: &str = ".nchwc";

/// The first value of `a`'s main graph that `b`, run at `level`, computes differently, with the node that makes it.
pub fn first(
    runtime: &Runtime,
    [a, b]: [&Subject; 2],
    level: Level,
    feed: &Feed,
    tolerance: f64,
) -> Result<Option<String>> {
    let in_b: FxHashMap<&str, ValueId> = computed(b).map(|value| (&*b.ir()[value].name, value)).collect();
    let counterpart = |name: &str| in_b.get(name).or_else(|| in_b.get(&*format!("{name}{BLOCKED_SUFFIX}"))).copied();
    let pairs: Vec<_> = computed(a).filter_map(|value| Some((value, counterpart(&a.ir()[value].name)?))).collect();

    let run = |subject: &Subject, values: FxHashSet<ValueId>, level: Level| -> Result<FxHashMap<String, Tensor>> {
        // An expansion keeps only the names of outputs, so it comes second.
        let exposed = exposing(subject, &values).comparable()?;
        Ok(Session::new(runtime, &exposed, level)?.run(feed)?.into_iter().collect())
    };
    let wanted = run(a, pairs.iter().map(|pair| pair.0).collect(), Level::DisableAll)?;
    let found = run(b, pairs.iter().map(|pair| pair.1).collect(), level)?;

    let block = b.foreign_target().unwrap_or(Target::Native).block();
    let diverges = |&(in_a, in_b): &(ValueId, ValueId)| {
        let (name, other) = (&*a.ir()[in_a].name, &*b.ir()[in_b].name);
        let (Some(want), Some(got)) = (wanted.get(name), found.get(other)) else { return false };
        let least_scale = compare::least_scale(a, in_a);
        if name != other {
            return block.and_then(|block| holds_every_channel(want, got, block, tolerance, least_scale))
                == Some(false);
        }
        want.dims() == got.dims() && !compare::error(want, got, least_scale).is_ok_and(|error| error <= tolerance)
    };
    Ok(pairs.into_iter().find(diverges).and_then(|(value, _)| {
        let (value, node) = (&a.ir()[value], &a.ir()[a.ir()[value].producer()?]);
        Some(format!("{}, the output of {} {}", value.name, node.op, node.name).trim_end().to_owned())
    }))
}

/// The outputs of the main graph's nodes, in the order of computation.
fn computed(subject: &Subject) -> impl Iterator<Item = ValueId> {
    let model = subject.ir();
    model.order(GraphId::MAIN).into_iter().flat_map(|node| model[node].present_outputs())
}

fn exposing(subject: &Subject, values: &FxHashSet<ValueId>) -> Subject {
    let mut exposed = subject.clone();
    let model = &mut exposed.edit().0;
    for value in computed(subject).filter(|value| values.contains(value)) {
        if !model[value].uses().any(|used| matches!(used, Use::Output(GraphId::MAIN, _))) {
            let name = Arc::clone(&model[value].name);
            model.add_output(GraphId::MAIN, Port { name, value, declared: Declared::default() });
        }
    }
    exposed
}

/// Whether each channel of `plain` is in some lane of `blocked`. `None` if their shapes do not correspond.
fn holds_every_channel(
    plain: &Tensor,
    blocked: &Tensor,
    block: usize,
    tolerance: f64,
    least_scale: f64,
) -> Option<bool> {
    let (&[batch, channels, ..], &[blocked_batch, lanes, _, _]) = (plain.dims(), blocked.dims()) else { return None };
    let area = plain.dims()[2..].iter().product::<usize>();
    let same_extent = blocked.dims().ends_with(&plain.dims()[2..]) && blocked.len() == batch * lanes * area;
    if batch != blocked_batch || lanes % block != 0 || lanes < channels || !same_extent {
        return None;
    }
    let (want, got) = (plain.to_f64()?, blocked.to_f64()?);
    let allowed = tolerance * compare::scale(&want, least_scale);
    let matches = |channel: usize, lane: usize| {
        (0..batch).flat_map(|image| (0..area).map(move |pixel| (image, pixel))).all(|(image, pixel)| {
            let stored = ((image * lanes + lane) / block * area + pixel) * block + lane % block;
            compare::difference(want[(image * channels + channel) * area + pixel], got[stored]) <= allowed
        })
    };
    Some((0..channels).all(|channel| (channel..lanes).chain(0..channel).any(|lane| matches(channel, lane))))
}

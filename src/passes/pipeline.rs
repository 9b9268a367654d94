//! Taking a model through the passes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};

use anyhow::{Context as _, Result, bail, ensure};

use super::finish::never_behind::{self, Fallback};
use super::finish::weights::{self, Storage};
use super::finish::{channel_notes, guard, portable, resize_sizes, value_info};
use super::prepare::{expand_blocked, interface};
use super::simplify::{branches, duplicates, fold_constants};
use super::table::{self, Action, Stage};
use crate::ir::{GraphId, Model, NodeId, Op, Source};
use crate::ops::{OPSETS, misjudged_pool};
use crate::options::{Options, Target, Weights};
use crate::report::{Journal, ReasonKind, Report};
use crate::rewrite::{self, Context};
use crate::target::{Machine, TARGET_KEY};

pub fn optimize(model: &mut Model, options: &Options) -> Result<Report> {
    check(options)?;
    let (target, journal, operators_before) = (options.target.resolved(), Journal::default(), operators(model));
    match reason_to_leave(model, options, target)? {
        Some(note) => journal.record(|entries| entries.notes.push(note)),
        None => rewrite(model, options, target, &journal)?,
    }
    model.settle();

    let mut entries = journal.into_entries();
    entries.reasons.sort_by(|a, b| b.microseconds.total_cmp(&a.microseconds));
    let count = |kind: ReasonKind| entries.reasons.iter().filter(|reason| reason.kind == kind).count();
    Ok(Report {
        target,
        operators_before,
        operators_after: operators(model),
        blocked_convolutions: entries.blocked_convolutions,
        plain_convolutions: count(ReasonKind::PlainConvolution),
        reorders: count(ReasonKind::Reorder),
        rewrites: entries
            .rewrites
            .into_iter()
            .filter(|pass| pass.1 > 0)
            .map(|(pass, count)| (pass.to_owned(), count))
            .collect(),
        reasons: entries.reasons,
        weight_rounding: entries.weight_rounding,
        notes: entries.notes,
    })
}

fn check(options: &Options) -> Result<()> {
    let passes = table::passes();
    if let Some(unknown) =
        options.skip.iter().chain(&options.stop_after).find(|name| passes.iter().all(|pass| pass.name != *name))
    {
        bail!("there is no pass {unknown:?}; `nchwc-opt passes` lists them");
    }
    ensure!((1..=4096).contains(&options.cores), "--cores must be between 1 and 4096");
    ensure!(
        options.source_target.is_none_or(|source| source.block().is_some()),
        "--source-target must be avx2 or avx512"
    );
    Ok(())
}

fn operators(model: &Model) -> BTreeMap<String, usize> {
    let mut by_op = rustc_hash::FxHashMap::<&Op, usize>::default();
    model.nodes_under(GraphId::MAIN).for_each(|node| *by_op.entry(&model[node].op).or_default() += 1);
    let mut counts = BTreeMap::new();
    by_op.into_iter().for_each(|(op, count)| *counts.entry(op.to_string()).or_default() += count);
    counts
}

fn reason_to_leave(model: &Model, options: &Options, target: Target) -> Result<Option<String>> {
    let opset = model.opset();
    ensure!(
        !(1..*OPSETS.start()).contains(&opset),
        "its opset {opset} is older than {}; upgrade it with onnx.version_converter",
        OPSETS.start()
    );
    let has_requests = interface::is_changed_by(options);
    let reason = match () {
        () if !OPSETS.contains(&opset) => {
            format!("its opset is not one of {} to {}, which this release knows", OPSETS.start(), OPSETS.end())
        }
        () if !model.training.is_empty() => "it has training graphs, which refer to its values by name".to_owned(),
        () if Target::recorded(model) == Some(target)
            && model.is_blocked()
            && !has_requests
            && options.weights == Weights::Auto =>
        {
            format!("it is blocked for {target} already")
        }
        () => return Ok(None),
    };
    ensure!(!has_requests, "its inputs and outputs cannot be changed: {reason}");
    Ok(Some(format!("the model is unchanged: {reason}")))
}

fn context<'a>(options: &'a Options, machine: Machine, journal: &'a Journal) -> Context<'a> {
    Context { options, machine, journal, folding_budget: Cell::new(fold_constants::BUDGET) }
}

fn rewrite(model: &mut Model, options: &Options, target: Target, journal: &Journal) -> Result<()> {
    let blocks: Vec<usize> =
        if target == Target::Portable { vec![8, 16] } else { target.block().into_iter().collect() };
    let (block, is_cached) = (blocks.first().copied(), Machine::caches(model));
    let context =
        context(options, Machine { block, cores: options.cores, runtime: options.min_ort, is_cached }, journal);
    let storage = match options.weights {
        Weights::F16 => Some(Storage::RoundedHalves),
        Weights::Auto if weights::has_halves(model) => Some(Storage::ExactHalves),
        Weights::Auto | Weights::F32 => None,
    };
    unblock(model, &context)?;
    interface::change(model, options)?;
    let (first, rest) = table::STANDARD.split_at(1);
    if run(model, &context, first)?.is_break() {
        return Ok(());
    }
    let to_beat = never_behind::time_to_beat(model, &context);
    if run(model, &context, rest)?.is_break() {
        return Ok(());
    }
    suggest_freezing(model, journal);
    if target == Target::Portable && options.stop_after.is_none() {
        block_for_each(model, &context, &blocks)?;
    } else if block.is_some() {
        let fallback = to_beat.map(|time| Fallback::new(time, model, &context));
        model.block = block;
        _ = run(model, &context, table::BLOCKED)?;
        fallback.into_iter().for_each(|fallback| fallback.weigh(model, &context));
    }
    if let Some(storage) = storage {
        weights::store(model, &context, storage);
    }
    if model.has_learned_ranks {
        resize_sizes::state_lengths(model);
    }
    value_info::drop_inferred(model);
    if model.is_blocked() {
        value_info::name_sizes(model);
        interface::unname_placeholders(model);
        let target = if target == Target::Portable && options.stop_after.is_some() { Target::Avx2 } else { target };
        if model.has_learned_shapes && target != Target::Portable {
            model.settle();
            channel_notes::write(model);
        }
        target.block().into_iter().for_each(|block| guard::add(model, target, block));
        model.metadata.push((TARGET_KEY.to_owned(), target.to_string()));
    }
    Ok(())
}

fn run(model: &mut Model, context: &Context, stages: &[Stage]) -> Result<ControlFlow<()>> {
    let options = context.options;
    for stage in stages {
        let mut rules = Vec::new();
        for pass in stage.iter().copied().flatten().filter(|pass| !options.skips(pass.name)) {
            match pass.action {
                Action::Rule(rule) => rules.push((pass.name, rule)),
                Action::Sweep(sweep) => {
                    let count = sweep(model, context)?;
                    context.journal.record(|entries| *entries.rewrites.entry(pass.name).or_default() += count);
                    if after(model, options, &[pass.name]).is_break() {
                        return Ok(Break(()));
                    }
                }
            }
        }
        if !rules.is_empty() {
            rewrite::run(model, context, &rules);
        }
        if after(model, options, &stage.iter().copied().flatten().map(|pass| pass.name).collect::<Vec<_>>()).is_break()
        {
            return Ok(Break(()));
        }
    }
    Ok(Continue(()))
}

fn after(model: &Model, options: &Options, passes: &[&str]) -> ControlFlow<()> {
    if cfg!(debug_assertions) {
        model.verify().unwrap_or_else(|fault| panic!("after {passes:?}: {fault}"));
    }
    if options.stop_after.as_deref().is_some_and(|last| passes.contains(&last)) { Break(()) } else { Continue(()) }
}

/// Returns a model that is blocked already to standard operators, so that nothing is packed twice.
fn unblock(model: &mut Model, context: &Context) -> Result<()> {
    let recorded = Target::recorded(model);
    model.metadata.retain(|entry| entry.0 != TARGET_KEY);
    model.block = None;
    if !model.is_blocked() {
        return Ok(());
    }
    let source = recorded.or(context.options.source_target).context(
        "it has blocked operators and does not record their block size; pass --source-target avx2 or avx512, for the CPU that it was saved on",
    )?;
    if source == Target::Portable {
        portable::choose_plain(model);
    }
    model.block = source.block().or(Some(8));
    channel_notes::infer_with(model);
    branches::inline(model, context)?;
    duplicates::remove_dead(model, context)?;
    if !expand_blocked::expand(model)? {
        let note = "some layers, such as Winograd's, still work in their blocked order; the original model rewrites to a faster one";
        context.journal.record(|entries| entries.notes.push(note.to_owned()));
    }
    Ok(())
}

/// Makes a portable model. The report describes the body for the first block size.
fn block_for_each(model: &mut Model, first: &Context, blocks: &[usize]) -> Result<()> {
    if let Some(pool) = misjudged_pool(model) {
        let note = format!(
            "nothing is blocked: a portable file might fail on the pool {:?}, whose size the runtime misjudges; pass --target avx2 or avx512",
            pool.origin.name
        );
        first.journal.record(|entries| entries.notes.push(note));
        return Ok(());
    }
    let mut bodies = Vec::new();
    for &block in blocks {
        let (mut body, unreported) = (model.clone(), Journal::default());
        let machine = Machine { block: Some(block), ..first.machine };
        let context = context(first.options, machine, if bodies.is_empty() { first.journal } else { &unreported });
        body.block = Some(block);
        _ = run(&mut body, &context, table::BLOCKED)?;
        weights::store(&mut body, &context, Storage::Unblocked);
        portable::pin_channels(&mut body);
        bodies.push(body);
    }
    if bodies.iter().any(Model::is_blocked) {
        portable::join(model, &bodies, &model.clone());
    }
    Ok(())
}

fn suggest_freezing(model: &Model, journal: &Journal) {
    let has_default = |node: NodeId| {
        model[node]
            .present_inputs()
            .skip(1)
            .any(|input| matches!(model[input].source, Source::Default(GraphId::MAIN, _)))
    };
    let count = model
        .nodes_under(GraphId::MAIN)
        .filter(|&node| {
            matches!(model[node].op, Op::Conv | Op::ConvTranspose | Op::BatchNormalization) && has_default(node)
        })
        .count();
    if count > 0 {
        let note = format!(
            "callers may override the weights of {count} layers; if none does, --freeze-initializers lets them be optimized"
        );
        journal.record(|entries| entries.notes.push(note));
    }
}

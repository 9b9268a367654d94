//! The changes to a model's inputs and outputs that the user asks for.

use anyhow::{Context as _, Result, bail, ensure};

use crate::ir::{
    Attribute, Declared, DeclaredDim, GraphId, Model, Node, Op, Origin, Port, Source, Use, Value, ValueId,
};
use crate::ops::{self, inverse, permute};
use crate::options::Options;

pub fn is_changed_by(options: &Options) -> bool {
    options.freeze_initializers
        || !(options.input_shapes.is_empty() && options.channels_last.is_empty() && options.channels_first.is_empty())
}

/// Shapes are given in the layout that the model has before any change.
pub fn change(model: &mut Model, options: &Options) -> Result<()> {
    if !is_changed_by(options) {
        return Ok(());
    }
    if options.freeze_initializers {
        freeze(model);
    }
    for (name, sizes) in &options.input_shapes {
        fix_shape(model, name, sizes).with_context(|| format!("--input-shape {name}"))?;
    }
    ops::infer_model(model);
    if !options.input_shapes.is_empty() {
        declare_known_outputs(model);
    }
    let mut turned = Vec::new();
    for (flag, names, to_last) in
        [("--channels-last", &options.channels_last, true), ("--channels-first", &options.channels_first, false)]
    {
        for name in names {
            ensure!(!turned.contains(&name), "{flag} {name}: its layout is changed twice");
            turn(model, name, to_last).with_context(|| format!("{flag} {name}"))?;
            turned.push(name);
        }
    }
    model.settle();
    ops::infer_model(model);
    Ok(())
}

/// The runtime shares a buffer between tensors whose sizes have the same names, even a name such as `?`. Reorders give
/// it more chances to, so a placeholder that several inputs use becomes nameless, which is what it meant.
pub fn unname_placeholders(model: &mut Model) {
    let inputs = &mut model[GraphId::MAIN].inputs;
    let has_placeholder = |port: &&Port| {
        port.declared.shape().is_some_and(|dims| dims.iter().any(|dim| dim.name.is_some() && dim.symbol().is_none()))
    };
    if inputs.iter().filter(has_placeholder).count() > 1 {
        let dims = inputs.iter_mut().filter_map(|port| port.declared.tensor.as_mut()?.shape.as_mut()).flatten();
        dims.filter(|dim| dim.symbol().is_none()).for_each(|dim| dim.name = None);
    }
}

fn freeze(model: &mut Model) {
    for port in std::mem::take(&mut model[GraphId::MAIN].inputs) {
        match model[port.value].source.clone() {
            Source::Default(_, tensor) => model[port.value].source = Source::Constant(tensor),
            _ => model[GraphId::MAIN].inputs.push(port),
        }
    }
}

fn names(ports: &[Port]) -> String {
    const MOST: usize = 8;
    let shown = ports.iter().take(MOST).map(|port| format!("{:?}", port.name));
    shown.chain((ports.len() > MOST).then(|| "...".to_owned())).collect::<Vec<_>>().join(", ")
}

fn fix_shape(model: &mut Model, name: &str, sizes: &[usize]) -> Result<()> {
    let inputs = &mut model[GraphId::MAIN].inputs;
    let Some(index) = inputs.iter().position(|port| *port.name == *name) else {
        bail!("the model's inputs are {}", names(inputs))
    };
    let tensor = inputs[index].declared.tensor.as_mut().context("that input is not a tensor")?;
    let shape = tensor.shape.get_or_insert_with(|| vec![DeclaredDim::default(); sizes.len()]);
    ensure!(shape.len() == sizes.len(), "that input has {} axes, not {}", shape.len(), sizes.len());
    for (axis, (dim, &size)) in shape.iter_mut().zip(sizes).enumerate() {
        let size = i64::try_from(size)?;
        if let Some(fixed) = dim.fixed().filter(|&fixed| fixed != size) {
            bail!("axis {axis} is fixed at {fixed}, and the model may rely on that");
        }
        (dim.size, dim.name) = (Some(size), None);
    }
    Ok(())
}

fn declare_known_outputs(model: &mut Model) {
    for (index, port) in model[GraphId::MAIN].outputs().to_vec().into_iter().enumerate() {
        let inferred = model[port.value].facts.shape.clone().unwrap_or_default();
        let declared =
            model[GraphId::MAIN].declared_output_mut(index).tensor.as_mut().and_then(|tensor| tensor.shape.as_mut());
        for (dim, size) in declared.filter(|dims| dims.len() == inferred.len()).into_iter().flatten().zip(inferred) {
            if let Some(size) = size.known() {
                (dim.size, dim.name) = (Some(size), None);
            }
        }
    }
}

/// Puts a Transpose at the input or output `name`. Later passes cancel it or fold it into a reorder.
fn turn(model: &mut Model, name: &str, to_last: bool) -> Result<()> {
    let graph = &model[GraphId::MAIN];
    let input = graph.inputs.iter().position(|port| *port.name == *name);
    let outputs: Vec<usize> =
        (0..graph.outputs().len()).filter(|&index| *graph.outputs()[index].name == *name).collect();
    let port = match (input, outputs.first()) {
        (Some(index), None) => graph.inputs[index].clone(),
        (None, Some(&index)) => graph.outputs()[index].clone(),
        (Some(_), Some(_)) => bail!("it is both an input and an output"),
        (None, None) => {
            bail!("the model's inputs are {} and its outputs are {}", names(&graph.inputs), names(graph.outputs()))
        }
    };
    ensure!(!matches!(model[port.value].source, Source::Default(..) | Source::Sparse(..)), "it has an initializer");
    let rank = model[port.value]
        .shape()
        .map(<[_]>::len)
        .or(port.declared.shape().map(<[_]>::len))
        .context("its rank is not known")?;
    ensure!(rank >= 3, "it has {rank} axes, and a batch, channels and a spatial axis need 3");
    let channels_last: Vec<usize> = [0].into_iter().chain(2..rank).chain([1]).collect();
    let perm = if to_last { channels_last } else { inverse(&channels_last) };
    let turn_declared = |declared: &mut Declared| {
        let shape = declared.tensor.as_mut().and_then(|tensor| tensor.shape.as_mut());
        shape.filter(|shape| shape.len() == rank).into_iter().for_each(|shape| *shape = permute(shape, &perm));
    };

    let other = model.add_value(Value::new(name, Source::Input(GraphId::MAIN)));
    if let Some(index) = input {
        model[GraphId::MAIN].inputs[index].value = other;
        turn_declared(&mut model[GraphId::MAIN].inputs[index].declared);
        add_transpose(model, other, port.value, &inverse(&perm), 0);
    } else {
        for index in outputs {
            model.redirect(Use::Output(GraphId::MAIN, index as u32), other);
            turn_declared(model[GraphId::MAIN].declared_output_mut(index));
        }
        add_transpose(model, port.value, other, &perm, u32::MAX - 2);
    }
    model[port.value].declared = None;
    Ok(())
}

fn add_transpose(model: &mut Model, input: ValueId, output: ValueId, perm: &[usize], position: u32) {
    model.add_node(Node::new(
        Op::Transpose,
        &[input],
        output,
        vec![Attribute::new("perm", perm)],
        GraphId::MAIN,
        Origin { position, name: model[output].name.clone() },
    ));
}

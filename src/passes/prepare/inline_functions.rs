//! In a model with convolutions, calls of local functions are replaced by their bodies, so that the other passes can
//! see into them. The runtime does the same when it loads a model.

use anyhow::{Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Attr, Attribute, Copier, Function, GraphId, Model, NodeId, Op, OpName, ValueId};
use crate::onnx::MAX_NESTING;
use crate::ops;
use crate::rewrite::Context;

/// The most nodes that calls may expand to.
const MOST_NODES: usize = 500_000;

type Functions = FxHashMap<OpName, Function>;

pub fn inline(model: &mut Model, _: &Context) -> Result<usize> {
    let roots = || [GraphId::MAIN].into_iter().chain(model.functions.iter().map(|function| function.body));
    if !roots()
        .flat_map(|root| model.nodes_under(root))
        .any(|node| matches!(model[node].op, Op::Conv | Op::ConvTranspose))
    {
        return Ok(0);
    }
    let functions: Functions = model
        .functions
        .iter()
        .filter(|function| can_inline(model, function))
        .map(|function| (function.name.clone(), function.clone()))
        .collect();
    let mut calls: Vec<NodeId> =
        model.nodes_under(GraphId::MAIN).filter(|&node| callee(model, &functions, node).is_some()).collect();
    let (mut sizes, mut total) = (FxHashMap::default(), 0_usize);
    for &call in &calls {
        total = total.saturating_add(expanded_size(model, &functions, call, &mut sizes, 0)?);
    }
    ensure!(total <= MOST_NODES, "its functions expand to more than {MOST_NODES} nodes");

    let (mut count, mut inlined) = (0, FxHashSet::default());
    while let Some(call) = calls.pop() {
        let Some(function) = callee(model, &functions, call).filter(|function| fits(model, function, call)) else {
            continue;
        };
        let first_new = model.node_limit();
        expand(model, function, call)?;
        calls.extend((first_new..model.node_limit()).map(NodeId::new));
        inlined.insert(function.name.clone());
        count += 1;
    }
    if count > 0 {
        let kept =
            model.functions.iter().filter(|function| !inlined.contains(&function.name)).map(|function| function.body);
        remove_unused(model, kept.collect(), &inlined);
        model.check_acyclic()?;
        ops::infer_model(model);
    }
    Ok(count)
}

/// The runtime prefers its own kernel to a function of the same name, and a body means what its own opsets say.
fn can_inline(model: &Model, function: &Function) -> bool {
    let is_own =
        |domain: &str| domain.is_empty() || domain.starts_with("ai.onnx") || domain.starts_with("com.microsoft");
    let agrees =
        |(domain, version): &(String, i64)| model.opsets.iter().all(|own| own.0 != *domain || own.1 == *version);
    !is_own(&function.name.domain) && function.opsets.iter().all(agrees)
}

fn callee<'a>(model: &Model, functions: &'a Functions, node: NodeId) -> Option<&'a Function> {
    if let Op::Other(name) = &model[node].op { functions.get(name).filter(|_| model.is_live(node)) } else { None }
}

/// Graphs given as attributes would have to be copied for each use.
fn fits(model: &Model, function: &Function, call: NodeId) -> bool {
    let (call, body) = (&model[call], &model[function.body]);
    let has_graph =
        call.attributes.iter().chain(&function.defaults).any(|attribute| !attribute.value.graphs().is_empty());
    !has_graph && call.inputs.len() <= body.inputs.len() && call.outputs.len() <= body.outputs().len()
}

fn expanded_size(
    model: &Model,
    functions: &Functions,
    node: NodeId,
    sizes: &mut FxHashMap<GraphId, usize>,
    depth: usize,
) -> Result<usize> {
    let Some(function) = callee(model, functions, node) else { return Ok(1 + model[node].inputs.len() / 8) };
    ensure!(depth < MAX_NESTING, "its functions call themselves, or each other more than {MAX_NESTING} deep");
    if !sizes.contains_key(&function.body) {
        let mut size = 1_usize;
        for inner in model.nodes_under(function.body) {
            size = size.saturating_add(expanded_size(model, functions, inner, sizes, depth + 1)?);
        }
        sizes.insert(function.body, size);
    }
    Ok(sizes[&function.body])
}

fn expand(model: &mut Model, function: &Function, call: NodeId) -> Result<()> {
    let caller = model[call].clone();
    let nesting =
        model.graphs_under(function.body).into_iter().map(|graph| model.enclosing(graph).count()).max().unwrap_or(0);
    ensure!(
        model.enclosing(caller.graph).count() + nesting <= MAX_NESTING,
        "subgraphs are nested more than {MAX_NESTING} deep"
    );
    let mut copier = Copier::default();
    for (index, port) in model[function.body].inputs.iter().enumerate() {
        copier.bind(port.value, caller.input(index));
    }
    let (first_node, first_value) = (model.node_limit(), model.value_limit());
    let results = copier.copy(model, None, function.body, caller.graph);

    let resolve = |attribute: Attribute| match &attribute.value {
        Attr::Reference(name, _) => {
            let given = caller.attributes.iter().chain(&function.defaults).find(|given| given.name == *name)?;
            Some(Attribute { name: attribute.name, ..given.clone() })
        }
        _ => Some(attribute),
    };
    // Bounded, since every node of the body repeats it.
    let stem: String = caller.origin.name.chars().take(200).collect();
    for node in (first_node..model.node_limit()).map(NodeId::new) {
        let node = &mut model[node];
        node.attributes = std::mem::take(&mut node.attributes).into_iter().filter_map(resolve).collect();
        (node.origin.position, node.origin.name) =
            (caller.origin.position, format!("{stem}/{}", node.origin.name).into());
        node.name = node.origin.name.clone();
    }
    for value in (first_value..model.value_limit()).map(ValueId::new) {
        (model[value].name, model[value].generated) = (format!("{stem}/{}", model[value].name).into(), true);
    }
    for (output, result) in caller.outputs.iter().zip(results) {
        match (*output, result) {
            (Some(output), Some(result)) => model.replace_uses(output, result),
            (Some(_), None) => bail!("the function {:?} returns an input that its caller omits", function.name.name),
            (None, _) => {}
        }
    }
    model.remove_node(call, &mut Vec::new());
    function.opsets.iter().for_each(|(domain, version)| model.import_opset(domain, *version));
    Ok(())
}

/// Drops the `inlined` functions that neither the main graph nor the `kept` bodies still lead to.
fn remove_unused(model: &mut Model, mut kept: Vec<GraphId>, inlined: &FxHashSet<OpName>) {
    let mut unused: FxHashMap<OpName, GraphId> = model
        .functions
        .iter()
        .filter(|function| inlined.contains(&function.name))
        .map(|function| (function.name.clone(), function.body))
        .collect();
    kept.push(GraphId::MAIN);
    while let Some(root) = kept.pop() {
        let called = model
            .nodes_under(root)
            .filter_map(|node| if let Op::Other(name) = &model[node].op { unused.remove(name) } else { None });
        kept.extend(called);
    }
    model.functions.retain(|function| !unused.contains_key(&function.name));
}

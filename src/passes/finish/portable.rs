//! One file for every CPU: a body for each block size and one without blocked operators, behind Ifs on the block size.
//!
//! The bodies derive their filters from weights that are stored once. The runtime folds the Ifs and the derivations
//! when it loads the model, which leaves the nodes of a file written for that CPU alone.

use rustc_hash::FxHashMap;

use super::guard::{PREFIX, add_constant, add_last, add_probe};
use crate::ir::{
    Attr, Attribute, BLOCKED_DOMAIN, Copier, Extra, Function, GraphId, Model, Node, NodeId, Op, OpName, Origin, Port,
    Source, Use, Value, ValueId,
};
use crate::rewrite::Builder;
use crate::tensor::{DType, Tensor};

/// Local functions need this IR version.
const FUNCTIONS: i64 = 8;
/// From this opset on, the runtime has no kernel for RandomUniformLike.
const NO_RANDOM_KERNEL: i64 = 22;
/// A smaller constant takes less room than a Reshape of its twin.
const SMALLEST_SHARED: usize = 32;

/// Replaces the nodes of `model` by a switch among `bodies`, copies of it that were rewritten for their block sizes,
/// and `plain`.
pub fn join(model: &mut Model, bodies: &[Model], plain: &Model) {
    let old_results: Vec<ValueId> = model[GraphId::MAIN].outputs().iter().map(|port| port.value).collect();
    let probe = add_probe(model);
    let shape = add_last(model, "shape", Op::Shape, &[probe]);
    let channel_axis = add_constant(model, "axis", Tensor::from_i64(&[1]));
    let block = add_last(model, "block", Op::Gather, &[shape, channel_axis]);

    let inner_block =
        if plain.graphs_under(GraphId::MAIN).len() > 1 { unfoldable(model, block).unwrap_or(block) } else { block };

    let results = Joiner { blocks: [block, inner_block], hashes: FxHashMap::default(), weights: FxHashMap::default() }
        .switch(model, GraphId::MAIN, bodies, plain);
    for (slot, (old, new)) in (0..).zip(old_results.iter().zip(results)) {
        // An input or initializer that is an output too has the name already.
        if model[*old].name != model[GraphId::MAIN].outputs()[slot as usize].name || model[*old].producer().is_some() {
            model.redirect(Use::Output(GraphId::MAIN, slot), new);
        }
    }
    model.sweep(old_results);
    model.import_opset(BLOCKED_DOMAIN, 1);
    model.ir_version = model.ir_version.max(FUNCTIONS);
    add_stand_ins(model);
}

/// When the runtime inlines two nested Ifs at once, subgraphs inside them lose the values that they capture. Joining
/// none of an input's elements to the block size keeps the inner If from being inlined.
fn unfoldable(model: &mut Model, number: ValueId) -> Option<ValueId> {
    let is_numeric =
        |value: &ValueId| model[*value].facts.dtype.is_some_and(|dtype| dtype.is_float() || dtype.is_integer());
    let input = model[GraphId::MAIN].inputs.iter().map(|port| port.value).find(is_numeric)?;
    let [row, nothing] = [&[-1][..], &[]].map(|numbers| add_constant(model, "ints", Tensor::from_i64(numbers)));
    let flat = add_last(model, "flat", Op::Reshape, &[input, row]);
    let none = add_last(model, "none", Op::Gather, &[flat, nothing]);
    let no_sizes = add_last(model, "no_sizes", Op::Cast, &[none]);
    let late = add_last(model, "late_block", Op::Concat, &[number, no_sizes]);
    for (value, attribute) in
        [(no_sizes, Attribute::new("to", i64::from(DType::I64.0))), (late, Attribute::new("axis", 0_i64))]
    {
        let node = model[value].producer()?;
        model[node].attributes.push(attribute);
    }
    Some(late)
}

/// The runtime infers shapes in dead branches too, and there ReorderInput pads to the wrong block. A Reshape after it
/// states the channels that the branch expects.
pub fn pin_channels(body: &mut Model) {
    for node in body.nodes_under(GraphId::MAIN).collect::<Vec<_>>() {
        let pinned = || {
            let node = body.view(node).of(Op::ReorderInput)?;
            let channels = node.shape(0)?[if node.flag("channels_last") { 3 } else { 1 }].known()?;
            let mut builder = Builder::at(node);
            let reordered = (!matches!(channels % 16, 0 | 12)).then(|| builder.copy(&[]))?;
            let reshaped = builder.reshape_by(reordered, &[0, node.result_shape()?[1].known()?, 0, 0]);
            builder.replacing(node, reshaped)
        };
        if let Some(patch) = pinned() {
            patch.apply(body);
        }
    }
}

/// Makes a portable model its plain body again, once dead branches are removed.
pub fn choose_plain(model: &mut Model) {
    let is_condition = |value: &ValueId| model[*value].name.starts_with(&format!("{PREFIX}is_block"));
    for condition in model.value_ids().filter(is_condition).collect::<Vec<_>>() {
        let never = add_constant(model, "never", Tensor::from_integers(DType::BOOL, vec![1], [0]));
        model.replace_uses(condition, never);
    }
    model.functions.retain(|function| function.name.domain != BLOCKED_DOMAIN);
}

struct Joiner {
    /// The block size of the CPU that loads the model, as the outer If and the inner one see it.
    blocks: [ValueId; 2],
    /// By identity, so that data that the bodies share is hashed once.
    hashes: FxHashMap<usize, u128>,
    /// The stored copies of each constant: one, unless it is small and has several shapes.
    weights: FxHashMap<(DType, u128), Vec<ValueId>>,
}

impl Joiner {
    /// Fills `graph` with an If between the first of `bodies` and the rest. Returns the model's results.
    fn switch(&mut self, model: &mut Model, graph: GraphId, bodies: &[Model], plain: &Model) -> Vec<ValueId> {
        let Some((body, rest)) = bodies.split_first() else { return self.copy(model, plain, graph) };
        let size = body.block.unwrap_or_default();
        let ports = model[GraphId::MAIN].outputs().to_vec();
        let mut branch = |name: String, bodies: &[Model], last: &Model| {
            let branch = model.add_graph(name, Some(graph));
            for (port, value) in ports.iter().zip(self.switch(model, branch, bodies, last)) {
                let mut port = Port { value, ..port.clone() };
                port.declared.tensor.iter_mut().for_each(|tensor| tensor.shape = None);
                model.add_output(branch, port);
            }
            Attr::Graph(branch)
        };
        let attributes = vec![
            Attribute::new("then_branch", branch(format!("block{size}"), &[], body)),
            Attribute::new("else_branch", branch(format!("not_block{size}"), rest, plain)),
        ];
        let expected = add_constant(model, "size", Tensor::from_i64(&[size as i64]));
        let matches = add_last(
            model,
            &format!("is_block{size}"),
            Op::Equal,
            &[self.blocks[usize::from(graph != GraphId::MAIN)], expected],
        );
        let results: Vec<ValueId> =
            ports.iter().map(|port| model.add_value(Value::new(port.name.clone(), Source::Input(graph)))).collect();
        let origin = Origin { position: u32::MAX, name: format!("{PREFIX}if_block{size}").into() };
        model.add_node(Node {
            outputs: results.iter().copied().map(Some).collect(),
            ..Node::new(Op::If, &[matches], matches, attributes, graph, origin)
        });
        results
    }

    fn copy(&mut self, model: &mut Model, body: &Model, graph: GraphId) -> Vec<ValueId> {
        let mut copier = Copier::default();
        // Ids are the same in a model and its clones.
        for value in body.value_ids().filter(|&value| body[value].is_used()) {
            match body[value].constant() {
                Some(tensor) => copier.bind(value, Some(self.weight(model, &body[value], tensor))),
                None if body.home(value) == Some(GraphId::MAIN) && body[value].producer().is_none() => {
                    copier.bind(value, Some(value))
                }
                None => {}
            }
        }
        let (first_node, first_value) = (model.node_limit(), model.value_limit());
        let results = copier.copy(model, Some(body), GraphId::MAIN, graph);
        for node in (first_node..model.node_limit()).map(NodeId::new) {
            if model[node].name != model[node].origin.name {
                model[node].name = "".into();
            }
        }
        (first_value..model.value_limit()).for_each(|value| shorten(&mut model[ValueId::new(value)]));
        results.into_iter().flatten().collect()
    }

    fn weight(&mut self, model: &mut Model, value: &Value, tensor: &Tensor) -> ValueId {
        let hash =
            *self.hashes.entry(tensor.identity()).or_insert_with(|| xxhash_rust::xxh3::xxh3_128(&tensor.bytes()));
        let copies = self.weights.entry((tensor.dtype(), hash)).or_default();
        let has_shape = |copy: &&ValueId| model[**copy].constant().is_some_and(|copy| copy.dims() == tensor.dims());
        let stored = match (copies.iter().find(has_shape), copies.first()) {
            (Some(&same), _) if tensor.strings().is_none() => return same,
            (_, Some(&first)) if tensor.len() > SMALLEST_SHARED && tensor.dtype().is_float() => first,
            _ => {
                let copy = model.add_value(value.clone());
                shorten(&mut model[copy]);
                copies.push(copy);
                return copy;
            }
        };
        let target = add_constant(
            model,
            "shape",
            Tensor::from_i64(&tensor.dims().iter().map(|&size| size as i64).collect::<Vec<_>>()),
        );
        add_last(model, "weight", Op::Reshape, &[stored, target])
    }
}

/// Three bodies of long names would outweigh the weights of a small model. A hash is as stable as the name.
fn shorten(value: &mut Value) {
    value.name = format!("{:05x}", xxhash_rust::xxh3::xxh3_64(value.name.as_bytes()) >> 44).into();
    value.generated = true;
}

/// Where the blocked operators are absent, the model must still name only things that exist. A runtime that has them
/// prefers its own to these functions. Only the probe ever runs one, and gets its four channels back. The Abs hides
/// the shape, so that inference finds nothing to object to in the dead branches. Constant folding sees through that, as
/// the probe needs it to, so the other operators get a random shape where the opset allows.
fn add_stand_ins(model: &mut Model) {
    let mut used: Vec<(String, usize)> = model
        .nodes_under(GraphId::MAIN)
        .filter(|&node| model[node].op.is_blocked())
        .map(|node| (model[node].op.name().to_owned(), if model[node].op == Op::BlockedConv { 4 } else { 1 }))
        .collect();
    used.sort();
    used.dedup();
    for (name, input_count) in used {
        let body = model.add_graph(name.clone(), None);
        let port = |model: &mut Model, name: &str| Port {
            name: name.into(),
            value: model.add_value(Value::new(name, Source::Input(body))),
            declared: Default::default(),
        };
        model[body].inputs = ["X", "W", "B", "Sum"][..input_count].iter().map(|name| port(model, name)).collect();
        let mut steps = vec![(Op::Shape, None)];
        if name == Op::ReorderInput.name() || model.opset() >= NO_RANDOM_KERNEL {
            steps.push((Op::Abs, None));
        } else {
            steps.push((Op::RandomUniformLike, Some(Attribute::new("dtype", i64::from(DType::F32.0)))));
            steps.push((Op::Cast, Some(Attribute::new("to", i64::from(DType::I64.0)))));
        }
        steps.push((Op::Reshape, None));
        let mut output = model[body].inputs[0].clone();
        let input = output.value;
        for (op, attribute) in steps {
            let inputs = if op == Op::Reshape { vec![input, output.value] } else { vec![output.value] };
            output = port(model, op.name());
            let origin = Origin { position: 0, name: output.name.clone() };
            model.add_node(Node::new(op, &inputs, output.value, Vec::from_iter(attribute), body, origin));
        }
        model.add_output(body, output);
        let (name, opsets) = (
            OpName { domain: BLOCKED_DOMAIN.to_owned(), name, overload: String::new() },
            vec![(String::new(), model.opset())],
        );
        model.functions.push(Function {
            name,
            body,
            opsets,
            parameters: Vec::new(),
            defaults: Vec::new(),
            extra: Extra::new(),
        });
    }
}

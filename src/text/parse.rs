//! From the text form to the IR. A value is defined above its readers, so there can be no cycle.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::cursor::{Cursor, Reader};
use super::literal::{self, Tensors, is_at_tensor};
use super::syntax::ATTRIBUTE_KINDS;
use crate::ir::{
    Attr, Attribute, BLOCKED_DOMAIN, Declared, Extra, Function, GraphId, Model, Node, Op, OpName, Origin, Port, Source,
    Value, ValueId,
};
use crate::onnx::MAX_NESTING;
use crate::ops;

const DEFAULT_IR_VERSION: i64 = 8;
const DEFAULT_OPSET: i64 = 17;

/// The model that `text` describes, settled.
pub fn parse(text: &str) -> Result<Model> {
    let mut parser = Parser {
        cursor: Cursor::new(text),
        model: Model::default(),
        tensors: Tensors::default(),
        scopes: Vec::new(),
        domains: BTreeSet::new(),
        references: None,
    };
    parser.file().with_context(|| format!("line {}", parser.cursor.line()))?;
    let mut model = parser.model;
    import_opsets(&mut model, parser.domains);
    model.settle();
    declare_outputs(&mut model);
    Ok(model)
}

fn import_opsets(model: &mut Model, mut domains: BTreeSet<String>) {
    let is_standard = |domain: &str| matches!(domain, "" | "ai.onnx");
    if !model.opsets.iter().any(|opset| is_standard(&opset.0)) {
        model.opsets.insert(0, (String::new(), DEFAULT_OPSET));
    }
    domains.retain(|domain| !is_standard(domain));
    for (domain, _) in &model.opsets {
        domains.remove(domain);
    }
    model.opsets.extend(domains.into_iter().map(|domain| (domain, 1)));
    for function in &mut model.functions {
        function.opsets.clone_from(&model.opsets);
    }
}

/// The runtime needs an element type for each output.
fn declare_outputs(model: &mut Model) {
    ops::infer_model(model);
    for graph in model.graphs_under(GraphId::MAIN) {
        for (index, port) in model[graph].outputs().to_vec().into_iter().enumerate() {
            if let (None, Some(dtype)) = (port.declared.tensor, model[port.value].facts.dtype) {
                *model[graph].declared_output_mut(index) = Declared::tensor(dtype, None);
            }
        }
    }
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    model: Model,
    tensors: Tensors,
    /// The names that each open graph defines, outermost first.
    scopes: Vec<FxHashMap<Arc<str>, ValueId>>,
    domains: BTreeSet<String>,
    /// Inside a function, the caller's attributes that it refers to.
    references: Option<BTreeSet<String>>,
}

impl<'a> Reader<'a> for Parser<'a> {
    fn cursor(&mut self) -> &mut Cursor<'a> {
        &mut self.cursor
    }
}

impl Parser<'_> {
    fn file(&mut self) -> Result<()> {
        self.model.ir_version = DEFAULT_IR_VERSION;
        while self.cursor.peek() != "graph" {
            self.header_line()?;
        }
        self.graph(None)?;
        while self.cursor.eat_word("function") {
            self.function()?;
        }
        if self.cursor.is_at_end() { Ok(()) } else { Err(self.cursor.expected("`function` or the end of the text")) }
    }

    fn header_line(&mut self) -> Result<()> {
        let cursor = &mut self.cursor;
        if cursor.eat_word("ir_version") {
            self.model.ir_version = cursor.number("a version")?;
        } else if cursor.eat_word("opset") {
            let domain = if cursor.is_at("\"") { cursor.name()? } else { String::new() };
            self.model.opsets.push((domain, cursor.number("a version")?));
        } else if cursor.eat_word("metadata") {
            let key = cursor.name()?;
            cursor.expect("=")?;
            self.model.metadata.push((key, cursor.name()?));
        } else {
            return Err(cursor.expected("`ir_version`, `opset`, `metadata` or `graph`"));
        }
        Ok(())
    }

    fn graph(&mut self, parent: Option<GraphId>) -> Result<GraphId> {
        self.cursor.word();
        let graph = self.model.add_graph(self.cursor.name()?, parent);
        self.body(graph)?;
        Ok(graph)
    }

    fn function(&mut self) -> Result<()> {
        let name = self.operator()?;
        let body = self.model.add_graph(name.name.clone(), None);
        let defaults = self.attributes(body)?;
        ensure!(defaults.iter().all(|default| default.value.graphs().is_empty()), "a default cannot be a graph");
        self.references = Some(BTreeSet::new());
        self.body(body)?;
        let mut required = self.references.take().unwrap_or_default();
        required.retain(|name| defaults.iter().all(|default| default.name != *name));
        let parameters = required.into_iter().collect();
        self.model.functions.push(Function {
            name,
            body,
            opsets: Vec::new(),
            parameters,
            defaults,
            extra: Extra::new(),
        });
        Ok(())
    }

    fn body(&mut self, graph: GraphId) -> Result<()> {
        ensure!(self.scopes.len() <= MAX_NESTING, "subgraphs are nested more than {MAX_NESTING} deep");
        self.scopes.push(FxHashMap::default());
        self.model[graph].inputs = self.list("(", ")", |parser| parser.input(graph))?;
        self.cursor.expect("->")?;
        let outputs = self.list("(", ")", |parser| Ok((parser.cursor.name()?, parser.cursor, parser.annotation()?)))?;
        self.cursor.expect("{")?;
        while !self.cursor.eat("}") {
            self.statement(graph)?;
        }
        for (name, place, declared) in outputs {
            let value = self.find(&name).inspect_err(|_| self.cursor.blame(place))?;
            self.model.add_output(graph, Port { name: name.into(), value, declared });
        }
        self.scopes.pop();
        Ok(())
    }

    /// The type after a name, if there is one.
    fn annotation(&mut self) -> Result<Declared> {
        if !self.cursor.eat(":") {
            return Ok(Declared::default());
        }
        let declared = literal::declared(&mut self.cursor)?;
        self.cursor.eat_word("blocked");
        Ok(declared)
    }

    fn input(&mut self, graph: GraphId) -> Result<Port> {
        let (name, declared) = (self.cursor.name()?, self.annotation()?);
        let default = self.cursor.eat("=").then(|| self.tensors.read(&mut self.cursor)).transpose()?;
        let source = default.map_or(Source::Input(graph), |tensor| Source::Default(graph, tensor));
        let value = self.model.add_value(Value::new(name.as_str(), source));
        self.define(value)?;
        Ok(Port { name: name.into(), value, declared })
    }

    fn define(&mut self, value: ValueId) -> Result<()> {
        let name = &self.model[value].name;
        ensure!(!name.is_empty(), "a value has no name");
        let earlier = self.scopes.last_mut().and_then(|scope| scope.insert(Arc::clone(name), value));
        ensure!(earlier.is_none(), "the value {name:?} is defined twice");
        Ok(())
    }

    fn find(&self, name: &str) -> Result<ValueId> {
        let found = self.scopes.iter().rev().find_map(|scope| scope.get(name));
        found.copied().with_context(|| format!("the value {name:?} is undefined, or defined only after it is used"))
    }

    fn statement(&mut self, graph: GraphId) -> Result<()> {
        let mut names = Vec::new();
        while self.cursor.has_item(names.len(), "=")? {
            names.push(if self.cursor.eat_word("_") { None } else { Some(self.cursor.name()?) });
            self.annotation()?;
        }
        let place = self.cursor;
        let outputs = match &names[..] {
            [Some(name)] if is_at_tensor(self.cursor) => vec![Some(self.constant(graph, name)?)],
            _ => self.node(graph, names)?,
        };
        self.cursor.blame(place);
        outputs.into_iter().flatten().try_for_each(|output| self.define(output))
    }

    fn constant(&mut self, graph: GraphId, name: &str) -> Result<ValueId> {
        let tensor = self.tensors.read(&mut self.cursor)?;
        let value = self.model.add_value(Value::new(name, Source::Constant(tensor.clone())));
        // A function has no initializers.
        if self.references.is_some() {
            self.add_node(
                graph,
                Op::Constant,
                "",
                vec![Attribute::new("value", Attr::Tensor(tensor))],
                Vec::new(),
                vec![Some(value)],
            );
        }
        Ok(value)
    }

    fn node(&mut self, graph: GraphId, outputs: Vec<Option<String>>) -> Result<Vec<Option<ValueId>>> {
        let op = Op::new(self.operator()?);
        let attributes = self.attributes(graph)?;
        let inputs = self.list("(", ")", |parser| parser.operand(graph))?;
        let name = if self.cursor.eat("@") { self.cursor.name()? } else { String::new() };
        let mut add = |name| self.model.add_value(Value::new(name, Source::Input(graph)));
        let outputs: Vec<_> = outputs.into_iter().map(|name| name.map(&mut add)).collect();
        self.add_node(graph, op, &name, attributes, inputs, outputs.clone());
        Ok(outputs)
    }

    fn add_node(
        &mut self,
        graph: GraphId,
        op: Op,
        name: &str,
        attributes: Vec<Attribute>,
        inputs: Vec<Option<ValueId>>,
        outputs: Vec<Option<ValueId>>,
    ) {
        let origin = Origin { position: self.model.node_limit() as u32, name: name.into() };
        let mut node = Node { op, name: name.into(), inputs, outputs, attributes, graph, origin, extra: Extra::new() };
        if let Some(&output) = node.outputs.iter().flatten().next().filter(|_| name.is_empty()) {
            node.origin.name = Arc::clone(&self.model[output].name);
        }
        self.model.add_node(node);
    }

    fn operator(&mut self) -> Result<OpName> {
        let full = self.cursor.name()?;
        let (domain, name) = full.rsplit_once('.').unwrap_or(("", &full));
        let domain = if domain == "nchwc" { BLOCKED_DOMAIN } else { domain };
        let overload = if self.cursor.eat("|") { self.cursor.name()? } else { String::new() };
        self.domains.insert(domain.to_owned());
        Ok(OpName { domain: domain.to_owned(), name: name.to_owned(), overload })
    }

    fn operand(&mut self, graph: GraphId) -> Result<Option<ValueId>> {
        if self.cursor.eat_word("_") {
            return Ok(None);
        }
        if !is_at_tensor(self.cursor) {
            let name = self.cursor.name()?;
            return self.find(&name).map(Some);
        }
        let value = self.constant(graph, &format!("constant#{}", self.model.value_limit()))?;
        self.model[value].generated = true;
        Ok(Some(value))
    }

    fn attributes(&mut self, graph: GraphId) -> Result<Vec<Attribute>> {
        if !self.cursor.is_at("<") {
            return Ok(Vec::new());
        }
        self.list("<", ">", |parser| {
            let name = parser.cursor.name()?;
            parser.cursor.expect("=")?;
            Ok(Attribute { name: name.into(), value: parser.attribute(graph)?, extra: Extra::new() })
        })
    }

    fn attribute(&mut self, graph: GraphId) -> Result<Attr> {
        if self.cursor.eat("@") {
            return self.reference();
        }
        if self.cursor.eat_word("opaque") {
            self.cursor.expect("(")?;
            let number = self.cursor.number("a number")?;
            return self.cursor.expect(")").map(|()| Attr::Opaque(number));
        }
        let empty = match self.cursor.peek() {
            "floats" => Attr::Floats(Vec::new()),
            "strings" => Attr::Strings(Vec::new()),
            "" if self.cursor.is_at("[") => Attr::Ints(Vec::new()),
            _ => return self.item(graph),
        };
        self.cursor.word();
        self.list("[", "]", |parser| parser.item(graph))?.into_iter().try_fold(empty, append)
    }

    fn reference(&mut self) -> Result<Attr> {
        let name = self.cursor.name()?;
        let kind = if self.cursor.eat(":") { self.cursor.word() } else { "float" };
        let number = (1..).zip(ATTRIBUTE_KINDS).find(|entry| entry.1 == kind);
        self.references.as_mut().context("only a function can refer to an attribute")?.insert(name.clone());
        Ok(Attr::Reference(name, number.with_context(|| format!("{kind:?} is no kind of attribute"))?.0))
    }

    fn item(&mut self, graph: GraphId) -> Result<Attr> {
        let word = self.cursor.peek();
        Ok(match word {
            "graph" => Attr::Graph(self.graph(Some(graph))?),
            "" if self.cursor.is_at("\"") => Attr::String(self.cursor.string()?.into()),
            _ if is_at_tensor(self.cursor) => Attr::Tensor(self.tensors.read(&mut self.cursor)?),
            _ if word.contains(['.', 'e', 'E', 'n']) => Attr::Float(self.cursor.number("an attribute's value")?),
            _ => Attr::Int(self.cursor.number("an attribute's value")?),
        })
    }
}

/// Adds `item` to `list`. An empty list takes the item's kind, and one float makes all the numbers floats.
fn append(mut list: Attr, item: Attr) -> Result<Attr> {
    match (&mut list, item) {
        (Attr::Ints(items), Attr::Int(item)) => items.push(item),
        (Attr::Ints(items), Attr::Float(item)) => {
            list = Attr::Floats(items.iter().map(|&item| item as f32).chain([item]).collect())
        }
        (Attr::Ints(items), Attr::String(item)) if items.is_empty() => list = Attr::Strings(vec![item]),
        (Attr::Ints(items), Attr::Tensor(item)) if items.is_empty() => list = Attr::Tensors(vec![item]),
        (Attr::Ints(items), Attr::Graph(item)) if items.is_empty() => list = Attr::Graphs(vec![item]),
        (Attr::Floats(items), Attr::Int(item)) => items.push(item as f32),
        (Attr::Floats(items), Attr::Float(item)) => items.push(item),
        (Attr::Strings(items), Attr::String(item)) => items.push(item),
        (Attr::Tensors(items), Attr::Tensor(item)) => items.push(item),
        (Attr::Graphs(items), Attr::Graph(item)) => items.push(item),
        _ => bail!("a list mixes kinds of values"),
    }
    Ok(list)
}

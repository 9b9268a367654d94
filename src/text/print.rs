//! The text form of an outline.

use super::outline::{Attribute, Content, Graph, Node, Operand, Outline, Value};
use super::syntax::{joined, name, quoted};

const INDENT: &str = "  ";

pub fn text(outline: &Outline) -> String {
    let mut text = format!("ir_version {}\n", outline.ir_version);
    for (domain, version) in outline.opsets {
        let domain = if domain.is_empty() { String::new() } else { quoted(domain) + " " };
        text += &format!("opset {domain}{version}\n");
    }
    for (key, value) in outline.metadata {
        text += &format!("metadata {} = {}\n", quoted(key), quoted(value));
    }
    text += &graph(&outline.graph, "");
    for function in &outline.functions {
        text +=
            &format!("\nfunction {}{} {}", function.op, attributes(&function.defaults, ""), body(&function.body, ""));
    }
    text + "\n"
}

fn graph(graph: &Graph, indent: &str) -> String {
    format!("graph {} {}", name(graph.name), body(graph, indent))
}

fn body(graph: &Graph, indent: &str) -> String {
    let ports = |ports: &[Value]| joined(ports.iter().map(value), ", ");
    let mut text = format!("({}) -> ({}) {{\n", ports(&graph.inputs), ports(&graph.outputs));
    let inner = format!("{indent}{INDENT}");
    let constants =
        graph.constants.iter().filter_map(|value| Some(format!("{} = {}", name(value.name), value.data.as_ref()?)));
    for line in constants.chain(graph.nodes.iter().map(|each| node(each, &inner))) {
        text.extend([&inner, &line, "\n"]);
    }
    text + indent + "}"
}

pub fn value(value: &Value) -> String {
    let mut text = name(value.name).into_owned();
    if value.r#type != "?" || value.blocked {
        text.extend([": ", &value.r#type, if value.blocked { " blocked" } else { "" }]);
    }
    if let Some(data) = &value.data {
        text.extend([" = ", data]);
    }
    text
}

pub fn operand(operand: Option<&Operand>) -> String {
    match operand {
        Some(Operand::Value(value)) => name(value).into_owned(),
        Some(Operand::Constant(text)) => text.clone(),
        None => "_".to_owned(),
    }
}

fn node(node: &Node, indent: &str) -> String {
    let outputs = joined(node.outputs.iter().map(|output| output.as_ref().map_or("_".to_owned(), value)), ", ");
    let inputs = joined(node.inputs.iter().map(|input| operand(input.as_ref())), ", ");
    let mut text = format!("{outputs} = {}{}({inputs})", node.op, attributes(&node.attributes, indent));
    // Exporters mostly name an output after its node, or the reverse.
    let repeats = |output: &Value| output.name.contains(node.name) || node.name.starts_with(output.name);
    if !node.name.is_empty() && !node.outputs.iter().flatten().any(repeats) {
        text.extend([" @", &name(node.name)]);
    }
    text
}

fn attributes(attributes: &[Attribute], indent: &str) -> String {
    let attribute = |attribute: &Attribute| {
        let content = match &attribute.content {
            Content::Value(text) => text.clone(),
            Content::Graph(inner) => graph(inner, indent),
            Content::Graphs(all) => format!("[{}]", joined(all.iter().map(|inner| graph(inner, indent)), ", ")),
        };
        format!("{}={content}", name(attribute.name))
    };
    if attributes.is_empty() { String::new() } else { format!("<{}>", joined(attributes.iter().map(attribute), ", ")) }
}

//! A diagram in Graphviz's language.

use super::diagram::{Diagram, Kind};
use super::syntax::joined;
use crate::files::printable;

pub fn dot(diagram: &Diagram) -> String {
    let mut text =
        String::from("digraph model {\n  node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\"]\n");
    for (index, item) in diagram.boxes.iter().enumerate() {
        let title = joined([&item.title].into_iter().chain(&item.fused), " + ");
        let lines = [Some(title.as_str()), item.origin.map(|_| item.name), Some(item.r#type)];
        let label = joined(lines.into_iter().flatten().map(escaped), r"\n");
        let colour = match item.kind {
            Kind::Port => "white",
            Kind::Plain => "gray90",
            Kind::Blocked => "lightskyblue1",
            Kind::Reorder => "orange",
        };
        text += &format!("  n{index} [label=\"{label}\", fillcolor={colour}]\n");
    }
    for arrow in &diagram.arrows {
        let style = if arrow.blocked { " [color=dodgerblue3, penwidth=2]" } else { "" };
        text += &format!("  n{} -> n{}{style}\n", arrow.from, arrow.to);
    }
    text + "}\n"
}

/// Graphviz gives meaning to backslashes and to HTML entities in any label.
fn escaped(text: &str) -> String {
    printable(text).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
}

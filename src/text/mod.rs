//! Graphs as text. `docs/text-form.md` describes the syntax.

mod constants;
mod cursor;
mod diagram;
mod dot;
mod layout;
mod literal;
mod outline;
mod page;
mod parse;
mod print;
mod seeded;
mod syntax;

use crate::ir::Model;
use diagram::Diagram;
use outline::Outline;

pub use page::html_report;
pub use parse::parse;

/// The language of a dump.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum DumpFormat {
    /// One node a line, which `Model::from_text` reads
    #[default]
    Text,
    /// The same content, for programs
    Json,
    /// A picture of the main graph, for Graphviz
    Dot,
}

/// What [`Model::dump`](crate::Model::dump) prints.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DumpOptions {
    /// The language to print in.
    pub format: DumpFormat,
    /// Whether to print the hashes and values of weights, as is the default. Without them, retraining does not change
    /// a dump.
    pub hashes: bool,
}

impl Default for DumpOptions {
    fn default() -> Self {
        Self { format: DumpFormat::Text, hashes: true }
    }
}

/// Describes a model that is settled, or as it was read.
pub fn dump(model: &Model, options: &DumpOptions) -> String {
    let outline = Outline::new(model, options.hashes);
    match options.format {
        DumpFormat::Text => print::text(&outline),
        DumpFormat::Json => syntax::safe_json(serde_json::to_string_pretty(&outline)) + "\n",
        DumpFormat::Dot => dot::dot(&Diagram::new(&outline.graph)),
    }
}

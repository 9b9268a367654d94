//! Graphs as text.

use crate::ir::Model;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DumpFormat {
    #[default]
    Text,
}

#[derive(Clone, Debug, Default)]
pub struct DumpOptions {}

pub fn dump(_: &Model, _: &DumpOptions) -> String {
    todo!()
}

pub fn parse(_: &str) -> anyhow::Result<Model> {
    todo!()
}

/// The page that `--report FILE.html` writes.
pub fn html_report(_before: &Model, _after: &Model, _report: &crate::Report) -> String {
    todo!()
}

//! The report as one self-contained page. The model reaches it only as JSON, which the scripts show as text.

use serde::Serialize;

use super::diagram::Diagram;
use super::outline::Outline;
use super::syntax::safe_json;
use crate::Report;
use crate::ir::Model;

#[derive(Serialize)]
struct Data<'a> {
    report: &'a Report,
    before: Diagram<'a>,
    after: Diagram<'a>,
}

/// The page that `--report FILE.html` writes. `after` must come straight from the rewrite, as its nodes then know
/// their origins in `before`.
pub fn html_report(before: &Model, after: &Model, report: &Report) -> String {
    let (before, after) = (Outline::new(before, false), Outline::new(after, false));
    let data = Data { report, before: Diagram::new(&before.graph), after: Diagram::new(&after.graph) };
    format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        data = safe_json(serde_json::to_string(&data)),
        script = concat!(include_str!("arrange.js"), include_str!("view.js"), include_str!("page.js")),
    )
}

//! A rewrite's report, for people and for programs.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use indicatif::DecimalBytes;
use serde::Serialize;

use super::console::{BOLD, YELLOW};
use super::rewrite_args::Args;
use crate::files::{printable, shown};
use crate::{Reason, ReasonKind, Report, Target};

/// Raised when a field of the JSON report is removed or changes its meaning.
const FORMAT_VERSION: u32 = 1;

/// In bytes, with external data.
#[derive(Clone, Copy, Serialize)]
pub struct Sizes {
    #[serde(rename = "bytes_before")]
    pub before: u64,
    #[serde(rename = "bytes_after")]
    pub after: u64,
}

pub fn json(report: &Report, sizes: Sizes) -> Result<String> {
    #[derive(Serialize)]
    struct Versioned<'a> {
        format_version: u32,
        #[serde(flatten)]
        sizes: Sizes,
        #[serde(flatten)]
        report: &'a Report,
    }
    Ok(serde_json::to_string_pretty(&Versioned { format_version: FORMAT_VERSION, sizes, report })? + "\n")
}

pub fn text(input: &Path, output: Option<&Path>, args: &Args, report: &Report, sizes: Sizes) -> String {
    let count = |pass: &str| report.rewrites.get(pass).copied().unwrap_or(0);
    let mut target = report.target.to_string();
    if args.target == Target::Native {
        target += " (this machine)";
    }
    let operators = [&report.operators_before, &report.operators_after].map(|counts| counts.values().sum::<usize>());
    let mut rows = vec![("target", target), ("operators", format!("{} -> {}", operators[0], operators[1]))];
    if report.blocked_convolutions + report.plain_convolutions > 0 {
        let winograd =
            if count("winograd") > 0 { format!(" ({} by Winograd)", count("winograd")) } else { String::new() };
        rows.push((
            "convolutions",
            format!("{} blocked{winograd}, {} plain", report.blocked_convolutions, report.plain_convolutions),
        ));
    }
    if count("matmul-rows") > 0 {
        rows.push(("products", format!("{} blocked", count("matmul-rows"))));
    }
    if report.blocked_convolutions + report.reorders > 0 {
        let fused = [counted(count("fuse-sums"), "Add"), counted(count("fuse-activations"), "activation")];
        rows.push(("fused", fused.join(", ")));
        rows.push(("reorders", report.reorders.to_string()));
    }
    let growth = sizes.after as f64 / sizes.before.max(1) as f64;
    rows.push(("size", format!("{} -> {} ({growth:.2}x)", DecimalBytes(sizes.before), DecimalBytes(sizes.after))));
    rows.extend(
        report
            .weight_rounding
            .map(|error| ("float16", format!("weights are rounded by up to {error:.1e} of their tensor's largest"))),
    );

    let destination = output.map_or_else(
        || " (not written)".to_owned(),
        |output| format!(" -> {}{}", shown(output), if args.check { " is up to date" } else { "" }),
    );
    let mut text = format!("{BOLD}{}{destination}{BOLD:#}", shown(input));
    rows.iter().for_each(|(label, value)| _ = write!(text, "\n  {label:13}{value}"));
    report.notes.iter().for_each(|note| _ = write!(text, "\n  {YELLOW}note{YELLOW:#}         {}", printable(note)));
    text
}

/// `1 reorder`, `2 reorders`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Each cause is told once, above the nodes that share it.
pub fn explanation(report: &Report) -> String {
    if report.reasons.is_empty() {
        return "No convolution stayed plain, and nothing forced a reorder.".to_owned();
    }
    let mut by_cause = BTreeMap::<_, Vec<&Reason>>::new();
    for reason in &report.reasons {
        by_cause.entry((reason.kind == ReasonKind::Reorder, &reason.cause, &reason.remedy)).or_default().push(reason);
    }
    let total = |reasons: &[&Reason]| reasons.iter().map(|reason| reason.microseconds).sum::<f64>();
    let mut groups: Vec<_> = by_cause.into_iter().collect();
    groups.sort_by(|a, b| total(&b.1).total_cmp(&total(&a.1)));

    let mut text = "Most costly first, with estimated times:".to_owned();
    for ((is_reorder, cause, remedy), reasons) in groups {
        let subject = counted(reasons.len(), if is_reorder { "reorder" } else { "plain convolution" });
        _ = write!(text, "\n{BOLD}{subject}{BOLD:#}: {}", printable(cause));
        remedy.iter().for_each(|remedy| _ = write!(text, "\n  {YELLOW}remedy:{YELLOW:#} {}", printable(remedy)));
        for reason in reasons {
            _ = write!(text, "\n{:9.0} us  {}", reason.microseconds.ceil(), printable(&reason.node));
        }
    }
    text
}

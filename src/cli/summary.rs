//! A rewrite's report, for people and for programs.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use indicatif::DecimalBytes;
use serde::Serialize;

use super::console::{BOLD, YELLOW};
use super::rewrite_args::Args;
use crate::files::{printable, shown};
use crate::{ReasonKind, Report, Target};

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
            if count("winograd") > 0 { format!(", {} by Winograd", count("winograd")) } else { String::new() };
        rows.push((
            "convolutions",
            format!("{} blocked{winograd}, {} plain", report.blocked_convolutions, report.plain_convolutions),
        ));
        rows.push(("fused", format!("{} Adds, {} activations", count("fuse-sums"), count("fuse-activations"))));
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

pub fn explanation(report: &Report) -> String {
    if report.reasons.is_empty() {
        return "No convolution stayed plain, and nothing is reordered.".to_owned();
    }
    let mut text = "Most costly first, with estimated times:".to_owned();
    for reason in &report.reasons {
        let kind = if reason.kind == ReasonKind::Reorder { "reorder at" } else { "plain convolution" };
        _ = write!(
            text,
            "\n{:9.0} us  {kind} {BOLD}{}{BOLD:#}: {}",
            reason.microseconds.ceil(),
            printable(&reason.node),
            printable(&reason.cause)
        );
        reason.remedy.iter().for_each(|remedy| _ = write!(text, "\n{:14}{YELLOW}remedy:{YELLOW:#} {remedy}", ""));
    }
    text
}

//! What a rewrite did, and why it did no more.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use crate::options::Target;

/// The outcome of [`optimize`](crate::optimize). `docs/report.md` describes its JSON form.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The target, with `native` resolved.
    pub target: Target,
    /// How many nodes of each operator the input had.
    pub operators_before: BTreeMap<String, usize>,
    /// How many nodes of each operator the result has.
    pub operators_after: BTreeMap<String, usize>,
    /// Convolutions of the input that now run blocked.
    pub blocked_convolutions: usize,
    /// Convolutions that stayed plain.
    pub plain_convolutions: usize,
    /// Conversions between plain and blocked layout, apart from the guard's.
    pub reorders: usize,
    /// How many rewrites each pass made.
    pub rewrites: BTreeMap<String, usize>,
    /// Why each plain convolution and each reorder is there, most costly first.
    pub reasons: Vec<Reason>,
    /// The largest error from storing a weight as float16, relative to the largest weight in its tensor.
    pub weight_rounding: Option<f64>,
    /// Anything else that the user should know.
    pub notes: Vec<String>,
}

/// Why one convolution stayed plain, or one reorder is needed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reason {
    /// Which of the two it is.
    pub kind: ReasonKind,
    /// The name of the node in the input, or of its first output if it has none.
    pub node: String,
    /// The cost model's estimate of the time involved.
    pub microseconds: f64,
    /// The cause, as a clause.
    pub cause: String,
    /// What the user can do, if anything.
    pub remedy: Option<String>,
}

impl Reason {
    pub(crate) fn new(kind: ReasonKind, node: &str, nanoseconds: f64, cause: String, remedy: Option<&str>) -> Self {
        Self { kind, node: node.to_owned(), microseconds: nanoseconds / 1e3, cause, remedy: remedy.map(String::from) }
    }
}

/// What a [`Reason`] explains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReasonKind {
    /// A convolution that is not blocked.
    PlainConvolution,
    /// A conversion into or out of the blocked layout.
    Reorder,
}

/// What passes record as they run.
#[derive(Clone, Default)]
pub struct Journal(RefCell<Entries>);

#[derive(Clone, Default)]
pub struct Entries {
    pub rewrites: BTreeMap<&'static str, usize>,
    pub blocked_convolutions: usize,
    /// The convolutions of volumes that got Winograd's form as they were lowered, by the names of their origins.
    pub transformed_volumes: BTreeSet<Arc<str>>,
    pub reasons: Vec<Reason>,
    pub weight_rounding: Option<f64>,
    pub notes: Vec<String>,
}

impl Journal {
    pub fn count(&self, pass: &'static str) {
        self.record(|entries| *entries.rewrites.entry(pass).or_default() += 1);
    }

    pub fn record<T>(&self, edit: impl FnOnce(&mut Entries) -> T) -> T {
        edit(&mut self.0.borrow_mut())
    }

    pub fn into_entries(self) -> Entries {
        self.0.into_inner()
    }
}

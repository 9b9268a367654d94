//! Checking that two models give the same results.

use std::fmt;

use anyhow::{Context, Result, anyhow};

use super::inputs::{self, Inputs, Shapes, Sizes};
use super::session::{Feed, Level, Session};
use super::{Runtime, Subject, Tensors, compare, diverge, find};
use crate::files::printable;
use crate::ir::Port;
use crate::tensor::Tensor;

const TOLERANCE: f64 = 1e-4;
/// The limit for a model that the runtime's own optimizer moves by more than a tenth of [`TOLERANCE`].
const SENSITIVE_TOLERANCE: f64 = 1e-3;
const FLOAT16_TOLERANCE: f64 = 1e-2;

/// Sizes to try in turn, until the reference has given results at [`SIZES_WANTED`] of them. Models constrain sizes in
/// ways that they do not declare, as to multiples of 32.
const SIZES: [Sizes; 10] = [
    Sizes(1, [64, 96]),
    Sizes(2, [37, 50]),
    Sizes(3, [32, 32]),
    Sizes(1, [48, 160]),
    Sizes::USUAL,
    Sizes(1, [256, 256]),
    Sizes(2, [8, 8]),
    Sizes(1, [3, 3]),
    Sizes(1, [1, 1]),
    Sizes(1, [640, 640]),
];
const SIZES_WANTED: usize = 3;

/// How to compare two models. Start from the default and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// What both models are fed.
    pub inputs: Inputs,
    /// The largest error allowed, relative to the largest magnitude in an output. The default is 1e-4; up to 1e-3 for
    /// a model that the runtime's own optimizer moves by a tenth of that; and 1e-2 if a model holds float16.
    pub tolerance: Option<f64>,
    /// An output that is smaller throughout is measured against this magnitude, which forgives the rounding in a result
    /// that happens to cancel.
    pub least_scale: f64,
}

/// What a comparison found. It displays as a few lines of text.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// The runs, up to the first that failed.
    pub cases: Vec<Case>,
    /// Where the check was weaker than usual.
    pub notes: Vec<String>,
    /// How the models differ, if they do.
    pub mismatch: Option<String>,
    /// The first value inside the models that differs, if one was found.
    pub first_divergence: Option<String>,
}

/// The comparison on one set of inputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Case {
    /// The inputs' names and shapes.
    pub inputs: String,
    /// The relative error of each output. It is infinite where a shape, an integer, a NaN or an infinity differs.
    pub errors: Vec<(String, f64)>,
    /// The largest error allowed.
    pub tolerance: f64,
}

impl Runtime {
    /// Runs `a` with the runtime's optimizer off, and `b` with it off and on, and compares their outputs. A model for
    /// another block size than this machine's is expanded to standard operators first.
    ///
    /// It is an error if `a` does not run, and a mismatch if `b` does not.
    pub fn verify(&self, a: &Subject, b: &Subject, options: &VerifyOptions) -> Result<Verification> {
        let mut verification = Verification { mismatch: compare::interface_difference(a, b), ..Default::default() };
        if verification.mismatch.is_some() {
            return Ok(verification);
        }
        for target in [a, b].into_iter().filter_map(Subject::foreign_target) {
            verification.notes.push(format!("this CPU cannot run the {target} model, so its expansion was run"));
        }
        let models = [&a.comparable()?, &b.comparable()?];
        let mut checker = Checker::new(self, [a, b], models, options, verification);
        checker.reference.session().context("ONNX Runtime cannot load the reference model")?;

        let chosen = options.inputs.chosen(models)?;
        if chosen.is_empty() {
            checker.check_random_inputs()?;
        }
        for tensors in &chosen {
            if checker.verification.mismatch.is_none() {
                checker.check(tensors)?;
            }
        }
        Ok(checker.verification)
    }
}

/// An output of the reference.
struct Wanted {
    name: String,
    tensor: Tensor,
    least_scale: f64,
}

impl Wanted {
    fn is_telling(&self) -> bool {
        self.tensor.to_f64().is_none_or(|values| compare::scale(&values, 0.0) >= self.least_scale)
    }
}

/// A model at one level of optimization, loaded when it is first needed.
struct Runner<'a> {
    runtime: &'a Runtime,
    subject: &'a Subject,
    level: Level,
    session: Option<Session>,
}

impl Runner<'_> {
    fn session(&mut self) -> Result<&mut Session> {
        let session = self.session.take().map_or_else(|| Session::new(self.runtime, self.subject, self.level), Ok)?;
        Ok(self.session.insert(session))
    }

    fn run(&mut self, feed: &Feed) -> Result<Tensors> {
        let outputs = self.session()?.run(feed);
        // A random operator goes on from where its last run ended, and not every session sees every run.
        if !self.subject.random_nodes().is_empty() {
            self.session = None;
        }
        outputs
    }

    /// The error of each output, or why the model does not run.
    fn errors(&mut self, feed: &Feed, wanted: &[Wanted]) -> Result<Vec<Result<f64, String>>> {
        let found = self.run(feed)?;
        let error = |want: &Wanted| {
            compare::error(&want.tensor, find(&found, &want.name).ok_or("is missing")?, want.least_scale)
        };
        Ok(wanted.iter().map(error).collect())
    }
}

struct Checker<'a> {
    /// The models before they were made comparable.
    originals: [&'a Subject; 2],
    reference: Runner<'a>,
    optimized_reference: Runner<'a>,
    candidates: [Runner<'a>; 2],
    tolerance: f64,
    /// How far the tolerance may widen for a sensitive model.
    widest: f64,
    least_scale: f64,
    /// The cases in which some output was large enough to show a fault.
    telling_cases: usize,
    verification: Verification,
}

impl<'a> Checker<'a> {
    fn new(
        runtime: &'a Runtime,
        originals: [&'a Subject; 2],
        [a, b]: [&'a Subject; 2],
        options: &VerifyOptions,
        verification: Verification,
    ) -> Self {
        let runner = |subject, level| Runner { runtime, subject, level, session: None };
        let tolerance = options.tolerance.or((a.has_float16() || b.has_float16()).then_some(FLOAT16_TOLERANCE));
        Self {
            originals,
            reference: runner(a, Level::DisableAll),
            optimized_reference: runner(a, Level::EnableAll),
            candidates: [runner(b, Level::DisableAll), runner(b, Level::EnableAll)],
            tolerance: tolerance.unwrap_or(TOLERANCE),
            widest: tolerance.unwrap_or(SENSITIVE_TOLERANCE),
            least_scale: options.least_scale,
            telling_cases: 0,
            verification,
        }
    }

    fn models(&self) -> [&'a Subject; 2] {
        [self.reference.subject, self.candidates[0].subject]
    }

    fn check_random_inputs(&mut self) -> Result<()> {
        let (mut tried, mut first_error) = (Vec::new(), None);
        for sizes in SIZES {
            let result = inputs::random(self.models(), &Shapes::new(), sizes).and_then(|tensors| {
                let shapes = inputs::describe(&tensors);
                let is_new = !tried.contains(&shapes);
                tried.push(shapes);
                if is_new { self.check(&tensors) } else { Ok(()) }
            });
            first_error = first_error.or(result.err());
            if self.verification.mismatch.is_some() || self.telling_cases == SIZES_WANTED {
                break;
            }
        }
        match first_error.filter(|_| self.verification.cases.is_empty()) {
            Some(error) => Err(anyhow!("no random inputs suit, so use --inputs or --input-shape: {error:#}")),
            None => Ok(()),
        }
    }

    fn wanted(&self, outputs: &Tensors) -> Result<Vec<Wanted>> {
        let subject = self.reference.subject;
        let want = |port: &Port| {
            let name = port.name.to_string();
            let tensor = find(outputs, &name)
                .with_context(|| format!("the output {name} has a type that cannot be compared"))?;
            Ok(Wanted {
                name,
                tensor: tensor.clone(),
                least_scale: self.least_scale.max(compare::least_scale(subject, port.value)),
            })
        };
        subject.outputs().map(want).collect()
    }

    /// Adds a case. Fails only if the reference does not run.
    fn check(&mut self, tensors: &Tensors) -> Result<()> {
        let (feed, inputs) = (Feed::new(tensors)?, inputs::describe(tensors));
        let outputs = self.reference.run(&feed).with_context(|| format!("the reference model fails at {inputs}"))?;
        let wanted = self.wanted(&outputs)?;
        self.telling_cases += usize::from(wanted.iter().any(Wanted::is_telling));
        let errors = wanted.iter().map(|want| (want.name.clone(), 0.0)).collect();
        let mut case = Case { inputs, errors, tolerance: self.tolerance };
        for index in 0..self.candidates.len() {
            let (level, errors) = (self.candidates[index].level, self.candidates[index].errors(&feed, &wanted));
            if worst(&errors) > case.tolerance {
                let own = worst(&self.optimized_reference.errors(&feed, &wanted));
                if level == Level::EnableAll && own > self.widest && own > SENSITIVE_TOLERANCE {
                    let note = "ONNX Runtime's optimizer breaks the reference too, so it was left off";
                    self.verification.notes.push(format!("{note} at {}", case.inputs));
                    continue;
                }
                if own.is_finite() {
                    case.tolerance = (10.0 * own).clamp(self.tolerance, self.widest);
                }
            }
            if let Some(fault) = case.record(errors) {
                let setting = if level == Level::EnableAll { ", with ONNX Runtime's optimizer on" } else { "" };
                self.verification.mismatch = Some(format!("{fault} (at {}{setting})", case.inputs));
                // The mismatch stands even if the search for its start does not run.
                let first = diverge::first(self.reference.runtime, self.originals, level, &feed, case.tolerance);
                self.verification.first_divergence = first.ok().flatten();
                break;
            }
        }
        self.verification.cases.push(case);
        Ok(())
    }
}

fn worst(errors: &Result<Vec<Result<f64, String>>>) -> f64 {
    let Ok(errors) = errors else { return f64::INFINITY };
    errors.iter().map(|error| *error.as_ref().unwrap_or(&f64::INFINITY)).fold(0.0, f64::max)
}

impl Case {
    /// Takes in the errors of one run, and describes the first that is too large.
    fn record(&mut self, errors: Result<Vec<Result<f64, String>>>) -> Option<String> {
        let errors = match errors {
            Ok(errors) => errors,
            Err(error) => {
                self.errors.clear();
                return Some(format!("the second model does not run: {error:#}"));
            }
        };
        let mut first = None;
        for ((name, largest), error) in self.errors.iter_mut().zip(errors) {
            *largest = largest.max(*error.as_ref().unwrap_or(&f64::INFINITY));
            let fault =
                error.map_or_else(Some, |error| (error > self.tolerance).then(|| format!("is off by {error:.1e}")));
            first = first.or(fault.map(|fault| format!("the output {name} {fault}")));
        }
        first
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for case in self.cases.iter().filter(|case| !case.errors.is_empty()) {
            writeln!(f, "{} (tolerance {:.1e})", printable(&case.inputs), case.tolerance)?;
            for (name, error) in &case.errors {
                writeln!(f, "  {}: error {error:.1e}", printable(name))?;
            }
        }
        for note in &self.notes {
            writeln!(f, "note: {}", printable(note))?;
        }
        if let Some(value) = &self.first_divergence {
            writeln!(f, "first value that diverges: {}", printable(value))?;
        }
        match &self.mismatch {
            Some(mismatch) => write!(f, "mismatch: {}", printable(mismatch)),
            None => write!(f, "the models match"),
        }
    }
}

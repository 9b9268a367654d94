//! The standard streams. Colour appears only on a terminal, and not under `NO_COLOR`.

use std::io::{self, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use bytes::Bytes;

use super::Outcome;
use crate::contents::Contents;
use crate::{Model, files};

pub const BOLD: Style = Style::new().bold();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();

/// Whether `path` is `-`, which means standard input or output.
pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// An input, for a message.
pub fn name(path: &Path) -> String {
    if is_standard(path) { "standard input".to_owned() } else { files::shown(path) }
}

/// The contents of `path`, or of standard input.
pub fn read(path: &Path) -> Result<Bytes> {
    let contents = if is_standard(path) { Contents::read(&mut io::stdin().lock()) } else { Contents::open(path) };
    Ok(contents.with_context(|| name(path))?.bytes)
}

/// The model at `path`, or on standard input.
pub fn load(path: &Path) -> Result<Model> {
    if is_standard(path) { Model::from_bytes(read(path)?).with_context(|| name(path)) } else { crate::load(path) }
}

/// Writes styled text to standard output.
pub fn print(text: &str) -> Result<()> {
    write_out(anstream::stdout().lock(), text.as_bytes())
}

/// Writes `bytes` to standard output as they are.
pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    write_out(io::stdout().lock(), bytes)
}

/// A reader that has closed its pipe has all it wanted, so that is no error.
fn write_out(mut out: impl Write, bytes: &[u8]) -> Result<()> {
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Writes a line of styled text to standard error.
pub fn tell(text: &str) {
    _ = writeln!(anstream::stderr().lock(), "{text}");
}

pub fn error(error: anyhow::Error) -> Outcome {
    tell_in_red("error", &format!("{error:#}"));
    Outcome::Error
}

pub fn failure(text: &str) -> Outcome {
    tell_in_red("failed", text);
    Outcome::Failed
}

fn tell_in_red(label: &str, text: &str) {
    let style = RED.bold();
    tell(&format!("{style}{label}:{style:#} {}", files::printable(text)));
}

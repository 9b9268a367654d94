//! Dependency rules, in the syntax that Make and Ninja share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::console;
use crate::files::shown;

/// `output` depends on `input` and its data files.
pub fn rule(output: &Path, input: &Path, data: &[PathBuf]) -> Result<String> {
    let inputs =
        [input].into_iter().filter(|input| !console::is_standard(input)).chain(data.iter().map(PathBuf::as_path));
    let inputs: Vec<String> = inputs.map(escaped).collect::<Result<_>>()?;
    Ok(format!("{}: {}\n", escaped(output)?, inputs.join(" ")))
}

/// A data file's name comes from the model, so it must not be able to add a rule or a command.
fn escaped(path: &Path) -> Result<String> {
    let refusal = || format!("a depfile cannot name {}", shown(path));
    let text =
        path.strip_prefix(".").unwrap_or(path).to_str().with_context(refusal)?.replace(std::path::MAIN_SEPARATOR, "/");
    let is_inexpressible = |c: char| c.is_control() || ";=|\\%*?[".contains(c);
    ensure!(
        !text.contains(is_inexpressible) && !text.starts_with('~') && !text.ends_with(')'),
        "{}: Make would read its name as syntax",
        refusal()
    );
    Ok(text.replace('$', "$$").replace(' ', "\\ ").replace('#', "\\#").replace(':', "\\:"))
}

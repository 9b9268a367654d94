//! The commands that describe the tool itself.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::console::{self, BOLD};
use super::{Cli, Outcome};

pub fn passes() -> Result<Outcome> {
    let rows: Vec<String> =
        crate::passes::passes().iter().map(|pass| format!("{BOLD}{:18}{BOLD:#}{}\n", pass.name, pass.about)).collect();
    console::print(&rows.concat()).map(|()| Outcome::Success)
}

pub fn completions(shell: Shell) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "nchwc-opt", &mut script);
    console::print_bytes(&script).map(|()| Outcome::Success)
}

pub fn man_page() -> Result<Outcome> {
    let mut page = Vec::new();
    clap_mangen::Man::new(Cli::command()).render(&mut page)?;
    console::print_bytes(&page).map(|()| Outcome::Success)
}

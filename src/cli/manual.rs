//! The commands that describe the tool itself.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::console::{self, BOLD};
use super::{Cli, EXIT_CODES, Outcome};

pub fn passes() -> Result<Outcome> {
    let rows: Vec<String> =
        crate::passes::passes().iter().map(|pass| format!("{BOLD}{:22}{BOLD:#}{}\n", pass.name, pass.about)).collect();
    console::print(&rows.concat()).map(|()| Outcome::Success)
}

pub fn completions(shell: Shell) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "nchwc-opt", &mut script);
    console::print_bytes(&script).map(|()| Outcome::Success)
}

/// One page, with a section for each command, where `Man::render` would refer to pages that are not installed.
pub fn man_page() -> Result<Outcome> {
    let mut tool = Cli::command().disable_help_subcommand(true);
    tool.build();
    let (mut page, man) = (Vec::new(), Man::new(tool.clone()));
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    for command in tool.get_subcommands() {
        let (mut section, man) = (Vec::new(), Man::new(command.clone()));
        man.render_description_section(&mut section)?;
        man.render_synopsis_section(&mut section)?;
        man.render_options_section(&mut section)?;
        writeln!(page, ".SH COMMAND {}", command.get_name().to_uppercase())?;
        for line in String::from_utf8(section)?.lines() {
            writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
        }
    }
    writeln!(page, ".SH EXIT STATUS\n{EXIT_CODES}")?;
    console::print_bytes(&page).map(|()| Outcome::Success)
}

//! `goodput completions` and `goodput man`, which are generated from clap's definition of the
//! command line.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Command, Subcommand};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::output::file::{self, OutputKind};

const COMPLETIONS_EXAMPLES: &str = "Examples:
  source <(goodput completions bash)
  goodput completions zsh >~/.zfunc/_goodput
  goodput completions fish >~/.config/fish/completions/goodput.fish";

const MAN_EXAMPLES: &str = "Examples:
  goodput man | man -l -
  goodput man --outdir ~/.local/share/man/man1";

#[derive(Subcommand)]
pub enum Manual {
    /// Print the completions for a shell
    #[command(after_long_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell to print completions for
        shell: Shell,
    },
    /// Print the man page
    #[command(after_long_help = MAN_EXAMPLES)]
    Man {
        /// Write a page for each command into this directory instead
        #[arg(long, value_name = "DIR")]
        outdir: Option<PathBuf>,
    },
}

impl Manual {
    pub fn run(self, definition: Command) -> Result<()> {
        // The command is rebuilt without the hidden subcommands, which some shells would offer.
        let shown = definition.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
        let mut root = Command::new("goodput")
            .version(env!("CARGO_PKG_VERSION"))
            .about(definition.get_about().cloned().unwrap_or_default())
            .subcommand_required(true)
            .disable_help_subcommand(true)
            .subcommands(shown);
        root.build();
        match self {
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut root, "goodput", &mut script);
                super::inspect::print(&String::from_utf8(script)?)
            }
            Self::Man { outdir: None } => super::inspect::print(&man_page(&root)?),
            Self::Man { outdir: Some(directory) } => {
                let mut pending = vec![&root];
                let mut pages = Vec::new();
                while let Some(command) = pending.pop() {
                    let name = format!("{}.1", command.get_display_name().unwrap_or("goodput"));
                    pages.push((name, OutputKind::ManPage, man_page(command)?));
                    pending.extend(command.get_subcommands());
                }
                file::write_into(&directory, pages).map(drop)
            }
        }
    }
}

/// Renders a command's man page. The text after its help becomes an EXAMPLES section, in which
/// indented lines keep their layout.
fn man_page(command: &Command) -> Result<String> {
    let mut page = Vec::new();
    let bare = command.clone().after_help(None).after_long_help(None);
    Man::new(bare).source(concat!("goodput ", env!("CARGO_PKG_VERSION"))).render(&mut page)?;
    let mut page = String::from_utf8(page)?;
    let after = command.get_after_long_help().map(ToString::to_string).unwrap_or_default();
    if let Some(examples) = after.strip_prefix("Examples:\n") {
        page += ".SH EXAMPLES\n";
        for line in examples.lines() {
            let text = line.strip_prefix("  ").unwrap_or(line);
            let text = text.replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq");
            page += &match line {
                "" => ".PP\n".to_owned(),
                _ if line.starts_with(' ') => format!(".nf\n\\&{text}\n.fi\n"),
                _ => format!("\\&{text}\n"),
            };
        }
    }
    Ok(page)
}

//! Where the report goes: always to stderr, and to the files of `--json` and `--html`.

use std::path::Path;

use anyhow::{Result, bail};

use super::{Options, print_message, relay};
use crate::model::snapshot::JobList;
use crate::output::file::{OutputFile, OutputKind};
use crate::output::page;
use crate::output::terminal::report;

pub struct Destinations {
    json: Option<OutputFile>,
    html: Option<page::Destination>,
}

impl Destinations {
    /// Fails if a destination would overwrite something, such as a file that the command uses.
    pub fn check(options: &Options) -> Result<Self> {
        let inputs = || options.command.iter().map(Path::new).chain([Path::new("/dev/stdin")]);
        if options.json.is_some() && options.json == options.html {
            bail!("--json and --html name the same file; give --html another file");
        }
        let json = (options.json.as_ref())
            .map(|path| OutputFile::new(path, OutputKind::JsonReport, inputs()));
        let html = options.html.as_ref().map(|path| page::Destination::new(path, inputs()));
        Ok(Self { json: json.transpose()?, html: html.transpose()? })
    }

    /// Writes the report to each destination. One that fails does not keep it from the others.
    pub fn write(&self, report: JobList) {
        let warn = |error: anyhow::Error| print_message(format_args!("{error:#}"));
        if let Some(file) = &self.json {
            write_json(report.clone(), file).unwrap_or_else(warn);
        }
        print_table(&report);
        if let Some(destination) = &self.html {
            page::write(report, None, destination).unwrap_or_else(warn);
        }
    }
}

fn write_json(mut report: JobList, file: &OutputFile) -> Result<()> {
    // The detail is computed only for the page, and the JSON must be the same with and without one.
    report.jobs.iter_mut().for_each(|job| job.detail = None);
    file.write((serde_json::to_string_pretty(&report)? + "\n").as_bytes())
}

fn print_table(jobs: &JobList) {
    console::set_colors_enabled(console::colors_enabled_stderr());
    // The command's last line may lack its newline.
    let mut text = b"\n".to_vec();
    _ = report::write(&mut text, jobs, &console::Term::stderr());
    _ = relay::write_all(rustix::stdio::stderr(), &text);
}

//! `goodput profile`: lists, checks and tests profiles, for someone who is writing one.

mod tags;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};

use crate::model::event::MAX_LINE_BYTES;
use crate::output::terminal::cell::Cell;
use crate::output::terminal::table::{Column, Table};
use crate::parse::event_file::is_event_file;
use crate::parse::frame::Scratch;
use crate::parse::profile::{self, Library, Profile, RuleKind, is_hidden};
use crate::parse::reader::{Reader, TracedLine};
use crate::platform::logfile::open;
use crate::platform::profile_dir::{self, ProfileDir, read_profile};
use crate::util::text::printable;
use crate::util::time;

/// The most kinds of unmatched line that `profile test` counts, which bounds its memory.
const MAX_SHAPES: usize = 4096;
/// The most kinds of unmatched line that `profile test` prints.
const MAX_SHAPES_SHOWN: usize = 20;
/// Lines that start with this many equal letters are of one kind.
const MAX_SHAPE_LETTERS: usize = 80;

/// The end of `goodput profile --help`. Caveats and errors send users here, so it must be enough to
/// start from without the manual.
pub const HELP: &str = r#"Examples:
  goodput profile list
  goodput profile check my-loop.yaml
  goodput profile test my-loop.yaml train.log

If goodput does not recognise your job's log, either print goodput_event lines
or write a profile.

If you can change the job, print one line of JSON for each event, from one
rank, and flush it. These lines need no profile, and give exact figures:
  {"goodput_event": "step", "step": 120, "total_steps": 5000, "loss": 2.31}

Only step is required. Any line may have "time", as Unix time or RFC 3339.
  EVENT          PRINT IT WHEN                       MAIN FIELDS
  start          the process starts                  model, gpus, total_steps
  restore        a checkpoint has been loaded        step, path
  train_start    the first step begins               total_steps
  step           a step has ended                    step, loss, any number
  save_start     a checkpoint begins                 step, path
  save_returned  an async checkpoint stops blocking  step, path
  save_done      a checkpoint is complete            step, path
  eval_start     an evaluation begins                step
  eval_done      an evaluation ends                  step, any number
  phase_start    a phase of your own begins          phase, key
  phase_end      that phase ends                     phase, key, outcome
  phase          something of your own happens       phase
  values         a value changes                     any number
  failure        the job is about to die             reason, rank, node
  end            training is over

If you cannot change the job, write a profile: a YAML file of rules that say
which of its lines are which of these events. Suppose that the job prints:
  resumed from step 100
  step 120 | loss 2.31
  saving step 200
  saved step 200
  training finished

Then this profile reads its log:
  name: my-loop
  rules:
    - {event: step, match: 'step (?<step>\d+) \| loss (?<loss>\S+)'}
    - {event: save_start, match: 'saving step (?<step>\d+)'}
    - {event: save_done, match: 'saved step (?<step>\d+)'}
    - {event: restore, match: 'resumed from step (?<step>\d+)'}
    - {event: end, contains: training finished}

Try it with `goodput profile test`. Then give the file to `goodput report` with
--profile, or its directory to `goodput agent` with --profiles.
`goodput profile schema` describes every key that a profile can have."#;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    /// Add the profiles in this directory to the built-in ones, so that yours can extend them
    #[arg(long, value_name = "DIR", env = "GOODPUT_PROFILES", global = true)]
    profiles: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// List the profiles of logs and of event files' tags, and the fragments that apply to every log
    List,
    /// Check a profile for errors, and test its rules against their examples
    Check {
        /// The profile's YAML file
        file: PathBuf,
    },
    /// Show which rule matches each line of a log or each tag of an event file
    Test {
        /// The name of a profile, or its YAML file
        #[arg(value_name = "NAME|FILE")]
        profile: String,
        /// A log, a TensorBoard event file, or - for standard input
        log: PathBuf,
    },
    /// Print the JSON Schema of profiles, which describes every key and which editors can use
    Schema,
}

pub fn run(options: Options) -> Result<()> {
    let directory = options.profiles.as_deref();
    let mut out = io::BufWriter::new(io::stdout().lock());
    match options.command {
        Command::List => list(&mut out, ProfileDir::open(directory)?.profiles())?,
        Command::Check { file } => check(&mut out, directory, &file)?,
        Command::Test { profile, log } => {
            test(&mut out, profile_dir::load(directory, Some(&profile))?, &log)?
        }
        Command::Schema => out.write_all(profile::SCHEMA.as_bytes())?,
    }
    Ok(out.flush()?)
}

fn list(out: &mut impl Write, mut profiles: Vec<Profile>) -> Result<()> {
    // Compiling the profiles reports any that are broken.
    let library = Library::new(profiles.clone(), None)?;
    let reads_event_files =
        |profile: &Profile| library.tag_profiles.by_name(profile.name()).is_some();
    profiles.sort_by_key(|profile| (profile.is_fragment(), reads_event_files(profile)));
    let table = Table::builder(&profiles)
        .add(Column::left("NAME", ""), |profile| Cell::text(profile.name()))
        .add(Column::left("KIND", ""), |profile| {
            Cell::text(match profile.is_fragment() {
                true => "fragment",
                false if reads_event_files(profile) => "tags",
                false => "profile",
            })
        })
        .add(Column::left("FROM", ""), |profile| {
            Cell::text(if profile.is_built_in() { "built in" } else { &profile.origin })
        })
        .add(Column::left("DESCRIPTION", "").sparse(), |profile| {
            let first_sentence = profile.description().split(". ").next().unwrap_or_default();
            Cell::text(first_sentence.trim_end_matches(['.', '\n']))
        })
        .build();
    Ok(out.write_all(table.render(None).as_bytes())?)
}

fn check(out: &mut impl Write, directory: Option<&Path>, file: &Path) -> Result<()> {
    let profile = read_profile(file)?;
    let name = printable(profile.name().as_bytes());
    let (rules, examples) = profile.rule_and_example_counts();
    Library::new(
        ProfileDir::open(directory)?.profiles().into_iter().chain([profile]).collect(),
        None,
    )?;
    Ok(writeln!(
        out,
        "{}: {name} is valid, with {rules} rule(s) and {examples} example(s)",
        file.display()
    )?)
}

/// Feeds `log` to the parser line by line, so that each match can be printed with its line number.
fn test(out: &mut impl Write, library: Library, log: &Path) -> Result<()> {
    let unreadable =
        || format!("cannot read {}; check the path and its permissions", log.display());
    let raw: Box<dyn Read + Send> = if log == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(log).with_context(unreadable)?)
    };
    let mut input = BufReader::new(open::decompress(raw).with_context(unreadable)?);
    let library = Arc::new(library);
    if is_event_file(log, input.fill_buf().with_context(unreadable)?) {
        let (profile, tags) = tags::read(input, log, library).with_context(unreadable)?;
        return Ok(tags::print(out, profile.as_deref(), &tags)?);
    }
    let modified = log.metadata().and_then(|file| file.modified());
    let written = modified.map_or_else(|_| time::now(), time::from_system);
    let mut reader = Reader::new(library.clone(), written);
    let mut scratch = Scratch::default();
    let mut tally = Tally {
        library: &library,
        matches_by_rule: vec![0; library.rules.len()],
        unmatched: HashMap::new(),
    };
    let mut piece = Vec::new();
    let mut line_number = 1;
    reader.take_trace(false);
    while input
        .by_ref()
        .take(MAX_LINE_BYTES as u64)
        .read_until(b'\n', &mut piece)
        .with_context(unreadable)?
        > 0
    {
        reader.push(&piece, &mut scratch);
        if reader.has_panicked() {
            bail!(
                "the parser failed on line {line_number}; this is a bug in goodput, so please report it"
            );
        }
        tally.record(out, line_number, reader.take_trace(false))?;
        line_number += u64::from(piece.ends_with(b"\n"));
        piece.clear();
    }
    reader.end(&mut scratch);
    tally.record(out, line_number, reader.take_trace(true))?;
    Ok(tally.print_summary(out)?)
}

/// What `profile test` has seen of a log so far.
struct Tally<'a> {
    library: &'a Library,
    matches_by_rule: Vec<u64>,
    /// The lines with numbers that no rule matched, grouped by `numeric_shape`.
    unmatched: HashMap<Vec<u8>, SimilarLines>,
}

/// Lines that differ only in their numbers.
struct SimilarLines {
    count: u64,
    first_line_number: u64,
    first_line: String,
}

impl Tally<'_> {
    fn rule_name(&self, rule: usize) -> String {
        let rule = &self.library.rules[rule];
        format!(
            "{} rule {} ({})",
            printable(self.library.profiles[rule.profile].name.as_bytes()),
            rule.number + 1,
            rule.kind.name()
        )
    }

    /// Counts each rule's matches, and removes the values that are private to a profile's formulas.
    /// A line from which rules read nothing else becomes a line that no rule matched.
    fn count_and_hide_private(&mut self, traced: Vec<TracedLine>) -> Vec<TracedLine> {
        let mut visible: Vec<TracedLine> = Vec::new();
        for mut entry in traced {
            if let Some((rule, readings)) = &mut entry.matched {
                self.matches_by_rule[*rule] += 1;
                let had_values = !readings.is_empty();
                readings.retain(|name, _| !is_hidden(name));
                if had_values
                    && readings.is_empty()
                    && self.library.rules[*rule].kind == RuleKind::Values
                {
                    entry.matched = None;
                }
            }
            match visible.last_mut().filter(|last| last.line == entry.line) {
                Some(last) if last.matched.is_none() => *last = entry,
                Some(_) if entry.matched.is_none() => {}
                _ => visible.push(entry),
            }
        }
        visible
    }

    /// Prints each line that a rule matched, and counts the others.
    fn record(
        &mut self,
        out: &mut impl Write,
        line_number: u64,
        traced: Vec<TracedLine>,
    ) -> io::Result<()> {
        for TracedLine { line, lines_ago, matched: taken } in self.count_and_hide_private(traced) {
            if let Some((rule, readings)) = taken {
                let readings: String =
                    readings.iter().map(|(name, value)| [" ", name, "=", value].concat()).collect();
                writeln!(
                    out,
                    "{:>7}  {}\n         {}{readings}",
                    line_number.saturating_sub(lines_ago),
                    printable(&line),
                    self.rule_name(rule)
                )?;
            } else if let Some(shape) = numeric_shape(&line).filter(|shape| {
                self.unmatched.len() < MAX_SHAPES || self.unmatched.contains_key(shape)
            }) {
                let first = || SimilarLines {
                    count: 0,
                    first_line_number: line_number,
                    first_line: printable(&line),
                };
                self.unmatched.entry(shape).or_insert_with(first).count += 1;
            }
        }
        Ok(())
    }

    fn print_summary(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\nLines matched by each rule:")?;
        for (rule, count) in self.matches_by_rule.iter().enumerate() {
            if *count > 0 || Some(self.library.rules[rule].profile) == self.library.chosen_profile {
                writeln!(out, "{count:>7}  {}", self.rule_name(rule))?;
            }
        }
        let mut shapes: Vec<_> = self.unmatched.values().collect();
        shapes.sort_by_key(|lines| (std::cmp::Reverse(lines.count), lines.first_line_number));
        writeln!(
            out,
            "\nLines with numbers that no rule matched:{}",
            if shapes.is_empty() { " none" } else { "" }
        )?;
        for SimilarLines { count, first_line_number, first_line } in
            shapes.iter().take(MAX_SHAPES_SHOWN)
        {
            writeln!(out, "{count:>7}  like line {first_line_number}: {first_line}")?;
        }
        if shapes.len() > MAX_SHAPES_SHOWN {
            writeln!(out, "         and {} rarer kinds", shapes.len() - MAX_SHAPES_SHOWN)?;
        }
        Ok(())
    }
}

/// Returns the line's letters, as a key that groups lines which differ only in their numbers.
///
/// Returns `None` unless a number follows a word, as in `loss 2.3`. A date such as `2026-03-01`
/// does not count as a number.
fn numeric_shape(line: &[u8]) -> Option<Vec<u8>> {
    let words = line.split(|byte| b" \t=:,|'\"[(".contains(byte)).filter(|word| !word.is_empty());
    let is_word = |word: &[u8]| word.len() > 1 && word[0].is_ascii_alphabetic();
    let is_number = |word: &[u8]| {
        word.strip_prefix(b"-").unwrap_or(word).first().is_some_and(u8::is_ascii_digit)
    };
    let has_value = words
        .clone()
        .zip(words.clone().skip(1))
        .any(|(name, value)| is_word(name) && is_number(value) && value.get(4) != Some(&b'-'));
    has_value.then(|| {
        words
            .filter(|word| is_word(word))
            .flatten()
            .copied()
            .filter(u8::is_ascii_alphabetic)
            .take(MAX_SHAPE_LETTERS)
            .collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the indented lines that follow the line of `HELP` that ends with `introduction`.
    fn help_block(introduction: &str) -> String {
        let (_, rest) = HELP.split_once(&format!("{introduction}\n")).unwrap();
        let lines = rest.lines().map_while(|line| line.strip_prefix("  "));
        lines.flat_map(|line| [line, "\n"]).collect()
    }

    /// Returns what `goodput profile test` prints for a log that holds `text`.
    fn output_of_test(profile: &str, text: &str) -> String {
        let (log, mut out) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
        std::fs::write(&log, text).unwrap();
        test(&mut out, profile_dir::load(None, Some(profile)).unwrap(), log.path()).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn the_profile_in_the_help_reads_the_log_in_the_help() {
        let profile = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
        std::fs::write(&profile, help_block("reads its log:")).unwrap();
        let output = output_of_test(profile.path().to_str().unwrap(), &help_block("job prints:"));
        assert!(output.contains("(step) step=120 loss=2.31"), "{output}");
        for rule in 1..=5 {
            assert!(output.contains(&format!("      1  my-loop rule {rule} ")), "{output}");
        }
    }

    #[test]
    fn the_help_lists_exactly_the_events_that_a_job_can_print() {
        let table = help_block("RFC 3339.");
        let mut listed: Vec<_> =
            table.lines().skip(1).filter_map(|row| row.split(' ').next()).collect();
        let library = profile_dir::load(None, Some("goodput")).unwrap();
        let rules =
            library.rules.iter().filter(|rule| Some(rule.profile) == library.chosen_profile);
        let mut known: Vec<_> = rules.map(|rule| rule.kind.name()).collect();
        listed.sort_unstable();
        known.sort_unstable();
        assert_eq!(listed, known);
        let output = output_of_test("goodput", &help_block("give exact figures:"));
        assert!(output.contains("(step) ") && output.contains("step=120"), "{output}");
    }
}

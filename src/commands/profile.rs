//! `goodput profile`: what someone who writes a profile needs.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};

use crate::model::event::MAX_LINE_BYTES;
use crate::parse::frame::Scratch;
use crate::parse::profile::{self, Library, Profile};
use crate::parse::reader::{Reader, Traced};
use crate::platform::logfile::open;
use crate::platform::profile_dir::{self, ProfileDir, read_profile};
use crate::util::text::printable;
use crate::util::time;

/// Of lines that no rule took.
const MAX_SHAPES: usize = 4096;
const SHAPES_SHOWN: usize = 20;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    /// A folder of more profiles, which yours may extend or include
    #[arg(long, value_name = "DIR", env = "GOODPUT_PROFILES", global = true)]
    profiles: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Name every profile and fragment
    List,
    /// Check a profile, and hold it to its examples
    Check { file: PathBuf },
    /// Show which rule takes each line of a log, and which lines with numbers none takes
    Test {
        #[arg(value_name = "NAME|FILE")]
        profile: String,
        /// A log, or - for standard input
        log: PathBuf,
    },
    /// Print the JSON Schema of a profile, for an editor
    Schema,
}

pub fn run(options: Options) -> Result<()> {
    let (folder, mut out) = (options.profiles.as_deref(), io::BufWriter::new(io::stdout().lock()));
    match options.command {
        Command::List => list(&mut out, ProfileDir::open(folder)?.profiles())?,
        Command::Check { file } => check(&mut out, folder, &file)?,
        Command::Test { profile, log } => {
            test(&mut out, profile_dir::load(folder, Some(&profile))?, &log)?
        }
        Command::Schema => out.write_all(profile::SCHEMA.as_bytes())?,
    }
    Ok(out.flush()?)
}

fn list(out: &mut impl Write, mut profiles: Vec<Profile>) -> Result<()> {
    Library::new(profiles.clone(), None)?;
    profiles.sort_by_key(Profile::is_fragment);
    let row = |profile: &Profile| {
        let kind = if profile.is_fragment() { "fragment" } else { "profile" };
        let origin = if profile.is_built_in() { "built in" } else { &profile.origin };
        let sentence = profile
            .description()
            .split(". ")
            .next()
            .unwrap_or_default()
            .trim_end_matches(['.', '\n']);
        [profile.name(), kind, origin, sentence].map(|text| printable(text.as_bytes()))
    };
    let rows: Vec<_> = std::iter::once(["NAME", "KIND", "FROM", "READS"].map(str::to_owned))
        .chain(profiles.iter().map(row))
        .collect();
    let [first, second, third] = [0, 1, 2]
        .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for [name, kind, origin, reads] in &rows {
        writeln!(
            out,
            "{}",
            format!("{name:first$}  {kind:second$}  {origin:third$}  {reads}").trim_end()
        )?;
    }
    Ok(())
}

fn check(out: &mut impl Write, folder: Option<&Path>, file: &Path) -> Result<()> {
    let profile = read_profile(file)?;
    let (name, (rules, examples)) = (printable(profile.name().as_bytes()), profile.size());
    Library::new(
        ProfileDir::open(folder)?.profiles().into_iter().chain([profile]).collect(),
        None,
    )?;
    Ok(writeln!(
        out,
        "{}: {name} is sound, with {rules} rule(s) and {examples} example(s)",
        file.display()
    )?)
}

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
    let modified = log.metadata().and_then(|file| file.modified());
    let written = modified.map_or_else(|_| time::now(), time::from_system);
    let (mut reader, mut scratch) = (Reader::new(library.clone(), written), Scratch::default());
    let mut tally =
        Tally { library: &library, taken: vec![0; library.rules.len()], shapes: HashMap::new() };
    let (mut piece, mut number) = (Vec::new(), 1);
    reader.trace(false);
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
                "the parser failed on line {number}; this is a bug in goodput, so please report it"
            );
        }
        tally.note(out, number, reader.trace(false))?;
        number += u64::from(piece.ends_with(b"\n"));
        piece.clear();
    }
    reader.end(&mut scratch);
    tally.note(out, number, reader.trace(true))?;
    Ok(tally.sum_up(out)?)
}

struct Tally<'a> {
    library: &'a Library,
    /// Lines, by rule.
    taken: Vec<u64>,
    /// Lines that no rule took, by their text less its numbers: how many, and the first with its number.
    shapes: HashMap<Vec<u8>, (u64, u64, String)>,
}

impl Tally<'_> {
    fn name(&self, rule: usize) -> String {
        let rule = &self.library.rules[rule];
        format!(
            "{} rule {} ({})",
            printable(self.library.profiles[rule.profile].name.as_bytes()),
            rule.number + 1,
            rule.kind.name()
        )
    }

    fn note(&mut self, out: &mut impl Write, number: u64, traced: Vec<Traced>) -> io::Result<()> {
        for Traced { line, lines_ago, taken } in traced {
            if let Some((rule, readings)) = taken {
                self.taken[rule] += 1;
                let readings: String =
                    readings.iter().map(|(name, value)| [" ", name, "=", value].concat()).collect();
                writeln!(
                    out,
                    "{:>7}  {}\n         {}{readings}",
                    number.saturating_sub(lines_ago),
                    printable(&line),
                    self.name(rule)
                )?;
            } else if let Some(shape) = numeric_shape(&line)
                .filter(|shape| self.shapes.len() < MAX_SHAPES || self.shapes.contains_key(shape))
            {
                self.shapes.entry(shape).or_insert_with(|| (0, number, printable(&line))).0 += 1;
            }
        }
        Ok(())
    }

    fn sum_up(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\nLines taken:")?;
        for (rule, count) in self.taken.iter().enumerate() {
            if *count > 0 || Some(self.library.rules[rule].profile) == self.library.chosen {
                writeln!(out, "{count:>7}  {}", self.name(rule))?;
            }
        }
        let mut shapes: Vec<_> = self.shapes.values().collect();
        shapes.sort_by_key(|(count, first, _)| (std::cmp::Reverse(*count), *first));
        writeln!(
            out,
            "\nLines with numbers that no rule took:{}",
            if shapes.is_empty() { " none" } else { "" }
        )?;
        for (count, first, line) in shapes.iter().take(SHAPES_SHOWN) {
            writeln!(out, "{count:>7}  like line {first}: {line}")?;
        }
        if shapes.len() > SHAPES_SHOWN {
            writeln!(out, "         and {} rarer kinds", shapes.len() - SHAPES_SHOWN)?;
        }
        Ok(())
    }
}

/// The line's letters, if a number follows some word in it. A stamp alone is no such number.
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
            .take(80)
            .collect()
    })
}

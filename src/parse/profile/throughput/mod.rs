//! Reads a rule's `throughput_fields`: rates, MFU and the wait for data, in the spellings of
//! home-made training loops, such as `12.5K tok/s`, `mfu 41.2%` and `"data_time": 0.12`.
//!
//! One search finds every label, so a line without any pays for that search alone. The words around
//! a label then say whether the figure is one GPU's, what its unit is, and whether it is about
//! training at all. `docs/reference/frameworks.md` lists the spellings.

use std::sync::LazyLock;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::event::{Event, Slot};
use super::number::number;
use super::spec::ThroughputScope;

/// Every name that this module gives a value. `_mean_data_time` repeats `data_time` if that is a
/// running mean, so that a formula can work out the latest interval's.
const NAMES: [&str; 17] = [
    "tokens_per_second",
    "tokens_per_second_per_gpu",
    "samples_per_second",
    "samples_per_second_per_gpu",
    "tflops",
    "total_tflops",
    "mfu",
    "tokens_per_step",
    "samples_per_step",
    "samples_per_step_per_gpu",
    "consumed_tokens",
    "consumed_samples",
    "data_time",
    "data_time_share",
    "_mean_data_time",
    "_unscoped_samples_per_step",
    "_unscoped_tokens",
];

/// Bounds the work on one line. Real lines have fewer than ten labels.
const MAX_LABELS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Figure {
    /// Its names for the whole job and for one GPU.
    Rate(&'static str, &'static str),
    /// Its names for the whole job and, if there is one, for one GPU.
    Count(&'static str, Option<&'static str>),
    /// A count that may be one GPU's or the whole job's.
    Unscoped(&'static str),
    Tflops,
    Mfu,
    DataTime,
    /// The word `data` alone, which may also label a term of the loss.
    Data,
}

const TOKEN_RATE: Figure = Figure::Rate("tokens_per_second", "tokens_per_second_per_gpu");
const SAMPLE_RATE: Figure = Figure::Rate("samples_per_second", "samples_per_second_per_gpu");

/// The labels, as patterns in which `~` stands for a slash or the word "per". Of two that match at
/// one place, the earlier wins.
const LABELS: [(&str, Figure); 12] = [
    ("tok(?:en)?s?~(?:step|iter(?:ation)?)", Figure::Count("tokens_per_step", None)),
    (
        "samples~(?:step|iter(?:ation)?)|global[_ ]batch[_ ]size",
        Figure::Count("samples_per_step", Some("samples_per_step_per_gpu")),
    ),
    ("consumed[_ ]tokens|tokens[_ ](?:seen|consumed)", Figure::Count("consumed_tokens", None)),
    ("consumed[_ ]samples|samples[_ ](?:seen|consumed)", Figure::Count("consumed_samples", None)),
    ("(?:tok(?:en)?|word)s?(?:~(?:gpu|device))?(?:~|_)s(?:ec(?:ond)?)?|[tw]ps|tgs", TOKEN_RATE),
    (
        "(?:sample|smp|image|img|im|example|ex|seq(?:uence)?)s?(?:~(?:gpu|device))?(?:~|_)s(?:ec(?:ond)?)?",
        SAMPLE_RATE,
    ),
    ("tflops?(?:~s(?:ec(?:ond)?)?)?", Figure::Tflops),
    ("mfu", Figure::Mfu),
    (
        "data[_ -]?(?:(?:load(?:ing|er)?|wait|fetch)(?:[_ ](?:time|wait))?|time|cost)|(?:reader|loader)[_ ](?:time|cost|wait)|t(?:ime|iming)?[_/]data",
        Figure::DataTime,
    ),
    ("data", Figure::Data),
    ("batch[_ ]size|bsz?", Figure::Unscoped("_unscoped_samples_per_step")),
    ("tokens", Figure::Unscoped("_unscoped_tokens")),
];

const PER_GPU_WORDS: &[&str] = &["gpu", "device", "rank", "chip", "card", "local", "tgs"];
const WHOLE_JOB_WORDS: &[&str] = &["total", "global", "aggregate"];
const PERCENT_WORDS: &[&str] = &["%", "pct", "percent"];
const RATIO_WORDS: &[&str] = &["share", "frac", "fraction", "ratio"];
/// The other words that a label may end with. Any further one makes it another label, as in
/// `data_loss` and `mfu_target`.
const NEUTRAL_WORDS: &[&str] =
    &["per", "avg", "mean", "train", "model", "step", "ms", "s", "sec", "secs", "seconds"];
/// Beside these, `data` is a term of the loss, as in physics-informed networks.
const OTHER_LOSS_TERMS: &[&str] = &["pde", "physics", "phys", "residual", "bc", "prior"];
/// After these words, a figure is not that of the training steps.
#[rustfmt::skip]
const EXCLUDING_WORDS: &[&str] = &[
    "val", "valid", "validation", "eval", "test",
    "gen", "generation", "rollout", "inference", "prefill", "decode",
    "peak", "max", "min", "best", "target", "theoretical",
    "hardware", "hw", "compute", "node", "sample",
];

static LABEL_SEARCH: LazyLock<Regex> =
    LazyLock::new(|| build(&LABELS.map(|(label, _)| label.replace('~', "(?:/|[_ ]?per[_ ]?)"))));

/// Matches the words that belong to the label before them, as in `tok/s/gpu`, `tps per GPU` and
/// `data (ms)`.
static SUFFIX: LazyLock<Regex> =
    LazyLock::new(|| build(&[r"^(?:[/_.][a-z]+| per [a-z]+| ?\([a-z%/ -]{1,16}\)){0,4}"]));

/// Finds signs that a line reports times or speeds.
static TIMING_SEARCH: LazyLock<Regex> = LazyLock::new(|| {
    build(&[
        r"time|/s|_per_s|\d ?(?:ms|s|sec)\b|\b(?:dt|eta|elapsed|tps|mfu|fwd|forward|compute)\b",
    ])
});

fn build(patterns: &[impl AsRef<str>]) -> Regex {
    Regex::builder()
        .syntax(syntax::Config::new().unicode(false).utf8(false).case_insensitive(true))
        .configure(Regex::config().utf8_empty(false))
        .build_many(patterns)
        .expect("the patterns are constants, and the tests compile them")
}

/// The slot of each of `NAMES` that a rule reads.
pub struct ThroughputFields([Option<Slot>; NAMES.len()]);

impl ThroughputFields {
    pub fn new(scope: ThroughputScope, mut slot_for: impl FnMut(&str) -> Slot) -> Self {
        let is_per_step = |name: &str| name.contains("_per_step") || name.ends_with("data_time");
        Self(NAMES.map(|name| {
            (scope == ThroughputScope::All || !is_per_step(name)).then(|| slot_for(name))
        }))
    }

    /// Adds the figures in `line` to `event`. Of two with one name, the first is kept.
    pub fn read(&self, line: &[u8], event: &mut Event) {
        for_each_figure(line, |name, value| {
            let slot =
                NAMES.iter().position(|known| *known == name).and_then(|index| self.0[index]);
            if let Some(slot) = slot.filter(|slot| event.number(*slot).is_none()) {
                event.set_number(slot, value);
            }
        });
    }
}

fn for_each_figure(line: &[u8], mut report: impl FnMut(&'static str, f64)) {
    let mut follows_number_first = false;
    for found in LABEL_SEARCH.find_iter(line).take(MAX_LABELS) {
        let rest = &line[found.end()..];
        let (suffix, after) = rest.split_at(SUFFIX.find(rest).map_or(0, |suffix| suffix.end()));
        let before = &line[..found.start()];
        if before.last().is_some_and(u8::is_ascii_alphabetic)
            || after.first().is_some_and(u8::is_ascii_alphanumeric)
        {
            continue;
        }
        let figure = LABELS[found.pattern()].1;
        let label = &line[found.start()..found.end() + suffix.len()];
        let Some(printed) = Printed::find(figure, before, label, after, follows_number_first)
        else {
            continue;
        };
        follows_number_first = printed.is_number_first;
        if is_known_suffix(suffix) && printed.is_about_training() {
            printed.interpret(figure, line, &mut report);
        }
    }
}

/// A figure as the line prints it.
struct Printed<'a> {
    /// The words ahead of the label and its number.
    qualifier: &'a [u8],
    label: &'a [u8],
    value: f64,
    /// The line from the end of the number.
    rest: &'a [u8],
    is_number_first: bool,
}

impl<'a> Printed<'a> {
    /// Finds a label's number, on either side. `follows_number_first` says whether the line's previous
    /// figure had its number first.
    fn find(
        figure: Figure,
        before: &'a [u8],
        label: &'a [u8],
        after: &'a [u8],
        follows_number_first: bool,
    ) -> Option<Self> {
        let (gap, text) = after.split_at(count_leading(after, |byte| b" \"':=".contains(&byte)));
        let following = number(text).map(|(value, length)| Self {
            qualifier: qualifier_at_end(before),
            label,
            value,
            rest: &text[length..],
            is_number_first: false,
        });
        let may_be_a_unit = matches!(figure, Figure::Rate(..) | Figure::Tflops | Figure::Mfu)
            && !gap.iter().any(|byte| b":=".contains(byte))
            && !text.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(b"n/a"));
        let preceding = if may_be_a_unit { Self::before(figure, before, label) } else { None };
        match (preceding, following) {
            // In `loss 2.3 tok/s 9000`, the first number has a label of its own.
            (Some(preceding), Some(following)) => {
                let is_unlabelled = words(preceding.qualifier).next().is_none()
                    || has_word(preceding.qualifier, &["speed", "throughput"]);
                let follows_a_unit =
                    follows_number_first && LABEL_SEARCH.is_match(preceding.qualifier);
                let is_first = is_unlabelled || follows_a_unit;
                Some(if is_first { preceding } else { following })
            }
            (preceding, following) => preceding.or(following),
        }
    }

    /// Reads the number that ends `before`, as in `9.5K tok/s` and `41.2% bf16 MFU`.
    fn before(figure: Figure, before: &'a [u8], label: &'a [u8]) -> Option<Self> {
        let mut text = before.trim_ascii_end();
        for precision in [&b" bf16"[..], b" fp16", b" fp8"] {
            text = text.strip_suffix(precision).unwrap_or(text);
        }
        let length =
            count_trailing(text, |byte| byte.is_ascii_alphanumeric() || b".,%+-".contains(&byte));
        let (ahead, word) = text.split_at(text.len() - length);
        let (value, length) = number(word)?;
        let rest = &word[length..];
        let is_whole_word = match figure {
            Figure::Mfu => rest == b"%",
            _ => rest.is_empty() || (rest.len() == 1 && abbreviation(rest).is_some()),
        };
        let ahead = &ahead[..ahead.len() - count_trailing(ahead, |byte| b" :=".contains(&byte))];
        let qualifier = qualifier_at_end(ahead);
        is_whole_word.then_some(Self { qualifier, label, value, rest, is_number_first: true })
    }

    fn says(&self, wanted: &[&str]) -> bool {
        has_word(self.label, wanted) || has_word(self.qualifier, wanted)
    }

    fn is_about_training(&self) -> bool {
        // Paddle's `ips: 380 images/s` is one GPU's in some of its toolkits, and the job's in others.
        let is_ambiguous = self.qualifier.trim_ascii() == b"ips";
        (0.0..f64::INFINITY).contains(&self.value)
            && !has_word(self.qualifier, EXCLUDING_WORDS)
            && !is_ambiguous
    }

    /// The letters or the percent sign after the number.
    fn unit(&self) -> &'a [u8] {
        let text = self.rest.strip_prefix(b" ").unwrap_or(self.rest);
        &text[..count_leading(text, |byte| is_word_byte(byte) || byte == b'/')]
    }

    fn is_percent(&self) -> bool {
        self.unit() == b"%" || has_word(self.label, PERCENT_WORDS)
    }

    /// Reports the figure under its common name, and in that name's unit.
    fn interpret(&self, figure: Figure, line: &[u8], report: &mut impl FnMut(&'static str, f64)) {
        let is_per_gpu = self.says(PER_GPU_WORDS);
        let abbreviation = abbreviation(self.rest);
        let value = self.value * abbreviation.unwrap_or(1.0);
        match figure {
            Figure::DataTime | Figure::Data => self.interpret_wait(figure, line, report),
            // Scripts print 0 until they have measured anything.
            _ if !value.is_normal() => {}
            Figure::Rate(job, gpu) => report(if is_per_gpu { gpu } else { job }, value),
            // A count such as `1.2B` is too coarse for its increase to mean anything.
            Figure::Count(..) | Figure::Unscoped(_) if abbreviation.is_some() => {}
            // A step may have any number of micro-batches.
            Figure::Unscoped(_) if self.says(&["micro"]) => {}
            Figure::Unscoped(name) => report(name, value),
            Figure::Count(job, _) if !is_per_gpu => report(job, value),
            Figure::Count(_, gpu) => gpu.into_iter().for_each(|name| report(name, value)),
            Figure::Tflops if self.says(WHOLE_JOB_WORDS) && !is_per_gpu => {
                report("total_tflops", value)
            }
            Figure::Tflops => report("tflops", value),
            Figure::Mfu if self.is_percent() || value > 1.0 => report("mfu", value / 100.0),
            Figure::Mfu => report("mfu", value),
        }
    }

    fn interpret_wait(
        &self,
        figure: Figure,
        line: &[u8],
        report: &mut impl FnMut(&'static str, f64),
    ) {
        let scale = match self.unit() {
            b"us" => Some(1e-6),
            b"ms" | b"ms/step" | b"ms/it" => Some(1e-3),
            b"s" | b"sec" | b"s/step" | b"s/it" => Some(1.0),
            _ if has_word(self.label, &["ms"]) => Some(1e-3),
            _ => has_word(self.label, &["s", "sec", "secs", "seconds"]).then_some(1.0),
        };
        // `data 12GB` and `data 1.5 GB` are sizes, and `data 3/10` is a count.
        let has_other_unit = scale.is_none()
            && (self
                .rest
                .first()
                .is_some_and(|byte| byte.is_ascii_alphabetic() || b"/:".contains(byte))
                || has_word(self.unit(), &["kb", "mb", "gb", "kib", "mib", "gib"]));
        let is_doubtful = figure == Figure::Data && scale.is_none() && !self.is_bare_wait(line);
        if has_other_unit || is_doubtful || self.says(WHOLE_JOB_WORDS) {
            return;
        }
        let scale = scale.unwrap_or(1.0);
        if self.is_percent() {
            report("data_time_share", self.value / 100.0);
        } else if has_word(self.label, RATIO_WORDS) {
            report("data_time_share", self.value);
        } else if let Some(mean) = self.running_mean() {
            report("data_time", mean * scale);
            report("_mean_data_time", mean * scale);
        } else {
            report("data_time", self.value * scale);
        }
    }

    /// Whether a number with no unit after the word `data` is a time, and not a count or a term of
    /// the loss.
    fn is_bare_wait(&self, line: &[u8]) -> bool {
        let is_count =
            self.value >= 1.0 && self.value.fract() == 0.0 && self.running_mean().is_none();
        let is_loss = self.says(&["loss", "l"]) || has_word(line, OTHER_LOSS_TERMS);
        !is_count && !is_loss && !self.is_percent() && TIMING_SEARCH.is_match(line)
    }

    /// The second number of `0.010 (0.050)`, as the `AverageMeter` of PyTorch's examples prints it.
    fn running_mean(&self) -> Option<f64> {
        let skip_unit = |text: &'a [u8]| {
            text[count_leading(text, |byte| byte.is_ascii_alphabetic())..].trim_ascii_start()
        };
        let inside = skip_unit(self.rest).strip_prefix(b"(")?.trim_ascii_start();
        let (mean, length) = number(inside)?;
        (skip_unit(&inside[length..]).starts_with(b")") && (0.0..f64::INFINITY).contains(&mean))
            .then_some(mean)
    }
}

fn is_known_suffix(suffix: &[u8]) -> bool {
    let known = [PER_GPU_WORDS, WHOLE_JOB_WORDS, PERCENT_WORDS, RATIO_WORDS, NEUTRAL_WORDS];
    words(suffix).all(|word| known.iter().any(|list| has_word(word, list)))
}

/// The factor of the letter that starts `text`, as after the number of `35.1K`.
fn abbreviation(text: &[u8]) -> Option<f64> {
    match text {
        [_, next, ..] if next.is_ascii_alphabetic() => None,
        [b'k' | b'K', ..] => Some(1e3),
        [b'M', ..] => Some(1e6),
        [b'B' | b'G', ..] => Some(1e9),
        [b'T', ..] => Some(1e12),
        _ => None,
    }
}

/// The words that end `text`, back to a number or to punctuation that separates fields.
fn qualifier_at_end(text: &[u8]) -> &[u8] {
    /// Enough for `throughput per GPU`.
    const MAX_QUALIFIER_BYTES: usize = 32;
    let text = &text[text.len().saturating_sub(MAX_QUALIFIER_BYTES)..];
    let length =
        count_trailing(text, |byte| byte.is_ascii_alphabetic() || b" _/.-".contains(&byte));
    let words = &text[text.len() - length..];
    // Two spaces or a dash also separate fields.
    let separator = words.windows(2).rposition(|pair| pair == b"  " || pair == b"- ");
    separator.map_or(words, |at| &words[at + 2..])
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'%'
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !is_word_byte(*byte)).filter(|word| !word.is_empty())
}

fn has_word(text: &[u8], wanted: &[&str]) -> bool {
    words(text).any(|word| wanted.iter().any(|other| word.eq_ignore_ascii_case(other.as_bytes())))
}

fn count_leading(text: &[u8], wanted: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|byte| wanted(**byte)).count()
}

fn count_trailing(text: &[u8], wanted: impl Fn(u8) -> bool) -> usize {
    text.iter().rev().take_while(|byte| wanted(**byte)).count()
}

#[cfg(test)]
mod tests;

//! Fits text to a terminal. Widths are in terminal columns, of which a CJK character takes two.

use std::io::{self, Write};

use console::{Style, Term, measure_text_width, style, truncate_str};
use textwrap::{WordSeparator, WordSplitter, WrapAlgorithm};

use crate::util::text::blank_if_control;

/// The width of a report that is written to a pipe or a file.
const DEFAULT_REPORT_WIDTH: usize = 80;
/// The report's rows of time categories need this much, with room for a short bar.
const MIN_REPORT_WIDTH: usize = 40;
/// Longer lines of prose are hard to read.
const MAX_REPORT_WIDTH: usize = 100;

/// Returns `COLUMNS` if it is set, and otherwise the width of `terminal`. A pipe has no width.
pub fn terminal_width(terminal: &Term) -> Option<usize> {
    let requested = std::env::var("COLUMNS").ok().and_then(|text| text.parse::<u16>().ok());
    let measured = || terminal.size_checked().map(|(_, columns)| columns);
    requested.filter(|columns| *columns > 0).or_else(measured).map(usize::from)
}

/// Replaces control characters, including the start of an escape sequence, with spaces.
pub fn sanitize(text: &str) -> String {
    text.chars().map(blank_if_control).collect()
}

/// Shortens `text` to `width`, and marks the cut with an ellipsis. The text may be styled.
pub fn truncate(text: &str, width: usize) -> String {
    if measure_text_width(text) <= width {
        text.to_owned()
    } else {
        truncate_str(text, width, "…").into_owned()
    }
}

/// Sanitizes `text` and breaks it into lines of at most `width`, within a word if necessary.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    wrap_with(text, textwrap::Options::new(width))
}

/// Like `wrap`, but a word that is longer than a line stays whole, so that a path can be copied.
pub fn wrap_whole_words(text: &str, width: usize) -> Vec<String> {
    wrap_with(text, textwrap::Options::new(width).break_words(false))
}

fn wrap_with(text: &str, options: textwrap::Options<'_>) -> Vec<String> {
    let single_spaced = sanitize(text).split_whitespace().collect::<Vec<_>>().join(" ");
    if single_spaced.is_empty() {
        return Vec::new();
    }
    // Breaking at hyphens would split flags and pod names.
    let options = options
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
        .wrap_algorithm(WrapAlgorithm::FirstFit);
    textwrap::wrap(&single_spaced, options).into_iter().map(String::from).collect()
}

/// Joins the parts that are known.
pub fn join_known(parts: impl IntoIterator<Item = Option<String>>, separator: &str) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(separator)
}

/// Writes the headings and wrapped paragraphs of a report.
///
/// All text is sanitized, so pass styles as arguments and not inside the text. A word that is
/// longer than a line stays whole, so that a path can be copied.
pub struct ReportWriter<'a, W> {
    pub out: &'a mut W,
    pub width: usize,
}

impl<'a, W: Write> ReportWriter<'a, W> {
    /// Returns a writer to `out`, whose text will be shown on `terminal`.
    pub fn new(out: &'a mut W, terminal: &Term) -> Self {
        let width = terminal_width(terminal)
            .map_or(DEFAULT_REPORT_WIDTH, |width| width.clamp(MIN_REPORT_WIDTH, MAX_REPORT_WIDTH));
        Self { out, width }
    }

    /// Writes a blank line, and then `title` in bold with `rest` directly after it.
    pub fn heading(&mut self, title: &str, rest: &str) -> io::Result<()> {
        writeln!(self.out)?;
        for (index, line) in self.lines(&format!("{title}{rest}"), 0).iter().enumerate() {
            match line.strip_prefix(title) {
                Some(rest) if index == 0 => writeln!(self.out, "{}{rest}", style(title).bold())?,
                _ => writeln!(self.out, "{line}")?,
            }
        }
        Ok(())
    }

    /// Writes `text` after `marker`, such as `"  1. "`, and indents later lines by the marker's width.
    /// Empty text writes nothing.
    pub fn paragraph(&mut self, marker: &str, text: &str, style: &Style) -> io::Result<()> {
        let indent = measure_text_width(marker);
        for (index, line) in self.lines(text, indent).iter().enumerate() {
            let prefix = if index == 0 { marker } else { "" };
            writeln!(self.out, "{prefix:indent$}{}", style.apply_to(line))?;
        }
        Ok(())
    }

    /// Writes a heading and a bulleted list, or nothing if there are no items.
    pub fn list(
        &mut self,
        title: &str,
        items: impl IntoIterator<Item = impl ToString>,
        style: &Style,
    ) -> io::Result<()> {
        for (index, item) in items.into_iter().enumerate() {
            if index == 0 {
                self.heading(title, "")?;
            }
            self.paragraph("  - ", &item.to_string(), style)?;
        }
        Ok(())
    }

    /// Writes a blank line and a horizontal line.
    pub fn separator(&mut self) -> io::Result<()> {
        writeln!(self.out, "\n{}", style("─".repeat(self.width)).dim())
    }

    fn lines(&self, text: &str, indent: usize) -> Vec<String> {
        wrap_whole_words(text, self.width.saturating_sub(indent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_counts_columns_and_does_not_break_at_hyphens() {
        assert_eq!(wrap("pass  --all-steps now", 12), ["pass", "--all-steps", "now"]);
        assert_eq!(wrap("訓練ジョブ", 5), ["訓練", "ジョ", "ブ"]);
        assert!(wrap(" \n", 5).is_empty());
    }

    #[test]
    fn a_paragraph_has_only_its_own_style_and_keeps_a_long_path_whole() {
        let mut out = Vec::new();
        let red = Style::new().red().force_styling(true);
        let mut writer = ReportWriter { out: &mut out, width: 12 };
        writer.paragraph("  - ", "a\x1b[2J bc /a/very/long/path", &red).unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "  - \x1b[31ma [2J bc\x1b[0m\n    \x1b[31m/a/very/long/path\x1b[0m\n"
        );
    }
}

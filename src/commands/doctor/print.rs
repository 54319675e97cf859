//! Prints the checks as a table, or as JSON.

use std::io::{self, Write};

use console::{Term, style};

use super::check::{Check, Outcome};
use crate::output::terminal::text::wrap_whole_words;

/// The last column is never narrower than this, even if its lines then overflow the terminal.
const MIN_TEXT_WIDTH: usize = 20;

pub fn print(checks: &[Check], as_json: bool) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    if as_json {
        let is_ok = checks.iter().all(|check| check.outcome != Outcome::Failed);
        serde_json::to_writer_pretty(&mut out, &Report { ok: is_ok, checks })?;
        writeln!(out)?;
    } else {
        let width = Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
        write_table(&mut out, checks, width.unwrap_or(usize::MAX))?;
    }
    out.flush()
}

#[derive(serde::Serialize)]
struct Report<'a> {
    ok: bool,
    checks: &'a [Check],
}

fn write_table(out: &mut impl Write, checks: &[Check], width: usize) -> io::Result<()> {
    let name_width = checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
    let indent = "warning  ".len() + name_width + 2;
    let text_width = width.saturating_sub(indent).max(MIN_TEXT_WIDTH);
    let next_line = format!("\n{:indent$}", "");
    for Check { name, outcome, seen, fix, .. } in checks {
        let word = match outcome {
            Outcome::Ok => style("ok").green(),
            Outcome::Warning => style("warning").yellow(),
            Outcome::Failed => style("failed").red().bold(),
            Outcome::Skipped => style("skipped").dim(),
        };
        writeln!(out, "{word:7}  {name:name_width$}  {}", wrap(seen, text_width).join(&next_line))?;
        if let Some(fix) = fix {
            let fix = wrap(&format!("Fix: {fix}"), text_width).join(&next_line);
            writeln!(out, "{:indent$}{}", "", style(fix).bold())?;
        }
    }
    Ok(())
}

/// Wraps `message` to `width`. A message of several lines is left as it is, since it may point at a
/// column of a quoted line.
fn wrap(message: &str, width: usize) -> Vec<String> {
    if message.contains('\n') {
        message.lines().map(str::to_owned).collect()
    } else {
        wrap_whole_words(message, width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_table_wraps_under_its_column_and_strips_escapes() {
        let checks = [
            Check::ok("logs", "3 logs"),
            Check::failed("collector", "it says \x1b[2Jgo away, and then some more", "ask nicely"),
        ];
        let mut out = Vec::new();
        write_table(&mut out, &checks, 44).unwrap();
        let want = "\
ok       logs       3 logs
failed   collector  it says [2Jgo away, and
                    then some more
                    Fix: ask nicely
";
        assert_eq!(console::strip_ansi_codes(str::from_utf8(&out).unwrap()), want);
    }
}

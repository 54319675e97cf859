//! The checks as a table, or as JSON.

use std::io::{self, Write};

use console::{Term, measure_text_width, style};

use super::check::{Check, Outcome};

pub fn print(checks: &[Check], as_json: bool) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    if as_json {
        let is_ok = checks.iter().all(|check| check.outcome != Outcome::Failed);
        serde_json::to_writer_pretty(&mut out, &Report { ok: is_ok, checks })?;
        writeln!(out)?;
    } else {
        let width = Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
        table(&mut out, checks, width.unwrap_or(usize::MAX))?;
    }
    out.flush()
}

#[derive(serde::Serialize)]
struct Report<'a> {
    ok: bool,
    checks: &'a [Check],
}

fn table(out: &mut impl Write, checks: &[Check], width: usize) -> io::Result<()> {
    let names = checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
    let indent = "warning  ".len() + names + 2;
    let room = width.saturating_sub(indent).max(20);
    let next_line = format!("\n{:indent$}", "");
    for Check { name, outcome, seen, fix, .. } in checks {
        let word = match outcome {
            Outcome::Ok => style("ok").green(),
            Outcome::Warning => style("warning").yellow(),
            Outcome::Failed => style("failed").red().bold(),
            Outcome::Skipped => style("skipped").dim(),
        };
        writeln!(out, "{word:7}  {name:names$}  {}", lines(seen, room).join(&next_line))?;
        if let Some(fix) = fix {
            let fix = lines(&format!("Fix: {fix}"), room).join(&next_line);
            writeln!(out, "{:indent$}{}", "", style(fix).bold())?;
        }
    }
    Ok(())
}

/// Text that has lines of its own points at columns, and keeps them.
fn lines(text: &str, room: usize) -> Vec<String> {
    if text.contains('\n') {
        return text.lines().map(str::to_owned).collect();
    }
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if measure_text_width(line) + measure_text_width(word) < room => {
                line.extend([" ", word]);
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_table_wraps_under_its_column_and_passes_on_no_escape() {
        let checks = [
            Check::ok("logs", "3 logs"),
            Check::failed("collector", "it says \x1b[2Jgo away, and then some more", "ask nicely"),
        ];
        let mut out = Vec::new();
        table(&mut out, &checks, 44).unwrap();
        let want = "\
ok       logs       3 logs
failed   collector  it says [2Jgo away, and
                    then some more
                    Fix: ask nicely
";
        assert_eq!(console::strip_ansi_codes(str::from_utf8(&out).unwrap()), want);
    }
}

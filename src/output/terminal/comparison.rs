//! The text that `goodput compare` prints: the result in a few sentences, and then its figures.

use std::io::{self, Write};

use console::{Style, Term};

use super::cell::{Cell, goodput_percent, percent, precise_percent};
use super::table::{Column, Table};
use super::text::ReportWriter;
use crate::model::comparison::{
    Comparison, Difference, Pair, Part, describe_speedup, smaller_side,
};
use crate::model::snapshot::{Category, Confidence, Job};
use crate::util::text::format_duration;

const INDENT: &str = "  ";
/// A part is listed if it takes at least this share of the slower run's time in either run.
const MIN_LISTED_SHARE: f64 = 0.0005;
/// Goodputs that differ by less than this look the same to a reader.
const MIN_GOODPUT_GAP: f64 = 0.005;

/// A line of a table: its name, and the cells of A, B and their difference.
type Row = (String, Pair<Cell>, Cell);

/// Writes the comparison to `out`, fitted to the width of `terminal`. `labels` are the user's own
/// names for the runs, since two jobs often have the same name.
pub fn write(
    out: &mut impl Write,
    comparison: &Comparison,
    labels: Pair<&str>,
    terminal: &Term,
) -> io::Result<()> {
    let writer = &mut ReportWriter::new(out, terminal);
    for (side, label) in labels.named() {
        writer.paragraph(&format!("{side}: "), label, &Style::new())?;
    }
    let unit = comparison.unit.name();
    let remark = if comparison.confidence == Confidence::Estimated { " (an estimate)" } else { "" };
    writer.heading(
        &describe_speedup(comparison.speedup),
        &format!(", in {unit} per second{remark}."),
    )?;
    let findings = [Some(on_cost(comparison)), on_largest_part(comparison), on_goodput(comparison)];
    for finding in findings.into_iter().flatten() {
        writer.paragraph("  - ", &finding, &Style::new())?;
    }
    let notes = comparison.notes.iter().map(|note| &note.text);
    writer.list("Keep in mind", notes, &Style::new().yellow())?;

    writer.heading("The runs", "")?;
    write_table(writer, &run_rows(comparison))?;
    let amount = format!("{} {unit}", short_number(comparison.progress.a));
    writer.heading("For the same progress", &format!(" (A's {amount})"))?;
    write_table(writer, &same_progress_rows(comparison))
}

fn on_cost(comparison: &Comparison) -> String {
    let Some(gpu_hours) = comparison.gpu_hours_per_unit.both() else {
        let remedy = match comparison.gpu_hours_per_unit {
            Pair { a: Some(_), .. } => "B's GPU count is unknown. For a log, pass --gpus-b",
            Pair { b: Some(_), .. } => "A's GPU count is unknown. For a log, pass --gpus",
            _ => "the GPU counts are unknown. For logs, pass --gpus",
        };
        return format!("Cost is not compared, since {remedy}.");
    };
    let saving =
        |amounts| smaller_side(amounts).map(|(side, _, ratio)| (side, percent(1.0 - 1.0 / ratio)));
    let in_gpu_hours = saving(gpu_hours);
    let Some(in_money) = comparison.cost_per_unit.map(saving) else {
        return match in_gpu_hours {
            Some((side, share)) => {
                format!(
                    "{side} is cheaper: it needs {share} fewer GPU-hours for the same progress."
                )
            }
            None => "Both need about the same GPU-hours for the same progress.".to_owned(),
        };
    };
    let money = match &in_money {
        Some((side, share)) => format!("{side} is {share} cheaper"),
        None => "Both cost about the same".to_owned(),
    };
    let gpu_time = match in_gpu_hours {
        Some((side, share)) if in_money.is_some_and(|(cheaper, _)| cheaper == side) => {
            format!("and needs {share} fewer GPU-hours")
        }
        Some((side, share)) => format!("although {side} needs {share} fewer GPU-hours"),
        None => "with about the same GPU-hours".to_owned(),
    };
    format!("{money} for the same progress, {gpu_time}.")
}

fn on_largest_part(comparison: &Comparison) -> Option<String> {
    let largest = comparison.differences.first()?;
    let whole = comparison.seconds_per_unit;
    smaller_side(Pair { a: whole.a, b: whole.a + largest.seconds.abs() })?;
    let spent = largest.spent.map(|seconds| match seconds {
        Some(seconds) => format_duration(seconds * comparison.progress.a),
        None => "an unknown time".to_owned(),
    });
    let lists_data_wait = comparison.differences.iter().any(|part| part.name == Part::DataWait);
    let name = |part| match part {
        Part::Steps if lists_data_wait => "the steps themselves".to_owned(),
        Part::Steps => "the steps, including any wait for data".to_owned(),
        part => label(part),
    };
    let mut text = format!(
        "The largest difference is in {}: {} in A and {} in B, for the same progress.",
        name(largest.name),
        spent.a,
        spent.b
    );
    let favours_faster = |part: &&Difference| part.seconds * (whole.b - whole.a) > 0.0;
    if let Some((faster, ..)) = smaller_side(whole)
        && !favours_faster(&largest)
        && let Some(gain) = comparison.differences.iter().find(favours_faster)
    {
        text += &format!(" {faster} makes up for that, most of all in {}.", name(gain.name));
    }
    Some(text)
}

/// Explains why goodput points to the other run, if it does.
fn on_goodput(comparison: &Comparison) -> Option<String> {
    let (faster, ..) = smaller_side(comparison.seconds_per_unit)?;
    let [a, b] = comparison.jobs.as_ref().map(|job| job.goodput).both()?.named();
    let ((_, of_faster), (_, of_slower)) = if faster == a.0 { (a, b) } else { (b, a) };
    (of_faster <= of_slower - MIN_GOODPUT_GAP).then(|| {
        format!(
            "{faster} is faster although its goodput is lower, {} against {}. Goodput is the share \
             of time spent on steps, however slow they are, and during steps {}.",
            percent(of_faster),
            percent(of_slower),
            describe_speedup(comparison.speedup_during_steps)
        )
    })
}

fn run_rows(comparison: &Comparison) -> Vec<Row> {
    let unit = comparison.unit.name();
    let Comparison { jobs, progress, .. } = comparison;
    let runs = Pair { a: (&jobs.a, progress.a), b: (&jobs.b, progress.b) };
    let row = |name: &str, cell: &dyn Fn(&Job, f64) -> Cell| {
        (name.to_owned(), runs.map(|(job, progress)| cell(job, progress)), Cell::default())
    };
    let rate = |progress: f64, seconds: Option<f64>| {
        Cell::formatted(seconds.map(|seconds| progress / seconds), short_number)
    };
    let mut rows = vec![
        row("status", &|job, _| Cell::status(job)),
        row("GPUs", &|job, _| Cell::number(job.gpus)),
        row("wall time", &|job, _| Cell::duration(job.training_time)),
        row(&format!("{unit} kept"), &|_, progress| Cell::text(short_number(progress))),
        row(&format!("{unit}/s overall"), &|job, progress| rate(progress, job.times.total())),
        row(&format!("{unit}/s during steps"), &|job, progress| {
            rate(progress, job.times.get(Category::Productive))
        }),
        row("goodput", &|job, _| {
            Cell::formatted(job.goodput, |goodput| goodput_percent(goodput, job.confidence))
        }),
        row("MFU", &|job, _| Cell::formatted(job.efficiency.mfu, precise_percent)),
    ];
    rows.retain(|(_, cells, _)| !cells.a.display.is_empty() || !cells.b.display.is_empty());
    rows
}

/// Returns the time, GPU time and money that each run needs for the progress that A made.
fn same_progress_rows(comparison: &Comparison) -> Vec<Row> {
    let row = |name: String, per_unit: Pair<Option<f64>>, format: &dyn Fn(f64) -> String| {
        let amounts = per_unit.map(|amount| Some(amount? * comparison.progress.a));
        let change = amounts.both().map(|Pair { a, b }| signed(b - a, a.max(b), format));
        (name, amounts.map(|amount| Cell::formatted(amount, format)), change.unwrap_or_default())
    };
    let whole = comparison.seconds_per_unit;
    let is_listed = |seconds: Option<f64>| seconds >= Some(MIN_LISTED_SHARE * whole.a.max(whole.b));
    let parts = comparison.differences.iter();
    let parts = parts.filter(|part| is_listed(part.spent.a) || is_listed(part.spent.b));

    let mut rows = vec![row("wall time".to_owned(), whole.map(Some), &format_duration)];
    rows.extend(
        parts
            .map(|part| row(format!("{INDENT}{}", label(part.name)), part.spent, &format_duration)),
    );
    let gpu_hours = comparison.gpu_hours_per_unit;
    if gpu_hours.a.or(gpu_hours.b).is_some() {
        rows.push(row("GPU-hours".to_owned(), gpu_hours, &short_number));
    }
    if let Some((cost, currency)) = comparison.cost_per_unit.zip(comparison.currency.as_ref()) {
        rows.push(row(format!("cost in {currency}"), cost.map(Some), &|cost| format!("{cost:.2}")));
    }
    rows
}

/// Formats how much more or less B needs, in red or green. `scale` is the larger of the amounts.
fn signed(change: f64, scale: f64, format: &dyn Fn(f64) -> String) -> Cell {
    /// A smaller share of the amounts is the noise of floating-point arithmetic.
    const MIN_SHARE: f64 = 1e-6;
    match format(change.abs()) {
        size if size == format(0.0) || change.abs() < MIN_SHARE * scale => Cell::text(format(0.0)),
        size if change > 0.0 => Cell::text(format!("+{size}")).styled(Style::new().red()),
        size => Cell::text(format!("-{size}")).styled(Style::new().green()),
    }
}

fn write_table(writer: &mut ReportWriter<impl Write>, rows: &[Row]) -> io::Result<()> {
    let table = Table::builder(rows)
        .add(Column::left(" ", "").min_width(10), |(name, ..)| Cell::text(name))
        .add(Column::right("A", ""), |(_, cells, _)| cells.a.clone())
        .add(Column::right("B", ""), |(_, cells, _)| cells.b.clone())
        .add(Column::right("B - A", "").sparse().drop_priority(1), |(.., change)| change.clone())
        .build();
    let text = table.render(Some(writer.width - INDENT.len()));
    text.lines().try_for_each(|line| writeln!(writer.out, "{INDENT}{line}"))
}

fn label(part: Part) -> String {
    part.name().replace('_', " ")
}

/// Formats an amount to about three significant digits, as in `0.0417`, `220` or `1.25M`.
fn short_number(amount: f64) -> String {
    let (scaled, suffix) = match amount {
        0.0 => return "0".to_owned(),
        1e12.. => (amount / 1e12, "T"),
        1e9.. => (amount / 1e9, "B"),
        1e6.. => (amount / 1e6, "M"),
        1e4.. => (amount / 1e3, "k"),
        _ => (amount, ""),
    };
    let is_count = suffix.is_empty() && scaled.fract() == 0.0;
    let decimals =
        if is_count { 0 } else { (2.0 - scaled.log10().floor()).clamp(0.0, 9.0) as usize };
    format!("{scaled:.decimals$}{suffix}")
}

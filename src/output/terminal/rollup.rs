//! A roll-up as people read it.

use std::io::{self, Write};

use console::{Alignment, Style, Term, measure_text_width, pad_str, style, truncate_str};

use super::report::{Page, clock, width_of};
use crate::model::snapshot::{Category, Group, Rollup};
use crate::output::query::Asked;
use crate::util::text::printable;

const UNKNOWN: &str = "-";
const UNSIZED: &str = "  size unknown";
const CATCHING_UP: &str = "  catching up";
const GAP: usize = 2;
/// The first column keeps this much, and the last ones are dropped to make room.
const NARROWEST_KEY: usize = 14;

type Row = [String; 8];

/// The table is at most as wide as `screen`, if that is a terminal.
pub fn write(
    out: &mut impl Write,
    rollup: &Rollup,
    period: Option<&Asked>,
    screen: &Term,
) -> io::Result<()> {
    let width = width_of(screen);
    let ends = period.iter().flat_map(|period| [("from", period.since), ("until", period.until)]);
    let ends: Vec<String> =
        ends.filter_map(|(word, at)| Some(format!("{word} {}", clock(at?.0)))).collect();
    let mut page = Page { out, width };
    page.wrapped("", "", &format!("Goodput by {}", rollup.by), &Style::new().bold())?;
    page.wrapped("", "", &ends.join(" "), &Style::new().dim())?;
    writeln!(page.out)?;

    let currency = rollup
        .total
        .currency
        .as_ref()
        .or(rollup.groups.iter().find_map(|own| own.currency.as_ref()));
    let cost = currency.map_or(String::new(), |currency| format!("COST {currency}"));
    let by = rollup.by.to_string().to_uppercase();
    let head = [&by, "JOBS", "GOODPUT", "GPU-HOURS", "LOST", "MOSTLY TO", &cost, "FAILURES"];
    let digits = if rollup.total.gpu_hours < Some(10.0) { 2 } else { 1 };
    let mut rows: Vec<(Row, Style)> = vec![(head.map(str::to_owned), Style::new().dim())];
    for group in &rollup.groups {
        let key = group.key.as_ref().map_or("(none)".to_owned(), |key| printable(key.as_bytes()));
        rows.extend(rows_of(key, group, currency, digits).map(|row| (row, Style::new())));
    }
    if rollup.groups.len() > 1 {
        rows.extend(
            rows_of("all".to_owned(), &rollup.total, currency, digits)
                .map(|row| (row, Style::new().bold())),
        );
    }
    write_rows(page.out, &rows, width)?;

    if !rollup.caveats.is_empty() {
        writeln!(page.out, "\n{}", style("Caveats").bold())?;
    }
    rollup.caveats.iter().try_for_each(|caveat| page.wrapped("  - ", "    ", caveat, &Style::new()))
}

/// Its jobs of unknown size get a row of their own, and so do those that are catching up.
fn rows_of(
    key: String,
    group: &Group,
    currency: Option<&String>,
    digits: usize,
) -> impl Iterator<Item = Row> + use<> {
    let or_unknown = |text: Option<String>| text.unwrap_or(UNKNOWN.to_owned());
    let percent =
        |ratio: Option<f64>| or_unknown(ratio.map(|ratio| format!("{:.1}%", 100.0 * ratio)));
    let hours = |hours: Option<f64>| or_unknown(hours.map(|hours| format!("{hours:.digits$}")));
    let cost = group.gpu_cost.zip(group.currency.as_ref()).map(|(cost, own)| {
        if Some(own) == currency { format!("{cost:.2}") } else { format!("{cost:.2} {own}") }
    });
    let worst = group.gpu_seconds.and_then(|seconds| {
        let lost = Category::ALL
            .into_iter()
            .filter(|own| *own != Category::Productive && seconds.get(*own) > 0.0);
        lost.max_by(|a, b| seconds.get(*a).total_cmp(&seconds.get(*b)))
    });
    let own = [
        key,
        group.job_count.to_string(),
        percent(group.goodput),
        hours(group.gpu_hours),
        hours(group.lost_gpu_hours),
        or_unknown(worst.map(|category| category.name().replace('_', " "))),
        or_unknown(cost),
        group.interruption_count.to_string(),
    ];
    let apart = (group.unsized_job_count > 0).then(|| {
        let mut row = Row::default();
        (row[0], row[1], row[2]) = (
            UNSIZED.to_owned(),
            group.unsized_job_count.to_string(),
            percent(group.unsized_goodput),
        );
        row
    });
    let catching_up = (group.catching_up_job_count > 0).then(|| {
        let mut row = Row::default();
        (row[0], row[1]) = (CATCHING_UP.to_owned(), group.catching_up_job_count.to_string());
        row
    });
    [own].into_iter().chain(catching_up).chain(apart)
}

/// A column with no heading is left out.
fn write_rows(out: &mut impl Write, rows: &[(Row, Style)], width: usize) -> io::Result<()> {
    let widest = |column: usize| {
        rows.iter().map(|(row, _)| measure_text_width(&row[column])).max().unwrap_or(0)
    };
    let mut columns: Vec<(usize, usize)> = (1..8)
        .filter(|column| !rows[0].0[*column].is_empty())
        .map(|column| (column, widest(column)))
        .collect();
    let taken =
        |columns: &[(usize, usize)]| columns.iter().map(|(_, own)| GAP + own).sum::<usize>();
    while columns.len() > 2 && taken(&columns) + widest(0).min(NARROWEST_KEY) > width {
        columns.pop();
    }
    let key_width = widest(0).min(width.saturating_sub(taken(&columns))).max(1);
    for (row, look) in rows {
        let fits = measure_text_width(&row[0]) <= key_width;
        let key =
            if fits { row[0].as_str().into() } else { truncate_str(&row[0], key_width, "…") };
        let mut line = pad_str(&key, key_width, Alignment::Left, None).into_owned();
        for (column, own) in &columns {
            line += &pad_str(&row[*column], GAP + own, Alignment::Right, None);
        }
        writeln!(out, "{}", look.apply_to(line.trim_end()))?;
    }
    Ok(())
}

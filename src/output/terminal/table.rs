//! Tables that fit themselves to a terminal's width, or are written as CSV.

use anyhow::Result;
use console::{Alignment, Style, measure_text_width, pad_str, style};

use super::cell::Cell;
use super::text::{sanitize, truncate, wrap};

const COLUMN_GAP: &str = "  ";
/// What a terminal shows for an unknown value.
pub const UNKNOWN: &str = "-";
/// The width to which a column may be truncated as a last resort: three characters and an ellipsis.
const LAST_RESORT_WIDTH: usize = 4;

/// A column's headings, and how it gives way on a narrow terminal.
pub struct Column {
    /// The heading on a terminal. If it is empty, only CSV has the column.
    title: String,
    /// The heading in CSV. If it is empty, only a terminal has the column.
    csv_key: String,
    alignment: Alignment,
    drop_priority: u8,
    /// `None` if the column is never truncated.
    min_width: Option<usize>,
    truncates_start: bool,
    is_sparse: bool,
}

impl Column {
    /// Returns a left-aligned column. An empty `title` or `csv_key` leaves it out of that format.
    pub fn left(title: &str, csv_key: &str) -> Self {
        Self {
            title: sanitize(title),
            csv_key: sanitize(csv_key),
            alignment: Alignment::Left,
            drop_priority: 0,
            min_width: None,
            truncates_start: false,
            is_sparse: false,
        }
    }

    /// Like [`Column::left`], but right-aligned.
    pub fn right(title: &str, csv_key: &str) -> Self {
        Self { alignment: Alignment::Right, ..Self::left(title, csv_key) }
    }

    pub fn csv_only(csv_key: &str) -> Self {
        Self::left("", csv_key)
    }

    /// Lets a narrow terminal drop the column. The highest priority is dropped first, and the
    /// default of 0 is never dropped.
    pub fn drop_priority(self, drop_priority: u8) -> Self {
        Self { drop_priority, ..self }
    }

    /// Lets a narrow terminal truncate the column to `min_width` before it drops any column.
    pub fn min_width(self, min_width: usize) -> Self {
        Self { min_width: Some(min_width), ..self }
    }

    /// Truncates values at their start, which suits paths.
    pub fn truncate_start(self) -> Self {
        Self { truncates_start: true, ..self }
    }

    /// Shows empty cells as blanks and not as [`UNKNOWN`], and hides the column if all are empty.
    pub fn sparse(self) -> Self {
        Self { is_sparse: true, ..self }
    }

    /// Truncates, styles and pads `cell` to exactly `width`.
    fn render(&self, cell: &Cell, width: usize) -> String {
        let reversed = |text: &str| text.chars().rev().collect::<String>();
        let mut text = if self.truncates_start {
            reversed(&truncate(&reversed(&cell.display), width))
        } else {
            truncate(&cell.display, width)
        };
        if !text.is_empty() {
            text = cell.style.apply_to(text).to_string();
        }
        pad_str(&text, width, self.alignment, None).into_owned()
    }
}

/// A table whose one definition serves both a terminal and CSV.
///
/// Start with [`Table::builder`], add the columns, and then call [`Table::render`] or
/// [`Table::to_csv`]. Every column has one cell for each row.
#[derive(Default)]
pub struct Table {
    columns: Vec<Column>,
    /// Indexed by column, and then by row.
    cells: Vec<Vec<Cell>>,
    /// One entry for each row: the text that a terminal shows beneath the row, if any.
    row_notes: Vec<Option<String>>,
}

/// Builds a table column by column, with one row for each item.
pub struct TableBuilder<'a, T> {
    items: &'a [T],
    table: Table,
}

impl<T> TableBuilder<'_, T> {
    pub fn add(&mut self, column: Column, cell: impl Fn(&T) -> Cell) -> &mut Self {
        self.table.columns.push(column);
        self.table.cells.push(self.items.iter().map(cell).collect());
        self
    }

    /// Adds a column of numbers. If any of them has a fraction, all are shown with decimals.
    pub fn add_numbers(&mut self, column: Column, value: impl Fn(&T) -> Option<f64>) -> &mut Self {
        let has_fractions =
            self.items.iter().filter_map(&value).any(|number| number.fract().abs() > 0.0);
        self.add(column, |item| {
            if has_fractions { Cell::decimal(value(item)) } else { Cell::number(value(item)) }
        })
    }

    /// Sets the text that a terminal shows beneath each row. CSV leaves it out.
    pub fn row_notes(&mut self, note: impl Fn(&T) -> Option<String>) -> &mut Self {
        self.table.row_notes = self.items.iter().map(note).collect();
        self
    }

    pub fn build(&mut self) -> Table {
        std::mem::take(&mut self.table)
    }
}

/// A column that a terminal shows, with the width that it gets.
struct FittedColumn<'a> {
    /// The column's position in the table.
    index: usize,
    column: &'a Column,
    width: usize,
}

impl FittedColumn<'_> {
    fn min_width(&self) -> usize {
        self.column.min_width.unwrap_or(self.width).min(self.width)
    }
}

/// Returns the width of a line that has columns of these widths.
fn line_width(widths: impl Iterator<Item = usize>) -> usize {
    widths.map(|width| width + COLUMN_GAP.len()).sum::<usize>().saturating_sub(COLUMN_GAP.len())
}

impl Table {
    pub fn builder<T>(items: &[T]) -> TableBuilder<'_, T> {
        TableBuilder {
            items,
            table: Self { row_notes: vec![None; items.len()], ..Self::default() },
        }
    }

    pub fn is_empty(&self) -> bool {
        self.row_notes.is_empty()
    }

    /// Returns the table's lines, none wider than `max_width`. With no width, as in a pipe, nothing
    /// is truncated or dropped. A table without rows has no headings either.
    pub fn render(&self, max_width: Option<usize>) -> String {
        if self.is_empty() {
            return String::new();
        }
        let max_width = max_width.unwrap_or(usize::MAX);
        let columns = self.fit(max_width);
        let line = |cell_in: &dyn Fn(&FittedColumn) -> Cell| {
            let cells =
                columns.iter().map(|fitted| fitted.column.render(&cell_in(fitted), fitted.width));
            truncate(cells.collect::<Vec<_>>().join(COLUMN_GAP).trim_end(), max_width) + "\n"
        };
        let dim = |text: &str| Cell::text(text).styled(Style::new().dim());
        let mut text = line(&|fitted| dim(&fitted.column.title));
        let indent = " ".repeat(columns.first().map_or(0, |first| first.width + COLUMN_GAP.len()));
        for (row, note) in self.row_notes.iter().enumerate() {
            text += &line(&|fitted| match &self.cells[fitted.index][row] {
                cell if cell.display.is_empty() && !fitted.column.is_sparse => dim(UNKNOWN),
                cell => cell.clone(),
            });
            let note = note.as_deref().unwrap_or_default();
            for note_line in wrap(note, max_width.saturating_sub(indent.len())) {
                text += &format!("{indent}{}\n", style(note_line).dim());
            }
        }
        text
    }

    /// Chooses the columns to show, and their widths.
    fn fit(&self, max_width: usize) -> Vec<FittedColumn<'_>> {
        let mut kept = Vec::new();
        for (index, (column, cells)) in self.columns.iter().zip(&self.cells).enumerate() {
            let widest =
                cells.iter().map(|cell| measure_text_width(&cell.display)).max().unwrap_or(0);
            if !column.title.is_empty() && (widest > 0 || !column.is_sparse) {
                let width = widest.max(measure_text_width(&column.title));
                kept.push(FittedColumn { index, column, width });
            }
        }
        let current_width =
            |kept: &[FittedColumn]| line_width(kept.iter().map(|fitted| fitted.width));
        let min_width =
            |kept: &[FittedColumn]| line_width(kept.iter().map(FittedColumn::min_width));

        // Drop columns until truncating the others is enough.
        let mut dropped = Vec::new();
        while min_width(&kept) > max_width {
            let priority = |position: &usize| kept[*position].column.drop_priority;
            let droppable = (0..kept.len()).filter(|position| priority(position) > 0);
            let Some(position) = droppable.max_by_key(priority) else { break };
            dropped.push(kept.remove(position));
        }
        // Dropping a wide column may have made room for narrow ones that were dropped before it.
        for fitted in dropped.into_iter().rev() {
            if current_width(&kept) + COLUMN_GAP.len() + fitted.width <= max_width {
                kept.insert(kept.partition_point(|other| other.index < fitted.index), fitted);
            }
        }
        // Narrow the widest column, one character at a time.
        while current_width(&kept) > max_width {
            let is_last_resort = min_width(&kept) > max_width;
            let can_shrink = |fitted: &&mut FittedColumn| match fitted.column.min_width {
                Some(_) if is_last_resort => fitted.width > LAST_RESORT_WIDTH,
                _ => fitted.width > fitted.min_width(),
            };
            let widest = kept.iter_mut().filter(can_shrink).max_by_key(|fitted| fitted.width);
            let Some(widest) = widest else { break };
            widest.width -= 1;
        }
        kept
    }

    pub fn to_csv(&self) -> Result<String> {
        let columns = || {
            self.columns.iter().zip(&self.cells).filter(|(column, _)| !column.csv_key.is_empty())
        };
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(columns().map(|(column, _)| escape_formulas(&column.csv_key)))?;
        for row in 0..self.row_notes.len() {
            writer.write_record(columns().map(|(_, cells)| escape_formulas(&cells[row].csv)))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula. Some spreadsheets
/// split fields at semicolons, so the text after each semicolon is checked too.
fn escape_formulas(text: &str) -> String {
    if text.parse::<f64>().is_ok_and(f64::is_finite) {
        return text.to_owned();
    }
    let escaped = text.split(';').map(|field| {
        let start = field.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if is_formula { format!("'{field}") } else { field.to_owned() }
    });
    escaped.collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_is_wider_than_the_terminal_and_columns_are_dropped_by_priority() {
        let table = Table::builder(&["訓練ジョブの長い名前です", "short"])
            .add(Column::left("NAME", "name").min_width(8), |name| Cell::text(name))
            .add(Column::left("FIRST", "").drop_priority(2), |_| Cell::text("1"))
            .add(Column::left("SECOND", "").drop_priority(1), |_| Cell::text("2"))
            .add(Column::right("KEPT", ""), |_| Cell::default())
            .row_notes(|name| Some(name.repeat(3)))
            .build();
        for width in 14..60 {
            let text = console::strip_ansi_codes(&table.render(Some(width))).into_owned();
            assert!(text.lines().all(|line| measure_text_width(line) <= width), "{width}\n{text}");
            let is_shown = ["KEPT", "SECOND", "FIRST"].map(|title| text.contains(title));
            assert_eq!(is_shown, [true, width >= 22, width >= 29], "{width}\n{text}");
        }
    }

    #[test]
    fn formulas_become_text_and_numbers_stay_numbers() {
        for (text, want) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("-2+3", "'-2+3"),
            ("a;=1", "a;'=1"),
            ("-0.5", "-0.5"),
            ("lr=-1", "lr=-1"),
        ] {
            assert_eq!(escape_formulas(text), want);
        }
    }
}

//! Tables, which fit themselves to a terminal or become CSV.

use anyhow::Result;
use console::{Alignment, Term, measure_text_width, pad_str, style, truncate_str};

use super::cell::{Cell, plain};

const GAP: &str = "  ";
const UNKNOWN: &str = "-";

pub struct Column {
    /// Its heading in a terminal and in CSV. It is left out where that is empty.
    title: String,
    key: String,
    alignment: Alignment,
    /// The higher, the sooner a narrow terminal drops it. 0 is never dropped.
    spare: u8,
    /// Its text may be cut to this width.
    narrowest: Option<usize>,
    keeps_end: bool,
    is_optional: bool,
}

impl Column {
    pub fn left(title: &str, key: &str) -> Self {
        let (title, key) = (plain(title), plain(key));
        Self {
            title,
            key,
            alignment: Alignment::Left,
            spare: 0,
            narrowest: None,
            keeps_end: false,
            is_optional: false,
        }
    }

    pub fn right(title: &str, key: &str) -> Self {
        Self { alignment: Alignment::Right, ..Self::left(title, key) }
    }

    pub fn of_csv(key: &str) -> Self {
        Self::left("", key)
    }

    pub fn spare(self, spare: u8) -> Self {
        Self { spare, ..self }
    }

    pub fn cut_to(self, narrowest: usize) -> Self {
        Self { narrowest: Some(narrowest), ..self }
    }

    /// It is cut at its start, as suits a path.
    pub fn keep_end(self) -> Self {
        Self { keeps_end: true, ..self }
    }

    /// A terminal shows it only if some row has a value, and leaves the other rows blank.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }
}

#[derive(Default)]
pub struct Table {
    columns: Vec<Column>,
    /// By column.
    cells: Vec<Vec<Cell>>,
    /// By row: a line that a terminal shows beneath it.
    notes: Vec<Option<String>>,
}

/// A table that is being made, column by column, with a row for each item.
pub struct Rows<'a, T> {
    items: &'a [T],
    table: Table,
}

impl<T> Rows<'_, T> {
    pub fn add(&mut self, column: Column, cell: impl Fn(&T) -> Cell) -> &mut Self {
        self.table.columns.push(column);
        self.table.cells.push(self.items.iter().map(cell).collect());
        self
    }

    /// Among fractions, a whole number gets their decimals too.
    pub fn add_numbers(&mut self, column: Column, value: impl Fn(&T) -> Option<f64>) -> &mut Self {
        let has_fractions = self.items.iter().filter_map(&value).any(|own| own.fract().abs() > 0.0);
        self.add(column, |item| {
            if has_fractions { Cell::fraction(value(item)) } else { Cell::number(value(item)) }
        })
    }

    pub fn note(&mut self, note: impl Fn(&T) -> Option<String>) -> &mut Self {
        self.table.notes = self.items.iter().map(note).collect();
        self
    }

    pub fn done(&mut self) -> Table {
        std::mem::take(&mut self.table)
    }
}

impl Table {
    pub fn of<T>(items: &[T]) -> Rows<'_, T> {
        Rows { items, table: Self { notes: vec![None; items.len()], ..Self::default() } }
    }

    pub fn is_empty(&self) -> bool {
        self.notes.is_empty()
    }

    /// With no width, as in a pipe, nothing is cut or dropped.
    pub fn draw(&self, width: Option<usize>) -> String {
        if self.is_empty() {
            return String::new();
        }
        let width = width.unwrap_or(usize::MAX);
        let fitted = self.fit(width);
        let line = |cell: &dyn Fn(usize) -> Cell| {
            let cells = fitted.iter().map(|&(index, room)| {
                let Cell { shown, look, .. } = cell(index);
                let backwards = |text: &str| text.chars().rev().collect::<String>();
                let text = match self.columns[index].keeps_end {
                    true => backwards(&cut(&backwards(&shown), room)),
                    false => cut(&shown, room),
                };
                let text = if text.is_empty() { text } else { look.apply_to(text).to_string() };
                pad_str(&text, room, self.columns[index].alignment, None).into_owned()
            });
            cut(cells.collect::<Vec<_>>().join(GAP).trim_end(), width) + "\n"
        };
        let dim = |text: &str| Cell::text(text).styled(console::Style::new().dim());
        let mut text = line(&|index| dim(&self.columns[index].title));
        let indent = " ".repeat(fitted.first().map_or(0, |(_, room)| room + GAP.len()));
        for (row, note) in self.notes.iter().enumerate() {
            text += &line(&|index| match &self.cells[index][row] {
                cell if cell.shown.is_empty() && !self.columns[index].is_optional => dim(UNKNOWN),
                cell => cell.clone(),
            });
            for part in note.iter().flat_map(|note| wrap(note, width.saturating_sub(indent.len())))
            {
                text += &format!("{indent}{}\n", style(part).dim());
            }
        }
        text
    }

    /// The columns to show, each with its width.
    fn fit(&self, width: usize) -> Vec<(usize, usize)> {
        let mut shown = Vec::new();
        for (index, (column, cells)) in self.columns.iter().zip(&self.cells).enumerate() {
            let widest =
                cells.iter().map(|cell| measure_text_width(&cell.shown)).max().unwrap_or(0);
            if !column.title.is_empty() && (widest > 0 || !column.is_optional) {
                shown.push((index, widest.max(measure_text_width(&column.title))));
            }
        }
        let least = |&(index, room): &(usize, usize)| {
            self.columns[index].narrowest.unwrap_or(room).min(room)
        };
        let total = |shown: &[(usize, usize)], room: &dyn Fn(&(usize, usize)) -> usize| {
            shown.iter().map(|each| room(each) + GAP.len()).sum::<usize>().saturating_sub(GAP.len())
        };
        let mut dropped = Vec::new();
        while total(&shown, &least) > width {
            let spare = |at: &usize| self.columns[shown[*at].0].spare;
            let Some(at) = (0..shown.len()).filter(|at| spare(at) > 0).max_by_key(spare) else {
                break;
            };
            dropped.push(shown.remove(at));
        }
        // A wide one may have left room for narrow ones.
        for column in dropped.into_iter().rev() {
            if total(&shown, &|each| each.1) + GAP.len() + column.1 <= width {
                shown.insert(shown.partition_point(|other| other.0 < column.0), column);
            }
        }
        while total(&shown, &|each| each.1) > width {
            // Once nothing is left to drop, what may be cut is cut further.
            let floor = |each: &(usize, usize)| match self.columns[each.0].narrowest {
                Some(_) if total(&shown, &least) > width => 4,
                _ => least(each),
            };
            let roomy = (0..shown.len()).filter(|at| shown[*at].1 > floor(&shown[*at]));
            let Some(at) = roomy.max_by_key(|at| shown[*at].1) else { break };
            shown[at].1 -= 1;
        }
        shown
    }

    pub fn csv(&self) -> Result<String> {
        let kept =
            || self.columns.iter().zip(&self.cells).filter(|(column, _)| !column.key.is_empty());
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(kept().map(|(column, _)| inert(&column.key)))?;
        for row in 0..self.notes.len() {
            writer.write_record(kept().map(|(_, cells)| inert(&cells[row].exact)))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

/// A spreadsheet runs what begins like a formula, also after a semicolon if it splits there. An
/// apostrophe makes it text.
fn inert(text: &str) -> String {
    if text.parse::<f64>().is_ok_and(f64::is_finite) {
        return text.to_owned();
    }
    let guarded = text.split(';').map(|part| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if is_formula { format!("'{part}") } else { part.to_owned() }
    });
    guarded.collect::<Vec<_>>().join(";")
}

pub fn cut(text: &str, width: usize) -> String {
    match measure_text_width(text) <= width {
        true => text.to_owned(),
        false => truncate_str(text, width, "…").into_owned(),
    }
}

/// Breaks between words, and within one that is too long.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in plain(text).split_whitespace() {
        match lines
            .last_mut()
            .filter(|line| measure_text_width(line) + measure_text_width(word) < width)
        {
            Some(line) => line.push(' '),
            None => lines.push(String::new()),
        }
        for c in word.chars() {
            let own = measure_text_width(c.encode_utf8(&mut [0; 4]));
            match lines
                .last_mut()
                .filter(|line| line.is_empty() || measure_text_width(line) + own <= width)
            {
                Some(line) => line.push(c),
                None => lines.push(c.into()),
            }
        }
    }
    lines
}

/// `COLUMNS`, or else the terminal's own width. A pipe has none.
pub fn columns_of(screen: &Term) -> Option<usize> {
    let asked = std::env::var("COLUMNS").ok().and_then(|text| text.parse::<u16>().ok());
    let own = || screen.size_checked().map(|(_, columns)| columns);
    asked.filter(|columns| *columns > 0).or_else(own).map(usize::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_is_wider_than_the_terminal_and_the_spare_columns_go_first() {
        let table = Table::of(&["訓練ジョブの長い名前です", "short"])
            .add(Column::left("NAME", "name").cut_to(8), |name| Cell::text(name))
            .add(Column::left("FIRST", "").spare(2), |_| Cell::text("1"))
            .add(Column::left("SECOND", "").spare(1), |_| Cell::text("2"))
            .add(Column::right("KEPT", ""), |_| Cell::default())
            .note(|name| Some(name.repeat(3)))
            .done();
        for width in 14..60 {
            let text = console::strip_ansi_codes(&table.draw(Some(width))).into_owned();
            assert!(text.lines().all(|line| measure_text_width(line) <= width), "{width}\n{text}");
            let has = ["KEPT", "SECOND", "FIRST"].map(|title| text.contains(title));
            assert_eq!(has, [true, width >= 22, width >= 29], "{width}\n{text}");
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
            assert_eq!(inert(text), want);
        }
    }
}

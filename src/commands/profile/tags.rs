//! `goodput profile test` on an event file, which shows what each tag is taken for.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use crate::output::terminal::cell::Cell;
use crate::output::terminal::table::{Column, Table};
use crate::parse::event_file::{EventFileReader, TagUse};
use crate::parse::profile::{Library, RuleKind};
use crate::platform::logfile::open::ReadBuffers;
use crate::util::text::printable;

/// Reads the event file at `path` from `input`, and returns the file's profile and its tags.
pub fn read(
    mut input: impl Read,
    path: &Path,
    library: Arc<Library>,
) -> io::Result<(Option<String>, Vec<TagUse>)> {
    let mut reader = EventFileReader::new(library, path);
    let buffer = &mut ReadBuffers::default().buffer.0;
    loop {
        match input.read(buffer)? {
            0 => return Ok(reader.into_tag_uses()),
            length => reader.push(&buffer[..length]),
        }
    }
}

pub fn print(out: &mut impl Write, profile: Option<&str>, tags: &[TagUse]) -> io::Result<()> {
    let Some(profile) = profile.filter(|_| !tags.is_empty()) else {
        return writeln!(out, "The event file has no scalars.");
    };
    let table = Table::builder(tags)
        .add(Column::left("TAG", ""), |tag| Cell::text(&tag.tag))
        .add(Column::left("EVENT", ""), |tag| {
            Cell::text(&match tag.rule.as_ref().map(|rule| rule.kind) {
                _ if tag.is_clock => RuleKind::Step.name(),
                Some(RuleKind::Step) | None => RuleKind::Values.name(),
                Some(kind) => kind.name(),
            })
        })
        .add(Column::left("REPORTED AS", ""), |tag| Cell::text(tag.name.as_deref().unwrap_or("-")))
        .add(Column::left("RULE", ""), |tag| {
            let name =
                tag.rule.as_ref().map(|rule| format!("{} rule {}", rule.profile, rule.number + 1));
            Cell::text(name.as_deref().unwrap_or("-"))
        })
        .build();
    writeln!(out, "The profile {} reads this event file.\n", printable(profile.as_bytes()))?;
    out.write_all(table.render(None).as_bytes())
}

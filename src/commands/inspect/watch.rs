//! `goodput watch`.
//!
//! It draws over the last frame and sets no mode, so a signal leaves nothing to restore.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use console::{Style, Term, style};

use super::client::Source;
use super::gpus::{self, Gpu};
use super::jobs::Listing;
use crate::model::snapshot::{Job, Timestamp};
use crate::output::query::Scope;
use crate::output::terminal::cell::{Cell, full_name};
use crate::output::terminal::table::{Column, Table};
use crate::output::terminal::text::{sanitize, truncate, wrap};
use crate::util::time;

pub const EXAMPLES: &str = "Examples:
  goodput watch
  goodput watch --kubernetes --namespace nlp --sort goodput
  goodput watch --alerting --interval 30

Ctrl-C ends it. In a pipe, each frame follows the last.";

#[derive(Args)]
#[group(id = "watch")]
pub struct Options {
    /// The wait between frames [default: 2 for one agent, 10 for a cluster]
    #[arg(long, value_name = "SECONDS", value_parser = interval)]
    interval: Option<Duration>,
    /// End after so many frames
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Leave out the GPUs, so that a cluster's agents need not be asked
    #[arg(long)]
    no_gpus: bool,
    #[command(flatten)]
    listing: Listing,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds =
        text.trim_end_matches('s').parse().ok().filter(|own| (0.1..=86_400.0).contains(own));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds, from 0.1 to 86400")
}

pub async fn draw(options: Options, source: &Source) -> Result<String> {
    let usual = Duration::from_secs(if source.is_one_agent() { 2 } else { 10 });
    let (screen, interval) = (Term::stdout(), options.interval.unwrap_or(usual));
    let can_redraw = screen.is_term() && std::env::var("TERM").is_ok_and(|name| name != "dumb");
    for number in 1.. {
        let parts = match parts(&options, source).await {
            Ok(parts) => parts,
            // A mistake in the flags ends it, and an agent's restart does not.
            Err(error) if number == 1 => return Err(error),
            Err(error) => vec![paragraph(&format!("{error:#}"), &Style::new().red())],
        };
        let now = time::to_timestamp(time::now()).strftime("%F %T UTC");
        let title =
            truncate(&format!("{now}, every {interval:?}"), super::width().unwrap_or(usize::MAX));
        let height =
            screen.size_checked().filter(|_| can_redraw).map(|(rows, _)| usize::from(rows));
        let text = format!("{}\n", style(title).dim())
            + &fit(parts, height.map(|rows| rows.saturating_sub(2)));
        let frame = match (can_redraw, number) {
            (false, 1) => text,
            (false, _) => format!("\n{text}"),
            // A line is cleared before it is drawn, since clearing after a full one takes its last letter.
            (true, _) => {
                let lines: String = text.lines().map(|line| format!("\x1b[K{line}\n")).collect();
                format!("{}\x1b[H{lines}\x1b[J", if number == 1 { "\x1b[2J" } else { "" })
            }
        };
        match super::print(&frame) {
            Err(error)
                if error
                    .downcast_ref::<std::io::Error>()
                    .is_some_and(|own| own.kind() == std::io::ErrorKind::BrokenPipe) =>
            {
                break;
            }
            printed => printed?,
        }
        if options.count == Some(number) {
            break;
        }
        tokio::time::sleep(interval).await;
    }
    Ok(String::new())
}

async fn parts(options: &Options, source: &Source) -> Result<Vec<String>> {
    let mut jobs = source.jobs(&Scope::default(), true).await?.snapshot.jobs;
    options.listing.note_catching_up(&jobs, source);
    let why_none = options.listing.choose(&mut jobs);
    let mut gpus = Vec::new();
    if !options.no_gpus {
        match gpus::list(source, &[]).await {
            Ok(listed) => gpus = listed.gpus,
            Err(error) => source.note(format!("no GPUs: {error:#}")),
        }
    }
    let notes =
        source.take_notes().into_iter().map(|note| paragraph(&note, &Style::new().yellow()));
    let width = super::width();
    let parts = [
        alerts(&jobs, &gpus).render(width),
        why_none.map_or(options.listing.table(&jobs).render(width), |why| {
            paragraph(&why, &Style::new())
        }),
        gpus::table(&gpus).render(width),
        notes.collect(),
    ];
    Ok(parts.into_iter().filter(|part| !part.is_empty()).collect())
}

fn paragraph(text: &str, look: &Style) -> String {
    let lines = wrap(&sanitize(text), super::width().unwrap_or(usize::MAX));
    lines.into_iter().map(|line| format!("{}\n", look.apply_to(line))).collect()
}

fn alerts(jobs: &[Job], gpus: &[Gpu]) -> Table {
    let mut rows: Vec<(String, String, Option<Timestamp>, String)> = Vec::new();
    for job in jobs {
        let all = job.alert_details.iter();
        rows.extend(all.map(|own| {
            (own.alert.name().to_owned(), full_name(job), own.since, own.evidence.clone())
        }));
    }
    for Gpu { node, device, .. } in gpus {
        let name = format!("{} GPU {}", node.as_deref().unwrap_or_default(), device.index);
        let all = device.tenancy.alerts.iter();
        rows.extend(
            all.map(|own| (own.name.clone(), name.clone(), Some(own.since), own.evidence.clone())),
        );
        let state = format!("{:?}", device.state).to_lowercase();
        rows.extend(device.problem.clone().map(|problem| (state, name, None, problem)));
    }
    Table::builder(&rows)
        .add(Column::left("ALERT", ""), |row| Cell::text(&row.0).styled(Style::new().red().bold()))
        .add(Column::left("ON", "").min_width(18), |row| Cell::text(&row.1))
        .add(Column::left("SINCE (UTC)", "").drop_priority(2), |row| Cell::time_to_minute(row.2))
        .row_notes(|row| Some(row.3.clone()))
        .build()
}

/// Each part comes after a blank line. The longest give up lines until all fit.
fn fit(parts: Vec<String>, height: Option<usize>) -> String {
    let (lines, height): (Vec<Vec<&str>>, _) =
        (parts.iter().map(|part| part.lines().collect()).collect(), height.unwrap_or(usize::MAX));
    let taken = |most: usize| lines.iter().map(|own| own.len().min(most) + 1).sum::<usize>();
    let longest = lines.iter().map(Vec::len).max().unwrap_or(0);
    let most = (3..=longest).rev().find(|most| taken(*most) <= height).unwrap_or(3);
    let mut shown = Vec::new();
    for own in &lines {
        let kept = if own.len() > most { most - 1 } else { own.len() };
        shown.push(String::new());
        shown.extend(own[..kept].iter().map(|line| (*line).to_owned()));
        shown.extend(
            (kept < own.len())
                .then(|| style(format!("… {} more", own.len() - kept)).dim().to_string()),
        );
    }
    shown.into_iter().take(height).map(|line| line + "\n").collect()
}

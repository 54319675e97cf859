//! `goodput watch`: redraws the alerts, jobs and GPUs at an interval.
//!
//! Each frame is drawn over the previous one. No terminal mode is changed, so there is nothing to
//! restore when a signal ends the command.

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use console::{Style, Term, style};

use super::client::Client;
use super::gpus::{self, NodeGpu};
use super::jobs::ListOptions;
use super::{print, stdout_width};
use crate::model::snapshot::{Job, Timestamp};
use crate::output::query::JobQuery;
use crate::output::terminal::cell::{Cell, full_name};
use crate::output::terminal::table::{Column, Table};
use crate::output::terminal::text::{truncate, wrap};
use crate::util::time;

pub const EXAMPLES: &str = "Examples:
  goodput watch
  goodput watch --kubernetes --namespace nlp --sort goodput
  goodput watch --alerting --interval 30

Press Ctrl-C to quit. In a pipe, each refresh is printed after the previous one.";

const ONE_AGENT_INTERVAL: Duration = Duration::from_secs(2);
/// Longer, because each refresh reads the whole exchange and asks every agent.
const CLUSTER_INTERVAL: Duration = Duration::from_secs(10);
/// A shortened section keeps its headings, one row, and the count of the lines left out.
const MIN_SECTION_LINES: usize = 3;

const CLEAR_SCREEN: &str = "\x1b[2J";
const CURSOR_HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";

#[derive(Args)]
#[group(id = "watch")]
pub struct Options {
    /// The time between refreshes [default: 2 for one agent, 10 for a cluster]
    #[arg(long, value_name = "SECONDS", value_parser = parse_interval)]
    interval: Option<Duration>,
    /// Quit after this many refreshes
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Leave out the GPUs, which avoids a request to every agent of a cluster
    #[arg(long)]
    no_gpus: bool,
    #[command(flatten)]
    list: ListOptions,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    match text.trim_end_matches('s').parse() {
        Ok(seconds @ 0.1..=86_400.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("give a number of seconds, from 0.1 to 86400"),
    }
}

/// Prints each frame itself, and so returns no text.
pub async fn render(options: Options, client: &Client) -> Result<String> {
    let default_interval =
        if client.is_one_agent() { ONE_AGENT_INTERVAL } else { CLUSTER_INTERVAL };
    let interval = options.interval.unwrap_or(default_interval);
    let terminal = Term::stdout();
    let can_redraw = terminal.is_term() && std::env::var("TERM").is_ok_and(|name| name != "dumb");
    for frame_number in 1.. {
        let is_first = frame_number == 1;
        let sections = match sections(&options, client).await {
            Ok(sections) => sections,
            // A first failure is probably a wrong flag. A later one may be an agent that restarts.
            Err(error) if is_first => return Err(error),
            Err(error) => vec![paragraph(&format!("{error:#}"), &Style::new().red())],
        };
        let now = time::to_timestamp(time::now()).strftime("%F %T UTC");
        let title = format!("{now}, every {interval:?}");
        let title = style(truncate(&title, stdout_width().unwrap_or(usize::MAX))).dim();
        let max_lines = match terminal.size_checked() {
            // The title and the cursor take a line each.
            Some((rows, _)) if can_redraw => usize::from(rows).saturating_sub(2),
            _ => usize::MAX,
        };
        let text = format!("{title}\n{}", fit_height(&sections, max_lines));
        let frame = if can_redraw {
            // Each line is cleared before it is drawn. Clearing after a full line erases its last
            // letter.
            let lines: String = text.lines().map(|line| format!("{CLEAR_LINE}{line}\n")).collect();
            let clear = if is_first { CLEAR_SCREEN } else { "" };
            format!("{clear}{CURSOR_HOME}{lines}{CLEAR_BELOW}")
        } else if is_first {
            text
        } else {
            format!("\n{text}")
        };
        match print(&frame) {
            Err(error) if is_broken_pipe(&error) => break,
            printed => printed?,
        }
        if options.count == Some(frame_number) {
            break;
        }
        tokio::time::sleep(interval).await;
    }
    Ok(String::new())
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

/// Fetches and renders the alerts, jobs, GPUs and notes. Empty sections are left out.
async fn sections(options: &Options, client: &Client) -> Result<Vec<String>> {
    let mut jobs = client.jobs(&JobQuery::default(), true).await?.snapshot.jobs;
    options.list.note_catching_up(&jobs, client);
    let why_empty = options.list.filter_and_sort(&mut jobs);
    let mut gpus = Vec::new();
    if !options.no_gpus {
        match gpus::fetch(client, &[]).await {
            Ok(list) => gpus = list.gpus,
            Err(error) => client.note(format!("cannot list the GPUs: {error:#}")),
        }
    }
    let width = stdout_width();
    let job_section = match why_empty {
        Some(message) => paragraph(&message, &Style::new()),
        None => options.list.table(&jobs).render(width),
    };
    let sections = [
        alerts_table(&jobs, &gpus).render(width),
        job_section,
        gpus::table(&gpus).render(width),
        client.take_notes().iter().map(|note| paragraph(note, &Style::new().yellow())).collect(),
    ];
    Ok(sections.into_iter().filter(|section| !section.is_empty()).collect())
}

fn paragraph(text: &str, style: &Style) -> String {
    let lines = wrap(text, stdout_width().unwrap_or(usize::MAX));
    lines.into_iter().map(|line| format!("{}\n", style.apply_to(line))).collect()
}

/// An alert of a job or a GPU, or a GPU's fault.
struct AlertRow {
    name: String,
    subject: String,
    since: Option<Timestamp>,
    explanation: String,
}

fn alerts_table(jobs: &[Job], gpus: &[NodeGpu]) -> Table {
    let mut rows = Vec::new();
    for job in jobs {
        rows.extend(job.alert_details.iter().map(|firing| AlertRow {
            name: firing.alert.name().to_owned(),
            subject: full_name(job),
            since: firing.since,
            explanation: firing.evidence.clone(),
        }));
    }
    for NodeGpu { node, device, .. } in gpus {
        let subject = format!("{} GPU {}", node.as_deref().unwrap_or_default(), device.index);
        rows.extend(device.tenancy.alerts.iter().map(|alert| AlertRow {
            name: alert.name.clone(),
            subject: subject.clone(),
            since: Some(alert.since),
            explanation: alert.evidence.clone(),
        }));
        if let Some(problem) = &device.problem {
            let name = format!("{:?}", device.state).to_lowercase();
            rows.push(AlertRow { name, subject, since: None, explanation: problem.clone() });
        }
    }
    Table::builder(&rows)
        .add(Column::left("ALERT", ""), |row| {
            Cell::text(&row.name).styled(Style::new().red().bold())
        })
        .add(Column::left("ON", "").min_width(18), |row| Cell::text(&row.subject))
        .add(Column::left("SINCE (UTC)", "").drop_priority(2), |row| {
            Cell::time_to_minute(row.since)
        })
        .row_notes(|row| Some(row.explanation.clone()))
        .build()
}

/// Joins the sections, each after a blank line, and shortens the longest until all fit in
/// `max_lines`.
fn fit_height(sections: &[String], max_lines: usize) -> String {
    let sections: Vec<Vec<&str>> = sections.iter().map(|text| text.lines().collect()).collect();
    let height_with =
        |limit: usize| sections.iter().map(|lines| lines.len().min(limit) + 1).sum::<usize>();
    let longest = sections.iter().map(Vec::len).max().unwrap_or(0);
    let section_limit = (MIN_SECTION_LINES..=longest)
        .rfind(|limit| height_with(*limit) <= max_lines)
        .unwrap_or(MIN_SECTION_LINES);
    let mut output = Vec::new();
    for lines in &sections {
        let kept = if lines.len() > section_limit { section_limit - 1 } else { lines.len() };
        output.push(String::new());
        output.extend(lines[..kept].iter().map(|line| (*line).to_owned()));
        if kept < lines.len() {
            output.push(style(format!("… {} more", lines.len() - kept)).dim().to_string());
        }
    }
    output.into_iter().take(max_lines).map(|line| line + "\n").collect()
}

//! The report as people read it.

use std::io::{self, Write};

use console::{Color, Style, Term, measure_text_width, style};

use super::cell::{Cell, full_name};
use super::table::columns_of;
use crate::model::snapshot::{
    Category, GpuSource, Interruption, Job, Seconds, Snapshot, SuspectNode,
};
use crate::util::text::duration;
use crate::util::time;

/// Beyond these, only the costliest are listed.
const MAX_INTERRUPTIONS: usize = 10;
const MAX_SUSPECTS: usize = 10;

/// The table is as wide as `screen`, if that is a terminal.
pub fn write(out: &mut impl Write, snapshot: &Snapshot, screen: &Term) -> io::Result<()> {
    let width = width_of(screen);
    for (index, job) in snapshot.jobs.iter().enumerate() {
        if index > 0 {
            writeln!(out, "\n{}\n", style("─".repeat(width)).dim())?;
        }
        let mut page = Page { out, width };
        page.heading(job)?;
        page.categories(job)?;
        page.cost(job)?;
        page.alerts(job)?;
        page.interruptions(job)?;
        page.advice(job)?;
        page.caveats(job)?;
    }
    // Those of a single job are in its advice.
    if snapshot.jobs.len() > 1 { write_suspects(out, snapshot, screen) } else { Ok(()) }
}

/// Under whatever came before, if there are any.
pub fn write_suspects(out: &mut impl Write, snapshot: &Snapshot, screen: &Term) -> io::Result<()> {
    let (suspects, width) = (snapshot.suspect_nodes(), width_of(screen));
    if suspects.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{}\n", style("─".repeat(width)).dim())?;
    Page { out, width }.suspects(&suspects)
}

pub fn width_of(screen: &Term) -> usize {
    columns_of(screen).map_or(80, |columns| columns.clamp(40, 100))
}

pub struct Page<'a, W> {
    pub out: &'a mut W,
    pub width: usize,
}

impl<W: Write> Page<'_, W> {
    fn heading(&mut self, job: &Job) -> io::Result<()> {
        let status = Cell::status(job);
        writeln!(
            self.out,
            "{}  {}",
            style(full_name(job)).bold(),
            status.look.apply_to(status.shown)
        )?;
        let of_total = job.total_steps.map(|total| format!(" of {total}")).unwrap_or_default();
        let plural = if job.checkpoint_count == 1 { "" } else { "s" };
        let facts = [
            job.profile.clone(),
            job.current_step.map(|step| format!("step {step}{of_total}")),
            job.avg_step_time.map(|time| format!("{} a step", duration(time.0))),
            job.loss.map(|loss| format!("loss {loss:.4}")),
            (job.checkpoint_count > 0)
                .then(|| format!("{} checkpoint{plural}", job.checkpoint_count)),
        ];
        self.wrapped(
            "",
            "",
            &facts.into_iter().flatten().collect::<Vec<_>>().join(" · "),
            &Style::new().dim(),
        )?;

        let goodput =
            job.goodput.map_or("unknown".to_owned(), |goodput| format!("{:.1}%", 100.0 * goodput));
        let of =
            job.training_time.map(|time| format!(" of {}", duration(time.0))).unwrap_or_default();
        let since = match (&job.period, job.training_start_time) {
            (Some(own), _) => format!(
                ", from {} to {}",
                clock(own.since.0).trim_end_matches(" UTC"),
                clock(own.until.0)
            ),
            (None, start) => start.map(|at| format!(", from {}", clock(at.0))).unwrap_or_default(),
        };
        writeln!(self.out)?;
        let headline = format!("{}{of}{since}", style(format!("Goodput {goodput}")).bold());
        self.wrapped("", "", &headline, &Style::new())
    }

    fn categories(&mut self, job: &Job) -> io::Result<()> {
        const TEXT: usize = 32;
        if job.goodput.is_some() {
            writeln!(self.out)?;
        }
        for category in Category::ALL {
            let Some((seconds, share)) = job.times.get(category).zip(job.times.share(category))
            else {
                continue;
            };
            let row = format!(
                "  {:<11}{:>10}{:>6.1}%",
                category.name().replace('_', " "),
                duration(seconds),
                100.0 * share
            );
            let colour = match category {
                Category::Productive => Color::Green,
                Category::LostWork | Category::Stall => Color::Red,
                Category::Checkpoint | Category::Evaluation => Color::Cyan,
                _ => Color::Yellow,
            };
            match bar(share, self.width - TEXT) {
                bar if bar.is_empty() => writeln!(self.out, "{}", style(row).dim())?,
                bar => writeln!(self.out, "{row}  {}", style(bar).fg(colour))?,
            }
        }
        Ok(())
    }

    fn cost(&mut self, job: &Job) -> io::Result<()> {
        let Some((gpus, (all, lost))) = job.gpus.zip(job.gpu_hours.zip(job.lost_gpu_hours)) else {
            return Ok(());
        };
        let kind = match job.gpu_source {
            Some(GpuSource::Simulated) => "simulated GPU",
            _ => "GPU",
        };
        let plural = if gpus == 1.0 { "" } else { "s" };
        let by = if job.gpu_source == Some(GpuSource::Log) { ", by the log" } else { "" };
        writeln!(self.out, "\n{} ({gpus} {kind}{plural}{by})", style("Cost").bold())?;
        writeln!(self.out, "  in all  {}", spent(job, all, job.gpu_cost))?;
        writeln!(self.out, "  lost    {}", spent(job, lost, job.lost_gpu_cost))
    }

    fn alerts(&mut self, job: &Job) -> io::Result<()> {
        if !job.alerts.is_empty() {
            writeln!(self.out, "\n{}", style("Alerts").bold())?;
        }
        job.alert_details.iter().try_for_each(|firing| {
            let text = format!("{}: {}", firing.alert.name().replace('_', " "), firing.evidence);
            self.wrapped("  - ", "    ", &text, &Style::new().red())
        })
    }

    fn interruptions(&mut self, job: &Job) -> io::Result<()> {
        let mut listed: Vec<(usize, &Interruption)> = (1..).zip(&job.interruptions).collect();
        let cost = |each: &Interruption| each.cost.map_or(0.0, |cost| cost.0);
        listed.sort_by(|a, b| cost(b.1).total_cmp(&cost(a.1)));
        listed.truncate(MAX_INTERRUPTIONS);
        listed.sort_by_key(|(number, _)| *number);
        match job.interruptions.len() {
            0 => return Ok(()),
            all if all > listed.len() => writeln!(
                self.out,
                "\n{} (the {} costliest of {all}; --json has all)",
                style("Interruptions").bold(),
                listed.len()
            )?,
            _ => writeln!(self.out, "\n{}", style("Interruptions").bold())?,
        }
        for (number, each) in listed {
            let label = format!("  {number}. ");
            let indent = " ".repeat(label.len());
            let what = [
                Some(if each.evidence.is_some() {
                    each.reason.name().replace('_', " ")
                } else {
                    "died with no message".to_owned()
                }),
                each.node.as_ref().map(|node| format!("on {node}")),
                each.rank.map(|rank| format!("(rank {rank})")),
                each.last_step.map(|step| format!("after step {step},")),
                each.t_interrupt.map(|at| format!("at {}", clock(at.0))),
            ];
            let what = what.into_iter().flatten().collect::<Vec<_>>().join(" ");
            self.wrapped(&label, &indent, what.trim_end_matches(','), &Style::new())?;
            for line in consequences(each).iter().filter(|_| job.profile.is_some()) {
                self.wrapped(&indent, &indent, line, &Style::new())?;
            }
            if let Some(seconds) = each.gpu_seconds {
                let spent = spent(job, seconds.0 / 3600.0, each.gpu_cost);
                self.wrapped(&indent, &indent, &format!("that is {spent}"), &Style::new())?;
            }
            if let Some(evidence) = &each.evidence {
                let shown =
                    console::truncate_str(evidence, 2 * (self.width - indent.len()) - 20, "…");
                self.wrapped(&indent, &indent, &shown, &Style::new().dim())?;
            }
        }
        Ok(())
    }

    fn advice(&mut self, job: &Job) -> io::Result<()> {
        if job.advice.is_empty() {
            return Ok(());
        }
        let whole = if job.period.is_some() { " (for its whole life)" } else { "" };
        writeln!(self.out, "\n{}{whole}", style("Advice").bold())?;
        for (number, each) in (1..).zip(&job.advice) {
            self.wrapped(&format!("  {number}. "), "     ", &each.title, &Style::new())?;
            let others = (1..).zip(&job.advice).filter(|own| each.overlaps.contains(&own.1.kind));
            let others: Vec<String> = others.map(|(number, _)| format!("{number}")).collect();
            let gains = [
                each.saved_seconds.map(|time| format!("saves {}", duration(time.0))),
                (each.saved_gpu_hours.filter(|hours| *hours > 0.0))
                    .map(|hours| spent(job, hours, each.saved_cost)),
                each.goodput.map(|goodput| format!("goodput {:.1}%", 100.0 * goodput)),
                (!others.is_empty()).then(|| format!("overlaps with {}", others.join(", "))),
            ];
            let gains = gains.into_iter().flatten().collect::<Vec<_>>().join(" · ");
            self.wrapped("     ", "     ", &gains, &Style::new().green())?;
            self.wrapped("     ", "     ", &each.arithmetic, &Style::new().dim())?;
        }
        Ok(())
    }

    fn suspects(&mut self, suspects: &[SuspectNode]) -> io::Result<()> {
        writeln!(self.out, "{}", style("Nodes that keep failing").bold())?;
        suspects.iter().take(MAX_SUSPECTS).try_for_each(|each| {
            let reasons = each.reasons.keys().map(|reason| reason.name());
            let cost = [
                each.lost_seconds.map(|time| duration(time.0)),
                each.lost_gpu_hours.map(gpu_hours),
            ];
            let cost = cost.into_iter().flatten().collect::<Vec<_>>().join(" and ");
            let at_least = if each.is_partial { "at least " } else { "" };
            let text = format!(
                "{}: {} failures ({}) in {} job{}, against {} on all other nodes.{}",
                each.node,
                each.failures,
                reasons.collect::<Vec<_>>().join(", "),
                each.jobs.len(),
                if each.jobs.len() == 1 { "" } else { "s" },
                each.failures_elsewhere,
                if cost.is_empty() { cost } else { format!(" They cost {at_least}{cost}.") },
            );
            self.wrapped("  - ", "    ", &text, &Style::new())
        })
    }

    fn caveats(&mut self, job: &Job) -> io::Result<()> {
        if !job.caveats.is_empty() {
            writeln!(self.out, "\n{}", style("Caveats").bold())?;
        }
        job.caveats
            .iter()
            .try_for_each(|caveat| self.wrapped("  - ", "    ", caveat, &Style::new()))
    }

    pub fn wrapped(
        &mut self,
        first: &str,
        later: &str,
        text: &str,
        look: &Style,
    ) -> io::Result<()> {
        let mut lines: Vec<String> = Vec::new();
        for word in text.split(' ').filter(|word| !word.is_empty()) {
            match lines.last_mut().filter(|line| {
                later.len() + measure_text_width(line) + measure_text_width(word) < self.width
            }) {
                Some(line) => line.extend([" ", word]),
                None => lines.push(word.to_owned()),
            }
        }
        let indents = std::iter::once(first).chain(std::iter::repeat(later));
        indents
            .zip(lines)
            .try_for_each(|(indent, line)| writeln!(self.out, "{indent}{}", look.apply_to(line)))
    }
}

fn spent(job: &Job, hours: f64, money: Option<f64>) -> String {
    let money = money
        .zip(job.currency.as_ref())
        .map(|(money, currency)| format!(", {money:.2} {currency}"));
    gpu_hours(hours) + &money.unwrap_or_default()
}

fn gpu_hours(hours: f64) -> String {
    format!("{hours:.digits$} GPU-hours", digits = if hours < 10.0 { 2 } else { 1 })
}

fn consequences(interruption: &Interruption) -> Vec<String> {
    let back_to = match interruption.checkpoint_step {
        Some(0) => "back to the start".to_owned(),
        Some(step) => format!("back to step {step}"),
        None => "back to the last save".to_owned(),
    };
    let Some(cost) = interruption.cost else { return vec![back_to] };
    let part = |seconds: Option<Seconds>, name: &str| {
        seconds.map(|seconds| format!("{} {name}", duration(seconds.0)))
    };
    let parts = [
        part(interruption.t_ch, "lost work"),
        part(interruption.t_re, "reschedule"),
        part(interruption.t_rm, "resume"),
    ];
    vec![
        back_to,
        format!(
            "cost {} = {}",
            duration(cost.0),
            parts.into_iter().flatten().collect::<Vec<_>>().join(" + ")
        ),
    ]
}

fn bar(share: f64, width: usize) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share * (8 * width) as f64).round() as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

pub fn clock(at: time::Time) -> String {
    time::to_timestamp(at).strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

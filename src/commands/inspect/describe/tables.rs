//! The tables of attempts, interruptions and trials. As CSV, one holds the rows of several jobs.

use std::collections::BTreeSet;

use console::Style;

use crate::model::snapshot::Job;
use crate::model::snapshot::detail::{Detail, Outcome};
use crate::output::terminal::cell::Cell;
use crate::output::terminal::table::{Column, Rows, Table};

fn each<'a, T>(jobs: &'a [Job], list: impl Fn(&'a Detail) -> &'a Vec<T>) -> Vec<(&'a Job, &'a T)> {
    let own = |job: &'a Job| {
        job.detail.as_deref().map(&list).into_iter().flatten().map(move |item| (job, item))
    };
    jobs.iter().flat_map(own).collect()
}

pub fn by_job<'a, 'b, T>(rows: &'a [(&'b Job, T)]) -> Rows<'a, (&'b Job, T)> {
    let mut table = Table::of(rows);
    table
        .add(Column::of_csv("jobId"), |(job, _)| Cell::text(&job.id))
        .add(Column::of_csv("job"), |(job, _)| Cell::text(&job.name));
    table
}

pub fn attempts(jobs: &[Job]) -> Table {
    by_job(&each(jobs, |detail| &detail.attempts))
        .add(Column::right("#", "attempt"), |(_, own)| Cell::maybe(Some(own.number)))
        .add(Column::left("START (UTC)", "start").spare(1), |(_, own)| Cell::second(own.start))
        .add(Column::left("END", "end").spare(4), |(_, own)| Cell::second(own.end))
        .add(Column::right("LASTED", "duration"), |(_, own)| Cell::duration(own.duration))
        .add(Column::right("FROM STEP", "firstStep").spare(2), |(_, own)| {
            Cell::maybe(own.first_step)
        })
        .add(Column::right("TO STEP", "lastStep"), |(_, own)| Cell::maybe(own.last_step))
        .add(Column::left("OUTCOME", "outcome"), |(_, own)| {
            let look = if own.outcome == Outcome::Interrupted {
                Style::new().red()
            } else {
                Style::new().green()
            };
            Cell::text(format!("{:?}", own.outcome).to_lowercase()).styled(look)
        })
        .add(Column::of_csv("reason"), |(_, own)| {
            Cell::maybe(own.reason.map(|reason| reason.name()))
        })
        .add(Column::left("NODES", "nodes").optional().cut_to(12).spare(3), |(_, own)| {
            Cell::list(&own.nodes)
        })
        .done()
}

pub fn interruptions(jobs: &[Job]) -> Table {
    let rows: Vec<_> = (jobs.iter())
        .flat_map(|job| {
            let first = 1 + job.interruption_count.saturating_sub(job.interruptions.len());
            (first..).zip(&job.interruptions).map(move |numbered| (job, numbered))
        })
        .collect();
    by_job(&rows)
        .add(Column::right("#", "interruption"), |(_, (number, _))| Cell::maybe(Some(number)))
        .add(Column::left("AT (UTC)", "tInterrupt").spare(2), |(_, (_, own))| {
            Cell::second(own.t_interrupt)
        })
        .add(Column::left("REASON", "reason"), |(_, (_, own))| {
            Cell::text(own.reason.name()).styled(Style::new().red())
        })
        .add(Column::left("NODE", "node").optional().cut_to(12).spare(3), |(_, (_, own))| {
            Cell::maybe(own.node.as_ref())
        })
        .add(Column::right("RANK", "rank").optional().spare(5), |(_, (_, own))| {
            Cell::maybe(own.rank)
        })
        .add(Column::right("STEP", "lastStep"), |(_, (_, own))| Cell::maybe(own.last_step))
        .add(Column::right("BACK TO", "checkpointStep").spare(1), |(_, (_, own))| {
            Cell::maybe(own.checkpoint_step)
        })
        .add(Column::right("COST", "cost"), |(_, (_, own))| Cell::duration(own.cost))
        .add(Column::right("LOST WORK", "tCh").spare(4), |(_, (_, own))| Cell::duration(own.t_ch))
        .add(Column::right("RESCHEDULE", "tRe").spare(4), |(_, (_, own))| Cell::duration(own.t_re))
        .add(Column::right("RESUME", "tRm").spare(4), |(_, (_, own))| Cell::duration(own.t_rm))
        .add(Column::of_csv("gpuSeconds"), |(_, (_, own))| Cell::duration(own.gpu_seconds))
        .add(Column::of_csv("gpuCost"), |(_, (_, own))| Cell::number(own.gpu_cost))
        .add(Column::of_csv("evidence"), |(_, (_, own))| Cell::maybe(own.evidence.as_ref()))
        .note(|(_, (_, own))| own.evidence.clone())
        .done()
}

pub fn trials(jobs: &[Job]) -> Table {
    let rows = each(jobs, |detail| &detail.trials);
    let mut table = by_job(&rows);
    table
        .add(Column::right("TRIAL", "trial").cut_to(12), |(_, own)| Cell::maybe(own.id.as_ref()))
        .add(Column::left("STATE", "state"), |(_, own)| {
            Cell::text(&own.state).styled(match own.state.as_str() {
                "complete" | "running" => Style::new().green(),
                "failed" => Style::new().red(),
                _ => Style::new().yellow(),
            })
        })
        .add(Column::left("START (UTC)", "start").spare(3), |(_, own)| Cell::second(own.start))
        .add(Column::left("END", "end").spare(4), |(_, own)| Cell::second(own.end))
        .add(Column::right("LASTED", "duration").spare(1), |(_, own)| Cell::duration(own.duration))
        .add(Column::right("STEPS", "steps").optional().spare(2), |(_, own)| Cell::maybe(own.steps))
        .add_numbers(Column::right("VALUE", "value"), |(_, own)| own.value)
        .add(Column::left("HYPERPARAMETERS", "").optional().cut_to(36), |(_, own)| {
            // A sampler's floats have seventeen digits.
            let short = |value: &String| {
                value.parse().map_or(value.clone(), |number| {
                    let rounded = Cell::number(Some(number)).shown;
                    if rounded.len() < value.len() { rounded } else { value.clone() }
                })
            };
            Cell::list(
                own.hyperparameters.iter().map(|(name, value)| format!("{name}={}", short(value))),
            )
        });
    let names: BTreeSet<&String> =
        rows.iter().flat_map(|(_, own)| own.hyperparameters.keys()).collect();
    for name in names {
        table.add(Column::of_csv(&format!("hyperparameters.{name}")), |(_, own)| {
            Cell::maybe(own.hyperparameters.get(name))
        });
    }
    table.done()
}

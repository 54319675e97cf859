//! The tables of attempts, interruptions and trials. As CSV, one holds the rows of several jobs.

use std::collections::BTreeSet;

use console::Style;

use crate::model::snapshot::Job;
use crate::model::snapshot::detail::{Detail, Outcome};
use crate::output::terminal::cell::Cell;
use crate::output::terminal::table::{Column, Table, TableBuilder};

fn each<'a, T>(jobs: &'a [Job], list: impl Fn(&'a Detail) -> &'a Vec<T>) -> Vec<(&'a Job, &'a T)> {
    let own = |job: &'a Job| {
        job.detail.as_deref().map(&list).into_iter().flatten().map(move |item| (job, item))
    };
    jobs.iter().flat_map(own).collect()
}

pub fn by_job<'a, 'b, T>(rows: &'a [(&'b Job, T)]) -> TableBuilder<'a, (&'b Job, T)> {
    let mut table = Table::builder(rows);
    table
        .add(Column::csv_only("jobId"), |(job, _)| Cell::text(&job.id))
        .add(Column::csv_only("job"), |(job, _)| Cell::text(&job.name));
    table
}

pub fn attempts(jobs: &[Job]) -> Table {
    by_job(&each(jobs, |detail| &detail.attempts))
        .add(Column::right("#", "attempt"), |(_, own)| Cell::optional(Some(own.number)))
        .add(Column::left("START (UTC)", "start").drop_priority(1), |(_, own)| {
            Cell::time_to_second(own.start)
        })
        .add(Column::left("END", "end").drop_priority(4), |(_, own)| Cell::time_to_second(own.end))
        .add(Column::right("LASTED", "duration"), |(_, own)| Cell::duration(own.duration))
        .add(Column::right("FROM STEP", "firstStep").drop_priority(2), |(_, own)| {
            Cell::optional(own.first_step)
        })
        .add(Column::right("TO STEP", "lastStep"), |(_, own)| Cell::optional(own.last_step))
        .add(Column::left("OUTCOME", "outcome"), |(_, own)| {
            let look = if own.outcome == Outcome::Interrupted {
                Style::new().red()
            } else {
                Style::new().green()
            };
            Cell::text(format!("{:?}", own.outcome).to_lowercase()).styled(look)
        })
        .add(Column::csv_only("reason"), |(_, own)| {
            Cell::optional(own.reason.map(|reason| reason.name()))
        })
        .add(Column::left("NODES", "nodes").sparse().min_width(12).drop_priority(3), |(_, own)| {
            Cell::list(&own.nodes)
        })
        .add(
            Column::left("WHY IT STARTED", "startReason").sparse().drop_priority(5),
            |(_, attempt)| {
                attempt.start_reason.map_or_else(Cell::default, |reason| {
                    Cell::text(reason.code()).displayed_as(reason.description())
                })
            },
        )
        .build()
}

pub fn interruptions(jobs: &[Job]) -> Table {
    let rows: Vec<_> = (jobs.iter())
        .flat_map(|job| {
            let first = 1 + job.interruption_count.saturating_sub(job.interruptions.len());
            (first..).zip(&job.interruptions).map(move |numbered| (job, numbered))
        })
        .collect();
    by_job(&rows)
        .add(Column::right("#", "interruption"), |(_, (number, _))| Cell::optional(Some(number)))
        .add(Column::left("AT (UTC)", "tInterrupt").drop_priority(2), |(_, (_, own))| {
            Cell::time_to_second(own.t_interrupt)
        })
        .add(Column::left("REASON", "reason"), |(_, (_, own))| {
            Cell::text(own.reason.name()).styled(Style::new().red())
        })
        .add(
            Column::left("NODE", "node").sparse().min_width(12).drop_priority(3),
            |(_, (_, own))| Cell::optional(own.node.as_ref()),
        )
        .add(Column::right("RANK", "rank").sparse().drop_priority(5), |(_, (_, own))| {
            Cell::optional(own.rank)
        })
        .add(Column::right("STEP", "lastStep"), |(_, (_, own))| Cell::optional(own.last_step))
        .add(Column::right("BACK TO", "checkpointStep").drop_priority(1), |(_, (_, own))| {
            Cell::optional(own.checkpoint_step)
        })
        .add(Column::right("COST", "cost"), |(_, (_, own))| Cell::duration(own.cost))
        .add(Column::right("LOST WORK", "tCh").drop_priority(4), |(_, (_, own))| {
            Cell::duration(own.t_ch)
        })
        .add(Column::right("RESCHEDULE", "tRe").drop_priority(4), |(_, (_, own))| {
            Cell::duration(own.t_re)
        })
        .add(Column::right("RESUME", "tRm").drop_priority(4), |(_, (_, own))| {
            Cell::duration(own.t_rm)
        })
        .add(Column::csv_only("gpuSeconds"), |(_, (_, own))| Cell::duration(own.gpu_seconds))
        .add(Column::csv_only("gpuCost"), |(_, (_, own))| Cell::number(own.gpu_cost))
        .add(Column::csv_only("evidence"), |(_, (_, own))| Cell::optional(own.evidence.as_ref()))
        .row_notes(|(_, (_, own))| own.evidence.clone())
        .build()
}

pub fn trials(jobs: &[Job]) -> Table {
    let rows = each(jobs, |detail| &detail.trials);
    let mut table = by_job(&rows);
    table
        .add(Column::right("TRIAL", "trial").min_width(12), |(_, own)| {
            Cell::optional(own.id.as_ref())
        })
        .add(Column::left("STATE", "state"), |(_, own)| {
            Cell::text(&own.state).styled(match own.state.as_str() {
                "complete" | "running" => Style::new().green(),
                "failed" => Style::new().red(),
                _ => Style::new().yellow(),
            })
        })
        .add(Column::left("START (UTC)", "start").drop_priority(3), |(_, own)| {
            Cell::time_to_second(own.start)
        })
        .add(Column::left("END", "end").drop_priority(4), |(_, own)| Cell::time_to_second(own.end))
        .add(Column::right("LASTED", "duration").drop_priority(1), |(_, own)| {
            Cell::duration(own.duration)
        })
        .add(Column::right("STEPS", "steps").sparse().drop_priority(2), |(_, own)| {
            Cell::optional(own.steps)
        })
        .add_numbers(Column::right("VALUE", "value"), |(_, own)| own.value)
        .add(Column::left("HYPERPARAMETERS", "").sparse().min_width(36), |(_, own)| {
            // A sampler's floats have seventeen digits.
            let short = |value: &String| {
                value.parse().map_or(value.clone(), |number| {
                    let rounded = Cell::number(Some(number)).display;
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
        table.add(Column::csv_only(&format!("hyperparameters.{name}")), |(_, own)| {
            Cell::optional(own.hyperparameters.get(name))
        });
    }
    table.build()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_attempts_start_reason_is_words_on_a_wide_terminal_and_a_code_in_csv() {
        let attempt = json!({"number": 2, "nodes": [], "outcome": "running", "startReason": "steps_went_back"});
        let detail: Detail = serde_json::from_value(json!({"attempts": [attempt]})).unwrap();
        let table = attempts(&[Job { detail: Some(detail.into()), ..Job::default() }]);
        assert!(table.render(Some(120)).contains("steps went back"));
        assert!(!table.render(Some(60)).contains("WHY"));
        assert!(table.to_csv().unwrap().trim_end().ends_with(",steps_went_back"));
    }
}

//! The tables of attempts, interruptions and trials. In CSV, one table holds the rows of all jobs.

use std::collections::BTreeSet;

use console::Style;

use crate::model::snapshot::Job;
use crate::model::snapshot::detail::{AttemptOutcome, Detail};
use crate::output::terminal::cell::Cell;
use crate::output::terminal::table::{Column, Table, TableBuilder};

/// Returns the items of one list in each job's detail, each paired with its job.
fn detail_rows<'a, T>(
    jobs: &'a [Job],
    list: impl Fn(&'a Detail) -> &'a Vec<T>,
) -> Vec<(&'a Job, &'a T)> {
    let job_rows = |job: &'a Job| {
        job.detail.as_deref().map(&list).into_iter().flatten().map(move |item| (job, item))
    };
    jobs.iter().flat_map(job_rows).collect()
}

/// Starts a table with the CSV columns that say which job each row belongs to.
pub fn with_job_columns<'a, 'b, T>(rows: &'a [(&'b Job, T)]) -> TableBuilder<'a, (&'b Job, T)> {
    let mut table = Table::builder(rows);
    table
        .add(Column::csv_only("jobId"), |(job, _)| Cell::text(&job.id))
        .add(Column::csv_only("job"), |(job, _)| Cell::text(&job.name));
    table
}

pub fn attempts(jobs: &[Job]) -> Table {
    with_job_columns(&detail_rows(jobs, |detail| &detail.attempts))
        .add(Column::right("#", "attempt"), |(_, attempt)| Cell::optional(Some(attempt.number)))
        .add(Column::left("START (UTC)", "start").drop_priority(1), |(_, attempt)| {
            Cell::time_to_second(attempt.start)
        })
        .add(Column::left("END", "end").drop_priority(4), |(_, attempt)| {
            Cell::time_to_second(attempt.end)
        })
        .add(Column::right("LASTED", "duration"), |(_, attempt)| Cell::duration(attempt.duration))
        .add(Column::right("FROM STEP", "firstStep").drop_priority(2), |(_, attempt)| {
            Cell::optional(attempt.first_step)
        })
        .add(Column::right("TO STEP", "lastStep"), |(_, attempt)| Cell::optional(attempt.last_step))
        .add(Column::left("OUTCOME", "outcome"), |(_, attempt)| {
            let style = if attempt.outcome == AttemptOutcome::Interrupted {
                Style::new().red()
            } else {
                Style::new().green()
            };
            Cell::text(format!("{:?}", attempt.outcome).to_lowercase()).styled(style)
        })
        .add(Column::csv_only("reason"), |(_, attempt)| {
            Cell::optional(attempt.reason.map(|reason| reason.name()))
        })
        .add(
            Column::left("NODES", "nodes").sparse().min_width(12).drop_priority(3),
            |(_, attempt)| Cell::list(&attempt.nodes),
        )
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
    let rows: Vec<_> = jobs
        .iter()
        .flat_map(|job| {
            // The list may have lost its oldest entries, so number from the end.
            let first = 1 + job.interruption_count.saturating_sub(job.interruptions.len());
            (first..).zip(&job.interruptions).map(move |numbered| (job, numbered))
        })
        .collect();
    // A narrow terminal drops the column of stalls first, if there are none.
    let has_stalls = (rows.iter())
        .any(|(_, (_, interruption))| interruption.t_stall.is_some_and(|stall| stall.0 > 0.0));
    let stall_column =
        Column::right("STALL", "tStall").drop_priority(if has_stalls { 4 } else { 6 });
    with_job_columns(&rows)
        .add(Column::right("#", "interruption"), |(_, (number, _))| Cell::optional(Some(number)))
        .add(Column::left("AT (UTC)", "tInterrupt").drop_priority(2), |(_, (_, interruption))| {
            Cell::time_to_second(interruption.t_interrupt)
        })
        .add(Column::left("REASON", "reason"), |(_, (_, interruption))| {
            Cell::text(interruption.reason.name()).styled(Style::new().red())
        })
        .add(
            Column::left("NODE", "node").sparse().min_width(12).drop_priority(3),
            |(_, (_, interruption))| Cell::optional(interruption.node.as_ref()),
        )
        .add(Column::right("RANK", "rank").sparse().drop_priority(5), |(_, (_, interruption))| {
            Cell::optional(interruption.rank)
        })
        .add(Column::right("STEP", "lastStep"), |(_, (_, interruption))| {
            Cell::optional(interruption.last_step)
        })
        .add(
            Column::right("BACK TO", "checkpointStep").drop_priority(1),
            |(_, (_, interruption))| Cell::optional(interruption.checkpoint_step),
        )
        .add(Column::right("COST", "cost"), |(_, (_, interruption))| {
            Cell::duration(interruption.cost)
        })
        .add(Column::right("LOST WORK", "tCh").drop_priority(4), |(_, (_, interruption))| {
            Cell::duration(interruption.t_ch)
        })
        .add(Column::right("RESCHEDULE", "tRe").drop_priority(4), |(_, (_, interruption))| {
            Cell::duration(interruption.t_re)
        })
        .add(Column::right("RESUME", "tRm").drop_priority(4), |(_, (_, interruption))| {
            Cell::duration(interruption.t_rm)
        })
        .add(Column::csv_only("gpuSeconds"), |(_, (_, interruption))| {
            Cell::duration(interruption.gpu_seconds)
        })
        .add(Column::csv_only("gpuCost"), |(_, (_, interruption))| {
            Cell::number(interruption.gpu_cost)
        })
        .add(Column::csv_only("evidence"), |(_, (_, interruption))| {
            Cell::optional(interruption.evidence.as_ref())
        })
        .add(stall_column, |(_, (_, interruption))| Cell::duration(interruption.t_stall))
        .add(Column::csv_only("missingRanks"), |(_, (_, interruption))| {
            let ranks = interruption.missing_ranks.iter().map(|missing| missing.rank.to_string());
            Cell::optional(Some(Vec::from_iter(ranks).join(" ")).filter(|list| !list.is_empty()))
        })
        .row_notes(|(_, (_, interruption))| {
            interruption.missing_ranks_evidence.clone().or_else(|| interruption.evidence.clone())
        })
        .build()
}

pub fn trials(jobs: &[Job]) -> Table {
    let rows = detail_rows(jobs, |detail| &detail.trials);
    let mut table = with_job_columns(&rows);
    table
        .add(Column::right("TRIAL", "trial").min_width(12), |(_, trial)| {
            Cell::optional(trial.id.as_ref())
        })
        .add(Column::left("STATE", "state"), |(_, trial)| {
            Cell::text(&trial.state).styled(match trial.state.as_str() {
                "complete" | "running" => Style::new().green(),
                "failed" => Style::new().red(),
                _ => Style::new().yellow(),
            })
        })
        .add(Column::left("START (UTC)", "start").drop_priority(3), |(_, trial)| {
            Cell::time_to_second(trial.start)
        })
        .add(Column::left("END", "end").drop_priority(4), |(_, trial)| {
            Cell::time_to_second(trial.end)
        })
        .add(Column::right("LASTED", "duration").drop_priority(1), |(_, trial)| {
            Cell::duration(trial.duration)
        })
        .add(Column::right("STEPS", "steps").sparse().drop_priority(2), |(_, trial)| {
            Cell::optional(trial.steps)
        })
        .add_numbers(Column::right("VALUE", "value"), |(_, trial)| trial.value)
        .add(Column::left("HYPERPARAMETERS", "").sparse().min_width(36), |(_, trial)| {
            // Sampled hyperparameters have up to seventeen digits, so show the shorter form.
            let short = |value: &String| {
                value.parse().map_or(value.clone(), |number| {
                    let rounded = Cell::number(Some(number)).display;
                    if rounded.len() < value.len() { rounded } else { value.clone() }
                })
            };
            Cell::list(
                trial
                    .hyperparameters
                    .iter()
                    .map(|(name, value)| format!("{name}={}", short(value))),
            )
        });
    let names: BTreeSet<&String> =
        rows.iter().flat_map(|(_, trial)| trial.hyperparameters.keys()).collect();
    for name in names {
        table.add(Column::csv_only(&format!("hyperparameters.{name}")), |(_, trial)| {
            Cell::optional(trial.hyperparameters.get(name))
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

//! Jobs and roll-ups as CSV, under the names that they have in JSON.

use anyhow::Result;
use serde_json::Value;

use super::cell::{Cell, end_of, owner_of};
use super::table::{Column, Rows, Table};
use crate::model::snapshot::{Category, Job, Rollup};
use crate::output::query::Selection;

const OF_JOBS: &str = "id name namespace owner kind group status profile currentStep totalSteps \
    goodput runtimeGoodput schedulingGoodput trainingStartTime endTime timeLeft queueTime trainingTime \
    productiveTime lostWorkTime startupTime rescheduleTime resumeTime checkpointSaveTime evaluationTime \
    stallTime shutdownTime avgStepTime loss checkpointCount interruptionCount gpus gpuHours lostGpuHours \
    gpuCost lostGpuCost currency priority exitCode nodes labels alerts description caveats catchingUp";
const OF_GROUPS: &str = "key jobCount interruptionCount checkpointCount goodput runtimeGoodput \
    schedulingGoodput gpuGoodput gpuHours lostGpuHours gpuCost lostGpuCost currency unsizedJobCount \
    unsizedTime unsizedGoodput";

pub fn of(selection: &Selection, owner_label: Option<&str>) -> Result<Table> {
    match &selection.rollup {
        Some(rollup) => of_groups(rollup),
        None => of_jobs(&selection.snapshot.jobs, owner_label),
    }
}

pub fn of_jobs(jobs: &[Job], owner_label: Option<&str>) -> Result<Table> {
    let row = |job: &Job| {
        let mut row = serde_json::to_value(job)?;
        row["owner"] = owner_of(job, owner_label).into();
        row["endTime"] = serde_json::to_value(end_of(job))?;
        row["catchingUp"] = job.catching_up.into();
        row["caveats"] = job.caveats.join(" ").into();
        Ok(row)
    };
    let rows = jobs.iter().map(row).collect::<Result<Vec<_>>>()?;
    Ok(fields(&rows, OF_JOBS).done())
}

fn of_groups(rollup: &Rollup) -> Result<Table> {
    let rows = rollup.groups.iter().map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?;
    let mut table = fields(&rows, OF_GROUPS);
    for name in Category::ALL.map(Category::name) {
        table.add(Column::of_csv(&format!("gpuSeconds.{name}")), |row| {
            cell(&row["gpuSeconds"][name])
        });
    }
    table.add(Column::of_csv("catchingUpJobCount"), |row| cell(&row["catchingUpJobCount"]));
    Ok(table.done())
}

fn fields<'a>(rows: &'a [Value], keys: &str) -> Rows<'a, Value> {
    let mut table = Table::of(rows);
    for key in keys.split_whitespace() {
        table.add(Column::of_csv(key), |row| cell(&row[key]));
    }
    table
}

fn cell(value: &Value) -> Cell {
    match value {
        Value::Null => Cell::default(),
        Value::String(text) => Cell::text(text),
        Value::Array(items) => Cell::list(items.iter().map(|item| cell(item).exact)),
        Value::Object(pairs) => {
            Cell::list(pairs.iter().map(|(key, value)| format!("{key}={}", cell(value).exact)))
        }
        _ => Cell::text(value.to_string()),
    }
}

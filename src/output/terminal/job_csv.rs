//! Jobs and roll-ups as CSV. The columns are taken from their JSON, so both formats use the same
//! names.

use anyhow::Result;
use serde_json::Value;

use super::cell::{Cell, end_time, job_owner};
use super::efficiency::describe_straggler;
use super::table::{Column, Table, TableBuilder};
use crate::model::snapshot::{Category, Caveat, Job, OtherCost, Rollup, RollupGroup};
use crate::output::query::QueryResult;

const JOB_COLUMNS: &str = "id name namespace owner kind group status profile currentStep totalSteps \
    goodput runtimeGoodput schedulingGoodput trainingStartTime endTime timeLeft queueTime trainingTime \
    productiveTime lostWorkTime startupTime rescheduleTime resumeTime checkpointSaveTime evaluationTime \
    stallTime shutdownTime avgStepTime loss checkpointCount interruptionCount gpus gpuHours lostGpuHours \
    gpuCost lostGpuCost currency priority exitCode nodes labels alerts description caveats catchingUp \
    confidence caveatCodes diverged divergedStep isCostPartial unpricedGpuHours otherCosts";
/// The fields of a job's `efficiency`, which follow its other columns.
const EFFICIENCY_COLUMNS: &str = "mfu mfuSource overall tflopsPerGpu peakTflopsPerGpu tokensPerSecond \
    samplesPerSecond tokens samples steps untimedSteps costPerMillionTokens dataWaitTime slowdownTime \
    bestStepTime";
const GROUP_COLUMNS: &str = "key jobCount interruptionCount checkpointCount goodput runtimeGoodput \
    schedulingGoodput gpuGoodput gpuHours lostGpuHours gpuCost lostGpuCost currency unsizedJobCount \
    unsizedTime unsizedGoodput";
/// These follow the GPU-seconds, so that released columns keep their places.
const LATER_GROUP_COLUMNS: &str = "catchingUpJobCount estimatedJobCount confidence unsizedConfidence \
    isCostPartial unpricedGpuHours unpricedJobCount otherCosts isPartial";

/// Returns a table of the selection's groups if it has a roll-up, and otherwise of its jobs.
pub fn selection_table(selection: &QueryResult, owner_label: Option<&str>) -> Result<Table> {
    match &selection.rollup {
        Some(rollup) => groups_table(rollup),
        None => jobs_table(&selection.snapshot.jobs, owner_label),
    }
}

/// Returns a table with a row for each job. See [`job_owner`] for `owner_label`.
pub fn jobs_table(jobs: &[Job], owner_label: Option<&str>) -> Result<Table> {
    let row = |job: &Job| {
        let mut row = serde_json::to_value(job)?;
        row["owner"] = job_owner(job, owner_label).into();
        row["endTime"] = serde_json::to_value(end_time(job))?;
        // JSON omits these two fields when they are false.
        row["isCostPartial"] = job.is_cost_partial.into();
        row["catchingUp"] = job.catching_up.into();
        row["otherCosts"] = by_currency(&job.other_costs);
        row["caveats"] = job.caveats_text().into();
        row["caveatCodes"] = job.caveats.iter().map(Caveat::code).collect();
        let stragglers = job.efficiency.stragglers.iter().map(describe_straggler);
        row["stragglers"] = stragglers.collect::<Vec<_>>().join(" ").into();
        Ok(row)
    };
    let rows = jobs.iter().map(row).collect::<Result<Vec<_>>>()?;
    let mut table = with_columns(&rows, JOB_COLUMNS);
    for key in EFFICIENCY_COLUMNS.split_whitespace() {
        table.add(Column::csv_only(&format!("efficiency.{key}")), |row| {
            json_cell(&row["efficiency"][key])
        });
    }
    table.add(Column::csv_only("efficiency.stragglers"), |row| json_cell(&row["stragglers"]));
    Ok(table.build())
}

fn groups_table(rollup: &Rollup) -> Result<Table> {
    let row = |group: &RollupGroup| {
        let mut row = serde_json::to_value(group)?;
        row["otherCosts"] = by_currency(&group.other_costs);
        row["isPartial"] = rollup.is_partial.into();
        Ok(row)
    };
    let rows = rollup.groups.iter().map(row).collect::<Result<Vec<_>>>()?;
    let mut table = with_columns(&rows, GROUP_COLUMNS);
    for name in Category::ALL.map(Category::name) {
        table.add(Column::csv_only(&format!("gpuSeconds.{name}")), |row| {
            json_cell(&row["gpuSeconds"][name])
        });
    }
    for key in LATER_GROUP_COLUMNS.split_whitespace() {
        table.add(Column::csv_only(key), |row| json_cell(&row[key]));
    }
    Ok(table.build())
}

/// Returns a value whose cell reads `EUR=12.5`.
fn by_currency(costs: &[OtherCost]) -> Value {
    costs.iter().map(|cost| (cost.currency.clone(), cost.gpu_cost)).collect()
}

/// Starts a table with a column for each of the space-separated JSON `keys`.
fn with_columns<'a>(rows: &'a [Value], keys: &str) -> TableBuilder<'a, Value> {
    let mut table = Table::builder(rows);
    for key in keys.split_whitespace() {
        table.add(Column::csv_only(key), |row| json_cell(&row[key]));
    }
    table
}

fn json_cell(value: &Value) -> Cell {
    match value {
        Value::Null => Cell::default(),
        Value::String(text) => Cell::text(text),
        Value::Array(items) => Cell::list(items.iter().map(|item| json_cell(item).csv)),
        Value::Object(fields) => {
            Cell::list(fields.iter().map(|(key, value)| format!("{key}={}", json_cell(value).csv)))
        }
        _ => Cell::text(value.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_figure_of_efficiency_has_a_column_after_the_released_ones() {
        let straggler = json!({"source": "timers", "evidence": "Rank 3 lags."});
        let efficiency = json!({"mfu": 0.4, "mfuSource": "counters", "stragglers": [straggler]});
        let job: Job = serde_json::from_value(json!({"efficiency": efficiency})).unwrap();
        let fields = serde_json::to_value(&job.efficiency).unwrap();
        let csv = jobs_table(&[job], None).unwrap().to_csv().unwrap();
        let (header, row) = csv.split_once('\n').unwrap();
        let added: Vec<_> = header.split_once(",otherCosts,").unwrap().1.split(',').collect();
        for name in fields.as_object().unwrap().keys().filter(|name| *name != "slowdowns") {
            assert!(added.contains(&format!("efficiency.{name}").as_str()), "{name}");
        }
        assert!(
            row.contains(",0.4,counters,") && row.ends_with(",Straggler: Rank 3 lags.\n"),
            "{row}"
        );
    }
}

//! Stored sources whose input has been turned off, or on again, since the agent last ran.
//!
//! A stored source waits for its input's thread to read on. With no such thread, its job would
//! never time out, be exported or be forgotten.

use tracing::info;

use crate::commands::agent::config::Config;
use crate::state::registry::Registry;
use crate::util::sync::lock;
use crate::util::time::Time;

/// Call this once the state is restored, and before any input starts. The `files` thread does the
/// same for the paths of `--logs`, which it has to search first.
pub fn reconcile(fleet: &Registry, config: &Config, now: Time) {
    let mut turned_off = 0;
    for (_, source) in fleet.sources() {
        let mut source = lock(&source);
        let notes = &source.notes;
        let is_on = if notes.slurm.is_some() {
            config.inputs.slurm
        } else if notes.origin.is_in_volume {
            config.kubernetes.pod_volumes.is_some()
        } else if notes.cursor.is_some() {
            config.inputs.journal.is_some()
        } else {
            continue;
        };
        // A unit has no file, and its source counts as gone since its latest entry.
        let is_file = notes.file.is_some();
        let may_be_written = notes.exit.is_none() && (notes.gone_at.is_none() || !is_file);
        if !is_on && (may_be_written || notes.gone_at.is_none()) {
            turned_off += usize::from(may_be_written && !notes.is_input_off);
            source.edit().is_input_off = may_be_written;
            source.set_gone(true, now);
            source.is_up_to_date();
        } else if is_on && notes.is_input_off {
            source.edit().is_input_off = false;
            if is_file {
                source.set_gone(false, now);
                (source.is_half_read, source.behind_since) = (true, Some(source.notes.learnt_at));
            }
        }
    }
    if turned_off > 0 {
        info!(
            "{turned_off} stored log(s) are no longer read, since their input is off; their jobs end after --job-timeout"
        );
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;

    use clap::Parser;

    use super::*;
    use crate::commands::agent::config::Options;
    use crate::ledger::tests::script::{BUILT_IN, T0};
    use crate::model::job_key::JobKey;
    use crate::model::origin::Origin;
    use crate::model::snapshot::{Alert, Status};
    use crate::output::feed::Freshness;
    use crate::parse::frame::Scratch;
    use crate::parse::reader::Reader;
    use crate::state::position::Cursor;
    use crate::state::source::{FileMeta, SourceMeta, SourceState};
    use crate::util::time::DAY;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        options: Options,
    }

    /// An agent with `--logs` alone, whose state holds a running job's source.
    fn restarted_with(notes: SourceMeta) -> (Registry, Config) {
        let config = Flags::parse_from(["goodput", "--logs", "unused"]).options.resolve().unwrap();
        let (fleet, mut reader) =
            (Registry::new(&config, BUILT_IN.clone()), Reader::new(BUILT_IN.clone(), T0));
        for step in 1..=9 {
            let line = format!(
                "2026-03-01T10:00:0{step}Z  iteration {step}/ 99 | elapsed time per iteration (ms): 1000.0 |\n"
            );
            reader.push(line.as_bytes(), &mut Scratch::default());
        }
        let notes = SourceMeta { learnt_at: T0 + 9.0, ..notes };
        fleet.restore(JobKey::new("gpt"), 1, SourceState::new(notes, reader, T0 + 9.0));
        reconcile(&fleet, &config, T0 + 60.0);
        (fleet, config)
    }

    fn of_file() -> SourceMeta {
        let file = FileMeta::new(Path::new("/a.out"), Default::default());
        SourceMeta { file: Some(file), ..SourceMeta::default() }
    }

    fn of_slurm() -> SourceMeta {
        SourceMeta { slurm: Some(Default::default()), ..of_file() }
    }

    #[test]
    fn a_job_whose_input_is_off_is_blind_then_times_out_and_is_then_forgotten() {
        let origin = Arc::new(Origin { is_in_volume: true, ..Origin::default() });
        let of_volume = SourceMeta { origin, ..of_file() };
        let (cursor, gone_at) = (Some(Cursor(String::new())), Some(T0 + 9.0));
        for notes in
            [of_slurm(), of_volume, SourceMeta { cursor, gone_at, ..SourceMeta::default() }]
        {
            let (fleet, _) = restarted_with(notes);
            let job_at = |now| fleet.snapshot_at(now, Freshness::Exact).jobs.remove(0);
            let job = job_at(T0 + 3600.0);
            assert_eq!((job.status, &job.alerts[..]), (Status::Training, &[Alert::Blind][..]));
            assert_eq!(job.last_updated.map(|at| at.0), Some(T0 + 9.0));
            assert!(!job.is_half_read && job.caveats[0].contains("without the input"));
            fleet.forget_old(T0 + 3600.0);
            assert_eq!(fleet.sources().len(), 1);
            let jobs = fleet.snapshot_at(T0 + fleet.terms.timeout + 10.0, Freshness::Exact).jobs;
            assert!(jobs[0].status.is_final());
            fleet.forget_old(T0 + 30.0 * DAY);
            assert!(fleet.sources().is_empty());
        }
    }

    #[test]
    fn a_source_whose_input_is_on_again_waits_to_be_read_on() {
        let (fleet, mut config) = restarted_with(of_slurm());
        config.inputs.slurm = true;
        reconcile(&fleet, &config, T0 + 120.0);
        let source = fleet.sources().remove(0).1;
        let mut source = lock(&source);
        assert!(source.is_half_read && source.notes.gone_at.is_none());
        assert_eq!(source.source().digest.abandoned, None);
    }
}

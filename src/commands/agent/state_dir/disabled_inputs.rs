//! Handles stored sources whose input has been turned off, or on again, since the agent last ran.
//!
//! A stored source waits for its input's thread to resume reading. With no such thread, its job
//! would never time out, be exported or be forgotten.

use tracing::info;

use crate::commands::agent::config::Config;
use crate::state::registry::Registry;
use crate::state::source::Position;
use crate::util::sync::lock;
use crate::util::time::Time;

/// Marks the sources of disabled inputs as gone, and revives those whose input is on again.
///
/// Call this once the state is restored, and before any input starts. The `files` thread does the
/// same for the paths of `--logs`, which it has to search first.
pub fn reconcile(registry: &Registry, config: &Config, now: Time) {
    let mut turned_off = 0;
    for (_, source) in registry.sources() {
        let mut source = lock(&source);
        let meta = source.meta();
        let is_on = match meta.position {
            Position::Slurm { .. } => config.inputs.slurm,
            Position::File(_) | Position::EventFile { writer: None, .. }
                if meta.origin.is_in_volume =>
            {
                config.kubernetes.pod_volumes.is_some()
            }
            Position::Journal(_) => config.inputs.journal.is_some(),
            Position::File(_) | Position::EventFile { .. } | Position::Unset => continue,
        };
        // A systemd unit has no file. Its source always counts as gone since its latest entry,
        // though more entries may follow.
        let is_file = meta.position.file().is_some();
        let may_be_written = meta.exit.is_none() && (meta.gone_at.is_none() || !is_file);
        if !is_on && (may_be_written || meta.gone_at.is_none()) {
            turned_off += usize::from(may_be_written && !meta.is_input_off);
            source.set_input_off(may_be_written);
            source.set_gone(true, now);
            source.mark_caught_up();
        } else if is_on && meta.is_input_off {
            source.set_input_off(false);
            if is_file {
                source.set_gone(false, now);
                source.mark_half_read();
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
    use crate::state::journal_position::JournalCursor;
    use crate::state::source::{FileMeta, SourceMeta, SourceState};
    use crate::util::time::SECS_PER_DAY;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        options: Options,
    }

    /// Simulates an agent that restarts with only `--logs`, and a running job's source in its
    /// state.
    fn restarted_with(meta: SourceMeta) -> (Registry, Config) {
        let config = Flags::parse_from(["goodput", "--logs", "unused"]).options.resolve().unwrap();
        let registry = Registry::new(config.job_settings());
        let mut reader = Reader::new(BUILT_IN.clone(), T0);
        for step in 1..=9 {
            let line = format!(
                "2026-03-01T10:00:0{step}Z  iteration {step}/ 99 | elapsed time per iteration (ms): 1000.0 |\n"
            );
            reader.push(line.as_bytes(), &mut Scratch::default());
        }
        let meta = SourceMeta { last_activity_at: T0 + 9.0, ..meta };
        registry.insert_source(JobKey::new("gpt"), 1, SourceState::new(meta, reader, T0 + 9.0));
        reconcile(&registry, &config, T0 + 60.0);
        (registry, config)
    }

    fn file_meta() -> SourceMeta {
        let file = FileMeta::new(Path::new("/a.out"), Default::default());
        SourceMeta { position: Position::File(file), ..SourceMeta::default() }
    }

    fn slurm_meta() -> SourceMeta {
        let file = FileMeta::new(Path::new("/a.out"), Default::default());
        SourceMeta {
            position: Position::Slurm { file, writer: Default::default() },
            ..SourceMeta::default()
        }
    }

    #[test]
    fn a_job_whose_input_is_off_is_blind_then_times_out_and_is_then_forgotten() {
        let origin = Arc::new(Origin { is_in_volume: true, ..Origin::default() });
        let volume_meta = SourceMeta { origin, ..file_meta() };
        let position = Position::Journal(JournalCursor(String::new()));
        let gone_at = Some(T0 + 9.0);
        for meta in
            [slurm_meta(), volume_meta, SourceMeta { position, gone_at, ..SourceMeta::default() }]
        {
            let (registry, _) = restarted_with(meta);
            let job_at = |now| registry.snapshot_at(now, Freshness::Exact).jobs.remove(0);
            let job = job_at(T0 + 3600.0);
            assert_eq!((job.status, &job.alerts[..]), (Status::Training, &[Alert::Blind][..]));
            assert_eq!(job.last_updated.map(|at| at.0), Some(T0 + 9.0));
            assert!(!job.is_half_read && job.caveats[0].to_string().contains("without the input"));
            registry.forget_expired(T0 + 3600.0);
            assert_eq!(registry.sources().len(), 1);
            let jobs = registry
                .snapshot_at(T0 + registry.settings().timeout_secs + 10.0, Freshness::Exact)
                .jobs;
            assert!(jobs[0].status.is_final());
            registry.forget_expired(T0 + 30.0 * SECS_PER_DAY);
            assert!(registry.sources().is_empty());
        }
    }

    #[test]
    fn a_source_whose_input_is_on_again_waits_for_reading_to_resume() {
        let (registry, mut config) = restarted_with(slurm_meta());
        config.inputs.slurm = true;
        reconcile(&registry, &config, T0 + 120.0);
        let source = registry.sources().remove(0).1;
        let source = lock(&source);
        assert!(source.is_half_read() && source.meta().gone_at.is_none());
        assert_eq!(source.digest().abandoned, None);
    }
}

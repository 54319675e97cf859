//! Moves the event files under `--logs` to the workload of their log, or of their run's beginning.
//!
//! `ledger::link` decides where a file belongs. The first steps of a sweep's jobs look alike, and a
//! buffered log shows them late, so a move stays open to correction for a while. A source is stored
//! with the key of its workload, so a move outlasts a restart of the agent.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::Registry;
use crate::ledger::link::{self, OutlineCache, Unlinked};
use crate::model::job_key::JobKey;
use crate::model::origin::SourceKind;
use crate::state::contain::catch_job_panic;
use crate::state::source::{SourceHandle, SourceState};
use crate::state::workload::Workload;
use crate::util::sync::lock;
use crate::util::time::{Time, thread_cpu_time};

/// A move is final after this long, by when both a log and an event file have been flushed several
/// times.
const OPEN_MOVE_SECS: f64 = 600.0;

/// How soon the caller needs the files to be in their places.
#[derive(Clone, Copy)]
pub enum Urgency {
    /// Jobs are about to be listed. The passes may take a tenth of the time, and more while
    /// new jobs appear.
    Listing,
    /// The passes may take a hundredth of the time.
    Background,
}

/// What the passes remember. Its lock comes before all others, and is held for a whole pass.
#[derive(Default)]
pub struct EventFileMoves {
    /// By the id of the file's origin.
    open: BTreeMap<String, OpenMove>,
    last_pass: Option<Pass>,
    outlines: OutlineCache,
}

struct OpenMove {
    from: JobKey,
    to: JobKey,
    at: Time,
}

/// Shows whether the sources have changed since a pass.
#[derive(Clone, Copy, Default, PartialEq)]
struct Inputs {
    /// The sum of the versions of all sources.
    version: u64,
    training_sources: usize,
    half_read_sources: usize,
}

struct Pass {
    inputs: Inputs,
    ended: Instant,
    duration: Duration,
}

/// The workloads as they would be without the open moves.
#[derive(Default)]
struct Unmoved {
    workloads: BTreeMap<JobKey, Unlinked>,
    /// Each file that may be moved, by the id of its origin.
    files: BTreeMap<String, MovableFile>,
}

struct MovableFile {
    source: SourceHandle,
    /// The key that it has now, and the one that it would have.
    current: JobKey,
    own: JobKey,
}

impl Registry {
    /// Moves each event file to where it belongs. Returns whether any was moved. This costs next to
    /// nothing unless some workload has only event files, or had a short while ago.
    pub fn place_event_files(&self, urgency: Urgency, now: Time) -> bool {
        let mut moves = lock(&self.event_file_moves);
        moves.open.retain(|_, open| (now - open.at).abs() < OPEN_MOVE_SECS);
        let workloads = self.workloads();
        if moves.open.is_empty() && !workloads.values().any(|workload| is_lone_run(&lock(workload)))
        {
            moves.outlines = OutlineCache::default();
            return false;
        }
        let mut inputs = Inputs::default();
        for workload in workloads.values() {
            for source in lock(workload).sources() {
                let source = lock(source);
                inputs.version += source.version() + 1;
                inputs.training_sources += usize::from(source.is_training());
                inputs.half_read_sources +=
                    usize::from(source.is_training() && source.is_half_read());
            }
        }
        if moves.last_pass.as_ref().is_some_and(|last| !last.is_outdated(inputs, urgency)) {
            return false;
        }

        let mut unmoved = Unmoved::default();
        for (key, workload) in workloads.iter() {
            unmoved.add(key, workload, &moves.open);
        }
        let cpu_before = thread_cpu_time();
        let unlinked: Vec<Unlinked> = unmoved.workloads.into_values().collect();
        let Some(any_run) = unmoved.files.values().next() else { return false };
        let places = catch_job_panic(&any_run.own, || {
            link::place_event_files(&unlinked, &mut moves.outlines)
        });
        let duration = thread_cpu_time() - cpu_before;
        moves.last_pass = Some(Pass { inputs, ended: Instant::now(), duration });

        let mut has_moved = false;
        for (id, MovableFile { source, current, own }) in unmoved.files {
            let Some(to) = places.get(&id).map(|place| &unlinked[*place].key) else { continue };
            if *to != current
                && self.move_event_file(&source, &current, to, |file| is_movable(file))
            {
                moves.open.insert(id, OpenMove { from: own, to: to.clone(), at: now });
                has_moved = true;
            }
        }
        if has_moved {
            self.request_persist();
        }
        has_moved
    }

    /// Moves an event file out of the job whose process writes it, since its run is a job of its own.
    ///
    /// The file may have been published in the exchange. What remains there counts for nothing,
    /// because the ledger drops steps that are concurrent with a fuller series.
    pub fn separate_event_file(&self, source: &SourceHandle, from: &JobKey, to: &JobKey) {
        let separate = |file: &mut SourceState| {
            let is_whole = !file.meta().is_trimmed;
            if is_whole {
                file.set_origin(file.meta().origin.for_concurrent_run(to.stable_name()));
            }
            is_whole
        };
        if self.move_event_file(source, from, to, separate) {
            self.request_persist();
        }
    }

    /// Returns false if the file is no longer in `from`, or if `prepare` refuses. No compaction can
    /// come between that call and the move. Unlike `move_source`, this takes no history along, since
    /// that is of the other sources.
    fn move_event_file(
        &self,
        source: &SourceHandle,
        from: &JobKey,
        to: &JobKey,
        prepare: impl FnOnce(&mut SourceState) -> bool,
    ) -> bool {
        let Some(workload) = self.workloads().get(from).cloned() else { return false };
        let mut workload = lock(&workload);
        if !workload.has_source(source) || !prepare(&mut lock(source)) {
            return false;
        }
        let Some(detached) = workload.detach_source(source) else { return false };
        drop(workload);
        let mut counts = lock(&self.source_counts);
        counts.remove(&from.namespace, 1);
        counts.add(&to.namespace);
        drop(counts);
        self.update_workload(to, |workload| workload.add_source(detached.number, source.clone()));
        lock(source).mark_moved();
        true
    }
}

impl Pass {
    fn is_outdated(&self, inputs: Inputs, urgency: Urgency) -> bool {
        // A source that has just begun to train, or has just been read, may list a job twice.
        let has_new_job = Inputs { version: self.inputs.version, ..inputs } != self.inputs;
        let pause_factor = match urgency {
            Urgency::Listing if has_new_job => 0,
            Urgency::Listing => 10,
            Urgency::Background => 100,
        };
        inputs != self.inputs && self.ended.elapsed() >= pause_factor * self.duration
    }
}

/// Whether the source is an event file that was found by its path alone. A part of one that has been
/// compacted is in its workload's history, and would be lost.
fn is_movable(source: &SourceState) -> bool {
    let meta = source.meta();
    source.reader().reads_event_file()
        && meta.origin.kind() == SourceKind::File
        && !meta.position.has_event_file_writer()
        && !meta.is_trimmed
}

/// Whether the workload has event files and nothing else, all of which may be moved. A file that has
/// been published in the exchange would be counted under both keys.
fn is_lone_run(workload: &Workload) -> bool {
    let is_free = |source: &SourceHandle| {
        let source = lock(source);
        is_movable(&source) && !workload.is_published(&source.meta().origin)
    };
    workload.sources().next().is_some() && workload.sources().all(is_free)
}

impl Unmoved {
    fn add(&mut self, key: &JobKey, workload: &Mutex<Workload>, open: &BTreeMap<String, OpenMove>) {
        let workload = lock(workload);
        let is_lone_run = is_lone_run(&workload);
        if !is_lone_run && !workload.trains() {
            return;
        }
        for handle in workload.sources() {
            let source = lock(handle);
            let origin = &source.meta().origin;
            let open_move = open.get(&origin.id).filter(|open| {
                open.to == *key && is_movable(&source) && !workload.is_published(origin)
            });
            let own = open_move.map_or(key, |open| &open.from);
            let is_free = is_lone_run || open_move.is_some();
            let unlinked = self.workloads.entry(own.clone()).or_insert_with(|| Unlinked {
                key: own.clone(),
                sources: Vec::new(),
                keeps_event_files: false,
                writer_pids: BTreeMap::new(),
            });
            unlinked.keeps_event_files |= !is_free;
            unlinked.sources.push(source.to_ledger_source());
            unlinked.writer_pids.insert(origin.id.clone(), source.author_pids().to_vec());
            if is_free {
                let file =
                    MovableFile { source: handle.clone(), current: key.clone(), own: own.clone() };
                self.files.insert(origin.id.clone(), file);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;

    use super::*;
    use crate::ledger::tests::script::{BUILT_IN, T0};
    use crate::model::origin::Origin;
    use crate::parse::event_file::writer::{EventWriter, file_name};
    use crate::parse::frame::Scratch;
    use crate::platform::logfile::discover;
    use crate::platform::logfile::tail::FilePosition;
    use crate::state::source::{FileMeta, Position, SourceMeta};

    fn add(registry: &Registry, path: &str, bytes: &[u8]) {
        let (key, origin) = discover::identify(Path::new(path));
        let position = Position::File(FileMeta::new(path, FilePosition::default()));
        let meta = SourceMeta { position, ..SourceMeta::default() };
        let source = registry.add_source(key, origin, meta, BUILT_IN.clone(), T0).unwrap();
        lock(&source).push(bytes, &mut Scratch::default(), T0);
    }

    fn loss(step: i64) -> f32 {
        3.0 - step as f32 / 64.0
    }

    /// Adds a run whose losses are `offset` above those of the log.
    fn add_run(registry: &Registry, name: &str, offset: f32) {
        let mut writer = EventWriter::open(T0);
        for step in 1..30 {
            writer.scalar(T0 + step as f64, step, "loss", loss(step) + offset);
        }
        add(registry, &format!("/gpt/runs/{name}/{}", file_name(T0, "gpu-1", 7)), &writer.bytes);
    }

    #[test]
    fn a_log_is_outlined_only_if_a_run_may_join_it_and_again_only_once_it_has_changed() {
        let registry = Registry::default();
        let log = |day: &str| {
            let line = |step| format!("2026-{day} 10:00:{step:02} step {step}/99 loss 9.{step}\n");
            (1..30).map(line).collect::<String>().into_bytes()
        };
        let outline = |name: &str| {
            registry.place_event_files(Urgency::Listing, T0);
            lock(&registry.event_file_moves).outlines.get(name)
        };
        let source = |name: &str| {
            registry.sources().into_iter().find(|(key, _)| key.name == name).unwrap().1
        };
        add_run(&registry, "lone", 0.0);
        for (name, day) in [("near", "03-01"), ("old", "02-01"), ("foreign", "03-01")] {
            add(&registry, &format!("/logs/{name}.log"), &log(day));
        }
        let mut origin = Origin::clone(&lock(&source("foreign")).meta().origin);
        origin.owner = Some("ann".to_owned());
        lock(&source("foreign")).set_origin(origin);
        let first = outline("near").unwrap();
        assert!(outline("old").is_none() && outline("foreign").is_none());

        add(&registry, "/logs/new.log", &log("03-01"));
        assert!(outline("new").is_some());
        assert!(Arc::ptr_eq(&first, &outline("near").unwrap()));
        let line = b"2026-03-01 10:00:30 step 30/99 loss 9.3\n";
        lock(&source("near")).push(line, &mut Scratch::default(), T0);
        add(&registry, "/logs/newer.log", &log("03-01"));
        assert_eq!(outline("near").unwrap().end, first.end + 1.0);
    }

    #[test]
    fn better_evidence_undoes_a_move_only_while_that_is_open() {
        for (wait_secs, want) in
            [(1.0, [("lookalike", 1), ("train", 2)]), (OPEN_MOVE_SECS, [("own", 1), ("train", 2)])]
        {
            let registry = Registry::default();
            let line =
                |step| format!("2026-03-01 10:00:{step:02} step {step}/99 loss {}\n", loss(step));
            add(&registry, "/gpt/train.log", (1..30).map(line).collect::<String>().as_bytes());
            add_run(&registry, "lookalike", 0.01);
            assert!(registry.place_event_files(Urgency::Listing, T0));
            add_run(&registry, "own", 0.0);
            registry.place_event_files(Urgency::Listing, T0 + wait_secs);

            let workloads = registry.workloads();
            let sizes = workloads
                .iter()
                .map(|(key, workload)| (&*key.name, lock(workload).sources().count()));
            assert_eq!(sizes.filter(|(_, count)| *count > 0).collect::<Vec<_>>(), want);
        }
    }
}

//! Compaction must not change a job's figures. Each test compares a job whose old history has been
//! compacted with the same job computed from all of its history.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::Value;

use super::script::{BUILT_IN, OOM, Rank, Script, T0, WATCHDOG, only_job};
use crate::ledger::compaction::{self, Compaction, NoCut, cuts};
use crate::ledger::totals::compacted::CompactedHistory;
use crate::ledger::{self, LedgerInput, Source, View};
use crate::model::event_file::EventFileName;
use crate::model::job_key::JobKey;
use crate::model::price_history::PriceHistory;
use crate::model::snapshot::{AccountedJob, Category, Caveat};
use crate::parse::frame::Scratch;
use crate::parse::reader::Reader;
use crate::platform::logfile::discover;
use crate::util::codec;
use crate::util::time::{self, SECS_PER_DAY};

const VIEW: View = View::AsOfLastLine;

/// Reads each log twice: into a reader that is compacted as the agent would do it, and into one
/// that keeps all of its history.
#[derive(Default)]
pub struct TwinReaders {
    whole: BTreeMap<String, Reader>,
    compacted: BTreeMap<String, Reader>,
    pub history: Option<Arc<CompactedHistory>>,
    pub prices: Option<Arc<PriceHistory>>,
    /// How many compactions there have been.
    pub cuts: usize,
    /// Holds compaction back, as an exporter does that has not yet sent the job's spans.
    are_spans_unsent: bool,
}

impl TwinReaders {
    /// Takes what the logs and event files have gained, and compacts if the readers have grown
    /// enough.
    pub fn read(&mut self, files: &mut BTreeMap<String, impl AsRef<[u8]>>) {
        for (path, bytes) in std::mem::take(files) {
            for readers in [&mut self.whole, &mut self.compacted] {
                let reader = readers
                    .entry(path.clone())
                    .or_insert_with(|| Reader::new(BUILT_IN.clone(), T0));
                if EventFileName::parse(Path::new(&path)).is_some() {
                    reader.read_as_event_file(Path::new(&path));
                }
                reader.push(bytes.as_ref(), &mut Scratch::default());
            }
        }
        if self.compacted.values().map(Reader::weight).sum::<usize>() < cuts::MIN_WEIGHT_TO_COMPACT
        {
            return;
        }
        let needed_from = |_: &AccountedJob| self.are_spans_unsent.then_some(T0);
        let Ok(Compaction { history: base, .. }) =
            compaction::compact(&self.compacted_input(), VIEW, f64::MAX, &needed_from)
        else {
            return;
        };
        self.compacted.retain(|path, reader| {
            reader.drop_before(
                base.cut(),
                base.was_live_at_cut(&discover::identify(Path::new(path)).1.id),
            );
            reader.clone().into_digest().span.is_some()
        });
        self.history = Some(codec::decode(&codec::encode(&base)).unwrap());
        self.cuts += 1;
    }

    /// Returns the ledger's input with all of the history.
    pub fn full_input(&self) -> LedgerInput {
        LedgerInput { price_history: self.prices.clone(), ..workload(&self.whole) }
    }

    pub fn compacted_input(&self) -> LedgerInput {
        LedgerInput {
            compacted: self.history.clone(),
            price_history: self.prices.clone(),
            ..workload(&self.compacted)
        }
    }

    fn stored_bytes(&self) -> usize {
        let readers =
            self.compacted.values().map(|reader| codec::encode(&reader.to_stored()).len());
        codec::encode(&self.history).len() + readers.sum::<usize>()
    }

    /// Asserts that both sides give the same jobs, within `tolerance` seconds, and returns the
    /// compacted side's. A compacted job's lists may lack their oldest entries.
    #[track_caller]
    pub fn assert_same_jobs(&self, tolerance: f64) -> Vec<AccountedJob> {
        let whole = ledger::jobs(&self.full_input(), VIEW);
        let compacted = ledger::jobs(&self.compacted_input(), VIEW);
        assert_eq!(whole.len(), compacted.len());
        let [want, got] = [&whole, &compacted].map(|jobs| {
            serde_json::to_value(Vec::from_iter(jobs.iter().map(|accounted| &accounted.job)))
                .unwrap()
        });
        compare("jobs", &want, &got, tolerance);
        compacted
    }
}

fn workload(readers: &BTreeMap<String, Reader>) -> LedgerInput {
    let source = |(path, reader): (&String, &Reader)| Source {
        origin: Arc::new(discover::identify(Path::new(path)).1),
        digest: Arc::new(reader.clone().into_digest()),
    };
    LedgerInput::new(&JobKey::new("gpt"), readers.iter().map(source).collect())
}

#[track_caller]
fn compare(at: &str, want: &Value, got: &Value, tolerance: f64) {
    match (want, got) {
        (Value::Object(want), Value::Object(got)) => {
            assert!(want.keys().eq(got.keys()), "{at}: {want:?} {got:?}");
            for (key, value) in want {
                compare(&format!("{at}.{key}"), value, &got[key], tolerance);
            }
        }
        (Value::Array(want), Value::Array(got)) => {
            assert!(
                (want.len().min(128)..=want.len()).contains(&got.len()),
                "{at}: {want:?} {got:?}"
            );
            for (back, (want, got)) in want.iter().rev().zip(got.iter().rev()).enumerate() {
                compare(&format!("{at}[-{back}]"), want, got, tolerance);
            }
        }
        (Value::Number(number), Value::Number(other)) if number.is_f64() => {
            let off = number.as_f64().unwrap() - other.as_f64().unwrap();
            // These figures multiply the step time by a number of steps, which magnifies its error.
            let is_product = at.contains("advice") || at.ends_with("timeLeft");
            let tolerance =
                tolerance + if is_product { 0.005 * number.as_f64().unwrap() } else { 0.0 };
            assert!(
                off.abs() <= tolerance * if at.contains("gpuSeconds") { 64.0 } else { 1.0 },
                "{at}: {want} but {got}"
            );
        }
        (Value::String(one), Value::String(other)) if one.starts_with("202") => {
            let [one, other] =
                [one, other].map(|text| time::parse(text.as_bytes()).unwrap().0.time);
            assert!((one - other).abs() <= tolerance, "{at}: {want} but {got}");
        }
        (Value::String(_), Value::String(_))
            if at.ends_with("arithmetic") || at.ends_with("title") => {}
        _ => assert_eq!(want, got, "{at}"),
    }
}

/// Runs twenty steps of slightly varying length, and saves a checkpoint.
pub fn train_and_save(script: &mut Script, rng: &mut Rng) {
    for _ in 0..20 {
        script.one_step(script.step_time * (0.98 + 0.04 * rng.f64()));
    }
    script.save(18.0 + 4.0 * rng.f64());
}

pub fn long_script() -> Script {
    let mut script = Script::two_pods();
    (script.step_time, script.total_steps) = (29.0, 900_000);
    script.print(Rank::First, "using world size: 64").start(90.0, 0);
    script
}

#[test]
fn ninety_days_compact_to_under_256_kib_with_the_same_totals() {
    let (mut script, mut rng, mut twins) =
        (long_script(), Rng::with_seed(90), TwinReaders::default());
    let (mut restarts, mut largest) = (0, 0);
    while script.clock < 90.0 * SECS_PER_DAY {
        train_and_save(&mut script, &mut rng);
        let saved = script.step;
        if rng.u32(..200) == 0 {
            script.one_step(900.0).train_to(saved + 20).evaluate(120.0).save(20.0);
        } else if restarts < 500 && script.clock > f64::from(restarts + 1) * 0.179 * SECS_PER_DAY {
            script.train_to(saved + rng.u64(..20)).wait(9.0);
            script.print(Rank::Last, [OOM, WATCHDOG, "bye"][rng.usize(..3)]);
            let older = if rng.u32(..10) == 0 { 40 } else { 0 };
            let size = format!("using world size: {}", [64, 48][rng.usize(..2)]);
            script
                .new_pods(30.0 + 300.0 * rng.f64())
                .print(Rank::First, &size)
                .start(90.0, saved - older);
            restarts += 1;
            if restarts % 4 == 0 {
                let cuts = twins.cuts;
                largest = largest.max(twins.stored_bytes());
                twins.read(&mut script.logs);
                if twins.cuts == cuts + 1 && cuts % 16 == 0 {
                    twins.assert_same_jobs(0.01);
                }
            }
        }
    }
    twins.read(&mut script.finish_training().logs);
    let job = only_job(twins.assert_same_jobs(0.01));
    assert!(job.interruption_count == 500 && job.checkpoint_count > 12_000 && twins.cuts > 20);
    assert!(largest < 256 * 1024, "{largest} bytes");

    let past = &twins.history.as_ref().unwrap().job_at_cut;
    let coarse: f64 = past.timeline.iter().flat_map(|slice| slice.times.values()).sum();
    assert!(past.timeline.len() == 128 && (coarse - (past.cut - T0)).abs() < 0.1);
    let midnights = past.timeline.iter().filter(|slice| slice.end % SECS_PER_DAY == 0.0);
    assert_eq!(
        midnights.count() as f64,
        (past.cut / SECS_PER_DAY).floor() - (T0 / SECS_PER_DAY).floor()
    );
    println!("{} cuts, at most {largest} bytes, {} saves", twins.cuts, job.checkpoint_count);
}

/// Returns a job of 14,000 steps whose history has been compacted once.
pub fn compacted_once() -> (Script, TwinReaders) {
    let (mut script, mut rng, mut twins) =
        (long_script(), Rng::with_seed(1), TwinReaders::default());
    (0..700).for_each(|_| train_and_save(&mut script, &mut rng));
    twins.read(&mut script.logs);
    assert_eq!(twins.cuts, 1);
    (script, twins)
}

#[test]
fn a_rollback_into_compacted_history_is_charged_at_its_mean_step_time() {
    for restored in [7000, 0] {
        let (mut script, mut twins) = compacted_once();
        script.print(Rank::Last, OOM).new_pods(60.0).start(90.0, restored).train_to(restored + 30);
        twins.read(&mut script.logs);
        // The tolerance is 0.05% of the time that the 14,000 steps took.
        let job = only_job(twins.assert_same_jobs(200.0));
        let productive = job.times.get(Category::Productive).unwrap();
        assert!((productive / (29.0 * (restored + 30) as f64) - 1.0).abs() < 0.002, "{productive}");
    }
}

#[test]
fn a_crash_long_after_the_last_checkpoint_finds_it_in_the_compacted_history() {
    let (mut script, mut twins) = compacted_once();
    for _ in 0..900 {
        script.train_to(script.step + 10).evaluate(100.0);
    }
    twins.read(&mut script.logs);
    twins.read(&mut script.print(Rank::Last, OOM).logs);
    let job = only_job(twins.assert_same_jobs(200.0));
    assert_eq!((twins.cuts, job.interruptions[0].checkpoint_step), (2, Some(14_000)));
}

#[test]
fn a_crash_loop_is_compacted_too() {
    let (mut script, mut twins) = compacted_once();
    for turn in 0..90 {
        script.print_all(OOM).new_pods(60.0).start(90.0, 14_000);
        for _ in 0..3 {
            script
                .train_to(14_000 + turn % 3)
                .print_all(OOM)
                .new_containers(30.0)
                .start(90.0, 14_000);
        }
        twins.read(&mut script.logs);
    }
    twins.read(&mut script.train_to(14_003).logs);
    // These attempts are too short to measure a step time, so the printed one is used.
    assert_eq!(only_job(twins.assert_same_jobs(0.05)).attempt_count, 361);
    assert!(twins.compacted.len() < 250, "{} sources", twins.compacted.len());
}

#[test]
fn jobs_that_follow_each_other_in_one_log_keep_their_ids_and_figures() {
    let (mut script, mut rng, mut twins) =
        (Script::new(), Rng::with_seed(2), TwinReaders::default());
    for saves in [100, 30, 900, 10, 200, 300, 50] {
        script.wait(600.0).start(90.0, 0);
        (0..saves).for_each(|_| train_and_save(&mut script, &mut rng));
        twins.read(&mut script.train_to(script.step + 5).finish_training().logs);
        twins.assert_same_jobs(0.01);
    }
    assert!(twins.history.unwrap().finished.len() >= 3);
}

#[test]
fn steps_that_count_within_an_epoch_keep_their_numbers() {
    let (mut script, mut twins) = (Script::new(), TwinReaders::default());
    for epoch in 0..1500 {
        for batch in 1..=10 {
            let line = format!("Epoch [{epoch}/2000] Step [{batch}/10] loss: 0.5");
            script.wait(10.0).print(Rank::First, &line);
        }
        script.wait(70.0).print(Rank::First, &format!("Saved checkpoint to /c/epoch{epoch}.pt"));
        if epoch == 99 {
            script.print(Rank::First, OOM).new_pods(60.0);
        }
        if epoch % 100 == 0 {
            twins.read(&mut script.logs);
        }
    }
    twins.read(&mut script.logs);
    assert_eq!(
        (only_job(twins.assert_same_jobs(0.01)).current_step, twins.cuts > 1),
        (Some(15_000), true)
    );
}

#[test]
fn history_that_is_still_needed_is_not_cut() {
    let (_, twins) = compacted_once();
    let (whole, cut) = (workload(&twins.whole), twins.history.unwrap().cut());
    let compact = |read_until, needed| compaction::compact(&whole, VIEW, read_until, &|_| needed);
    assert!(
        compact(f64::MAX, Some(cut - SECS_PER_DAY)).unwrap().history.cut() < cut - SECS_PER_DAY
    );
    assert!(compact(cut - SECS_PER_DAY, None).unwrap().history.cut() < cut - SECS_PER_DAY);
    assert_eq!(compact(f64::MAX, Some(T0)).err(), Some(NoCut::HeldBack));
}

#[test]
fn history_is_compacted_however_few_step_lines_lie_between_checkpoints() {
    for reports_between in 1..=3 {
        let (mut script, mut twins) = (Script::new(), TwinReaders::default());
        for step in 1..=3000 * reports_between {
            script.wait(10.0).print(Rank::First, &format!("step {step} loss 2.5"));
            if step % reports_between == 0 {
                script.wait(2.0).print(Rank::First, &format!("Saved checkpoint to /c/step-{step}"));
            }
            if step % (100 * reports_between) == 0 {
                twins.read(&mut script.logs);
            }
        }
        let job = only_job(twins.assert_same_jobs(0.01));
        assert_eq!(job.checkpoint_count, 3000);
        assert!(job.checkpoints.len() < 750, "{} are held", job.checkpoints.len());
    }
}

#[test]
fn checkpoints_that_are_inferred_from_pauses_count_once_and_keep_their_paths() {
    let (mut script, mut twins) = (Script::new(), TwinReaders::default());
    script.print(Rank::First, "output_dir=/out,");
    script.print(Rank::First, "***** Running training *****");
    let mut elapsed = 0;
    for step in 1..=30_000 {
        let took = if step > 1 && step % 10 == 1 { 4 } else { 1 };
        elapsed += took;
        let clock = format!("{}:{:02}:{:02}", elapsed / 3600, elapsed / 60 % 60, elapsed % 60);
        let bar = format!(" 10%|#| {step}/90000 [{clock}<00:10,  1.00s/it]");
        script.wait(f64::from(took)).print(Rank::First, &bar);
        if step % 10 == 0 {
            script.print(Rank::First, "{'loss': 2.5, 'learning_rate': 1e-05, 'epoch': 0.1}");
        }
        if step % 6000 == 0 {
            twins.read(&mut script.logs);
        }
    }
    assert!(twins.cuts > 1);
    let job = only_job(twins.assert_same_jobs(0.01));
    assert_eq!(job.checkpoint_count, 2999);
    assert_eq!(job.checkpoints.last().unwrap().path.as_deref(), Some("/out/checkpoint-29990"));
}

#[test]
fn a_thousand_jobs_in_one_log_are_all_kept() {
    let (mut script, mut twins) = (Script::new(), TwinReaders::default());
    for training in 1..=1000 {
        script.wait(60.0).start(20.0, 0).train_to(4).save(3.0).train_to(8).finish_training();
        if training % 250 == 0 {
            twins.read(&mut script.logs);
        }
    }
    assert_eq!(twins.assert_same_jobs(0.01).len(), 1000);
    assert!(twins.history.unwrap().finished.len() > 900);
}

#[test]
fn over_the_memory_limit_history_is_compacted_though_its_spans_are_unsent() {
    let (mut script, mut twins) = (Script::new(), TwinReaders::default());
    twins.are_spans_unsent = true;
    script.start(90.0, 0);
    for round in 1..=2 {
        (0..7000).for_each(|_| _ = script.train_to(script.step + 4).save(20.0));
        twins.read(&mut script.logs);
        assert_eq!(twins.cuts, round - 1);
    }
    assert!(twins.compacted.values().all(|reader| reader.weight() < cuts::weight_limit(1) * 3 / 4));
    assert_eq!(only_job(twins.assert_same_jobs(0.01)).checkpoint_count, 14_000);
}

#[test]
fn checkpoints_with_no_steps_between_them_are_counted_with_a_caveat() {
    let (mut script, mut twins) = (Script::new(), TwinReaders::default());
    script.start(90.0, 0).train_to(100);
    (0..14_000).for_each(|_| _ = script.wait(5.0).save(20.0));
    twins.read(&mut script.logs);
    assert!(twins.compacted.values().all(|reader| reader.weight() < cuts::weight_limit(1) * 3 / 4));
    let [whole, compacted] = [twins.full_input(), twins.compacted_input()]
        .map(|workload| only_job(ledger::jobs(&workload, VIEW)));
    assert_eq!((compacted.checkpoint_count, &compacted.id), (whole.checkpoint_count, &whole.id));
    assert!(compacted.caveats.contains(&Caveat::InexactCompaction));
}

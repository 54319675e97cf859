//! Tests the reading of event files by the jobs that come out of them.

use std::path::Path;

use super::writer::{EventWriter, field};
use crate::ledger::View;
use crate::ledger::tests::script::{BUILT_IN, T0, account_sources, event_source, only_job};
use crate::model::digest::Digest;
use crate::model::event::Reason;
use crate::model::snapshot::{AccountedJob, Category};
use crate::parse::frame::Scratch;
use crate::parse::reader::{Reader, StoredReader};
use crate::util::codec;

const PATH: &str = "/runs/a/events.out.tfevents.1772359200.gpu-7.42.0";

fn digest(bytes: &[u8]) -> Digest {
    Digest::clone(&event_source(PATH, bytes).digest)
}

fn job(events: &EventWriter) -> AccountedJob {
    only_job(account_sources(vec![event_source(PATH, &events.bytes)], View::AsOfLastLine))
}

/// Returns a file with 100 steps of a second each, after a start-up of 10 seconds.
fn hundred_steps() -> EventWriter {
    let mut events = EventWriter::open(T0);
    events.train(T0 + 10.0, 1..=100, 1.0);
    events
}

#[track_caller]
fn assert_secs(job: &AccountedJob, category: Category, want: f64) {
    let got = job.times.get(category).unwrap();
    assert!((got - want).abs() < 0.1, "{category:?} is not {want}: {:?}", job.times);
}

fn damaged_records(digest: &Digest) -> u64 {
    digest.event_file.as_ref().unwrap().damaged_records
}

#[test]
fn steps_losses_evaluations_and_other_scalars_reach_the_job() {
    let (mut events, mut at) = (EventWriter::open(T0), T0 + 10.0);
    for step in 1..=100 {
        at += 1.0;
        events.scalar(at, step, "Loss/train", 0.1).scalar(at, step, "entropy", 3.0);
        events.scalar(at, step, "lr", 0.5);
        if step % 25 == 0 {
            at += 5.0;
            events.scalar(at, step, "Loss/val", 0.25).scalar(at, step, "val/bleu", 30.0);
        }
    }
    let job = job(&events);
    assert_eq!((job.current_step, job.loss, job.attempt_count), (Some(100), Some(0.1), 1));
    for (name, value) in [("entropy", 3.0), ("learning_rate", 0.5), ("validation_loss", 0.25)] {
        assert_eq!(job.metrics.get(name), Some(&value), "{:?}", job.metrics);
    }
    assert_secs(&job, Category::Productive, 100.0);
    assert_secs(&job, Category::Evaluation, 20.0);
    assert_secs(&job, Category::Startup, 10.0);
}

#[test]
fn tags_that_count_samples_or_epochs_are_no_restarts_in_any_order() {
    for tags in [["lm loss vs samples", "lm loss"], ["by_token", "by_step"], ["loss/a", "loss/b"]] {
        let mut events = EventWriter::open(T0);
        events.scalar(T0, 0, "parameters", 7e9);
        for step in 1..=1000 {
            let at = T0 + step as f64;
            events.scalar(at, 512 * step, tags[0], 1.0).scalar(at, step, tags[1], 1.0);
            if step % 100 == 0 {
                events.scalar(at, step / 100, "epoch_loss", 1.0);
            }
        }
        let job = job(&events);
        assert_eq!((job.current_step, job.attempt_count), (Some(1000), 1), "{tags:?}");
    }
}

#[test]
fn steps_that_go_back_are_a_restart_that_loses_work() {
    let mut events = hundred_steps();
    events.train(T0 + 140.0, 81..=150, 1.0);
    let job = job(&events);
    assert_eq!((job.attempt_count, job.current_step), (2, Some(150)));
    assert_secs(&job, Category::LostWork, 20.0);
    assert_secs(&job, Category::Productive, 150.0);
}

#[test]
fn a_count_that_begins_again_in_each_epoch_is_no_restart() {
    let (mut events, mut at) = (EventWriter::open(T0), T0);
    for _epoch in 0..4 {
        at = events.train(at, 0..50, 1.0);
    }
    let job = job(&events);
    assert_eq!((job.attempt_count, job.current_step), (1, Some(199)));
    assert_secs(&job, Category::Productive, 200.0);
}

#[test]
fn a_loss_with_no_step_is_counted() {
    let mut events = EventWriter::open(T0);
    events.train(T0, [0; 50], 2.0);
    let job = job(&events);
    assert_eq!((job.step_reports, job.attempt_count), (50, 1));
}

#[test]
fn losses_that_were_all_written_afterwards_give_no_goodput() {
    let mut events = EventWriter::open(T0);
    events.train(T0 + 600.0, 1..=500, 0.0001);
    let job = job(&events);
    assert_eq!((job.current_step, job.goodput), (Some(500), None));
}

#[test]
fn one_wrong_time_or_step_changes_nothing() {
    let clean = job(&hundred_steps());
    for (at, step) in
        [(f64::NAN, 50), (0.0, 50), (T0 + 1e8, 50), (T0 + 60.0, 1 << 40), (T0 + 60.0, -1)]
    {
        let mut events = EventWriter::open(T0);
        events.train(T0 + 10.0, 1..50, 1.0);
        events.scalar(at, step, "loss", 1.0).train(T0 + 60.0, 51..=100, 1.0);
        let job = job(&events);
        assert_eq!((job.current_step, job.attempt_count), (Some(100), 1), "{at} {step}");
        assert!((job.goodput.unwrap() - clean.goodput.unwrap()).abs() < 1e-3, "{at} {step}");
    }
}

#[test]
fn a_loss_that_stays_nan_is_a_divergence() {
    let mut events = hundred_steps();
    for step in 101..=110 {
        events.scalar(T0 + 10.0 + step as f64, step, "loss", f32::NAN);
    }
    events.train(T0 + 150.0, 91..=120, 1.0);
    assert_eq!(job(&events).interruptions[0].reason, Reason::Nan);
}

#[test]
fn tensors_of_each_numeric_type_are_scalars() {
    let mut events = hundred_steps();
    let contents: [(&str, u8, &[u8]); 7] = [
        ("float", 1, &1.5_f32.to_le_bytes()),
        ("double", 2, &1.5_f64.to_le_bytes()),
        ("bfloat16", 14, &0x3fc0_u16.to_le_bytes()),
        ("half", 19, &0x3e00_u16.to_le_bytes()),
        ("int64", 9, &3_i64.to_le_bytes()),
        ("vector", 1, &[0; 8]),
        ("text", 7, b"abcd"),
    ];
    for (tag, dtype, content) in contents {
        events.tensor(T0 + 110.0, 100, tag, dtype, content);
    }
    let metrics = &job(&events).metrics;
    let values = contents.map(|(tag, ..)| metrics.get(tag).copied());
    assert_eq!(values, [Some(1.5), Some(1.5), Some(1.5), Some(1.5), Some(3.0), None, None]);
}

#[test]
fn the_loss_is_found_behind_thousands_of_other_tags() {
    let mut events = EventWriter::open(T0);
    for step in 1..=20 {
        for layer in 0..2000 {
            events.scalar(T0 + 10.0 * step as f64, step, &format!("norm/{layer}"), 1.0);
        }
        events.scalar(T0 + 10.0 * step as f64, step, "loss", 0.5);
    }
    let job = job(&events);
    assert_eq!((job.current_step, job.loss), (Some(20), Some(0.5)));
    assert!(job.metrics.len() < 100, "{} values", job.metrics.len());
}

#[test]
fn a_session_log_shows_a_checkpoint() {
    let mut events = hundred_steps();
    events.session_log(T0 + 115.0, 100, 3, "/ckpt/model-100").train(T0 + 115.0, 101..=120, 1.0);
    let job = job(&events);
    assert_eq!(job.checkpoints[0].step, Some(100));
    assert_secs(&job, Category::Checkpoint, 5.0);
}

#[test]
fn a_cut_last_record_is_not_yet_written() {
    let whole = hundred_steps();
    let mut longer = whole.clone();
    longer.scalar(T0 + 111.0, 101, "loss", 1.0);
    for length in whole.bytes.len()..longer.bytes.len() {
        let cut = Digest { position: whole.bytes.len() as u64, ..digest(&longer.bytes[..length]) };
        assert_eq!(format!("{cut:?}"), format!("{:?}", digest(&whole.bytes)), "{length} bytes");
    }
}

#[test]
fn a_flipped_byte_costs_at_most_its_record_and_is_counted() {
    let clean = hundred_steps().bytes;
    for index in (0..200).chain(2000..2100) {
        let mut bytes = clean.clone();
        bytes[index] ^= 0x10;
        let digest = digest(&bytes);
        assert_eq!((damaged_records(&digest), digest.series.len()), (1, 1), "byte {index}");
        assert_eq!(digest.series[0].last_step(), Some(100), "byte {index}");
    }
}

#[test]
fn a_huge_length_a_hole_or_a_cut_record_is_skipped_and_counted() {
    let cut_record = EventWriter::default().scalar(T0, 1, "loss", 1.0).bytes[..20].to_vec();
    let header = |length: u64| EventWriter::default().header(length).bytes.clone();
    let mut overlong_record = header(100 << 20);
    overlong_record.extend(&EventWriter::default().scalar(T0, 1, "loss", 1.0).bytes[12..]);
    for damage in [
        header(u64::MAX),
        header(1 << 40),
        header(100 << 20),
        overlong_record,
        vec![0; 70_000],
        cut_record,
    ] {
        let mut events = hundred_steps();
        events.bytes.extend(&damage);
        events.train(T0 + 110.0, 101..=200, 1.0);
        assert_eq!(damaged_records(&digest(&events.bytes)), 1, "{:?}", &damage[..12]);
        assert_eq!(job(&events).current_step, Some(200));
    }
}

#[test]
fn images_and_graphs_are_passed_over_without_being_kept() {
    let mut events = hundred_steps();
    events.event(T0 + 110.0, 0, &field(4, &[1; 1000])).image(T0 + 110.0, 100, "sample", 3 << 20);
    let mut reader = Reader::new(BUILT_IN.clone(), T0);
    reader.read_as_event_file(Path::new(PATH));
    reader.push(&events.bytes[..2 << 20], &mut Scratch::default());
    assert!(rmp_serde::to_vec_named(&reader.to_stored()).unwrap().len() < 100_000);
    events.train(T0 + 110.0, 101..=110, 1.0);
    assert_eq!(
        (damaged_records(&digest(&events.bytes)), job(&events).current_step),
        (0, Some(110))
    );
}

#[test]
fn a_reader_that_is_stored_after_any_read_continues_to_the_same_digest() {
    let (mut events, mut at) = (EventWriter::open(T0), T0);
    for round in 0..8 {
        at = events.train(at + 9.0, 80 * round..80 * round + 100, 1.0);
        events.scalar(at + 3.0, 80 * round + 99, "val_loss", 1.0).image(
            at,
            0,
            "a",
            40_000 * round as usize,
        );
        events.bytes.extend([7; 33]);
    }
    let steady = format!("{:?}", digest(&events.bytes));
    for seed in 0..4 {
        let (mut rng, mut rest) = (fastrand::Rng::with_seed(seed), &events.bytes[..]);
        let mut reader = Reader::new(BUILT_IN.clone(), T0);
        reader.read_as_event_file(Path::new(PATH));
        while !rest.is_empty() {
            let longest = if rng.bool() { 30 } else { 40_000 };
            let (read, later) = rest.split_at(rng.usize(1..longest).min(rest.len()));
            reader.push(read, &mut Scratch::default());
            let stored: StoredReader = codec::decode(&codec::encode(&reader.to_stored())).unwrap();
            (reader, rest) = (stored.restore(BUILT_IN.clone()).unwrap(), later);
        }
        assert!(format!("{:?}", reader.into_digest()) == steady, "seed {seed}");
    }
}

#[test]
fn each_frameworks_tags_identify_its_profile() {
    for (directory, tags, profile) in [
        ("tb", &["lm loss", "learning-rate"][..], "tensorboard-megatron"),
        ("tb", &["loss_metrics/global_avg_loss", "tflops"], "tensorboard-torchtitan"),
        ("tb", &["learning/loss"], "tensorboard-maxtext"),
        ("version_0", &["hp_metric", "train_loss", "epoch"], "tensorboard-lightning"),
        ("version_0", &["hp_metric", "reduced_train_loss"], "tensorboard-nemo"),
        ("run", &["train/loss", "train/learning_rate", "train/epoch"], "tensorboard-hf-trainer"),
        ("train", &["epoch_loss", "epoch_learning_rate"], "tensorboard-keras"),
        ("validation", &["epoch_loss"], "tensorboard-validation"),
        ("train", &["train/box_loss"], "tensorboard-ultralytics"),
        ("PPO_1", &["time/fps"], "tensorboard-stable-baselines3"),
        ("run", &["train/loss", "train/learning_rate"], "tensorboard"),
    ] {
        let identified = BUILT_IN.tag_profiles.identify(tags, directory).unwrap();
        assert_eq!(identified.flags.name, profile);
    }
}

#[test]
fn trainers_evaluations_show_its_steps_if_its_loss_is_rare() {
    let (mut events, mut at) = (EventWriter::open(T0), T0);
    for step in 1..=900 {
        at += 1.0;
        if step == 500 {
            events.scalar(at, step, "train/loss", 2.0).scalar(at, step, "train/learning_rate", 0.1);
        } else if step % 300 == 0 {
            at += 100.0;
            events.scalar(at, step, "eval/loss", 2.0).scalar(at, step, "eval/runtime", 100.0);
        } else {
            continue;
        }
        events.scalar(at + 1e-4, step, "train/epoch", step as f32 / 300.0);
    }
    events.scalar(at + 0.01, 900, "train/train_loss", 2.0).scalar(
        at + 0.01,
        900,
        "train/epoch",
        3.0,
    );
    let job = job(&events);
    assert_eq!((job.current_step, job.attempt_count), (Some(900), 1));
    assert_secs(&job, Category::Productive, 900.0);
    assert_secs(&job, Category::Evaluation, 300.0);
}

#[test]
fn a_loss_that_is_written_after_each_evaluation_gives_an_estimate() {
    let (mut events, mut at) = (EventWriter::open(T0), T0);
    for epoch in 1..=200 {
        at += 60.0;
        events.scalar(at, 20 * epoch, "val_loss", 1.0).scalar(
            at + 0.5,
            20 * epoch,
            "train_loss",
            1.0,
        );
    }
    assert_eq!(job(&events).caveats[0].code(), "hidden_pauses");
}

//! Plain logs whose timestamps are missing, in several zones, or wrong.

use std::ops::RangeInclusive;

use super::script::{BUILT_IN, OOM, T0, account, only_job};
use crate::ledger::View;
use crate::model::digest::{DateGuess, Digest};
use crate::model::snapshot::Category::{self, *};
use crate::model::snapshot::{AccountedJob, Caveat};
use crate::parse::frame::Scratch;
use crate::parse::reader::Reader;
use crate::util::time::{self, SECS_PER_DAY, Time};

const HOUR: f64 = 3600.0;

fn instant(text: &str) -> Time {
    text.parse::<jiff::Timestamp>().unwrap().as_second() as f64
}

fn line_in(format: &str, at: Time, text: &str) -> String {
    format!("{} {text}\n", time::to_timestamp(at).strftime(format))
}

fn line(at: Time, text: &str) -> String {
    line_in("%F %T%.3f", at, text)
}

/// Step lines of which step 0 would be at `start`, 10 s apart.
fn steps(start: Time, numbers: RangeInclusive<u32>) -> String {
    numbers
        .map(|step| line(start + 10.0 * f64::from(step), &format!("step {step} loss 2.5")))
        .collect()
}

fn megatron_step(step: u32, millis: u32) -> String {
    format!(
        " iteration {step}/ 900 | elapsed time per iteration (ms): {millis}.0 | lm loss: 2.5 |\n"
    )
}

fn job(parts: &[String]) -> AccountedJob {
    only_job(account(&BUILT_IN, [("train.log", parts.concat().as_str())], View::AsOfLastLine))
}

fn digest(log: &str, written: &str) -> Digest {
    let mut reader = Reader::new(BUILT_IN.clone(), instant(written));
    reader.push(log.as_bytes(), &mut Scratch::default());
    reader.end(&mut Scratch::default());
    reader.into_digest()
}

/// Checks the job's whole time and that of one category, to within a second.
#[track_caller]
fn assert_seconds(
    case: &str,
    job: &AccountedJob,
    total: f64,
    (category, seconds): (Category, f64),
) {
    let got = job.training_time.zip(job.times.0).map(|(total, times)| (total.0, times[category]));
    assert!(
        got.is_some_and(|got| (got.0 - total).abs() < 1.0 && (got.1 - seconds).abs() < 1.0),
        "{case}: {got:?} in {:?}",
        job.times
    );
}

#[test]
fn one_odd_line_changes_nothing() {
    let at = T0 + 500.0;
    for (case, odd) in [
        ("a zone ahead", line(at + 2.0 * HOUR + 3.0, "INFO prefetched")),
        ("a zone behind", line(at - 8.0 * HOUR + 3.0, "INFO prefetched")),
        ("a clock four minutes ahead", line(at + 240.0, "INFO prefetched")),
        ("next week", line(at + 7.3 * SECS_PER_DAY, "sample 7")),
        ("years ahead", line(at + 4000.0 * SECS_PER_DAY, "sample 7")),
        ("years ago", line(at - 4000.0 * SECS_PER_DAY, "sample 7")),
        ("a late copy of old steps", steps(T0, 2..=3)),
    ] {
        let job = job(&[steps(T0, 1..=50), odd, steps(T0, 51..=100)]);
        assert_seconds(case, &job, 990.0, (Productive, 990.0));
    }
    for (case, ahead) in [("last, in another zone", 2.0 * HOUR), ("last, next week", 7e5)] {
        let job = job(&[steps(T0, 1..=100), line(T0 + 1000.0 + ahead, "INFO prefetched")]);
        assert_seconds(case, &job, 990.0, (Productive, 990.0));
    }
}

#[test]
fn a_clock_that_jumps_and_returns_changes_nothing() {
    for error in [HOUR, 1234.0, 40.0 * SECS_PER_DAY, -HOUR, -1234.0, -400.0 * SECS_PER_DAY] {
        for last_wrong in [41, 60] {
            let wrong = steps(T0 + error, 41..=last_wrong);
            let job = job(&[steps(T0, 1..=40), wrong, steps(T0, last_wrong + 1..=100)]);
            assert_seconds(&format!("{error} s until {last_wrong}"), &job, 990.0, (Stall, 0.0));
        }
    }
}

#[test]
fn ranks_whose_clocks_differ_slightly_change_nothing() {
    let log: Vec<String> = (1..=100).map(|n| steps(T0, n..=n) + &steps(T0 + 25.0, n..=n)).collect();
    let times = job(&log).times.0.unwrap();
    assert_eq!(times[Productive].round(), 990.0);
    assert!(times.total() <= 990.0 + 25.0, "{times:?}");
}

#[test]
fn a_launcher_in_another_zone_does_not_lengthen_the_start_up() {
    for zone in [-8.0 * HOUR, 5.5 * HOUR] {
        let job = job(&[line(T0 - 50.0 + zone, "INFO launching"), steps(T0, 1..=100)]);
        assert_seconds(&zone.to_string(), &job, 1050.0, (Startup, 50.0));
        assert_eq!(job.training_start_time.map(|start| start.0), Some(T0 - 50.0));
    }
}

#[test]
fn an_hour_is_summer_time_only_when_clocks_change() {
    for (case, skipped_hour, stall) in [
        ("a Sunday night in March", "2026-03-29T02:00:00Z", 0.0),
        ("that afternoon", "2026-03-29T14:00:00Z", HOUR),
        ("the next night", "2026-03-30T02:00:00Z", HOUR),
        ("a Sunday night in June", "2026-06-28T02:00:00Z", HOUR),
    ] {
        let start = instant(skipped_hour) - 505.0;
        let job = job(&[steps(start, 1..=50), steps(start + HOUR, 51..=100)]);
        assert_seconds(case, &job, 990.0 + stall, (Stall, stall));
    }
}

#[test]
fn a_real_hang_is_seen_among_lines_in_another_zone() {
    let job = job(&[
        steps(T0, 1..=20),
        line(T0 + 203.0 + 2.0 * HOUR, "INFO prefetched"),
        steps(T0, 21..=50),
        steps(T0 + 2.0 * HOUR, 51..=70),
        line(T0 + 703.0 + 4.0 * HOUR, "INFO prefetched"),
        steps(T0 + 2.0 * HOUR, 71..=100),
    ]);
    assert_seconds("a hang", &job, 990.0 + 2.0 * HOUR, (Stall, 2.0 * HOUR));
}

#[test]
fn steps_that_are_flushed_after_a_failure_stay_before_it() {
    let job = job(&[steps(T0, 1..=50), line(T0 + 1005.0, OOM), steps(T0, 51..=100)]);
    assert_seconds("buffered", &job, 995.0, (LostWork, 995.0));
    assert_eq!(job.attempt_count, 1);
}

#[test]
fn a_step_line_with_no_timestamp_takes_its_place_from_its_neighbours() {
    for step in [2, 3, 50, 99] {
        let untimed = format!("step {step} loss 2.5\n");
        let job = job(&[steps(T0, 1..=step - 1), untimed, steps(T0, step + 1..=100)]);
        assert_seconds(&step.to_string(), &job, 990.0, (Productive, 990.0));
    }
}

#[test]
fn steps_between_headings_are_interpolated_but_not_those_between_a_first_and_a_last_line() {
    let epoch = |epoch: u32| -> String {
        (1..=10).map(|step| format!("step {} loss 2.5\n", 10 * epoch + step)).collect()
    };
    let heading = |epoch: u32| line(T0 + 600.0 * f64::from(epoch), "shuffled");
    let headed = job(&[0, 1, 2, 3].map(|number| heading(number) + &epoch(number)));
    assert_seconds("headings", &headed, 2400.0, (Productive, 2400.0));
    assert!(headed.caveats.contains(&Caveat::InterpolatedTimes));
    assert_eq!(job(&[heading(0), epoch(0), epoch(1), heading(2)]).goodput, None);
}

#[test]
fn only_a_mean_step_time_counts_for_every_step_of_its_interval() {
    let stall = |line: fn(u32, u32) -> String| {
        let millis = |step| if step == 100 { 61_000 } else { 1000 };
        let lines: Vec<String> = (1..=20).map(|n| line(10 * n, millis(10 * n))).collect();
        job(&lines).times.0.unwrap()[Stall].round()
    };
    assert_eq!(
        stall(|step, ms| format!("iter {step}: loss 2.5, time {ms}.00ms, mfu 20.00%\n")),
        60.0
    );
    assert_eq!(stall(megatron_step), 600.0);
}

#[test]
fn step_times_do_not_push_the_clock_past_a_later_timestamp() {
    let mut log = vec![line(T0, "INFO starting")];
    log.extend((1..=100).map(|step| megatron_step(step, 12_000)));
    log.push(line(T0 + 1000.0, "INFO still here"));
    assert_seconds("overshoot", &job(&log), 1000.0, (Stall, 0.0));
}

#[test]
fn a_stray_step_number_adds_no_step_times() {
    for stray in [3, 70_000] {
        let log: Vec<String> =
            (1..=50).chain([stray]).chain(51..=100).map(|step| megatron_step(step, 5000)).collect();
        assert_seconds(&stray.to_string(), &job(&log), 500.0, (Productive, 500.0));
    }
}

#[test]
fn a_date_that_proves_to_be_day_first_keeps_its_durations() {
    let start = instant("2024-09-11T23:50:00Z");
    let log: String = (0..=30)
        .map(|n| {
            line_in("[%d/%m/%y %T]", start + HOUR * f64::from(n), &format!("step {n} loss 2.5"))
        })
        .collect();
    assert_eq!(digest(&log, "2026-01-01T00:00:00Z").span, Some((start, start + 30.0 * HOUR)));
}

#[test]
fn a_guessed_date_is_marked_and_is_not_in_the_future() {
    let start = instant("2025-12-30T12:00:00Z");
    let log = |format| -> String {
        let at = |step| start + 6.0 * HOUR * f64::from(step);
        (0..=12).map(|step| line_in(format, at(step), &format!("step {step} loss 2.5"))).collect()
    };
    for (format, written, guess) in [
        ("[%m/%d %T]", "2026-01-05T00:00:00Z", Some(DateGuess::Year)),
        ("[%m/%d %T]", "2026-12-31T00:00:00Z", Some(DateGuess::Year)),
        ("[%T]", "2026-01-02T12:01:00Z", Some(DateGuess::Date)),
        ("%F %T", "2026-12-31T00:00:00Z", None),
    ] {
        let digest = digest(&log(format), written);
        let want = (Some((start, start + 3.0 * SECS_PER_DAY)), guess);
        assert_eq!((digest.span, digest.date_guess), want, "{format} {written}");
    }
    assert!(job(&[log("[%m/%d %T]")]).caveats.contains(&Caveat::YearGuessed));
}

#[test]
fn a_log_that_is_timed_by_reading_forgets_a_wall_clock_that_was_briefly_ahead() {
    let mut reader = Reader::new(BUILT_IN.clone(), T0);
    reader.caught_up(T0);
    for step in 1..=80 {
        let error = if (30..50).contains(&step) { HOUR } else { 0.0 };
        reader.reading_live(T0 + f64::from(step) + error);
        reader.push(format!("step {step} loss 2.5\n").as_bytes(), &mut Scratch::default());
    }
    assert_eq!(reader.into_digest().span, Some((T0 + 1.0, T0 + 80.0)));
}

/// submitit prints timestamps around a job that may print none.
#[test]
fn in_a_live_log_with_rare_timestamps_printed_step_times_are_not_added_twice() {
    let mut reader = Reader::new(BUILT_IN.clone(), T0);
    let mut read = |secs: u32, line: &str| {
        reader.reading_live(T0 + f64::from(secs));
        reader.push(format!("{line}\n").as_bytes(), &mut Scratch::default());
    };
    read(0, "submitit INFO (2026-03-01 10:00:00,000) - Loading pickle: 1_submitted.pkl");
    for step in 1..=10 {
        read(step, &format!(" iteration {step}/ 99 | elapsed time per iteration (ms): 1000.0 |"));
    }
    read(13, "successfully saved checkpoint from iteration 10 to /c");
    let saved_after_secs = reader.into_digest().events.last().unwrap().at - T0;
    assert!((saved_after_secs - 13.0).abs() < 0.01, "{saved_after_secs}");
}

#[test]
fn a_no_break_space_is_a_space() {
    let log = steps(T0, 1..=20).replace(' ', "\u{a0}");
    assert_seconds("no-break spaces", &job(&[log]), 190.0, (Productive, 190.0));
}

#[test]
fn a_line_that_follows_a_frame_of_a_progress_bar_is_read() {
    let frame = "\rLoading: |          | 0/? [00:00<?, ?it/s]\x1b[A";
    let log: Vec<String> =
        (1..=20).map(|step| frame.to_owned() + &steps(T0, step..=step)).collect();
    assert_seconds("after a frame", &job(&log), 190.0, (Productive, 190.0));
}

//! The bodies of the fuzz targets in `fuzz/`. No input may make one panic, hang or run out of
//! memory.
//!
//! They are in the library so that they can reach private modules, and so that unit tests can run
//! them.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use crate::ledger::{self, Source, View};
use crate::model::digest::Digest;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::model::settings;
use crate::output::traces::spans;
use crate::parse::event_file::repair_checksums;
use crate::parse::frame::Scratch;
use crate::parse::profile::{Library, Profile};
use crate::parse::reader::Reader;
use crate::platform::profile_dir;
use crate::util::codec;
use crate::util::time::{SECS_PER_DAY, Time, to_timestamp};

/// A fixed time, 1 March 2026, so that an input always behaves the same way.
const NOW: Time = 1_772_359_200.0;

static BUILT_IN: LazyLock<Arc<Library>> =
    LazyLock::new(|| Arc::new(profile_dir::load(None, None).expect("the built-in profiles load")));

/// Runs `log` through the parser, the ledger and the export of spans. The size of each read depends
/// on the log's length, so the fuzzer varies where lines are split.
pub fn framing(log: &[u8]) {
    let digest = read(&BUILT_IN, log, 64 + log.len() % 1000);
    assert!(digest.is_valid(), "the digest could not be stored: {digest:?}");
    account([digest]);
}

/// Reads `bytes` as an event file, both as they are and with their checksums repaired, since a
/// fuzzer would seldom get past those. The second is also merged with a restart of it, which has
/// its second half, and with a log.
pub fn event_file(bytes: &[u8]) {
    account([read_event_file(bytes)]);
    let mut repaired = bytes.to_vec();
    repair_checksums(&mut repaired);
    let (first, second) = repaired.split_at(repaired.len() / 2);
    let whole = read_event_file(&repaired);
    let log = log_of_steps(&whole, bytes.len().is_multiple_of(2));
    account([whole]);
    account([read_event_file(first), read_event_file(second), read(&BUILT_IN, &log, usize::MAX)]);
}

fn read_event_file(bytes: &[u8]) -> Digest {
    let mut reader = Reader::new(BUILT_IN.clone(), NOW);
    reader.quote_lines([Arc::from("fuzz.tfevents")].into());
    reader.read_as_event_file(Path::new("fuzz.tfevents"));
    let reads = bytes.chunks(64 + bytes.len() % 1000);
    reads.for_each(|bytes| reader.push(bytes, &mut Scratch::default()));
    let digest = reader.into_digest();
    assert!(digest.is_valid(), "the digest could not be stored: {digest:?}");
    digest
}

/// Returns the log of a loop that printed the steps of `digest`, and saved at every fourth.
fn log_of_steps(digest: &Digest, has_times: bool) -> Vec<u8> {
    let mut log = String::new();
    for point in digest.series.iter().flat_map(|series| &series.points) {
        let header = has_times.then(|| format!("{} stdout F ", to_timestamp(point.at)));
        let header = header.unwrap_or_default();
        log += &format!("{header}step {} loss 0.5\n", point.step);
        if point.step.is_multiple_of(4) {
            log += &format!("{header}saved checkpoint to step-{}\n", point.step);
        }
    }
    log.into_bytes()
}

/// Compiles `text` as a profile. If it is valid, reads the same text as a log, because its examples
/// are lines that its rules match.
pub fn profile(text: &[u8]) {
    let parsed = Profile::parse("fuzz.yaml", &String::from_utf8_lossy(text));
    if let Ok(library) = parsed.and_then(|profile| Library::new(vec![profile], None)) {
        account([read(&Arc::new(library), text, usize::MAX)]);
    }
}

/// Decodes a stored digest and accounts for it. The input is not compressed, because a fuzzer would
/// never get past the gzip checksum.
pub fn digest(plain: &[u8]) {
    if let Some(digest) = codec::decode_plain(plain).ok().filter(Digest::is_valid) {
        account([digest]);
    }
}

/// Returns the encoded digest of `log`, as a seed for `digest`. Most samples are dropped to keep it
/// small.
pub fn digest_of(log: &[u8]) -> Vec<u8> {
    let mut digest = read(&BUILT_IN, log, usize::MAX);
    digest.profiles.iter_mut().for_each(|profile| profile.samples.truncate(1));
    rmp_serde::to_vec_named(&digest).expect("a digest can be encoded")
}

fn read(library: &Arc<Library>, log: &[u8], read_size: usize) -> Digest {
    let (mut reader, mut scratch) = (Reader::new(library.clone(), NOW), Scratch::default());
    reader.quote_lines([Arc::from("fuzz.log")].into());
    log.chunks(read_size).for_each(|bytes| reader.push(bytes, &mut scratch));
    reader.end(&mut scratch);
    reader.into_digest()
}

/// Computes the digests' jobs, both as a report and as a live agent would, and renders them.
fn account<const N: usize>(digests: [Digest; N]) {
    let source = |(index, digest): (usize, Digest)| Source {
        origin: Arc::new(Origin { id: index.to_string(), ..Origin::default() }),
        digest: Arc::new(digest),
    };
    let sources = digests.into_iter().enumerate().map(source).collect();
    let setting = Arc::new(settings::AccountingConfig {
        has_detail: true,
        lists_decisions: true,
        ..Default::default()
    });
    let workload = ledger::LedgerInput {
        config: setting,
        ..crate::ledger::LedgerInput::new(&JobKey::new("fuzz"), sources)
    };
    for view in [
        View::AsOfLastLine,
        View::Live { now: NOW + SECS_PER_DAY, timed_out: false, timeout: SECS_PER_DAY },
    ] {
        for job in ledger::jobs(&workload, view) {
            serde_json::to_string(&job.job).expect("a job can be serialized");
            spans::ended_spans(&job);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_target_accepts_its_seeds() {
        let read =
            |path: &str| std::fs::read(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let log = read("tests/samples/megatron-lm.log");
        let seed = super::digest_of(&log);
        assert!(
            crate::util::codec::decode_plain::<crate::model::digest::Digest>(&seed)
                .unwrap()
                .is_valid()
        );
        super::framing(&log);
        super::digest(&seed);
        super::profile(&read("profiles/megatron-lm.yaml"));
        super::profile(&read("profiles/tensorboard/tensorboard.yaml"));
        let mut events = crate::parse::event_file::writer::EventWriter::open(super::NOW);
        events.train(super::NOW + 5.0, 1..40, 1.0);
        super::event_file(&events.bytes);
    }

    #[test]
    fn inputs_that_fuzzing_found_do_not_panic() {
        super::framing(include_bytes!("../tests/fuzzed/framing-attempt-of-no-length"));
    }

    #[test]
    fn a_huge_jump_in_steps_does_not_infer_endless_checkpoints() {
        let (mut log, mut at) = (String::new(), super::NOW);
        for step in (1..=40).chain([900_000_000_000_000_u64]) {
            at += if step % 10 == 1 { 30.0 } else { 1.0 };
            log +=
                &format!("{} stdout F step {step} loss 0.5\n", crate::util::time::to_timestamp(at));
        }
        super::framing(log.as_bytes());
    }
}

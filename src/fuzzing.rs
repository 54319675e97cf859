//! The bodies of the fuzz targets in `fuzz/`. No input may make one panic, hang or run out of
//! memory.
//!
//! They are in the library so that they can reach private modules, and so that unit tests can run
//! them.

use std::sync::{Arc, LazyLock};

use crate::ledger::{self, Source, View};
use crate::model::digest::Digest;
use crate::model::job_key::JobKey;
use crate::model::settings;
use crate::output::traces::spans;
use crate::parse::frame::Scratch;
use crate::parse::profile::{Library, Profile};
use crate::parse::reader::Reader;
use crate::platform::profile_dir;
use crate::util::codec;
use crate::util::time::{SECS_PER_DAY, Time};

/// A fixed time, 1 March 2026, so that an input always behaves the same way.
const NOW: Time = 1_772_359_200.0;

static BUILT_IN: LazyLock<Arc<Library>> =
    LazyLock::new(|| Arc::new(profile_dir::load(None, None).expect("the built-in profiles load")));

/// Runs `log` through the parser, the ledger and the export of spans. The size of each read depends
/// on the log's length, so the fuzzer varies where lines are split.
pub fn framing(log: &[u8]) {
    let digest = read(&BUILT_IN, log, 64 + log.len() % 1000);
    assert!(digest.is_valid(), "the digest could not be stored: {digest:?}");
    account(digest);
}

/// Compiles `text` as a profile. If it is valid, reads the same text as a log, because its examples
/// are lines that its rules match.
pub fn profile(text: &[u8]) {
    let parsed = Profile::parse("fuzz.yaml", &String::from_utf8_lossy(text));
    if let Ok(library) = parsed.and_then(|profile| Library::new(vec![profile], None)) {
        account(read(&Arc::new(library), text, usize::MAX));
    }
}

/// Decodes a stored digest and accounts for it. The input is not compressed, because a fuzzer would
/// never get past the gzip checksum.
pub fn digest(plain: &[u8]) {
    if let Some(digest) = codec::decode_plain(plain).ok().filter(Digest::is_valid) {
        account(digest);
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

/// Computes the digest's jobs, both as a report and as a live agent would, and renders them.
fn account(digest: Digest) {
    let source = Source { origin: Arc::default(), digest: Arc::new(digest) };
    let setting = Arc::new(settings::AccountingConfig {
        has_detail: true,
        lists_decisions: true,
        ..Default::default()
    });
    let workload = ledger::LedgerInput {
        config: setting,
        ..crate::ledger::LedgerInput::new(&JobKey::new("fuzz"), vec![source])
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

//! Fuzzes the decoding of a stored or shared digest, and the accounting of the digest that results.

#![no_main]

use std::{env, fs, path::Path};

libfuzzer_sys::fuzz_target!(init: seed_corpus(), |bytes: &[u8]| goodput::fuzzing::digest(bytes));

/// Writes the digest of each sample log into the corpus.
fn seed_corpus() {
    let Some(corpus) = env::var_os("GOODPUT_FUZZ_CORPUS") else { return };
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/samples");
    for entry in samples.read_dir().expect("cannot list tests/samples").flatten() {
        if entry.path().extension().is_some_and(|extension| extension == "log") {
            let digest =
                goodput::fuzzing::digest_of(&fs::read(entry.path()).expect("cannot read a sample"));
            fs::write(Path::new(&corpus).join(entry.file_name()), digest)
                .expect("cannot write to the corpus");
        }
    }
}

//! The stored form of a reader.
//!
//! The whole reader is stored, including its unfinished lines, so that it continues exactly where
//! it was. A reader refers to values and rules by their index in the library. The profiles may
//! change before it is restored, so their names are stored too.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Reader;
use crate::parse::profile::Library;

#[derive(Serialize, Deserialize)]
pub struct StoredReader {
    /// The library's value names, by `ValueId`. Empty if the reader has no values, to save space.
    value_names: Vec<String>,
    /// The profile and the number of the rule whose multi-line event is still open.
    open_rule: Option<(String, usize)>,
    reader: Reader,
}

impl Reader {
    pub fn to_stored(&self) -> StoredReader {
        let open_rule = self.matcher.open_rule();
        let has_values = open_rule.is_some() || self.matcher.recorder.has_matched_a_profile();
        StoredReader {
            value_names: if has_values { self.library.value_names.clone() } else { Vec::new() },
            open_rule,
            reader: self.clone(),
        }
    }
}

impl StoredReader {
    /// Returns the reader, which continues with the profiles of `library`. Fails if it is damaged.
    pub fn restore(self, library: Arc<Library>) -> Result<Reader> {
        let mut reader = self.reader;
        ensure!(reader.is_valid(), "its digest contradicts itself");
        reader.matcher.change_library(&self.value_names, library.clone());
        reader.matcher.reopen_rule(self.open_rule);
        reader.event_file.iter_mut().for_each(|file| file.change_library(library.clone()));
        reader.library = library;
        Ok(reader)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::tests::script::{BUILT_IN, T0};
    use crate::parse::frame::Scratch;
    use crate::platform::profile_dir;
    use crate::util::codec;

    #[test]
    fn a_reader_that_is_stored_anywhere_in_any_log_continues_to_the_same_digest() {
        let patterns = ["samples/*.log", "samples/*/*.log", "recorded/*/pods/*/*/*.log"];
        let logs = patterns.iter().flat_map(|pattern| {
            glob::glob(&format!("{}/tests/{pattern}", env!("CARGO_MANIFEST_DIR"))).unwrap()
        });
        let (mut rng, mut scratch, mut tried) =
            (fastrand::Rng::with_seed(1), Scratch::default(), 0);
        for path in logs.flatten() {
            let log = std::fs::read(&path).unwrap();
            let [mut steady, mut stored] = [0; 2].map(|_| Reader::new(BUILT_IN.clone(), T0));
            for piece in log.chunks(rng.usize(20..60) + log.len() / 40) {
                steady.push(piece, &mut scratch);
                stored.push(piece, &mut scratch);
                let saved: StoredReader =
                    codec::decode(&codec::encode(&stored.to_stored())).unwrap();
                stored = saved.restore(BUILT_IN.clone()).unwrap();
            }
            let [steady, stored] =
                [steady, stored].map(|reader| format!("{:?}", reader.into_digest()));
            assert!(steady == stored, "{path:?}");
            tried += 1;
        }
        assert!(tried > 50, "{tried} logs");
    }

    #[test]
    fn values_keep_their_names_under_other_profiles() {
        let mut reader = Reader::new(BUILT_IN.clone(), T0);
        let line =
            b" iteration 1/ 9 | elapsed time per iteration (ms): 9.0 | learning rate: 0.5 |\n";
        reader.push(line, &mut Scratch::default());
        let fewer = Arc::new(profile_dir::load(None, Some("megatron-lm")).unwrap());
        assert_ne!(fewer.value_names, BUILT_IN.value_names);
        let digest = reader.to_stored().restore(fewer).unwrap().into_digest();
        assert_eq!(digest.profiles[0].values["learning_rate"].value, 0.5);
    }
}

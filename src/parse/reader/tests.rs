//! Tests of a whole reader, across read sizes, rotations, restarts and panics.

use super::*;
use crate::ledger::tests::script::{BUILT_IN, T0};
use crate::parse::profile::Profile;
use crate::util::codec;

fn library_of(profile: &str) -> Arc<Library> {
    Arc::new(Library::new(vec![Profile::parse("test.yaml", profile).unwrap()], None).unwrap())
}

fn after_restart(reader: &Reader) -> Reader {
    let saved: StoredReader = codec::decode(&codec::encode(&reader.to_stored())).unwrap();
    saved.restore(reader.library.clone()).unwrap()
}

/// Reads the rotations of one log in reads of `size`, with a restart after each file's first read.
fn digest_in_reads_of(size: usize, files: &[Vec<u8>]) -> Digest {
    let (mut reader, mut scratch) = (Reader::new(BUILT_IN.clone(), T0), Scratch::default());
    for file in files {
        for (index, bytes) in file.chunks(size).enumerate() {
            reader.push(bytes, &mut scratch);
            if index == 0 {
                reader = after_restart(&reader);
            }
        }
        reader.next_file();
    }
    reader.end(&mut scratch);
    reader.into_digest()
}

#[test]
fn the_size_of_reads_changes_neither_the_encoding_nor_where_a_rotation_cuts_a_line() {
    let step = |n: u32| format!(" iteration {n}/ 9 | elapsed time per iteration (ms): 9.0 |");
    let time = |n: u32| format!("2026-03-01T10:00:0{n}Z");
    let timestamped = |n| format!("{} {}\n", time(n), step(n));
    let docker = |n| {
        format!("{{\"log\":\"{}\\n\",\"stream\":\"stdout\",\"time\":\"{}\"}}\n", step(n), time(n))
    };
    let marked = format!("\u{feff}{}{}{}", timestamped(1), timestamped(2), timestamped(3));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    let cases: [(&str, Vec<Vec<u8>>); 6] = [
        ("UTF-8 with a mark", vec![marked.clone().into()]),
        ("UTF-16LE", vec![utf16(u16::to_le_bytes)]),
        ("UTF-16BE", vec![utf16(u16::to_be_bytes)]),
        ("Docker", vec![docker(1).into(), (docker(2) + &docker(3)).into()]),
        (
            "Docker after NULs",
            vec![("\0".repeat(99) + &docker(1) + &docker(2) + &docker(3)).into()],
        ),
        (
            "a last line with no newline",
            vec![timestamped(1).trim_end().into(), (timestamped(2) + &timestamped(3)).into()],
        ),
    ];
    for (case, files) in cases {
        let whole = digest_in_reads_of(usize::MAX, &files);
        let step_lines: u64 = whole
            .series
            .iter()
            .flat_map(|series| &series.points)
            .map(|point| point.step_lines)
            .sum();
        assert_eq!((step_lines, whole.span), (3, Some((T0 + 1.0, T0 + 3.0))), "{case}");
        for size in [1, 2, 3, 7, 20, 64] {
            assert_eq!(digest_in_reads_of(size, &files), whole, "{case} in reads of {size}");
        }
    }
}

#[test]
fn a_time_format_with_no_year_takes_the_year_in_which_the_log_was_written() {
    let library = library_of(
        r"{name: a, time_format: '%m%d %H:%M:%S', rules: [{event: step, match: 'step (?<step>\d+) at (?<time>.*)'}]}",
    );
    let instant = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_second() as f64;
    let mut reader = Reader::new(library, instant("2021-01-03T00:00:00Z"));
    reader.push(b"step 1 at 1231 23:59:50\nstep 2 at 0101 00:00:10\n", &mut Scratch::default());
    let want = (instant("2020-12-31T23:59:50Z"), instant("2021-01-01T00:00:10Z"));
    assert_eq!(reader.into_digest().span, Some(want));
}

#[test]
#[cfg(debug_assertions)]
fn a_panic_keeps_what_was_read_before_it_however_the_log_is_read() {
    let profiles = [
        r"{name: a, rules: [{event: step, match: 'step (?<step>\d+)'}]}",
        "{name: panics-in-debug-builds, rules: [{event: end, contains: BOOM}]}",
    ];
    let profiles = profiles.map(|text| Profile::parse("test.yaml", text).unwrap());
    let library = Arc::new(Library::new(profiles.into(), None).unwrap());
    // With no newline, the line is parsed only when the log ends or a digest is taken.
    for (ending, is_ended) in [("BOOM\nstep 3\nBOOM\n", false), ("BOOM", true), ("\rBOOM", false)] {
        let log = format!("step 1\nstep 2\n{ending}");
        for size in [1, 9, 1000] {
            let (mut reader, mut scratch) = (Reader::new(library.clone(), T0), Scratch::default());
            for bytes in log.as_bytes().chunks(size) {
                reader.push(bytes, &mut scratch);
                reader = after_restart(&reader);
            }
            if is_ended {
                reader.end(&mut scratch);
            }
            let digest = reader.into_digest();
            assert_eq!(
                (digest.abandoned, digest.series[0].last_step(), digest.position),
                (Some(Abandoned::ParserPanic), Some(2), log.len() as u64),
                "{ending:?} in reads of {size}"
            );
        }
    }
}

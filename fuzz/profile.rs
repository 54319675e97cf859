//! Fuzzes the parsing of a profile, and the reading of a log with the profile that results.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| goodput::fuzzing::profile(bytes));

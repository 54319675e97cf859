//! Fuzzes the path from the raw bytes of a log to its jobs and spans.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| goodput::fuzzing::framing(bytes));

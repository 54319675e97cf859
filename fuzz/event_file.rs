//! Fuzzes the reading of TensorBoard's event files, and their merge with a log.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| goodput::fuzzing::event_file(bytes));

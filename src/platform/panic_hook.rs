//! Prints panics with secrets masked.
//!
//! A failed slice or `unwrap` quotes its operand, which in the parser is a line of some job's log.
//! Rust's default hook would copy that line to the agent's own log, which other people can read.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::{panic, thread};

use crate::model::redact::{TextForm, mask_bytes};

/// Replaces the process's panic hook. Call it before any log is read.
pub fn install() {
    panic::set_hook(Box::new(|panic| {
        let location = panic.location().map(ToString::to_string).unwrap_or_default();
        let report = masked_report(
            thread::current().name().unwrap_or("<unnamed>"),
            &location,
            panic.payload_as_str().unwrap_or_default(),
        );
        let backtrace = Backtrace::capture();
        let mut stderr = io::stderr().lock();
        _ = writeln!(stderr, "{report}");
        if backtrace.status() == BacktraceStatus::Captured {
            _ = writeln!(stderr, "{backtrace}");
        }
    }));
}

/// Returns the text that the hook prints before the backtrace.
fn masked_report(thread_name: &str, location: &str, message: &str) -> String {
    let message = mask_bytes(TextForm::Line, message.as_bytes());
    format!("thread '{thread_name}' panicked at {location}:\n{message}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_in_the_message_is_masked_and_the_location_is_kept() {
        let message = "RuntimeError: failed: curl -u bob:swordfish";
        assert_eq!(
            masked_report("reader", "src/parse/mod.rs:10:5", message),
            "thread 'reader' panicked at src/parse/mod.rs:10:5:\nRuntimeError: failed: curl ***"
        );
    }
}

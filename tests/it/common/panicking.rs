//! Makes a debug build's parser panic.

/// A line that no built-in profile takes.
pub const LINE: &str = "<<this line panics>>";
pub const CAVEAT: &str = "The parser failed";

/// A directory for `--profiles`, with which the parser panics on `LINE`.
pub fn profiles() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let profile = format!(
        "{{name: panics-in-debug-builds, rules: [{{event: end, contains: '{LINE}', weak: true}}]}}"
    );
    std::fs::write(directory.path().join("panics-in-debug-builds.yaml"), profile).unwrap();
    directory
}

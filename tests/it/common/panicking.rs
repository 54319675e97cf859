//! Makes the parser panic on purpose. In a debug build, any rule of a profile named
//! `panics-in-debug-builds` panics when it matches a line.

/// The line that causes the panic. No built-in profile matches it.
pub const LINE: &str = "<<this line panics>>";
/// Part of the caveat that a job gets after a panic.
pub const CAVEAT: &str = "The parser failed";

/// Returns a directory for `--profiles` whose profile panics on `LINE`.
pub fn profiles() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let profile = format!(
        "{{name: panics-in-debug-builds, rules: [{{event: end, contains: '{LINE}', weak: true}}]}}"
    );
    std::fs::write(directory.path().join("panics-in-debug-builds.yaml"), profile).unwrap();
    directory
}

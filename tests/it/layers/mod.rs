//! Checks the structure of `src/`: which modules may import which, and where I/O may happen.
//! `docs/internals/architecture.md` explains the layers. Unit tests may import anything.

mod source_tree;

use std::collections::{BTreeMap, BTreeSet};

use source_tree::{ModulePath, SourceTree};

/// The top-level modules, from the lowest layer to the highest. A module may import only from lower
/// layers, so two modules of one layer do not import each other.
const LAYERS: &[&[&str]] = &[
    &["util"],
    &["model"],
    &["parse", "ledger"],
    &["platform"],
    &["output"],
    &["state"],
    &["collect", "cluster"],
    &["commands", "fuzzing"],
];

/// The modules whose results depend only on their arguments, so that `report`, the agent and the
/// tests get the same figures from the same log.
const PURE_MODULES: &[&str] = &["model", "parse", "ledger"];

/// Paths, macros and methods that do I/O or read a clock. Each matches any run of a path's
/// segments.
const IMPURE_PATHS: &str = "std::fs std::net std::env std::process std::thread \
    stdin stdout stderr print println eprint eprintln tracing tokio rustix nix \
    time::now Instant::now Timestamp::now Zoned::now SystemTime std::time::Instant yaml::read \
    util::host util::worker util::wakeup util::runtime \
    read_dir read_link canonicalize symlink_metadata is_file is_dir exists";

#[test]
fn modules_import_only_from_lower_layers() {
    assert_no_violations(&layer_violations(&SourceTree::read()));
}

#[test]
fn no_two_modules_import_each_other() {
    assert_no_violations(&import_cycles(&SourceTree::read()));
}

#[test]
fn the_model_the_parser_and_the_ledger_do_no_io_and_read_no_clock() {
    assert_no_violations(&impure_paths(&SourceTree::read()));
}

#[test]
fn an_import_from_a_higher_or_equal_layer_is_found_however_it_is_written() {
    for (code, is_allowed) in [
        ("use crate::model::Job;", true),
        ("#[cfg(test)] mod tests { use crate::state::Registry; }", true),
        ("// use crate::state::Registry;", true),
        ("use crate::state::Registry;", false),
        ("use crate::parse::Reader;", false),
        ("use crate::{model::Job, state::{self}};", false),
        ("use super::super::state::Registry;", false),
        ("fn name() { format!(\"{}\", crate::state::name()); }", false),
        ("#[cfg(test)] mod tests; use crate::state::Registry;", false),
    ] {
        let files =
            [("ledger/cost.rs", code), ("model.rs", ""), ("parse.rs", ""), ("state.rs", "")];
        assert_eq!(layer_violations(&SourceTree::parse(files)).is_empty(), is_allowed, "{code}");
    }
    assert!(!layer_violations(&SourceTree::parse([("in_no_layer.rs", "")])).is_empty());
}

#[test]
fn a_cycle_is_found_through_a_third_module_a_child_or_the_parents_import() {
    for (code, is_allowed) in [
        ("use super::DefinedInParent;", true),
        ("use super::a::A;", false),
        ("use crate::state::b::child::Child;", false),
        ("use super::A;", false),
    ] {
        let tree = SourceTree::parse([
            ("state/mod.rs", "pub use a::A; use c::C;"),
            ("state/a.rs", "use super::b::B;"),
            ("state/b/mod.rs", ""),
            ("state/b/child.rs", "use crate::state::c::C;"),
            ("state/c.rs", code),
        ]);
        assert_eq!(import_cycles(&tree).is_empty(), is_allowed, "{code}");
    }
}

#[test]
fn io_and_clocks_in_a_pure_module_are_found() {
    for (code, is_allowed) in [
        ("use crate::util::time::Time; fn at(now: Time) {}", true),
        ("use crate::util::time::{Time, now};", false),
        ("fn at() { time::now() }", false),
        ("use std::{fmt, fs};", false),
        ("fn is_log(path: &Path) -> bool { path.is_file() }", false),
    ] {
        let tree = SourceTree::parse([("ledger/cost.rs", code)]);
        assert_eq!(impure_paths(&tree).is_empty(), is_allowed, "{code}");
    }
}

fn assert_no_violations(violations: &BTreeSet<String>) {
    let lines: Vec<&str> = violations.iter().map(String::as_str).collect();
    assert!(lines.is_empty(), "\n{}\n", lines.join("\n"));
}

fn layer_violations(tree: &SourceTree) -> BTreeSet<String> {
    let layer_of =
        |module: &ModulePath| LAYERS.iter().position(|layer| layer.contains(&module[0].as_str()));
    let mut violations = BTreeSet::new();
    for (module, _) in tree.modules().filter(|(module, _)| layer_of(module).is_none()) {
        violations.insert(format!("{} is in no layer; add it to LAYERS", module[0]));
    }
    for (importer, imported) in tree.imports() {
        if importer[0] != imported[0] && layer_of(&imported) >= layer_of(&importer) {
            violations.insert(format!(
                "{} imports {}, which is not in a lower layer; move what both need down",
                importer.join("::"),
                imported.join("::")
            ));
        }
    }
    violations
}

/// Returns the imports that are part of a cycle among the children of any one module. An import by
/// or of a descendant counts for that child. A module and its own descendants may import each
/// other.
fn import_cycles(tree: &SourceTree) -> BTreeSet<String> {
    let imports = tree.imports();
    let mut sibling_imports = Vec::new();
    let mut graph: BTreeMap<&[String], BTreeSet<&[String]>> = BTreeMap::new();
    for (importer, imported) in &imports {
        if let Some(depth) = importer.iter().zip(imported).position(|(a, b)| a != b) {
            let (from, to) = (&importer[..=depth], &imported[..=depth]);
            graph.entry(from).or_default().insert(to);
            sibling_imports.push((from, to, importer, imported));
        }
    }
    let reaches = |start: &[String], goal: &[String]| {
        let mut seen = BTreeSet::new();
        let mut pending = vec![start];
        while let Some(module) = pending.pop() {
            if seen.insert(module) {
                pending.extend(graph.get(module).into_iter().flatten());
            }
        }
        seen.contains(goal)
    };
    let in_cycles = sibling_imports.into_iter().filter(|(from, to, ..)| reaches(to, from));
    in_cycles
        .map(|(_, _, importer, imported)| {
            format!("in a cycle: {} imports {}", importer.join("::"), imported.join("::"))
        })
        .collect()
}

fn impure_paths(tree: &SourceTree) -> BTreeSet<String> {
    let mut violations = BTreeSet::new();
    for (module, paths) in tree.modules() {
        if !PURE_MODULES.contains(&module[0].as_str()) {
            continue;
        }
        for impure in IMPURE_PATHS.split_whitespace() {
            let segments: Vec<&str> = impure.split("::").collect();
            if paths.iter().any(|path| path.windows(segments.len()).any(|run| run == segments)) {
                violations.insert(format!(
                    "{} uses `{impure}`; let its caller do the I/O or pass in the time",
                    module.join("::")
                ));
            }
        }
    }
    violations
}

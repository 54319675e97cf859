//! Embeds the built-in profiles in the binary, and generates the gRPC server from `proto/`.

#[path = "src/parse/profile/outline.rs"]
mod outline;

use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use outline::Outline;
use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    embed_profiles(&out)?;
    generate_grpc(&out)
}

/// Generates the server and its file descriptors. `protox` parses the `.proto` file, so that
/// building needs no `protoc`.
fn generate_grpc(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).open_file("monitoring.proto")?;
    fs::write(out.join("monitoring.bin"), compiler.encode_file_descriptor_set())?;
    let generator = tonic_prost_build::configure().build_client(false);
    Ok(generator.compile_fds(compiler.file_descriptor_set())?)
}

/// Writes every file under `profiles/` to `profiles.rs`, so that adding a profile needs no change
/// to Rust code. Also writes the outline of each pattern to `outlines.rs`, sorted by the pattern's
/// text for a binary search.
fn embed_profiles(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=profiles");
    let (mut entries, mut patterns) = (Vec::new(), BTreeSet::new());
    for directory in ["profiles", "profiles/fragments", "profiles/tensorboard"] {
        for entry in fs::read_dir(directory)? {
            let path = format!("{directory}/{}", entry?.file_name().display());
            if Path::new(&path).extension().is_some_and(|extension| extension == "yaml") {
                let profile = to_json(&path).map_err(|error| format!("{path}: {error}"))?;
                let lists = [&profile["rules"], &profile["tags"]];
                let rules = lists.into_iter().filter_map(Value::as_array).flatten();
                let texts =
                    rules.flat_map(|rule| [&rule["match"], &rule["continues"], &rule["each"]]);
                let texts = texts.chain([&profile["directory"]]);
                patterns.extend(texts.filter_map(Value::as_str).map(str::to_owned));
                entries.push(format!("({path:?}, {:?})", profile.to_string()));
            }
        }
    }
    entries.sort();
    fs::write(out.join("profiles.rs"), format!("&[{}]", entries.join(",\n")))?;
    let outlines: String = patterns.iter().filter_map(|text| outline_entry(text)).collect();
    Ok(fs::write(out.join("outlines.rs"), format!("&[{outlines}]"))?)
}

/// Returns a pattern's entry in `outlines.rs`, as Rust source. An invalid pattern gets no entry:
/// its error is reported, along with its rule, when the profiles are loaded.
fn outline_entry(pattern: &str) -> Option<String> {
    let Outline { group_count, named_groups, required_literals } = Outline::parse(pattern).ok()?;
    let literals: String =
        required_literals.iter().map(|literal| format!("&{literal:?},")).collect();
    Some(format!("({pattern:?}, {group_count}, &{named_groups:?}, &[{literals}]),\n"))
}

/// Converts a profile to JSON without its examples, which loads many times faster than the YAML.
fn to_json(path: &str) -> Result<Value, Box<dyn Error>> {
    let options = serde_saphyr::options! { strict_booleans: true };
    let mut profile: Value =
        serde_saphyr::from_str_with_options(&fs::read_to_string(path)?, options)?;
    let rules = profile.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten();
    for rule in rules.filter_map(Value::as_object_mut) {
        rule.remove("examples");
        // A formula may be a bare number. YAML can read that as a string, but JSON cannot.
        let formulas = rule.get_mut("derive").and_then(Value::as_object_mut).into_iter().flatten();
        for (_, formula) in formulas.filter(|(_, formula)| formula.is_number()) {
            *formula = formula.to_string().into();
        }
    }
    Ok(profile)
}

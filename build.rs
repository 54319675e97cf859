//! Embeds the profiles, and generates the gRPC server.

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

/// With `protox`, so that building needs no `protoc`.
fn generate_grpc(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).open_file("monitoring.proto")?;
    fs::write(out.join("monitoring.bin"), compiler.encode_file_descriptor_set())?;
    let generator = tonic_prost_build::configure().build_client(false);
    Ok(generator.compile_fds(compiler.file_descriptor_set())?)
}

/// Every file under `profiles/`, so that adding a profile takes no Rust. They go in as JSON and
/// without their examples, which is many times faster to load than YAML.
fn embed_profiles(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=profiles");
    let (mut entries, mut patterns) = (Vec::new(), BTreeSet::new());
    for folder in ["profiles", "profiles/fragments"] {
        for entry in fs::read_dir(folder)? {
            let path = format!("{folder}/{}", entry?.file_name().display());
            if Path::new(&path).extension().is_some_and(|extension| extension == "yaml") {
                let profile = compact(&path).map_err(|error| format!("{path}: {error}"))?;
                let rules = profile["rules"].as_array().into_iter().flatten();
                let texts = rules.flat_map(|rule| [&rule["match"], &rule["continues"]]);
                patterns.extend(texts.filter_map(Value::as_str).map(str::to_owned));
                entries.push(format!("({path:?}, {:?})", profile.to_string()));
            }
        }
    }
    entries.sort();
    fs::write(out.join("profiles.rs"), format!("&[{}]", entries.join(",\n")))?;
    let outlines: String = patterns.iter().filter_map(|text| outline_in_rust(text)).collect();
    Ok(fs::write(out.join("outlines.rs"), format!("&[{outlines}]"))?)
}

/// A pattern that is wrong gets none, and is reported with its rule when the profiles are loaded.
fn outline_in_rust(pattern: &str) -> Option<String> {
    let Outline { groups, names, required } = Outline::of(pattern).ok()?;
    let required: String = required.iter().map(|literal| format!("&{literal:?},")).collect();
    Some(format!("({pattern:?}, {groups}, &{names:?}, &[{required}]),\n"))
}

fn compact(path: &str) -> Result<Value, Box<dyn Error>> {
    let options = serde_saphyr::options! { strict_booleans: true };
    let mut profile: Value =
        serde_saphyr::from_str_with_options(&fs::read_to_string(path)?, options)?;
    let rules = profile.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten();
    for rule in rules.filter_map(Value::as_object_mut) {
        rule.remove("examples");
        // A formula may be a bare number.
        let formulas = rule.get_mut("derive").and_then(Value::as_object_mut).into_iter().flatten();
        for (_, formula) in formulas.filter(|(_, formula)| formula.is_number()) {
            *formula = formula.to_string().into();
        }
    }
    Ok(profile)
}

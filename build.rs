//! Embeds every file under `profiles/`, so that adding a profile takes no Rust. They go in as JSON
//! and without their examples, which is many times faster to load than YAML.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=profiles");
    let mut entries = Vec::new();
    for folder in ["profiles", "profiles/fragments"] {
        for entry in fs::read_dir(folder)? {
            let path = format!("{folder}/{}", entry?.file_name().display());
            if Path::new(&path).extension().is_some_and(|extension| extension == "yaml") {
                let json = compact(&path).map_err(|error| format!("{path}: {error}"))?;
                entries.push(format!("({path:?}, {json:?})"));
            }
        }
    }
    entries.sort();
    let out = PathBuf::from(env::var("OUT_DIR")?);
    Ok(fs::write(out.join("profiles.rs"), format!("&[{}]", entries.join(",\n")))?)
}

fn compact(path: &str) -> Result<String, Box<dyn Error>> {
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
    Ok(profile.to_string())
}

//! Embeds every file under `profiles/`, so that adding a profile takes no Rust.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=profiles");
    let mut entries = Vec::new();
    for folder in ["profiles", "profiles/fragments"] {
        for entry in fs::read_dir(folder)? {
            let path = format!("{folder}/{}", entry?.file_name().display());
            if Path::new(&path).extension().is_some_and(|extension| extension == "yaml") {
                entries.push(format!(r#"({path:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {path:?})))"#));
            }
        }
    }
    entries.sort();
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    fs::write(out.join("profiles.rs"), format!("&[{}]", entries.join(",\n")))
}

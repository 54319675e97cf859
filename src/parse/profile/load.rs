//! Builds the library from the built-in profiles and the user's files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use super::library::Library;
use super::{BUILT_IN, Profile, inheritance};
use crate::util::text::stable_hash;

pub fn library_with(own: &BTreeMap<PathBuf, Profile>) -> Result<Library> {
    let built_in: Vec<&[u8]> = BUILT_IN.iter().map(|(_, json)| json.as_bytes()).collect();
    let mut library = Library::new(with_built_in(own), None)?;
    library.own = own.values().cloned().collect();
    library.fingerprint =
        own.values().fold(stable_hash(&built_in), |all, each| all.wrapping_add(each.fingerprint))
            as u64;
    Ok(library)
}

pub fn with_built_in(own: &BTreeMap<PathBuf, Profile>) -> Vec<Profile> {
    inheritance::distinct(Profile::built_in().into_iter().chain(own.values().cloned()).collect())
}

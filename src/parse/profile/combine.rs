//! Combines the built-in profiles with the user's.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use super::library::Library;
use super::{BUILT_IN, Profile, inheritance};
use crate::util::text::stable_hash;

/// Compiles the built-in profiles and `user_profiles` into a library, and sets its fingerprint.
pub fn library(user_profiles: &BTreeMap<PathBuf, Profile>) -> Result<Library> {
    let built_in: Vec<&[u8]> = BUILT_IN.iter().map(|(_, json)| json.as_bytes()).collect();
    let mut library = Library::new(profiles(user_profiles), None)?;
    library.user_profiles = user_profiles.values().cloned().collect();
    library.fingerprint = user_profiles
        .values()
        .fold(stable_hash(&built_in), |sum, profile| sum.wrapping_add(profile.fingerprint))
        as u64;
    Ok(library)
}

/// Returns the built-in profiles and `user_profiles`, with one profile for each name.
pub fn profiles(user_profiles: &BTreeMap<PathBuf, Profile>) -> Vec<Profile> {
    inheritance::merge_by_name(
        Profile::built_in().into_iter().chain(user_profiles.values().cloned()).collect(),
    )
}

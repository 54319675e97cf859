//! The profiles that the agent currently reads logs with.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::parse::profile::Library;
use crate::util::sync::lock;

/// The compiled profiles in use. `collect::profile_reload` replaces them when a file changes. Each
/// input then notices the new fingerprint, and switches its own sources over.
pub struct ActiveProfiles(Mutex<Libraries>);

struct Libraries {
    all: Arc<Library>,
    /// A library of one profile, for each profile that a pod has asked for by name.
    single: BTreeMap<String, Arc<Library>>,
}

impl ActiveProfiles {
    pub fn new(library: Arc<Library>) -> Self {
        Self(Mutex::new(Libraries { all: library, single: BTreeMap::new() }))
    }

    /// Returns the library of all profiles.
    pub fn library(&self) -> Arc<Library> {
        lock(&self.0).all.clone()
    }

    /// Returns a library of only the named profile, or of all profiles if there is no such profile.
    pub fn library_for(&self, name: Option<&str>) -> Arc<Library> {
        let Libraries { all, single } = &mut *lock(&self.0);
        let exists = |name: &&str| {
            all.profiles.iter().any(|profile| profile.name == *name && !profile.fragment)
        };
        let Some(name) = name.filter(exists) else { return all.clone() };
        single
            .entry(name.to_owned())
            .or_insert_with(|| all.only(name).map_or(all.clone(), Arc::new))
            .clone()
    }

    pub fn replace(&self, library: Arc<Library>) {
        *lock(&self.0) = Libraries { all: library, single: BTreeMap::new() };
    }
}

//! Reads the user's profiles from disk, and reloads them when they change. `parse::profile`
//! compiles them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};

use crate::parse::profile::{Library, Profile, combine};
use crate::util::fixable::Fixable;

pub fn read_profile(file: &Path) -> Result<Profile> {
    Profile::parse(&file.display().to_string(), &crate::util::yaml::read(file)?)
}

/// Compiles the built-in profiles and those in `directory`, for a command that never reloads them.
/// `only` selects a single profile, by its name or by the path of its file.
pub fn load(directory: Option<&Path>, only: Option<&str>) -> Result<Library> {
    let mut profiles = ProfileDir::open(directory)?.profiles();
    let mut only = only.map(str::to_owned);
    if let Some(choice) = &mut only
        && profiles.iter().all(|profile| profile.name() != choice)
        && (is_yaml(choice.as_ref()) || choice.contains('/') || Path::new(choice).is_file())
    {
        let profile = read_profile(choice.as_ref())?;
        profile.name().clone_into(choice);
        profiles.push(profile);
    }
    Library::new(profiles, only.as_deref())
}

/// The directory that `--profiles` names, and the profiles last loaded from it.
///
/// `open` and `library` fail on any invalid file, so that a mistake stops start-up. After that,
/// poll `reload`, which keeps the last valid version of a file that has become invalid.
pub struct ProfileDir {
    /// `None` if the user gave no directory, which leaves only the built-in profiles.
    path: Option<PathBuf>,
    /// Each file's text when it was last read, valid or not, or the reason why it was unreadable.
    texts: BTreeMap<PathBuf, Result<String, String>>,
    /// The last valid version of each file.
    valid: BTreeMap<PathBuf, Profile>,
}

/// The result of a change to the directory.
pub struct Reloaded {
    /// The new library, or `None` if no edit was accepted.
    pub library: Option<Library>,
    /// The reason for each edit that was rejected.
    pub errors: Vec<Error>,
}

impl ProfileDir {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let mut profile_dir =
            Self { path: path.map(Path::to_owned), texts: BTreeMap::new(), valid: BTreeMap::new() };
        profile_dir.texts = profile_dir.read()?;
        for (file, text) in &profile_dir.texts {
            profile_dir.valid.insert(file.clone(), parse(file, text)?);
        }
        Ok(profile_dir)
    }

    /// Returns the built-in profiles and the directory's, with one profile for each name.
    pub fn profiles(&self) -> Vec<Profile> {
        combine::profiles(&self.valid)
    }

    pub fn library(&self) -> Result<Library> {
        combine::library(&self.valid)
    }

    /// Reads the directory again, and applies the valid edits. Returns `None` if nothing has
    /// changed.
    ///
    /// It compares the files' text, so it also notices when Kubernetes updates a ConfigMap by
    /// swapping a symbolic link.
    pub fn reload(&mut self) -> Option<Reloaded> {
        let texts = self.read().unwrap_or_else(|error| {
            let mut texts = self.texts.clone();
            texts.insert(self.path.clone().unwrap_or_default(), Err(format!("{error:#}")));
            texts
        });
        if texts == self.texts {
            return None;
        }
        let (mut edits, mut errors) = (Vec::new(), Vec::new());
        edits.extend(
            self.valid
                .keys()
                .filter(|file| !texts.contains_key(*file))
                .map(|file| (file.clone(), None)),
        );
        for (file, text) in &texts {
            let loaded_fingerprint = self.valid.get(file).map(|profile| profile.fingerprint);
            match parse(file, text) {
                Ok(profile) if loaded_fingerprint == Some(profile.fingerprint) => {}
                Ok(profile) => edits.push((file.clone(), Some(profile))),
                Err(error) => errors.push(error),
            }
        }
        self.texts = texts;
        // Files that depend on each other may be valid only together. If that fails, try each
        // alone.
        let mut library = if edits.is_empty() { None } else { self.apply(&edits).ok() };
        if library.is_none() {
            for edit in edits.chunks(1) {
                match self.apply(edit) {
                    Ok(built) => library = Some(built),
                    Err(error) => errors.push(error),
                }
            }
        }
        Some(Reloaded { library, errors })
    }

    /// Compiles the profiles with `edits`, in which `None` deletes a file. Keeps the edits only if
    /// that succeeds.
    fn apply(&mut self, edits: &[(PathBuf, Option<Profile>)]) -> Result<Library> {
        let mut edited = self.valid.clone();
        for (file, profile) in edits.iter().cloned() {
            match profile {
                Some(profile) => edited.insert(file, profile),
                None => edited.remove(&file),
            };
        }
        let library = combine::library(&edited)?;
        self.valid = edited;
        Ok(library)
    }

    /// Returns the text of each YAML file in the directory.
    fn read(&self) -> Result<BTreeMap<PathBuf, Result<String, String>>> {
        let Some(directory) = &self.path else { return Ok(BTreeMap::new()) };
        let entries = directory.read_dir().with_context(|| {
            Fixable::new(
                format!("cannot read the profile directory {}", directory.display()),
                "set --profiles to a readable directory of .yaml files",
            )
        })?;
        // Editors and ConfigMap volumes create hidden files, which are not profiles.
        let visible = entries
            .flatten()
            .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let files =
            visible.map(|entry| entry.path()).filter(|path| is_yaml(path) && path.is_file());
        let with_text = |file: PathBuf| {
            let text = crate::util::yaml::read(&file).map_err(|error| format!("{error:#}"));
            (file, text)
        };
        Ok(files.map(with_text).collect())
    }
}

fn parse(file: &Path, text: &Result<String, String>) -> Result<Profile> {
    Profile::parse(
        &file.display().to_string(),
        text.as_ref().map_err(|cause| Error::msg(cause.clone()))?,
    )
}

fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml")
}

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};

use crate::parse::profile::load::{library_with, with_built_in};
use crate::parse::profile::{Library, Profile};
use crate::util::fixable::Fixable;

pub fn read_profile(file: &Path) -> Result<Profile> {
    Profile::parse(&file.display().to_string(), &crate::util::yaml::read(file)?)
}

/// `folder` holds more profiles. `only` is the name or the file of the one profile to use.
pub fn load(folder: Option<&Path>, only: Option<&str>) -> Result<Library> {
    let mut profiles = ProfileDir::open(folder)?.profiles();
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

/// A folder of users' profiles, which may change.
pub struct ProfileDir {
    path: Option<PathBuf>,
    /// What each file held when last read, sound or not.
    texts: BTreeMap<PathBuf, Result<String, String>>,
    /// The last sound version of each.
    sound: BTreeMap<PathBuf, Profile>,
}

/// What came of a change to the folder.
pub struct Reloaded {
    /// `None` if no edit could be taken.
    pub library: Option<Library>,
    pub faults: Vec<Error>,
}

impl ProfileDir {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let mut folder =
            Self { path: path.map(Path::to_owned), texts: BTreeMap::new(), sound: BTreeMap::new() };
        folder.texts = folder.read()?;
        for (file, text) in &folder.texts {
            folder.sound.insert(file.clone(), parse(file, text)?);
        }
        Ok(folder)
    }

    /// The built-in profiles and the folder's, one of each name.
    pub fn profiles(&self) -> Vec<Profile> {
        with_built_in(&self.sound)
    }

    pub fn library(&self) -> Result<Library> {
        library_with(&self.sound)
    }

    /// `None` if nothing has changed. It goes by the files' text, so it sees a swap of the links
    /// behind them, as in a ConfigMap. A file that has become unsound keeps its last sound version.
    pub fn reload(&mut self) -> Option<Reloaded> {
        let texts = self.read().unwrap_or_else(|error| {
            let mut texts = self.texts.clone();
            texts.insert(self.path.clone().unwrap_or_default(), Err(format!("{error:#}")));
            texts
        });
        if texts == self.texts {
            return None;
        }
        let (mut edits, mut faults) = (Vec::new(), Vec::new());
        edits.extend(
            self.sound
                .keys()
                .filter(|file| !texts.contains_key(*file))
                .map(|file| (file.clone(), None)),
        );
        for (file, text) in &texts {
            let known = self.sound.get(file).map(|profile| profile.fingerprint);
            match parse(file, text) {
                Ok(profile) if known == Some(profile.fingerprint) => {}
                Ok(profile) => edits.push((file.clone(), Some(profile))),
                Err(fault) => faults.push(fault),
            }
        }
        self.texts = texts;
        // Files that depend on each other may only work together. Failing that, each is tried alone.
        let mut library = self.apply(&edits).ok().filter(|_| !edits.is_empty());
        for edit in edits.chunks(1).take(if library.is_some() { 0 } else { usize::MAX }) {
            match self.apply(edit) {
                Ok(built) => library = Some(built),
                Err(fault) => faults.push(fault),
            }
        }
        Some(Reloaded { library, faults })
    }

    fn apply(&mut self, edits: &[(PathBuf, Option<Profile>)]) -> Result<Library> {
        let mut edited = self.sound.clone();
        for (file, profile) in edits.iter().cloned() {
            match profile {
                Some(profile) => edited.insert(file, profile),
                None => edited.remove(&file),
            };
        }
        let library = library_with(&edited)?;
        self.sound = edited;
        Ok(library)
    }

    fn read(&self) -> Result<BTreeMap<PathBuf, Result<String, String>>> {
        let Some(folder) = &self.path else { return Ok(BTreeMap::new()) };
        let entries = folder.read_dir().with_context(|| {
            Fixable::new(
                format!("cannot read the profile folder {}", folder.display()),
                "give --profiles a folder of .yaml files",
            )
        })?;
        // Editors and ConfigMaps keep hidden files of their own.
        let shown = entries
            .flatten()
            .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let files = shown.map(|entry| entry.path()).filter(|path| is_yaml(path) && path.is_file());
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

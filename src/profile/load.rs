//! Builds the library from the built-in profiles and the user's files.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Library, Profile};

/// `folder` holds more profiles. `only` is the name or the file of the one profile to use.
pub fn load(folder: Option<&Path>, only: Option<&str>) -> Result<Library> {
    let mut profiles = Profile::built_in();
    if let Some(folder) = folder {
        let entries = folder.read_dir().with_context(|| {
            format!(
                "cannot read the profile folder {}; give --profiles a folder of .yaml files",
                folder.display()
            )
        })?;
        let mut files: Vec<_> =
            entries.flatten().map(|entry| entry.path()).filter(|path| is_yaml(path)).collect();
        files.sort();
        for file in files {
            profiles.push(read(&file)?);
        }
    }
    let mut only = only.map(str::to_owned);
    if let Some(choice) = &mut only
        && profiles.iter().all(|profile| profile.name() != choice)
        && (is_yaml(choice.as_ref()) || choice.contains('/') || Path::new(choice).is_file())
    {
        let profile = read(choice.as_ref())?;
        profile.name().clone_into(choice);
        profiles.push(profile);
    }
    Library::new(profiles, only.as_deref())
}

fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml")
}

fn read(file: &Path) -> Result<Profile> {
    Profile::parse(&file.display().to_string(), &crate::yaml::read(file)?)
}

//! Loads the recordings. `tests/recorded/README.md` describes their files.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::common::recorded;

/// The plain log's name below `files`.
pub const LOG: &str = "train.log";

pub struct Recording {
    pub name: String,
    pub directory: PathBuf,
    pub truth: Value,
    /// Oldest first.
    pub writes: Vec<Write>,
}

/// A file below `files` grew to `size` bytes.
pub struct Write {
    pub at: f64,
    pub file: String,
    pub size: usize,
}

impl Recording {
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir(recorded("tensorboard")).unwrap().flatten();
        let directories = entries.filter(|entry| entry.path().is_dir());
        let mut all: Vec<Self> =
            directories.map(|entry| Self::load(entry.file_name().to_str().unwrap())).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        assert!(all.len() > 10);
        all
    }

    pub fn load(name: &str) -> Self {
        let directory = recorded("tensorboard").join(name);
        let read = |file| fs::read_to_string(directory.join(file)).unwrap();
        let write = |line| {
            let write: Value = serde_json::from_str(line).unwrap();
            Write {
                at: number(&write["at"]),
                file: write["file"].as_str().unwrap().to_owned(),
                size: number(&write["size"]) as usize,
            }
        };
        Self {
            name: name.to_owned(),
            truth: serde_json::from_str(&read("truth.json")).unwrap(),
            writes: read("writes.jsonl").lines().map(write).collect(),
            directory,
        }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.join("files").join(name)
    }

    pub fn log(&self) -> Option<PathBuf> {
        Some(self.file(LOG)).filter(|path| path.exists())
    }

    pub fn pods(&self) -> Option<PathBuf> {
        Some(self.directory.join("pods")).filter(|path| path.exists())
    }

    pub fn event_files(&self) -> Vec<PathBuf> {
        let pattern = self.file("**/*.tfevents.*");
        glob::glob(pattern.to_str().unwrap()).unwrap().flatten().collect()
    }

    pub fn true_secs(&self, category: &str) -> f64 {
        number(&self.truth["seconds"][category])
    }
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

pub fn caveat_codes(job: &Value) -> Vec<&str> {
    let caveats = job["caveatDetails"].as_array().unwrap();
    caveats.iter().map(|caveat| caveat["code"].as_str().unwrap()).collect()
}

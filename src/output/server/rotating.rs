//! Holds a secret whose files may be replaced while the agent runs.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tracing::{info, warn};

use crate::util::sync::lock;

/// Far more than any token or certificate chain. It bounds the cost of naming a wrong file.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The last value that `load` returned successfully.
pub struct Rotating<T> {
    name: &'static str,
    load: Box<dyn Fn() -> Result<T> + Send + Sync>,
    current: Mutex<Arc<T>>,
    /// Set while the files cannot be loaded. `reload` locks it before `current`.
    last_failure: Mutex<Option<LoadFailure>>,
}

struct LoadFailure {
    message: String,
    is_logged: bool,
}

impl<T: PartialEq> Rotating<T> {
    pub fn open(
        name: &'static str,
        load: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let current = Mutex::new(Arc::new(load()?));
        Ok(Self { name, load: Box::new(load), current, last_failure: Mutex::default() })
    }

    pub fn get(&self) -> Arc<T> {
        lock(&self.current).clone()
    }

    /// Loads the files again. If they are missing or half written, the last good value stays in
    /// use.
    pub fn reload(&self) {
        let mut last_failure = lock(&self.last_failure);
        match (self.load)() {
            Ok(new) => {
                if new != *self.get() {
                    *lock(&self.current) = Arc::new(new);
                    info!("the new {} is in use", self.name);
                }
                *last_failure = None;
            }
            Err(error) => {
                let message = format!("{error:#}");
                // An error is logged when it repeats. A single one may be a replacement in
                // progress.
                let earlier = last_failure.take().filter(|earlier| earlier.message == message);
                if earlier.as_ref().is_some_and(|earlier| !earlier.is_logged) {
                    warn!("the last good {} stays in use: {message}", self.name);
                }
                *last_failure = Some(LoadFailure { message, is_logged: earlier.is_some() });
            }
        }
    }
}

/// Reads up to `MAX_FILE_BYTES` of a regular file.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer, and a pipe cannot be read a second time.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

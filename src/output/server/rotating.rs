//! A secret whose files may be replaced while the agent runs.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tracing::{info, warn};

use crate::util::sync::lock;

const MAX_FILE: u64 = 1 << 20;

pub struct Rotating<T> {
    name: &'static str,
    load: Box<dyn Fn() -> Result<T> + Send + Sync>,
    current: Mutex<Arc<T>>,
    /// Why the last reading failed, and whether that has been told.
    fault: Mutex<Option<(String, bool)>>,
}

impl<T: PartialEq> Rotating<T> {
    pub fn open(
        name: &'static str,
        load: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let current = Mutex::new(Arc::new(load()?));
        Ok(Self { name, load: Box::new(load), current, fault: Mutex::default() })
    }

    pub fn get(&self) -> Arc<T> {
        lock(&self.current).clone()
    }

    /// Files that are missing or half written leave the last good value in force.
    pub fn reload(&self) {
        let mut fault = lock(&self.fault);
        match (self.load)() {
            Ok(new) => {
                if new != *self.get() {
                    *lock(&self.current) = Arc::new(new);
                    info!("the new {} is in use", self.name);
                }
                *fault = None;
            }
            Err(error) => {
                let message = format!("{error:#}");
                // What is seen only once was a replacement under way.
                let earlier = fault.take().filter(|(earlier, _)| *earlier == message);
                if let Some((_, false)) = earlier {
                    warn!("the last good {} stays in use: {message}", self.name);
                }
                *fault = Some((message, earlier.is_some()));
            }
        }
    }
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer, and it could not be read a second time.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE).read_to_end(&mut bytes)?;
    Ok(bytes)
}

//! The thread that reloads the profiles when a file under `--profiles` changes. It is separate from
//! the threads that read logs, so that a hung mount of either kind does not stop the other.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use tracing::{info, warn};

use crate::platform::health::Health;
use crate::platform::profile_dir::ProfileDir;
use crate::state::profiles::ActiveProfiles;
use crate::util::worker::Worker;

/// How often the directory is compared with what was loaded. The inputs take up to another second
/// to notice the new profiles.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub fn start(
    mut directory: ProfileDir,
    profiles: Arc<ActiveProfiles>,
    health: Arc<Health>,
) -> io::Result<Worker> {
    Worker::start("profiles", move |stop| {
        while !stop.is_requested() {
            reload(&mut directory, &profiles, &health);
            thread::park_timeout(CHECK_INTERVAL);
        }
    })
}

fn reload(directory: &mut ProfileDir, profiles: &ActiveProfiles, health: &Health) {
    let Some(reloaded) = directory.reload() else { return };
    for fault in &reloaded.errors {
        warn!(
            "{fault:#}\nThe change was not applied. The previous version of the profile stays in use until you correct the file."
        );
    }
    health.broken_profiles.store(reloaded.errors.len() as u64, Relaxed);
    if let Some(library) = reloaded.library {
        info!("reloaded the profiles");
        profiles.replace(Arc::new(library));
    }
}

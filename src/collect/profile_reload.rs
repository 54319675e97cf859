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
use crate::util::sync::lock;
use crate::util::time;
use crate::util::worker::Worker;

/// How often the directory is compared with what was loaded. Each input switches to the new
/// profiles before it next reads.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub fn start(
    mut directory: ProfileDir,
    profiles: Arc<ActiveProfiles>,
    health: Arc<Health>,
) -> io::Result<Worker> {
    Worker::start("profiles", move |stop| {
        while !stop.is_requested() {
            *lock(&health.profiles_read_at) = Some(time::now());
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
    if let Some(library) = reloaded.library {
        profiles.replace(Arc::new(library));
        info!("reloaded the profiles");
    }
    // The metric changes last, so that a user who sees it can rely on the new profiles being in
    // use.
    health.broken_profiles.store(reloaded.errors.len() as u64, Relaxed);
}

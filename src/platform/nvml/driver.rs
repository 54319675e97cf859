//! The `gpu-driver` thread: loads NVML, keeps two threads running for each GPU, and unloads NVML
//! while the release file exists.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::error::NvmlError;
use tracing::{info, warn};

use super::cache::GpuCache;
use super::library::NvmlLibrary;
use super::settings::Settings;
use super::{sampler, xid};
use crate::model::gpu::device::{DriverLoadError, DriverState};
use crate::util::sync::lock;
use crate::util::worker::Worker;

/// Bounds the number of threads if the library reports a nonsensical count. It is far above any
/// real machine's.
const MAX_GPUS: u32 = 64;
/// How long unloading waits for the GPUs' threads to end before it reports them as hung.
const UNLOAD_TIMEOUT: Duration = Duration::from_secs(3);
const UNLOAD_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The longest single wait for an Xid. A listener notices a halt only between two waits, so this
/// must be shorter than `UNLOAD_TIMEOUT`.
const MAX_XID_WAIT: Duration = Duration::from_secs(2);

/// Owns the loaded library and the threads that use it.
///
/// Only the `gpu-driver` thread touches this. NVML is unloaded only after every GPU thread has
/// ended, and a thread that is still running is never joined.
pub struct DriverSupervisor {
    settings: Settings,
    cache: Arc<Mutex<GpuCache>>,
    library: Option<Arc<NvmlLibrary>>,
    /// Indexed by GPU. Only a thread that has ended is replaced, so hung threads never accumulate.
    device_threads: Vec<DeviceThreads>,
}

/// The threads of one GPU. Xids have a separate thread, because they matter most when the GPU's
/// readings hang.
#[derive(Default)]
struct DeviceThreads {
    sampler: Option<Worker>,
    xid_listener: Option<Worker>,
}

impl DeviceThreads {
    fn is_sampling(&self) -> bool {
        self.sampler.as_ref().is_some_and(Worker::is_running)
    }

    fn any_running(&self) -> bool {
        self.sampler.iter().chain(&self.xid_listener).any(Worker::is_running)
    }

    /// Joins the threads that have ended. They may still be running the library's thread-local
    /// destructors, so this must be called before NVML is unloaded.
    fn reap(self) {
        self.sampler.into_iter().chain(self.xid_listener).for_each(Worker::reap);
    }
}

/// Starts `work` in `slot`, unless the slot's thread is still running. The work ends through
/// `NvmlLibrary::set_halted` and not through a `Stop`, because a halt can be taken back.
fn ensure_running(slot: &mut Option<Worker>, name: String, work: impl FnOnce() + Send + 'static) {
    if let Some(ended) = slot.take_if(|worker| !worker.is_running()) {
        ended.reap();
    }
    if slot.is_none() {
        let started = Worker::start(name, |_| work());
        *slot = started.inspect_err(|error| warn!(%error, "cannot start a GPU's thread")).ok();
    }
}

impl DriverSupervisor {
    pub fn new(settings: Settings, cache: Arc<Mutex<GpuCache>>) -> Self {
        Self { settings, cache, library: None, device_threads: Vec::new() }
    }

    pub fn run(mut self) {
        let mut next_retry = Instant::now();
        loop {
            let is_released = self.settings.release_file.exists();
            lock(&self.cache).set_released(is_released);
            if is_released {
                self.release();
                next_retry = Instant::now();
            } else if Instant::now() >= next_retry {
                self.acquire();
                next_retry = Instant::now() + self.settings.retry_interval();
            }
            thread::sleep(self.settings.watchdog_period());
        }
    }

    fn release(&mut self) {
        match self.unload() {
            Ok(()) if lock(&self.cache).set_driver(DriverState::Released, None) => info!(
                "released the GPUs; remove {} to have them read again",
                self.settings.release_file.display()
            ),
            Ok(()) => {}
            Err(problem) => {
                if lock(&self.cache).set_driver(DriverState::Releasing, Some(problem.to_owned())) {
                    warn!("cannot release the GPUs: {problem}");
                }
            }
        }
    }

    /// Loads NVML if needed, and starts each GPU thread that is not running.
    fn acquire(&mut self) {
        // Reloading NVML may cure a failed driver, but is not worth the risk while any GPU still
        // answers.
        if !self.device_threads.iter().any(DeviceThreads::is_sampling) {
            _ = self.unload();
        }
        let loaded = self.under_watchdog(Self::load);
        let library = match loaded {
            Ok(library) if !self.device_threads.is_empty() => library,
            Ok(_) => return self.report_absence("the driver lists no GPU", None),
            Err(error) => {
                let load_error = match error {
                    NvmlError::LibloadingError(_) => Some(DriverLoadError::NoLibrary),
                    NvmlError::LibRmVersionMismatch => Some(DriverLoadError::VersionMismatch),
                    _ => None,
                };
                return self.report_absence(&error.to_string(), load_error);
            }
        };
        if lock(&self.cache).set_driver(DriverState::Ok, None) {
            info!(count = self.device_threads.len(), "reading GPUs");
        }
        library.set_halted(false);
        let interval = self.settings.interval;
        let xid_wait = interval.min(MAX_XID_WAIT);
        for (index, threads) in (0..).zip(&mut self.device_threads) {
            let for_sampler = library.clone();
            let sample = move || sampler::run(&for_sampler, index, interval);
            ensure_running(&mut threads.sampler, format!("gpu{index}"), sample);
            let for_listener = library.clone();
            let listen = move || xid::run(&for_listener, index, xid_wait);
            ensure_running(&mut threads.xid_listener, format!("gpu{index}-xid"), listen);
        }
    }

    /// Records that there is no GPU to read. That is normal on a node with no NVIDIA software at
    /// all, and a warning otherwise.
    fn report_absence(&mut self, problem: &str, load_error: Option<DriverLoadError>) {
        let is_expected =
            self.settings.library.is_none() && load_error == Some(DriverLoadError::NoLibrary);
        _ = self.unload();
        if lock(&self.cache).set_driver_absent(problem, load_error) {
            let advice = "continuing with logs only, and retrying; if this node has GPUs, \
                          give the path of libnvidia-ml.so.1 with --nvml-lib";
            if is_expected {
                info!("no GPUs ({problem}): {advice}");
            } else {
                warn!("no GPUs ({problem}): {advice}");
            }
        }
    }

    fn load(&mut self) -> Result<Arc<NvmlLibrary>, NvmlError> {
        let library = match &self.library {
            Some(library) => library.clone(),
            None => {
                Arc::new(NvmlLibrary::load(self.settings.library.as_deref(), self.cache.clone())?)
            }
        };
        self.library = Some(library.clone());
        if self.device_threads.is_empty() {
            let version = library.nvml.sys_driver_version().ok();
            let count = library.nvml.device_count()?.min(MAX_GPUS);
            self.device_threads.resize_with(count as usize, DeviceThreads::default);
            let mut cache = lock(&self.cache);
            cache.driver.version = version;
            cache.expect_devices(count);
        }
        Ok(library)
    }

    /// Halts the GPUs' threads and unloads NVML. The error is a message for the user.
    fn unload(&mut self) -> Result<(), &'static str> {
        let Some(library) = &self.library else { return Ok(()) };
        library.set_halted(true);
        let deadline = Instant::now() + UNLOAD_TIMEOUT;
        while self.device_threads.iter().any(DeviceThreads::any_running) {
            if Instant::now() > deadline {
                return Err("a call into NVML has not returned; stop the agent to end it");
            }
            thread::sleep(UNLOAD_POLL_INTERVAL);
        }
        self.under_watchdog(|supervisor| {
            supervisor.device_threads.drain(..).for_each(DeviceThreads::reap);
            let unloaded = supervisor.library.take_if(|library| library.can_unload());
            unloaded.map(drop).ok_or("the library has no nvmlShutdown; stop the agent to unload it")
        })
    }

    /// Runs `work` under the watchdog, which reports the driver as unresponsive if `work` hangs.
    fn under_watchdog<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        lock(&self.cache).driver_busy_since = Some(Instant::now());
        let outcome = work(self);
        lock(&self.cache).driver_busy_since = None;
        outcome
    }
}

//! Loads the library, keeps two threads on each GPU, and lets go when told to.

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nvml_wrapper::error::NvmlError;
use tracing::{info, warn};

use super::cache::GpuCache;
use super::library::Library;
use super::settings::Settings;
use super::{sampler, xid};
use crate::model::gpu::device::DriverState;
use crate::util::sync::lock;

/// Far above any machine's, in case the library answers nonsense.
const MAX_GPUS: u32 = 64;

pub struct DriverSupervisor {
    settings: Settings,
    board: Arc<Mutex<GpuCache>>,
    library: Option<Arc<Library>>,
    /// By the GPU's index. Only a thread that has ended is replaced, so hung ones never add up.
    crews: Vec<DeviceThreads>,
}

/// Xids have a thread of their own, since they matter most when the GPU's readings hang.
#[derive(Default)]
struct DeviceThreads {
    sampler: Worker,
    listener: Worker,
}

#[derive(Default)]
struct Worker(Option<JoinHandle<()>>);

impl Worker {
    fn is_running(&self) -> bool {
        self.0.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    fn revive(&mut self, name: String, work: impl FnOnce() + Send + 'static) {
        if !self.is_running() {
            self.bury();
            let thread = thread::Builder::new().name(name).spawn(work);
            self.0 = thread.inspect_err(|error| warn!(%error, "cannot start a GPU's thread")).ok();
        }
    }

    /// An ending thread may still run the library's destructors, so join it before unloading.
    fn bury(&mut self) {
        _ = self.0.take().map(JoinHandle::join);
    }
}

impl DriverSupervisor {
    pub fn new(settings: Settings, board: Arc<Mutex<GpuCache>>) -> Self {
        Self { settings, board, library: None, crews: Vec::new() }
    }

    pub fn run(mut self) {
        let mut next_try = Instant::now();
        loop {
            let is_released = self.settings.release_file.exists();
            lock(&self.board).set_released(is_released);
            if is_released {
                self.release();
                next_try = Instant::now();
            } else if Instant::now() >= next_try {
                self.take_hold();
                next_try = Instant::now() + self.settings.retry();
            }
            thread::sleep(self.settings.tick());
        }
    }

    fn release(&mut self) {
        match self.unload() {
            Ok(()) if lock(&self.board).set_driver(DriverState::Released, None) => info!(
                "released the GPUs; remove {} to have them read again",
                self.settings.release_file.display()
            ),
            Ok(()) => {}
            Err(problem) => {
                if lock(&self.board).set_driver(DriverState::Releasing, Some(problem.to_owned())) {
                    warn!("cannot release the GPUs: {problem}");
                }
            }
        }
    }

    fn take_hold(&mut self) {
        // Starting afresh may cure the driver, but is not worth risking a GPU that still answers.
        if !self.crews.iter().any(|crew| crew.sampler.is_running()) {
            _ = self.unload();
        }
        let loaded = self.watched(Self::load);
        let library = match loaded {
            Ok(library) if !self.crews.is_empty() => library,
            Ok(_) => return self.report_absence("the driver lists no GPU", false),
            Err(error) => {
                let has_no_nvidia_software = self.settings.library.is_none()
                    && matches!(error, NvmlError::LibloadingError(_));
                return self.report_absence(&error.to_string(), has_no_nvidia_software);
            }
        };
        if lock(&self.board).set_driver(DriverState::Ok, None) {
            info!(count = self.crews.len(), "reading GPUs");
        }
        library.set_halted(false);
        // A listener notices the halt only between two waits, and `unload` gives it three seconds.
        let (interval, tick) =
            (self.settings.interval, self.settings.interval.min(Duration::from_secs(2)));
        for (index, crew) in (0..).zip(&mut self.crews) {
            let (sampled, heard) = (library.clone(), library.clone());
            crew.sampler
                .revive(format!("gpu{index}"), move || sampler::run(&sampled, index, interval));
            crew.listener.revive(format!("gpu{index}-xid"), move || xid::run(&heard, index, tick));
        }
    }

    fn report_absence(&mut self, problem: &str, is_normal: bool) {
        _ = self.unload();
        if lock(&self.board).set_driver(DriverState::Absent, Some(problem.to_owned())) {
            let advice = "going on with logs alone, and trying again; --nvml-lib names the library";
            if is_normal {
                info!("no GPUs ({problem}): {advice}");
            } else {
                warn!("no GPUs ({problem}): {advice}");
            }
        }
    }

    fn load(&mut self) -> Result<Arc<Library>, NvmlError> {
        let library = match &self.library {
            Some(library) => library.clone(),
            None => Arc::new(Library::load(self.settings.library.as_deref(), self.board.clone())?),
        };
        self.library = Some(library.clone());
        if self.crews.is_empty() {
            let version = library.nvml.sys_driver_version().ok();
            let count = library.nvml.device_count()?.min(MAX_GPUS);
            self.crews.resize_with(count as usize, DeviceThreads::default);
            let mut board = lock(&self.board);
            board.driver.version = version;
            board.expect(count);
        }
        Ok(library)
    }

    fn unload(&mut self) -> Result<(), &'static str> {
        let Some(library) = &self.library else { return Ok(()) };
        library.set_halted(true);
        let deadline = Instant::now() + Duration::from_secs(3);
        while self.crews.iter().any(|crew| crew.sampler.is_running() || crew.listener.is_running())
        {
            if Instant::now() > deadline {
                return Err("a call into NVML has not returned; stop the agent to end it");
            }
            thread::sleep(Duration::from_millis(50));
        }
        self.watched(|keeper| {
            for mut crew in keeper.crews.drain(..) {
                crew.sampler.bury();
                crew.listener.bury();
            }
            let unloaded = keeper.library.take_if(|library| library.can_unload());
            unloaded.map(drop).ok_or("the library has no nvmlShutdown; stop the agent to unload it")
        })
    }

    /// Has the watchdog report it if the work hangs.
    fn watched<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        lock(&self.board).driver_busy_since = Some(Instant::now());
        let outcome = work(self);
        lock(&self.board).driver_busy_since = None;
        outcome
    }
}

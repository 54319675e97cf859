//! This node's GPUs, read through NVML. Nothing here knows of jobs.
//!
//! Any NVML call may hang for good. So only threads that nobody waits for make them, and they post
//! what they learn on a board, whose lock is never held across a call.

mod activity;
mod cache;
mod driver;
mod library;
mod plausibility;
mod probe;
mod sampler;
mod settings;
mod simulator;
mod totals;
mod xid;

use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{io, thread};

use crate::model::gpu::device::{Device, Driver};
use crate::model::gpu::fault::Fault;
use crate::util::sync::lock;
use cache::GpuCache;
pub use settings::{Options, Settings};
pub use simulator::Simulator;

#[derive(Clone)]
pub struct Gpus(Arc<Mutex<GpuCache>>);

impl Gpus {
    /// Returns at once; sampling goes on until the process ends.
    pub fn start(settings: Settings) -> io::Result<Self> {
        let board = Arc::new(Mutex::new(GpuCache::new(settings.patience())));
        let (watched, tick) = (board.clone(), settings.tick());
        thread::Builder::new().name("gpu-watchdog".to_owned()).spawn(move || {
            loop {
                thread::sleep(tick);
                lock(&watched).report_silence(Instant::now());
            }
        })?;
        let keeper = driver::DriverSupervisor::new(settings, board.clone());
        thread::Builder::new().name("gpu-driver".to_owned()).spawn(move || keeper.run())?;
        Ok(Self(board))
    }

    /// Every GPU seen since the start, by index. Never waits for NVML.
    pub fn now(&self) -> Vec<Device> {
        lock(&self.0).devices()
    }

    /// The newest few hundred, oldest first.
    pub fn faults(&self) -> Vec<Fault> {
        lock(&self.0).faults.list()
    }

    /// The driver and each GPU have answered once, or have been given up on.
    pub fn has_heard_from_all(&self) -> bool {
        lock(&self.0).has_heard_from_all()
    }

    pub fn driver(&self) -> Driver {
        lock(&self.0).driver.clone()
    }
}

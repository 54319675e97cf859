//! The latest word from every GPU and from the driver. Each change of state is logged once.

use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::plausibility::MAX_XID;
use super::probe::Trouble;
use super::totals::{Counts, Meters};
use crate::model::gpu::device::{Device, Driver, DriverState, Readings, State};
use crate::model::gpu::fault::Faults;
use crate::model::snapshot;
use crate::util::time;

pub struct GpuCache {
    pub driver: Driver,
    pub faults: Faults,
    /// Set while the library is being loaded or unloaded.
    pub driver_busy_since: Option<Instant>,
    slots: Vec<Slot>,
    is_released: bool,
    patience: Duration,
}

pub struct Identity {
    pub uuid: String,
    pub model: Option<String>,
    pub minor_number: Option<u32>,
    pub pci_address: Option<String>,
}

struct Slot {
    device: Device,
    meters: Meters,
    heard: Instant,
}

impl Slot {
    fn new(index: u32) -> Self {
        let device = Device { index, ..Device::default() };
        Self { device, meters: Meters::default(), heard: Instant::now() }
    }

    fn awaits_first_reading(&self) -> bool {
        self.device.state == State::Ok && self.device.readings.sampled_at.is_none()
    }

    fn fail(&mut self, state: State, problem: &str) {
        let device = &mut self.device;
        if device.state != state {
            warn!(gpu = device.index, uuid = device.uuid, ?state, "{problem}");
        }
        (device.state, device.problem) = (state, Some(problem.to_owned()));
        device.readings = Readings::default();
    }
}

impl GpuCache {
    pub fn new(patience: Duration) -> Self {
        Self {
            driver: Driver::default(),
            faults: Faults::default(),
            driver_busy_since: None,
            slots: Vec::new(),
            is_released: false,
            patience,
        }
    }

    pub fn devices(&self) -> Vec<Device> {
        let known = self.slots.iter().filter(|slot| !slot.awaits_first_reading());
        let mut devices: Vec<_> = known.map(|slot| slot.device.clone()).collect();
        // A lost GPU keeps its index, which another may have taken.
        devices.sort_by_cached_key(|device| (device.index, device.id()));
        devices
    }

    pub fn has_heard_from_all(&self) -> bool {
        self.driver.state != DriverState::Loading
            && !self.slots.iter().any(Slot::awaits_first_reading)
    }

    /// Gives each GPU a slot before it is asked anything, so that one which never answers shows.
    pub fn expect(&mut self, count: u32) {
        for slot in &mut self.slots {
            slot.heard = Instant::now();
            if slot.device.index >= count {
                slot.fail(State::Lost, "the driver no longer lists the GPU");
            }
        }
        for index in 0..count {
            if self.slots.iter().all(|slot| slot.device.index != index) {
                self.slots.push(Slot::new(index));
            }
        }
    }

    /// Totals go with the UUID, whatever index it has now.
    pub fn identify(&mut self, index: u32, identity: Identity) {
        self.slots.retain(|slot| slot.device.index != index || slot.device.uuid.is_some());
        let uuid = Some(identity.uuid);
        if self.slots.iter().all(|slot| slot.device.uuid != uuid) {
            let mut slot = Slot::new(index);
            slot.device.uuid.clone_from(&uuid);
            self.slots.push(slot);
        }
        for slot in &mut self.slots {
            let device = &mut slot.device;
            if device.uuid == uuid {
                device.index = index;
                device.model = identity.model.clone().or(device.model.take());
                device.minor_number = identity.minor_number.or(device.minor_number);
                device.pci_address = identity.pci_address.clone().or(device.pci_address.take());
            } else if device.index == index {
                slot.fail(State::Lost, "another GPU has taken the GPU's index");
            }
        }
    }

    pub fn post(&mut self, uuid: &str, counts: &Counts, readings: Result<Readings, Trouble>) {
        let (now, is_released) = (snapshot::Timestamp(time::now()), self.is_released);
        let Some(slot) = self.slot(uuid) else { return };
        let impossible_before = slot.device.totals.impossible_readings;
        let has_ecc_error = slot.meters.add(counts, now, &mut slot.device.totals);
        if impossible_before == 0 && slot.device.totals.impossible_readings > 0 {
            warn!(
                gpu = slot.device.index,
                uuid,
                "NVML gave an impossible reading, or a counter was reset; such readings are left out, \
                 and counted in goodput.gpu.impossible_readings"
            );
        }
        slot.heard = Instant::now();
        match readings {
            Err(trouble) => slot.fail(trouble.state, &trouble.problem),
            Ok(_) if is_released => {}
            Ok(readings) => {
                let device = &mut slot.device;
                if device.problem.take().is_some() {
                    info!(gpu = device.index, uuid, "the GPU answers again");
                }
                device.state = State::Ok;
                device.readings = Readings { sampled_at: Some(now), ..readings };
            }
        }
        if has_ecc_error {
            self.faults.add(now, uuid, None);
        }
    }

    /// For a GPU that would not even give its UUID.
    pub fn post_trouble(&mut self, index: u32, trouble: &Trouble) {
        for slot in &mut self.slots {
            if slot.device.index == index && slot.device.state != State::Lost {
                slot.fail(trouble.state, &trouble.problem);
            }
        }
    }

    pub fn expect_xids(&mut self, uuid: &str) {
        if let Some(slot) = self.slot(uuid) {
            slot.device.totals.xids.get_or_insert_default();
        }
    }

    pub fn post_xid(&mut self, uuid: &str, mut code: u64) {
        // The event is real, but its code cannot be.
        if let Some(slot) = self.slot(uuid).filter(|_| code > MAX_XID) {
            slot.device.totals.impossible_readings += 1;
            code = UNKNOWN_XID;
        }
        if let Some(xids) = self.slot(uuid).and_then(|slot| slot.device.totals.xids.as_mut()) {
            *xids.entry(code.to_string()).or_default() += 1;
        }
        self.faults.add(snapshot::Timestamp(time::now()), uuid, Some(code));
    }

    pub fn set_released(&mut self, is_released: bool) {
        if std::mem::replace(&mut self.is_released, is_released) == is_released {
            return;
        }
        for slot in &mut self.slots {
            slot.heard = Instant::now();
            if is_released && slot.device.state == State::Ok {
                (slot.device.state, slot.device.readings) = (State::Released, Readings::default());
            }
        }
    }

    /// Says whether that is news.
    pub fn set_driver(&mut self, state: DriverState, problem: Option<String>) -> bool {
        let is_news = self.driver.state != state || self.driver.problem != problem;
        (self.driver.state, self.driver.problem) = (state, problem);
        is_news
    }

    pub fn report_silence(&mut self, now: Instant) {
        let patience = self.patience;
        let is_overdue = |since| now.saturating_duration_since(since) > patience;
        let problem = "loading or unloading NVML hangs; look for NVRM in the kernel's log";
        if self.driver_busy_since.is_some_and(is_overdue)
            && self.set_driver(DriverState::Unresponsive, Some(problem.to_owned()))
        {
            warn!("{problem}");
        }
        for slot in &mut self.slots {
            let should_answer = matches!(slot.device.state, State::Ok | State::Released);
            if should_answer && !self.is_released && is_overdue(slot.heard) {
                slot.fail(State::Unresponsive, "the GPU does not answer");
            }
        }
    }

    fn slot(&mut self, uuid: &str) -> Option<&mut Slot> {
        self.slots.iter_mut().find(|slot| slot.device.uuid.as_deref() == Some(uuid))
    }
}

/// NVML's own code for an Xid that it cannot name.
pub const UNKNOWN_XID: u64 = 999;

//! Totals that never fall, from counters that start again with the driver.

use super::plausibility::{
    CounterCheck, CounterLimits, CounterReading, ECC_ERRORS, ENERGY_MILLIJOULES,
};
use crate::model::gpu::device::{Totals, Traffic};
use crate::model::snapshot::Timestamp;

/// What one pass found.
#[derive(Default)]
pub struct Counts {
    pub millijoules: Option<u64>,
    pub corrected_ecc: Option<u64>,
    pub uncorrected_ecc: Option<u64>,
    /// These four are since the pass before.
    pub pcie_bytes: Option<Traffic>,
    pub nvlink_bytes: Option<Traffic>,
    pub failures: u64,
    pub impossible: u64,
}

#[derive(Default)]
pub struct Meters {
    energy: Meter,
    corrected_ecc: Meter,
    uncorrected_ecc: Meter,
}

impl Meters {
    /// Says whether there is a new uncorrected ECC error.
    pub fn add(&mut self, counts: &Counts, at: Timestamp, totals: &mut Totals) -> bool {
        self.energy.read(counts.millijoules, &ENERGY_MILLIJOULES, totals);
        totals.energy_joules = self.energy.first.map(|_| self.energy.risen as f64 / 1000.0);
        if self.corrected_ecc.read(counts.corrected_ecc, &ECC_ERRORS, totals) {
            totals.last_corrected_ecc_error = Some(at);
        }
        let has_new_error = self.uncorrected_ecc.read(counts.uncorrected_ecc, &ECC_ERRORS, totals);
        totals.corrected_ecc_errors = self.corrected_ecc.total();
        totals.uncorrected_ecc_errors = self.uncorrected_ecc.total();
        for (total, more) in [
            (&mut totals.pcie_bytes, counts.pcie_bytes),
            (&mut totals.nvlink_bytes, counts.nvlink_bytes),
        ] {
            if let Some(more) = more {
                let total = total.get_or_insert_default();
                total.receive += more.receive;
                total.transmit += more.transmit;
            }
        }
        totals.failed_readings += counts.failures;
        totals.impossible_readings += counts.impossible;
        has_new_error
    }
}

#[derive(Default)]
struct Meter {
    first: Option<u64>,
    check: CounterCheck,
    risen: u64,
}

impl Meter {
    /// Returns whether the counter rose. An impossible reading is counted in `totals`.
    fn read(&mut self, counter: Option<u64>, limits: &CounterLimits, totals: &mut Totals) -> bool {
        let Some(counter) = counter else { return false };
        match self.check.read(counter, std::time::Instant::now(), limits) {
            CounterReading::First(value) => self.first = Some(value),
            CounterReading::Rise(rise) => {
                self.risen = self.risen.saturating_add(rise);
                return rise > 0;
            }
            CounterReading::Impossible => totals.impossible_readings += 1,
            CounterReading::StillSuspect => {}
        }
        false
    }

    fn total(&self) -> Option<u64> {
        Some(self.first?.saturating_add(self.risen))
    }
}

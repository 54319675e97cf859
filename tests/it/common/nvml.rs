//! The C double of NVML, and the scenario that it plays. `tests/nvml/scenario.h` has the format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// A busy H100, in NVML's units.
const HEALTHY: &str = "name NVIDIA H100 80GB HBM3, utilization 97, memory_used 64424509440, \
    memory_total 85899345920, temperature 61, memory_temperature 68, milliwatts 612500, \
    limit_milliwatts 700000, millijoules 5000000, sm_mhz 1755, max_sm_mhz 1980, memory_mhz 2619, \
    throttle 0, ecc_corrected 0, ecc_uncorrected 0, rows_corrected 0, rows_uncorrected 0, \
    rows_pending 0, rows_failed 0, pcie_rx_kib 300, pcie_tx_kib 100, gpm 1, sm_activity 88, \
    tensor_activity 45, memory_activity 30, pcie_rx_mib 4, pcie_tx_mib 2, nvlink_rx_mib 9000, \
    nvlink_tx_mib 8000, mig 0, processes none, xids none";

pub struct Nvml {
    folder: tempfile::TempDir,
    lines: BTreeMap<String, String>,
}

pub fn uuid(index: u32) -> String {
    format!("GPU-00000000-0000-4000-8000-{index:012}")
}

impl Nvml {
    /// Healthy GPUs with no process.
    pub fn with_gpus(count: u32) -> Self {
        let mut nvml = Self { folder: tempfile::tempdir().unwrap(), lines: BTreeMap::new() };
        nvml.set_all("driver", &format!("init ok, shutdown ok, version 580.65.06, count {count}"));
        for index in 0..count {
            // As on real machines, minor numbers are not in the order of the indexes.
            let (uuid, minor, bus) = (uuid(index), count - 1 - index, 0x1a + index);
            nvml.set_all(index, &format!("uuid {uuid}, minor {minor}, bus {bus}, {HEALTHY}"));
        }
        nvml.build_without(&[]);
        nvml
    }

    pub fn build_without(&self, symbols: &[&str]) {
        let hidden: String = symbols.iter().map(|symbol| format!("{symbol}; ")).collect();
        let (script, built) = (self.path("symbols"), self.path("built"));
        fs::write(&script, format!("{{ local: {hidden} none; }};")).unwrap();
        let status = Command::new("cc")
            .args(["-shared", "-fPIC", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvml/double.c")])
            .arg(format!("-DSCENARIO={:?}", self.path("scenario")))
            .arg(format!("-Wl,--version-script={}", script.display()))
            .arg("-o")
            .arg(&built)
            .status();
        assert!(status.expect("these tests need a C compiler").success());
        fs::rename(built, self.library()).unwrap();
    }

    /// Has `goodput agent` read the double ten times a second.
    pub fn attach<'a>(&self, agent: &'a mut Command) -> &'a mut Command {
        agent.arg("--gpu-interval=100ms").arg("--nvml-lib").arg(self.library());
        agent.arg("--pod-resources-socket").arg(self.kubelet_socket());
        agent.arg("--gpu-release-file").arg(self.release_file())
    }

    /// The target is `"driver"`, a GPU's index, or `"INDEX/SLOT"` for a MIG instance.
    pub fn set(&mut self, target: impl Display, key: &str, value: impl Display) {
        self.set_all(target, &format!("{key} {value}"));
    }

    /// Changes `KEY VALUE, KEY VALUE` at one stroke.
    pub fn set_all(&mut self, target: impl Display, pairs: &str) {
        for (key, value) in pairs.split(", ").map(|pair| pair.split_once(' ').unwrap()) {
            self.lines.insert(format!("{target} {key}"), value.to_owned());
        }
        let text: String =
            self.lines.iter().map(|(key, value)| format!("{key} {value}\n")).collect();
        fs::write(self.path("next"), text).unwrap();
        fs::rename(self.path("next"), self.path("scenario")).unwrap();
    }

    /// Each is a PID and its bytes; `u64::MAX` is unknown.
    pub fn set_processes(&mut self, target: impl Display, processes: &[(u32, u64)]) {
        let list: Vec<_> = processes.iter().map(|(pid, bytes)| format!("{pid}:{bytes}")).collect();
        self.set(target, "processes", list.join(" "));
    }

    /// Puts the GPU in MIG mode, and gives the new instance's UUID.
    pub fn add_instance(&mut self, index: u32, slot: u32, gpu_instance_id: u32) -> String {
        let uuid = format!("MIG-00000000-0000-5000-8000-{index:06}{slot:06}");
        let pairs = format!(
            "uuid {uuid}, gpu_instance_id {gpu_instance_id}, name NVIDIA H100 80GB HBM3 MIG 1g.10gb, \
             memory_used 1073741824, memory_total 10737418240, sm_activity 50, processes none"
        );
        self.set_all(format!("{index}/{slot}"), &pairs);
        self.set_all(index, "mig 1, utilization unsupported");
        uuid
    }

    /// As with NVML, only an agent that already listens hears it: wait until `xids` is not null.
    pub fn raise_xid(&mut self, index: u32, code: u64) {
        let so_far = self.lines[&format!("{index} xids")].replace("none", "");
        self.set(index, "xids", format!("{so_far} {code}"));
    }

    pub fn library(&self) -> PathBuf {
        self.path("libnvidia-ml.so.1")
    }

    pub fn release_file(&self) -> PathBuf {
        self.path("release")
    }

    /// Nothing listens there unless the test does.
    pub fn kubelet_socket(&self) -> PathBuf {
        self.path("kubelet.sock")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

//! Controls the C test double of NVIDIA's NVML library, `tests/nvml/double.c`.
//!
//! The double answers from a scenario file beside it, whose format `tests/nvml/scenario.h`
//! describes. Tests change that file while the agent runs.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

/// The readings of a busy, healthy H100, in NVML's units.
const HEALTHY: &str = "name NVIDIA H100 80GB HBM3, utilization 97, memory_used 64424509440, \
    memory_total 85899345920, temperature 61, memory_temperature 68, milliwatts 612500, \
    limit_milliwatts 700000, millijoules 5000000, sm_mhz 1755, max_sm_mhz 1980, memory_mhz 2619, \
    throttle 0, ecc_corrected 0, ecc_uncorrected 0, rows_corrected 0, rows_uncorrected 0, \
    rows_pending 0, rows_failed 0, pcie_rx_kib 300, pcie_tx_kib 100, gpm 1, sm_activity 88, \
    tensor_activity 45, memory_activity 30, pcie_rx_mib 4, pcie_tx_mib 2, nvlink_rx_mib 9000, \
    nvlink_tx_mib 8000, mig 0, processes none, xids none";

/// One test's copy of the double, and its scenario. Each setter rewrites the scenario atomically.
pub struct Nvml {
    directory: tempfile::TempDir,
    /// The scenario's values, by `TARGET KEY`.
    lines: BTreeMap<String, String>,
}

/// Returns the UUID that `Nvml::with_gpus` gives the GPU at `index`.
pub fn uuid(index: u32) -> String {
    format!("GPU-00000000-0000-4000-8000-{index:012}")
}

/// Compiles the double with `hidden_symbols` left out of its exports, and returns the library.
fn compile(hidden_symbols: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let version_script = directory.path().join("symbols");
    let library = directory.path().join("library");
    let hidden: String = hidden_symbols.iter().map(|symbol| format!("{symbol}; ")).collect();
    fs::write(&version_script, format!("{{ local: {hidden} none; }};")).unwrap();
    let status = Command::new("cc")
        .args(["-shared", "-fPIC", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvml/double.c")])
        .arg(format!("-Wl,--version-script={}", version_script.display()))
        .arg("-o")
        .arg(&library)
        .status();
    assert!(status.expect("these tests need a C compiler").success());
    fs::read(library).unwrap()
}

impl Nvml {
    /// Returns a driver with `count` healthy GPUs, on which no process runs.
    pub fn with_gpus(count: u32) -> Self {
        let mut nvml = Self { directory: tempfile::tempdir().unwrap(), lines: BTreeMap::new() };
        nvml.set_all("driver", &format!("init ok, shutdown ok, version 580.65.06, count {count}"));
        for index in 0..count {
            // As on real machines, minor numbers are not in the order of the indexes.
            let uuid = uuid(index);
            let minor = count - 1 - index;
            let bus = 0x1a + index;
            nvml.set_all(index, &format!("uuid {uuid}, minor {minor}, bus {bus}, {HEALTHY}"));
        }
        nvml.install();
        nvml
    }

    /// Writes the double to `library()`. It is compiled once for all tests.
    pub fn install(&self) {
        static COMPLETE: LazyLock<Vec<u8>> = LazyLock::new(|| compile(&[]));
        self.replace_library(&COMPLETE);
    }

    /// Writes a double that lacks `symbols` to `library()`, as an old driver's library would.
    pub fn install_without(&self, symbols: &[&str]) {
        self.replace_library(&compile(symbols));
    }

    /// Renames the file into place, so that a running agent never loads half of it.
    fn replace_library(&self, contents: &[u8]) {
        fs::write(self.path("next-library"), contents).unwrap();
        fs::rename(self.path("next-library"), self.library()).unwrap();
    }

    /// Adds the flags that make the agent read this double ten times a second, and keeps the agent
    /// away from the machine's kubelet socket and release file.
    pub fn attach<'a>(&self, agent: &'a mut Command) -> &'a mut Command {
        agent.arg("--gpu-interval=100ms").arg("--nvml-lib").arg(self.library());
        agent.arg("--pod-resources-socket").arg(self.kubelet_socket());
        agent.arg("--gpu-release-file").arg(self.release_file())
    }

    /// Sets one value. `target` is `"driver"`, a GPU's index, or `"INDEX/SLOT"` for a MIG instance.
    pub fn set(&mut self, target: impl Display, key: &str, value: impl Display) {
        self.set_all(target, &format!("{key} {value}"));
    }

    /// Sets several values at once. `pairs` has the form `KEY VALUE, KEY VALUE`.
    pub fn set_all(&mut self, target: impl Display, pairs: &str) {
        for (key, value) in pairs.split(", ").map(|pair| pair.split_once(' ').unwrap()) {
            self.lines.insert(format!("{target} {key}"), value.to_owned());
        }
        let text: String =
            self.lines.iter().map(|(key, value)| format!("{key} {value}\n")).collect();
        fs::write(self.path("next"), text).unwrap();
        fs::rename(self.path("next"), self.path("scenario")).unwrap();
    }

    /// Sets the processes on a GPU, each as its PID and its GPU memory in bytes. `u64::MAX` bytes
    /// means unknown.
    pub fn set_processes(&mut self, target: impl Display, processes: &[(u32, u64)]) {
        let list: Vec<_> = processes.iter().map(|(pid, bytes)| format!("{pid}:{bytes}")).collect();
        self.set(target, "processes", list.join(" "));
    }

    /// Puts the GPU in MIG mode, adds an instance, and returns the instance's UUID.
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

    /// Raises an Xid error. As with the real NVML, an agent gets only the errors that come after it
    /// has registered for them, so first wait until the GPU's `xids` field is not null.
    pub fn raise_xid(&mut self, index: u32, code: u64) {
        let so_far = self.lines[&format!("{index} xids")].replace("none", "");
        self.set(index, "xids", format!("{so_far} {code}"));
    }

    pub fn library(&self) -> PathBuf {
        self.path("libnvidia-ml.so.1")
    }

    /// Returns the path of the file whose presence makes the agent unload the library.
    pub fn release_file(&self) -> PathBuf {
        self.path("release")
    }

    /// Returns the path at which the agent looks for the kubelet. Nothing listens there unless the
    /// test starts a `Kubelet`.
    pub fn kubelet_socket(&self) -> PathBuf {
        self.path("kubelet.sock")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

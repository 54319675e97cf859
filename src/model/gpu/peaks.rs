//! The peak TFLOP/s of GPU models, which MFU is measured against.
//!
//! `peaks.yaml` has the built-in figures. A GPU is looked up by the words of its name, so that the
//! spellings of NVML, Kubernetes' labels, Slurm's GRES and users all find the same entry.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::util::yaml;

/// A job's leader publishes the user's entries with the job, so they must stay small.
const MAX_FILE_ENTRIES: usize = 256;
/// Far above any GPU. A larger number was meant as FLOP/s or GFLOP/s.
const MAX_TFLOPS: f64 = 50_000.0;
/// A clock outside this range was meant in another unit.
const PLAUSIBLE_CLOCK_MHZ: std::ops::Range<f64> = 100.0..10_000.0;

const FILE_HELP: &str = "Write one GPU on each line with its dense BF16 TFLOP/s, as in `V100: 125` \
                         or `H100: {tflops: 989, clock_mhz: 1830}`.";

static BUILT_IN: LazyLock<GpuPeaks> = LazyLock::new(|| {
    GpuPeaks::parse("peaks.yaml", include_str!("peaks.yaml")).expect("the built-in peaks are valid")
});

/// The peaks that a user has given. `find` consults the built-in ones too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuPeaks {
    /// A later entry replaces an earlier one with the same words.
    entries: Vec<Peak>,
}

/// One entry of the table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peak {
    /// Words of the GPU's name. Empty for a peak that applies to every GPU.
    pub model: String,
    pub tflops: f64,
    /// The SM clock at which `tflops` is rated, if that is not the GPU's maximum.
    pub clock_mhz: Option<f64>,
}

/// What follows a GPU's name in a file.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "expected a number, or a map with `tflops` and `clock_mhz`")]
enum Rating {
    Tflops(f64),
    WithClock { tflops: f64, clock_mhz: Option<f64> },
}

impl GpuPeaks {
    /// Reads the text of a file of peaks. Errors name the file as `origin`.
    pub fn parse(origin: &str, text: &str) -> Result<Self> {
        let ratings: Option<BTreeMap<String, Rating>> = yaml::parse(origin, text, FILE_HELP)?;
        let mut entries = Vec::new();
        for (model, rating) in ratings.unwrap_or_default() {
            let (tflops, clock_mhz) = match rating {
                Rating::Tflops(tflops) => (tflops, None),
                Rating::WithClock { tflops, clock_mhz } => (tflops, clock_mhz),
            };
            ensure!(!words(&model).is_empty(), "{origin}: {model:?} names no GPU\n{FILE_HELP}");
            ensure!(
                is_plausible(tflops),
                "{origin}: {tflops} is not a possible peak for {model:?}; give it in TFLOP/s, as in 989"
            );
            ensure!(
                clock_mhz.is_none_or(|mhz| PLAUSIBLE_CLOCK_MHZ.contains(&mhz)),
                "{origin}: {model:?} has an impossible clock; give it in MHz, as in 1830"
            );
            entries.push(Peak { model, tflops, clock_mhz });
        }
        ensure!(
            entries.len() <= MAX_FILE_ENTRIES,
            "{origin} has over {MAX_FILE_ENTRIES} entries; keep only the GPUs that you have"
        );
        Ok(Self { entries })
    }

    /// Adds entries, which replace those with the same words.
    pub fn with(mut self, entries: impl IntoIterator<Item = Peak>) -> Self {
        self.entries.extend(entries);
        self
    }

    /// Returns the TFLOP/s that the user has set for every GPU, whatever its name.
    pub fn for_every_gpu(&self) -> Option<f64> {
        self.entries.iter().rfind(|peak| peak.model.is_empty()).map(|peak| peak.tflops)
    }

    /// Returns the entry that has the most of the words in `name`, and no other word.
    ///
    /// Returns `None` if two different entries fit equally well, as for `A100 or H100`, and for a
    /// part of a GPU unless an entry names that part.
    pub fn find(&self, name: &str) -> Option<&Peak> {
        let name = words(name);
        let slices: BTreeSet<String> = name.iter().filter(|word| is_slice(word)).cloned().collect();
        let names_unknown_slice = name.contains("mig") && slices.is_empty();
        let fitting: BTreeMap<BTreeSet<String>, &Peak> = (BUILT_IN.entries.iter())
            .chain(&self.entries)
            .map(|peak| (words(&peak.model), peak))
            .filter(|(entry, _)| !entry.is_empty() && entry.is_subset(&name))
            .filter(|(entry, _)| entry.is_superset(&slices) && !names_unknown_slice)
            .collect();
        let most_words = fitting.keys().map(BTreeSet::len).max()?;
        let mut best = fitting.iter().filter(|(entry, _)| entry.len() == most_words);
        let (_, first) = best.next()?;
        best.all(|(_, other)| other.tflops == first.tflops).then_some(*first)
    }

    /// Returns the SM clock at which the peak of the GPU `name` is rated, if the table has it. An
    /// entry that changes only the peak keeps the built-in clock.
    pub fn rated_clock_hertz(&self, name: &str) -> Option<f64> {
        let mhz = self.find(name)?.clock_mhz.or_else(|| BUILT_IN.find(name)?.clock_mhz)?;
        Some(mhz * 1e6)
    }
}

/// Parses one value of `--peak-tflops`: `989` for every GPU, or `V100=125` for one model.
impl FromStr for Peak {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (model, tflops) = text.rsplit_once('=').unwrap_or(("", text));
        let tflops = tflops.trim().parse().ok().filter(|tflops| is_plausible(*tflops));
        tflops
            .map(|tflops| Self { model: model.trim().to_owned(), tflops, clock_mhz: None })
            .ok_or_else(|| {
                format!("`{text}` is not a peak in TFLOP/s; write it as in 989 or V100=125")
            })
    }
}

fn is_plausible(tflops: f64) -> bool {
    (0.001..=MAX_TFLOPS).contains(&tflops)
}

fn words(name: &str) -> BTreeSet<String> {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// Whether a word gives the size of a part of a GPU: a MIG instance's, as `3g` in `3g.40gb`, or a
/// vGPU's, as in `A100-4C` and `A10-8Q`. Two digits before `g` are memory, as in `A100-80G`.
fn is_slice(word: &str) -> bool {
    let is_vgpu = word.strip_suffix(['c', 'q']).is_some_and(|size| size.parse::<u8>().is_ok());
    is_vgpu || matches!(word.as_bytes(), [b'1'..=b'7', b'g'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tflops(peaks: &GpuPeaks, name: &str) -> Option<f64> {
        peaks.find(name).map(|peak| peak.tflops)
    }

    #[test]
    fn models_whose_names_contain_each_other_are_told_apart_in_every_spelling() {
        let expected: [(&[&str], &str, f64); 18] = [
            (&["NVIDIA H20", "NVIDIA H20-3e", "nvidia_h20"], "H20", 148.0),
            (&["NVIDIA H200", "nvidia-h200-141gb"], "H200", 989.0),
            (&["NVIDIA H200 NVL"], "H200 NVL", 836.0),
            (&["NVIDIA GH200 480GB", "NVIDIA GH200 144G HBM3e"], "GH200", 989.0),
            (&["NVIDIA B200"], "B200", 2250.0),
            (&["NVIDIA GB200", "nvidia-gb200"], "GB200", 2500.0),
            (&["NVIDIA A10"], "A10", 125.0),
            (&["NVIDIA A10G", "NVIDIA-A10G"], "A10G", 70.0),
            (&["NVIDIA A100 80GB PCIe", "nvidia-tesla-a100", "A100-80G"], "A100", 312.0),
            (&["NVIDIA L4", "nvidia-l4"], "L4", 121.0),
            (&["NVIDIA L40"], "L40", 181.0),
            (&["NVIDIA L40S", "l40s"], "L40S", 362.0),
            (&["NVIDIA H100 80GB HBM3", "NVIDIA-H100-80GB-HBM3", "h100"], "H100", 989.0),
            (&["gpu:nvidia_h100_80gb_hbm3:8", "H100 SXM5"], "H100", 989.0),
            (&["NVIDIA H100 PCIe", "NVIDIA-H100-80GB-PCIe", "h100_pcie"], "H100 PCIe", 756.0),
            (&["NVIDIA H100 NVL", "NVIDIA-H100-NVL"], "H100 NVL", 835.0),
            (&["AMD Instinct MI300X", "AMD_Instinct_MI300X_OAM"], "MI300X", 1307.0),
            (&["tpu-v5-lite-podslice", "TPU v5 lite"], "v5 lite", 197.0),
        ];
        let peaks = GpuPeaks::default();
        for (names, model, tflops) in expected {
            for name in names {
                let found = peaks.find(name).map(|peak| (peak.model.as_str(), peak.tflops));
                assert_eq!(found, Some((model, tflops)), "{name}");
            }
        }
    }

    #[test]
    fn an_unknown_or_ambiguous_gpu_and_a_part_of_one_have_no_peak() {
        for name in [
            "",
            "mixed",
            "H2000",
            "NVIDIA RTX A1000",
            "Tesla V100-SXM2-32GB",
            "A100 or H100",
            "NVIDIA H100 80GB HBM3 MIG 3g.40gb",
            "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb",
            "a100_3g.20gb",
            "a100-mig",
            "GRID A100-4C",
        ] {
            assert_eq!(tflops(&GpuPeaks::default(), name), None, "{name}");
        }
    }

    #[test]
    fn a_users_entries_extend_and_replace_the_built_in_ones() {
        let text = "V100: 125\nh100: 800\nA100 3g: 134\nB200: {tflops: 2200, clock_mhz: 1800}\n";
        let peaks = GpuPeaks::parse("mine.yaml", text).unwrap().with(["v100=112".parse().unwrap()]);
        for (name, expected) in [
            ("Tesla V100-PCIE-32GB", 112.0),
            ("NVIDIA H100 80GB HBM3", 800.0),
            ("NVIDIA H100 PCIe", 756.0),
            ("a100_3g.20gb", 134.0),
            ("NVIDIA A100-SXM4-40GB", 312.0),
        ] {
            assert_eq!(tflops(&peaks, name), Some(expected), "{name}");
        }
        let clocks = ["H100", "B200", "A100"].map(|name| peaks.rated_clock_hertz(name));
        assert_eq!(clocks, [Some(1830e6), Some(1800e6), None]);
        assert_eq!(peaks.for_every_gpu(), None);
        assert_eq!(GpuPeaks::parse("empty.yaml", "# nothing\n").unwrap(), GpuPeaks::default());
    }

    #[test]
    fn a_bad_file_is_refused_with_its_name_the_cause_and_a_remedy() {
        for (text, cause, remedy) in [
            ("V100: fast", "expected a number", "as in `V100: 125`"),
            ("V100: {tflops: 1, mhz: 900}", "expected a number", "as in `V100: 125`"),
            ("- V100", "line 1", "as in `V100: 125`"),
            ("V100: 125e12", "not a possible peak for \"V100\"", "in TFLOP/s"),
            ("V100: 0", "not a possible peak", "in TFLOP/s"),
            ("V100: {tflops: 125, clock_mhz: 1.5}", "impossible clock", "in MHz"),
            ("'-': 125", "names no GPU", "as in `V100: 125`"),
        ] {
            let error = GpuPeaks::parse("mine.yaml", text).unwrap_err().to_string();
            let has_all = error.contains(cause) && error.contains(remedy);
            assert!(error.starts_with("mine.yaml: ") && has_all, "{text}: {error}");
        }
    }
}

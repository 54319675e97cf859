//! Reads the file of `--gpu-peaks`.

use std::path::Path;
use std::str::FromStr;

use crate::model::gpu::peaks::GpuPeaks;
use crate::util::yaml;

/// The contents of a user's file of peaks. Parsing its path reads it, so a bad file stops a command
/// where any other bad flag does. The default is an empty file.
#[derive(Clone, Default)]
pub struct GpuPeaksFile(pub GpuPeaks);

impl FromStr for GpuPeaksFile {
    type Err = String;

    fn from_str(path: &str) -> Result<Self, String> {
        let peaks = yaml::read(Path::new(path)).and_then(|text| GpuPeaks::parse(path, &text));
        peaks.map(Self).map_err(|error| format!("{error:#}"))
    }
}

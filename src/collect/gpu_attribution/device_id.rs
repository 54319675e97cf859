//! The names by which Kubernetes' device plugins and DRA drivers refer to a GPU or a MIG instance.

use crate::model::gpu::device::{Device, MigInstance};

/// Bounds an id from the kubelet. A real UUID is much shorter.
const MAX_UUID_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceId {
    /// The UUID of a GPU or of a MIG instance.
    Uuid(String),
    /// A GPU's index, and optionally the index of a MIG instance on it.
    Index(u32, Option<u32>),
    /// A GPU's minor number, and optionally the GPU instance id of a MIG instance on it.
    Minor(u32, Option<u32>),
}

impl DeviceId {
    /// Parses the `id` that a device plugin gives to a unit of `resource`. Returns `None` if it is
    /// not an NVIDIA GPU.
    pub fn from_plugin(resource: &str, id: &str) -> Option<Self> {
        // A time slice is `<id>::<n>`, or on GKE `<id>/vgpu<n>`.
        let id = id.split("::").next()?.split("/vgpu").next()?;
        if let Some(rest) = id.strip_prefix("nvidia") {
            return parse_numbers(rest, "/gi")
                .map(|(minor, instance)| Self::Minor(minor, instance));
        }
        // Any plugin may number its devices, so only NVIDIA's numbers are GPUs.
        let is_gpu =
            ["nvidia.com/gpu", "nvidia.com/mig"].iter().any(|prefix| resource.starts_with(prefix));
        let indexes = if is_gpu { parse_numbers(id, ":") } else { None };
        Self::uuid(id).or(indexes.map(|(index, instance)| Self::Index(index, instance)))
    }

    /// Parses a device of a DRA claim. NVIDIA's driver names a GPU after its minor number. It names
    /// a MIG instance after its placement, which the agent does not know, so that gives `None`.
    pub fn from_claim(driver: &str, device: &str) -> Option<Self> {
        if driver != "gpu.nvidia.com" {
            return None;
        }
        let minor = device.strip_prefix("gpu-")?;
        Some(Self::Minor(minor.parse().ok()?, None))
    }

    /// Parses a Container Device Interface name, such as `nvidia.com/gpu=GPU-…`.
    pub fn from_cdi(name: &str) -> Option<Self> {
        Self::uuid(name.split_once('=')?.1)
    }

    fn uuid(id: &str) -> Option<Self> {
        let is_uuid =
            (id.starts_with("GPU-") || id.starts_with("MIG-")) && id.len() <= MAX_UUID_BYTES;
        is_uuid.then(|| Self::Uuid(id.to_owned()))
    }

    /// Returns whether this id names `instance` or the whole of `gpu`.
    pub fn covers(&self, gpu: &Device, instance: Option<&MigInstance>) -> bool {
        match self {
            Self::Uuid(uuid) => {
                gpu.uuid.as_ref() == Some(uuid)
                    || instance.is_some_and(|instance| instance.uuid == *uuid)
            }
            Self::Index(index, part) => {
                gpu.index == *index
                    && (part.is_none() || *part == instance.map(|instance| instance.index))
            }
            Self::Minor(minor, part) => {
                let id = instance.and_then(|instance| instance.gpu_instance_id);
                gpu.minor_number == Some(*minor) && (part.is_none() || *part == id)
            }
        }
    }
}

fn parse_numbers(text: &str, separator: &str) -> Option<(u32, Option<u32>)> {
    match text.split_once(separator) {
        Some((first, second)) => Some((first.parse().ok()?, Some(second.parse().ok()?))),
        None => Some((text.parse().ok()?, None)),
    }
}

#[cfg(test)]
mod tests {
    use super::DeviceId::{Index, Minor, Uuid};
    use super::*;

    #[test]
    fn every_form_of_a_plugins_id_is_read() {
        for (resource, id, want) in [
            ("nvidia.com/gpu", "GPU-8f2c", Some(Uuid("GPU-8f2c".into()))),
            ("nvidia.com/gpu.shared", "GPU-8f2c::3", Some(Uuid("GPU-8f2c".into()))),
            ("example.com/renamed", "GPU-8f2c", Some(Uuid("GPU-8f2c".into()))),
            ("nvidia.com/mig-1g.10gb", "MIG-77aa::0", Some(Uuid("MIG-77aa".into()))),
            ("nvidia.com/gpu", "3", Some(Index(3, None))),
            ("nvidia.com/gpu", "3::1", Some(Index(3, None))),
            ("nvidia.com/mig-1g.10gb", "3:1", Some(Index(3, Some(1)))),
            ("nvidia.com/gpu", "nvidia2", Some(Minor(2, None))),
            ("nvidia.com/gpu", "nvidia2/vgpu5", Some(Minor(2, None))),
            ("nvidia.com/gpu", "nvidia2/gi1", Some(Minor(2, Some(1)))),
            ("nvidia.com/gpu", "nvidia2/gi1/vgpu0", Some(Minor(2, Some(1)))),
            ("rdma/hca", "3", None),
            ("nvidia.com/hostdev", "3", None),
            ("nvidia.com/gpu", "nvidiactl", None),
        ] {
            assert_eq!(DeviceId::from_plugin(resource, id), want, "{resource} {id}");
        }
    }

    #[test]
    fn a_claim_counts_only_where_it_names_a_gpu_for_certain() {
        assert_eq!(DeviceId::from_claim("gpu.nvidia.com", "gpu-3"), Some(Minor(3, None)));
        assert_eq!(DeviceId::from_claim("gpu.nvidia.com", "gpu-3-mig-19-0-1"), None);
        assert_eq!(DeviceId::from_claim("gpu.example.com", "gpu-3"), None);
        assert_eq!(DeviceId::from_cdi("nvidia.com/gpu=GPU-8f2c"), Some(Uuid("GPU-8f2c".into())));
    }
}

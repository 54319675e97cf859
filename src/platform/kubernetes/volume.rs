//! Where on the node a file lies that a pod has in one of its own volumes.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use kube::ResourceExt;

use super::pod::Pod;

#[derive(Clone, Debug, PartialEq)]
pub struct VolumeFile {
    pub container: String,
    /// Its folder goes by the name of the volume that this claim is bound to.
    pub claim: Option<String>,
    pub volume: Option<String>,
    /// Has no `..` in it.
    within: PathBuf,
}

impl VolumeFile {
    /// `path` is as the pod's containers see it.
    pub fn of(pod: &Pod, path: &str) -> Result<Self> {
        let mounts = pod.spec.containers.iter().flat_map(|container| {
            let own = container.volume_mounts.iter();
            own.filter_map(move |mount| {
                Some((container, mount, Path::new(path).strip_prefix(&mount.mount_path).ok()?))
            })
        });
        // The innermost mount, in the container that has the GPUs.
        let (container, mount, rest) = mounts
            .min_by_key(|(container, _, rest)| (rest.iter().count(), container.gpus() == 0))
            .ok_or_else(|| {
                anyhow!(
                    "it is in none of the pod's volumes; give the whole path, below a mountPath"
                )
            })?;
        let within = Path::new(&mount.sub_path).join(rest);
        let is_plain = within.components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_plain && within.file_name().is_some(), "it must name a file, with no `..`");
        ensure!(mount.sub_path_expr.is_empty(), "its mount has a subPathExpr; use a subPath");
        let (claim, volume) = match pod.spec.volumes.iter().find(|volume| volume.name == mount.name)
        {
            Some(own) if own.empty_dir.is_some() => (None, Some(own.name.clone())),
            Some(own) if own.ephemeral.is_some() => {
                (Some(format!("{}-{}", pod.name_any(), own.name)), None)
            }
            Some(own) if let Some(claim) = &own.persistent_volume_claim => {
                (Some(claim.claim_name.clone()), None)
            }
            _ => {
                bail!("its volume is not the pod's own; use an emptyDir or a PersistentVolumeClaim")
            }
        };
        Ok(Self { container: container.name.clone(), claim, volume, within })
    }

    /// `pod` is the kubelet's folder for it. Whoever opens the result must follow no link.
    pub fn locate(&self, pod: &Path) -> Option<PathBuf> {
        let (volumes, name) = (pod.join("volumes"), self.volume.as_ref()?);
        let folder =
            match self.claim {
                None => volumes.join("kubernetes.io~empty-dir").join(name),
                Some(_) => ["csi", "nfs", "local-volume"]
                    .map(|kind| {
                        volumes
                            .join(format!("kubernetes.io~{kind}/{name}"))
                            .join(if kind == "csi" { "mount" } else { "" })
                    })
                    .into_iter()
                    .find(|folder| folder.is_dir())?,
            };
        Some(folder.join(&self.within))
    }
}

//! Identifies a log in Docker's layout: `<id>/<id>-json.log`, beside the container's
//! `config.v2.json`.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::path::Path;

use serde::Deserialize;

use super::pod;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::platform::logfile::open::open_regular;

/// Bounds the read of `config.v2.json`. A container with a larger one is named by its id.
const MAX_CONFIG_BYTES: u64 = 4 << 20;

/// The fields of `config.v2.json` that name a container.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ContainerFile {
    name: String,
    config: ContainerConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ContainerConfig {
    labels: Option<BTreeMap<String, String>>,
}

/// Returns the job key and origin of a Docker container's log, or `None` for any other path.
pub fn identify(path: &Path) -> Option<(JobKey, Origin)> {
    let id = path.file_name()?.to_str()?.strip_suffix("-json.log")?;
    if id.len() != 64 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    let file = open_regular(&path.with_file_name("config.v2.json")).ok();
    let read = |file: std::fs::File| {
        serde_json::from_reader(BufReader::new(file.take(MAX_CONFIG_BYTES))).ok()
    };
    let container: ContainerFile = file.and_then(read).unwrap_or_default();
    let labels = container.config.labels.unwrap_or_default();
    let label = |key: &str| labels.get(&format!("io.kubernetes.{key}"));
    // When the kubelet runs pods on Docker, its logs are only links to these files.
    if let [Some(namespace), Some(name), Some(uid), Some(container_name)] =
        ["pod.namespace", "pod.name", "pod.uid", "container.name"].map(label)
    {
        let (key, origin) =
            pod::identify(format!("{namespace}_{name}_{uid}/{container_name}/0.log").as_ref())?;
        return Some((key, Origin { id: id.to_owned(), ..origin }));
    }
    let name = Some(container.name.trim_start_matches('/')).filter(|name| !name.is_empty());
    Some((JobKey::new(name.unwrap_or(&id[..12])), Origin::for_docker_container(id)))
}

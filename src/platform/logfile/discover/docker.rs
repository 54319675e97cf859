//! What Docker's layout tells: `<id>/<id>-json.log`, beside the container's `config.v2.json`.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::path::Path;

use serde::Deserialize;

use super::pod;
use crate::model::job_key::JobKey;
use crate::model::origin::Origin;
use crate::platform::logfile::open::open_regular;

const LARGEST_CONFIG: u64 = 4 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Container {
    name: String,
    config: Settings,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Settings {
    labels: Option<BTreeMap<String, String>>,
}

pub fn identify(path: &Path) -> Option<(JobKey, Origin)> {
    let id = path.file_name()?.to_str()?.strip_suffix("-json.log")?;
    if id.len() != 64 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    let file = open_regular(&path.with_file_name("config.v2.json")).ok();
    let read = |file: std::fs::File| {
        serde_json::from_reader(BufReader::new(file.take(LARGEST_CONFIG))).ok()
    };
    let container: Container = file.and_then(read).unwrap_or_default();
    let labels = container.config.labels.unwrap_or_default();
    let label = |key: &str| labels.get(&format!("io.kubernetes.{key}"));
    // Where the kubelet runs on Docker, its own logs are only links to these.
    if let [Some(namespace), Some(name), Some(uid), Some(inner)] =
        ["pod.namespace", "pod.name", "pod.uid", "container.name"].map(label)
    {
        let (key, origin) =
            pod::identify(format!("{namespace}_{name}_{uid}/{inner}/0.log").as_ref())?;
        return Some((key, Origin { id: id.to_owned(), ..origin }));
    }
    let name = Some(container.name.trim_start_matches('/')).filter(|name| !name.is_empty());
    Some((JobKey::new(name.unwrap_or(&id[..12])), Origin::for_docker_container(id)))
}

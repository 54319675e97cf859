//! This node's pods, as the API server last told of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tracing::{info, warn};

use super::identity::{self, Identity};
use super::pod::{self, Pod};
use super::settings::Settings;
use super::volume::VolumeFile;
use super::watch::{Change, Watch};
use super::{Cluster, answer, ending, time_of};
use crate::model::digest::Exit;
use crate::util::sync::lock;
use crate::util::time::{self, Time};

/// A deleted pod's logs may be found for this long after.
const LINGER: f64 = 600.0;
/// How long the watch may take to resume once the API server answers again.
const WATCH_RECOVERY_SECS: f64 = 90.0;
const MAX_EXITS: usize = 64;

#[derive(Default)]
pub struct Pods {
    pub settings: Settings,
    /// By the name of the folder of their logs.
    known: Mutex<BTreeMap<String, Arc<Known>>>,
    version: AtomicU64,
    /// `None` until the API server has first been heard from. With success, since when.
    state: watch::Sender<Option<Result<Time, String>>>,
    /// When the exchange last could not be used.
    last_outage: Mutex<Option<Time>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Known {
    pub identity: Identity,
    pub is_ignored: bool,
    pub profile: Option<String>,
    pub started: Option<Time>,
    pub exits: BTreeMap<(String, u32), Exit>,
    uid: String,
    file: Option<VolumeFile>,
    deleted_at: Option<Time>,
}

impl Pods {
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn watch(self: &Arc<Self>, cluster: &Cluster, node: &str) -> Watch {
        let (pods, own) = (self.clone(), cluster.clone());
        let api = Api::all_with(cluster.client.clone(), &pod::resource());
        let config = Config::default().fields(&format!("spec.nodeName={node}"));
        cluster.watch(api, config, move |change| match change {
            Change::Seen(pod) => {
                pods.take(&pod, false, time::now());
                pods.find_volume(&own, &pod);
            }
            Change::Deleted(pod) => pods.take(&pod, true, time::now()),
            Change::Listed(uids) => {
                let now = time::now();
                for pod in lock(&pods.known).values_mut().filter(|pod| !uids.contains(&pod.uid)) {
                    Arc::make_mut(pod).deleted_at.get_or_insert(now);
                }
                if pods.state.send_replace(Some(Ok(now))).is_none_or(|state| state.is_err()) {
                    info!(pods = uids.len(), "watching this node's pods");
                }
            }
            Change::Failed(error) => {
                let fault = format!(
                    "cannot watch this node's pods, so jobs go by their pods' names: {error:#}"
                );
                if pods
                    .state
                    .send_replace(Some(Err(fault.clone())))
                    .is_none_or(|state| state.is_ok())
                {
                    warn!("{fault}");
                }
            }
        })
    }

    /// Returns once the API server has answered, or failed to.
    pub async fn first_word(&self) {
        _ = tokio::time::timeout(super::PATIENCE, self.state.subscribe().wait_for(Option::is_some))
            .await;
    }

    pub(super) fn take(&self, pod: &Pod, is_deleted: bool, now: Time) {
        if !self.settings.admits(&pod.namespace().unwrap_or_default()) {
            return;
        }
        let (unit, mut all) = (pod::unit(pod), lock(&self.known));
        let before = all.get(&unit).cloned();
        let identity = identity::of(pod, &self.settings.labels);
        let mut exits = before.as_ref().map(|own| own.exits.clone()).unwrap_or_default();
        // What happens to a pod after a container's end is not what ended it.
        ending::of(pod, is_deleted)
            .into_iter()
            .for_each(|(run, exit)| _ = exits.entry(run).or_insert(exit));
        if let Some(oldest) =
            exits.keys().min_by_key(|(_, run)| *run).filter(|_| exits.len() > MAX_EXITS).cloned()
        {
            exits.remove(&oldest);
        }
        let status = pod.status.clone().unwrap_or_default();
        for container in status
            .container_statuses
            .iter()
            .filter(|_| identity.is_alone && (is_deleted || status.is_terminal()))
        {
            exits
                .entry((container.name.clone(), container.restart_count))
                .and_modify(|exit| exit.is_final = true);
        }
        let known = Known {
            identity,
            is_ignored: identity::is_set(pod, "ignore"),
            profile: identity::annotation(pod, "profile"),
            started: time_of(status.start_time.as_ref()),
            exits,
            uid: pod.uid().unwrap_or_default(),
            file: before.as_ref().map_or_else(|| self.file_of(pod), |own| own.file.clone()),
            deleted_at: is_deleted.then_some(now),
        };
        if before.is_none_or(|before| *before != known) {
            all.insert(unit, Arc::new(known));
            self.version.fetch_add(1, Relaxed);
        }
        all.retain(|_, pod| pod.deleted_at.is_none_or(|at| now - at < LINGER));
    }

    fn file_of(&self, pod: &Pod) -> Option<VolumeFile> {
        let path = identity::annotation(pod, "log-file")?;
        let file = match self.settings.pod_volumes {
            Some(_) => VolumeFile::of(pod, &path),
            None => Err(anyhow::anyhow!("the agent has no --pod-volumes")),
        };
        file.inspect_err(|error| {
            warn!(pod = pod::unit(pod), "its log file {path:?} is not read: {error}")
        })
        .ok()
    }

    fn find_volume(self: &Arc<Self>, cluster: &Cluster, pod: &Pod) {
        let (unit, pods) = (pod::unit(pod), self.clone());
        let file =
            self.get(&unit).and_then(|own| own.file.clone()).filter(|file| file.volume.is_none());
        let Some(claim) = file.and_then(|file| file.claim) else { return };
        let api =
            super::untyped::<PersistentVolumeClaim>(&cluster.client, pod.namespace().as_deref());
        cluster.runtime.spawn(async move {
            match answer(&[], api.get(&claim)).await {
                Ok(claim) => {
                    let mut all = lock(&pods.known);
                    if let Some(file) =
                        all.get_mut(&unit).and_then(|own| Arc::make_mut(own).file.as_mut())
                    {
                        file.volume = claim
                            .and_then(|own| {
                                Some(own.data["spec"]["volumeName"].as_str()?.to_owned())
                            })
                            .filter(|name| !name.contains('/'));
                    }
                }
                Err(error) => {
                    warn!(pod = unit, "cannot find the volume of its log file: {error:#}")
                }
            }
        });
    }

    pub fn get(&self, unit: &str) -> Option<Arc<Known>> {
        lock(&self.known).get(unit).cloned()
    }

    /// Rises with each change to a pod.
    pub fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    pub fn fault(&self) -> Option<String> {
        self.state.borrow().clone()?.err()
    }

    /// Whether the API server may yet say whose a log is that was found then.
    pub fn may_yet_name(&self, found_at: Time, now: Time) -> bool {
        self.settings.is_on
            && match *self.state.borrow() {
                Some(Ok(since)) => now - since.max(found_at) < 10.0,
                _ => {
                    now - found_at < LINGER
                        || lock(&self.last_outage).is_some_and(|at| now - at < WATCH_RECOVERY_SECS)
                }
            }
    }

    /// No new job is exported while the exchange is away, so waiting for its pod costs nothing.
    /// Otherwise the exchange could be back a moment before the watch, and fix a job's name for good.
    pub fn note_exchange_outage(&self, now: Time) {
        *lock(&self.last_outage) = Some(now);
    }

    /// The files that pods have named, each with its pod's unit and its container.
    pub fn files(&self, root: &Path) -> BTreeMap<PathBuf, (String, String)> {
        let all = lock(&self.known).clone().into_iter().filter(|(_, pod)| pod.deleted_at.is_none());
        let locate = |(unit, pod): (String, Arc<Known>)| {
            let file = pod.file.as_ref()?;
            Some((file.locate(&root.join(&pod.uid))?, (unit, file.container.clone())))
        };
        all.filter_map(locate).collect()
    }
}

//! A watch that goes on through any failure, until it is dropped.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::pin::pin;

use futures_util::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Config, Error, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::task::AbortHandle;

use super::{Cluster, explain};

/// A page of pods is all in memory at once.
const PAGE: u32 = 20;

pub enum Change<K> {
    Seen(K),
    Deleted(K),
    /// These UIDs are all that there are. Any other has been deleted unseen.
    Listed(BTreeSet<String>),
    Failed(anyhow::Error),
}

pub struct Watch(AbortHandle);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub fn by_name(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

impl Cluster {
    pub(super) fn watch<K>(
        &self,
        api: Api<K>,
        config: Config,
        mut take: impl FnMut(Change<K>) + Send + 'static,
    ) -> Watch
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let task = async move {
            loop {
                let mut events = pin!(
                    watcher::watcher(api.clone(), config.clone().page_size(PAGE)).default_backoff()
                );
                let (mut listed, mut is_listed) = (BTreeSet::new(), false);
                while let Some(event) = events.next().await {
                    match event {
                        Ok(Event::Init) => is_listed = false,
                        Ok(Event::InitApply(object)) => {
                            listed.extend(object.uid());
                            take(Change::Seen(object));
                        }
                        Ok(Event::InitDone) => {
                            is_listed = true;
                            take(Change::Listed(std::mem::take(&mut listed)));
                        }
                        Ok(Event::Apply(object)) => take(Change::Seen(object)),
                        Ok(Event::Delete(object)) => take(Change::Deleted(object)),
                        // It has merely grown old, and is listed again.
                        Err(Error::WatchError(status)) if status.code == 410 => {}
                        Err(error) => {
                            listed.clear();
                            take(Change::Failed(match &error {
                                Error::InitialListFailed(cause)
                                | Error::WatchStartFailed(cause)
                                | Error::WatchFailed(cause) => explain(cause),
                                _ => error.into(),
                            }));
                            // A watch that is resumed says nothing to show that it works again.
                            if is_listed {
                                break;
                            }
                        }
                    }
                }
                tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(1000..5000)))
                    .await;
            }
        };
        Watch(self.runtime.spawn(task).abort_handle())
    }
}

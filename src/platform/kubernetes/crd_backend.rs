//! The exchange in the API server: a `Goodput` object for each job, in the job's namespace, and a
//! `Lease` in the agents' own, where no tenant can reach it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::coordination::v1 as coordination;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{DeleteParams, DynamicObject, ListParams, ObjectMeta, PostParams, Preconditions};
use kube::core::{ApiResource, GroupVersionKind};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tracing::warn;

use super::Cluster;
use super::watch::{Change, Watch, by_name};
use crate::platform::exchange::{
    Address, Backend, JobRecords, JobStatusSummary, Lease, Newer, TERM,
};
use crate::util::sync::lock;
use crate::util::time::{self, Time};

const LEASE_PREFIX: &str = "goodput-";
const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "goodput");
const ADDRESS: &str = "goodput.dev/address";
const WRITTEN: &str = "goodput.dev/written";

pub struct CrdBackend {
    cluster: Cluster,
    /// For the leases, for jobs that are no pods, and for jobs whose namespace has been deleted.
    namespace: String,
    /// Each as it was last read or written, less its digests.
    known: BTreeMap<Address, Option<DynamicObject>>,
    followed: BTreeMap<Address, (Arc<Mutex<Heard>>, Watch)>,
}

#[derive(Default)]
enum Heard {
    /// The watch cannot be relied on, so the object must be asked for.
    #[default]
    Deaf,
    Nothing,
    Object(Box<DynamicObject>),
    Doubt,
}

pub fn kind() -> ApiResource {
    ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk("goodput.dev", "v1", "Goodput"),
        "goodputs",
    )
}

impl CrdBackend {
    pub fn new(cluster: Cluster, namespace: Option<&str>) -> Self {
        let namespace = namespace.unwrap_or(cluster.namespace()).to_owned();
        Self { cluster, namespace, known: BTreeMap::new(), followed: BTreeMap::new() }
    }

    fn objects(&self, job: &Address) -> Api<DynamicObject> {
        Api::namespaced_with(
            self.cluster.client.clone(),
            job.namespace.as_ref().unwrap_or(&self.namespace),
            &kind(),
        )
    }

    fn leases_api(&self) -> Api<coordination::Lease> {
        Api::namespaced(self.cluster.client.clone(), &self.namespace)
    }

    /// What the watch has brought, if that makes a request needless.
    fn heard(&self, job: &Address) -> Option<Option<DynamicObject>> {
        let version = |object: &DynamicObject| object.resource_version()?.parse::<u64>().ok();
        let (mut heard, known) = (lock(&self.followed.get(job)?.0), self.known.get(job)?);
        match std::mem::replace(&mut *heard, Heard::Nothing) {
            Heard::Nothing => Some(None),
            // A write of our own may have overtaken it.
            Heard::Object(object) => {
                Some(Some(*object).filter(|new| known.as_ref().and_then(version) < version(new)))
            }
            Heard::Doubt => None,
            Heard::Deaf => {
                *heard = Heard::Deaf;
                None
            }
        }
    }
}

/// Takes them out of the object.
fn digests(object: &mut DynamicObject) -> Result<JobRecords> {
    object.metadata.managed_fields = None;
    let text = object.data.get_mut("digests").map(Value::take).unwrap_or_default();
    JobRecords::decode(&BASE64_STANDARD.decode(text.as_str().unwrap_or_default())?)
}

fn lease_of(lease: coordination::Lease) -> Lease {
    let (version, spec) =
        (lease.resource_version().unwrap_or_default(), lease.spec.unwrap_or_default());
    Lease {
        holder: spec.holder_identity.unwrap_or_default(),
        seconds: spec.lease_duration_seconds.map_or(TERM, f64::from),
        version,
    }
}

fn metadata(name: String) -> ObjectMeta {
    let labels = [(MANAGED_BY.0.to_owned(), MANAGED_BY.1.to_owned())];
    ObjectMeta { name: Some(name), labels: Some(labels.into()), ..ObjectMeta::default() }
}

impl Backend for CrdBackend {
    fn pace(&self) -> f64 {
        10.0
    }

    fn read(&mut self, job: &Address) -> Result<Option<JobRecords>> {
        let object = match self.heard(job) {
            Some(None) => return Ok(None),
            Some(object) => object,
            None => self.cluster.ask(&[404], self.objects(job).get(&job.name))?,
        };
        let version =
            |object: &Option<DynamicObject>| object.as_ref().map(ResourceExt::resource_version);
        if self.known.remove(job).is_some_and(|known| {
            let is_same = version(&known) == version(&object);
            self.known.extend(is_same.then_some((job.clone(), known)));
            is_same
        }) {
            return Ok(None);
        }
        let mut object = object;
        let dossier = match object.as_mut().map(digests) {
            Some(Err(error)) if error.is::<Newer>() => return Err(error).context(job.to_string()),
            Some(Err(error)) => {
                warn!("{job} is damaged ({error:#}), and is left out until it is written again");
                JobRecords::default()
            }
            Some(Ok(dossier)) => dossier,
            None => JobRecords::default(),
        };
        self.known.insert(job.clone(), object);
        Ok(Some(dossier))
    }

    fn write(
        &mut self,
        job: &Address,
        dossier: &JobRecords,
        face: Option<&JobStatusSummary>,
    ) -> Result<bool> {
        let (api, how) = (self.objects(job), PostParams::default());
        // Without it, the next read asks the server.
        let known = self.known.remove(job).flatten();
        let mut object = known.clone().unwrap_or_else(|| DynamicObject {
            metadata: metadata(job.name.clone()),
            ..DynamicObject::new("", &kind()).data(json!({}))
        });
        let notes = [
            (ADDRESS, job.to_string()),
            (WRITTEN, format!("{:.0}", time::to_timestamp(time::now()))),
        ];
        object.annotations_mut().extend(notes.map(|(key, value)| (key.to_owned(), value)));
        object.data["digests"] = BASE64_STANDARD.encode(dossier.encode()?).into();
        if let Some(face) = face {
            object.data["status"] = json!(face);
        }
        let written = match known {
            Some(_) => self.cluster.ask(&[404, 409], api.replace(&job.name, &how, &object))?,
            None => self.cluster.ask(&[409], api.create(&how, &object))?,
        };
        let Some(mut written) = written else { return Ok(false) };
        (written.metadata.managed_fields, written.data["digests"]) = (None, Value::Null);
        self.known.insert(job.clone(), Some(written));
        Ok(true)
    }

    fn follow(&mut self, job: &Address) {
        let heard = Arc::<Mutex<Heard>>::default();
        let shared = heard.clone();
        let watch = self.cluster.watch(self.objects(job), by_name(&job.name), move |change| {
            *lock(&shared) = match change {
                Change::Seen(object) => Heard::Object(Box::new(object)),
                Change::Deleted(_) | Change::Listed(_) => Heard::Doubt,
                Change::Failed(_) => Heard::Deaf,
            };
        });
        self.followed.insert(job.clone(), (heard, watch));
    }

    fn forget(&mut self, job: &Address) {
        self.followed.remove(job);
        self.known.remove(job);
    }

    fn list(&mut self) -> Result<Vec<(Address, Time)>> {
        let api = Api::<DynamicObject>::all_with(self.cluster.client.clone(), &kind());
        let (mut all, mut page) = (Vec::new(), ListParams::default().limit(200));
        loop {
            let Some(objects) = self.cluster.ask(&[], api.list_metadata(&page))? else {
                return Ok(all);
            };
            all.extend(objects.iter().filter_map(|object| {
                let written: jiff::Timestamp = object.annotations().get(WRITTEN)?.parse().ok()?;
                Some((
                    Address::parse(object.annotations().get(ADDRESS)?),
                    written.as_second() as f64,
                ))
            }));
            page.continue_token = objects.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    fn remove(&mut self, job: &Address) -> Result<()> {
        self.cluster
            .ask(&[404], self.objects(job).delete(&job.name, &DeleteParams::default()))
            .map(drop)
    }

    fn lease(&mut self, job: &Address) -> Result<Option<Lease>> {
        Ok(self
            .cluster
            .ask(&[404], self.leases_api().get(&format!("{LEASE_PREFIX}{job}")))?
            .map(lease_of))
    }

    fn put_lease(
        &mut self,
        job: &Address,
        known: Option<&Lease>,
        holder: &str,
        seconds: f64,
    ) -> Result<Option<Lease>> {
        let (api, how, name) =
            (self.leases_api(), PostParams::default(), format!("{LEASE_PREFIX}{job}"));
        let lease = coordination::Lease {
            metadata: ObjectMeta {
                resource_version: known.map(|known| known.version.clone()),
                ..metadata(name.clone())
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(holder.to_owned()),
                lease_duration_seconds: Some(seconds as i32),
                renew_time: Some(MicroTime(k8s_openapi::jiff::Timestamp::now())),
                ..LeaseSpec::default()
            }),
        };
        let written = match known {
            Some(_) => self.cluster.ask(&[404, 409], api.replace(&name, &how, &lease))?,
            None => self.cluster.ask(&[409], api.create(&how, &lease))?,
        };
        Ok(written.map(lease_of))
    }

    fn remove_lease(&mut self, job: &Address, known: &Lease) -> Result<()> {
        let unchanged = Preconditions { resource_version: Some(known.version.clone()), uid: None };
        let how = DeleteParams::default().preconditions(unchanged);
        self.cluster
            .ask(&[404, 409], self.leases_api().delete(&format!("{LEASE_PREFIX}{job}"), &how))
            .map(drop)
    }

    fn leases(&mut self) -> Result<Vec<(Address, Lease)>> {
        let ours = ListParams::default().labels(&format!("{}={}", MANAGED_BY.0, MANAGED_BY.1));
        let all = self.cluster.ask(&[], self.leases_api().list(&ours))?.into_iter().flatten();
        let named = |lease: coordination::Lease| {
            Some((Address::parse(lease.name_any().strip_prefix(LEASE_PREFIX)?), lease_of(lease)))
        };
        Ok(all.filter_map(named).collect())
    }
}

//! What `goodput doctor` asks the API server.

use std::time::SystemTime;

use anyhow::Result;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::Api;
use kube::api::{DynamicObject, ListParams, PostParams};
use kube::core::Request;

use super::{Cluster, answer, crd_backend, pod};

impl Cluster {
    /// The server's version, and its time.
    pub async fn greet(&self) -> Result<(String, Option<SystemTime>)> {
        let version = answer(&[], self.client.apiserver_version()).await?.unwrap_or_default();
        let request = Request::new("/version").list(&ListParams::default())?;
        let response = answer(&[], self.client.send(request.map(Into::into))).await?;
        let date = response.and_then(|own| {
            httpdate::parse_http_date(own.headers().get("date")?.to_str().ok()?).ok()
        });
        Ok((version.git_version, date))
    }

    /// `resource` is as `kubectl` spells it: `jobs.batch`. With no namespace, that is in all of them.
    pub async fn may(&self, verb: &str, resource: &str, namespace: Option<&str>) -> Result<bool> {
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let [verb, resource, group, namespace] =
            [Some(verb), Some(resource), Some(group), namespace].map(|own| own.map(str::to_owned));
        let resource_attributes =
            Some(ResourceAttributes { verb, resource, group, namespace, ..Default::default() });
        let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
        let (api, review) =
            (Api::all(self.client.clone()), SelfSubjectAccessReview { spec, ..Default::default() });
        let reviewed = answer(&[], api.create(&PostParams::default(), &review)).await?;
        Ok(reviewed.and_then(|own| own.status).is_some_and(|status| status.allowed))
    }

    pub async fn has_pods_on(&self, node: &str) -> Result<bool> {
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &pod::resource());
        let here = ListParams::default().fields(&format!("spec.nodeName={node}")).limit(1);
        Ok(answer(&[], api.list_metadata(&here)).await?.is_some_and(|pods| !pods.items.is_empty()))
    }

    pub async fn has_custom_resource(&self) -> Result<bool> {
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &crd_backend::kind());
        Ok(answer(&[404], api.list_metadata(&ListParams::default().limit(1))).await?.is_some())
    }
}

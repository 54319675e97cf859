use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::util::text::{printable, stable_hash};

/// How the scope of a job begins that the Kubernetes API has named.
const KUBERNETES: &str = "kubernetes/";

/// The sources that share one are accounted together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobKey {
    pub namespace: Option<String>,
    pub name: String,
    /// Keeps apart those of one name, such as files in different folders.
    pub scope: OsString,
    pub tied: bool,
}

impl JobKey {
    pub fn new(name: &str) -> Self {
        Self {
            namespace: None,
            name: printable(name.as_bytes()),
            scope: OsString::new(),
            tied: false,
        }
    }

    pub fn of(name: &str, namespace: Option<String>) -> Self {
        Self { namespace, ..Self::new(name) }
    }

    /// For logs that the user says are one run.
    pub fn tied(name: &str, namespace: Option<String>) -> Self {
        Self { tied: true, ..Self::of(name, namespace) }
    }

    /// `id` tells apart the Kubernetes workloads that have had that name.
    pub fn of_pods(name: &str, namespace: &str, id: &str) -> Self {
        Self::of(name, Some(namespace.to_owned())).within(format!("{KUBERNETES}{id}"))
    }

    /// For a run that pods say they are part of.
    pub fn of_named_pods(name: &str, namespace: &str) -> Self {
        Self { tied: true, ..Self::of_pods(name, namespace, "") }
    }

    /// For the sweep of this name that it is a trial of.
    pub fn sweep(&self, name: &str) -> Self {
        match self.pod_namespace() {
            Some(namespace) => Self::of_pods(name, namespace, "sweep"),
            None => Self::of(name, self.namespace.clone()).within("sweep"),
        }
    }

    pub fn is_sweep(&self) -> bool {
        self.scope.to_str().is_some_and(|scope| scope.trim_start_matches(KUBERNETES) == "sweep")
    }

    /// Other jobs have their owner's name in its place.
    pub fn pod_namespace(&self) -> Option<&str> {
        let is_of_pods =
            self.scope.to_str().is_some_and(|own| own.is_empty() || own.starts_with(KUBERNETES));
        self.namespace.as_deref().filter(|_| is_of_pods)
    }

    pub fn is_tied(&self) -> bool {
        self.tied
    }

    pub fn within(self, scope: impl Into<OsString>) -> Self {
        Self { scope: scope.into(), ..self }
    }

    pub fn scope(&self) -> &std::ffi::OsStr {
        &self.scope
    }

    pub fn stable_name(&self) -> String {
        let namespace = self.namespace.as_deref().unwrap_or_default().as_bytes();
        let parts =
            [namespace, self.name.as_bytes(), self.scope.as_encoded_bytes(), &[self.tied.into()]];
        format!("{:032x}", stable_hash(&parts))
    }
}

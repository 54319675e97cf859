//! The flags for Kubernetes.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use clap::builder::BoolishValueParser;
use glob::Pattern;

use crate::util::labels::attribute_name;

#[derive(Args, Default)]
#[group(id = "pods")]
pub struct Options {
    /// Ask the Kubernetes API which job each pod belongs to, and share jobs through it
    #[arg(long, value_name = "BOOL", env = "GOODPUT_KUBERNETES")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub kubernetes: Option<bool>,
    /// The same, with this file in place of the pod's service account
    #[arg(long, value_name = "FILE", env = "GOODPUT_KUBECONFIG")]
    pub kubeconfig: Option<PathBuf>,
    /// Where the agents keep their leases [default: their own namespace]
    #[arg(long, value_name = "NAME", env = "GOODPUT_LEASE_NAMESPACE")]
    pub lease_namespace: Option<String>,
    /// Read only the pods of these namespaces
    #[arg(long, value_name = "GLOB", env = "GOODPUT_NAMESPACES", value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// Read no pod of these namespaces
    #[arg(long, value_name = "GLOB", env = "GOODPUT_EXCLUDE_NAMESPACES", value_delimiter = ',')]
    pub exclude_namespaces: Vec<String>,
    /// A pod label to make an attribute of, as in team or queue=kueue.x-k8s.io/queue-name
    #[arg(long, value_name = "[NAME=]KEY", env = "GOODPUT_LABEL", value_delimiter = ',')]
    pub label: Vec<Label>,
    /// Where the kubelet keeps pods' volumes. It lets a pod name a log file in its own
    #[arg(long, value_name = "DIR", env = "GOODPUT_POD_VOLUMES")]
    pub pod_volumes: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Label {
    pub name: String,
    pub key: String,
}

impl FromStr for Label {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, key) = text.split_once('=').unwrap_or((text, text));
        if key.is_empty() {
            bail!(
                "`{text}` names no label; write it as in team or queue=kueue.x-k8s.io/queue-name"
            );
        }
        Ok(Self { name: attribute_name(name)?, key: key.to_owned() })
    }
}

#[derive(Clone, Default)]
pub struct Settings {
    pub is_on: bool,
    pub kubeconfig: Option<PathBuf>,
    pub lease_namespace: Option<String>,
    pub labels: Vec<Label>,
    pub pod_volumes: Option<PathBuf>,
    included: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

impl Options {
    pub fn resolve(self, file: Self) -> Result<Settings> {
        fn either<T>(flag: Vec<T>, file: Vec<T>) -> Vec<T> {
            if flag.is_empty() { file } else { flag }
        }
        let pattern = |text: String| {
            Pattern::new(&text).map_err(|error| {
                anyhow!(
                    "`{text}` is no pattern of namespaces: {}; write it as in team-*",
                    error.msg
                )
            })
        };
        let patterns =
            |flag, file| either(flag, file).into_iter().map(pattern).collect::<Result<_>>();
        let kubeconfig = self.kubeconfig.or(file.kubeconfig);
        let settings = Settings {
            is_on: self.kubernetes.or(file.kubernetes).unwrap_or(kubeconfig.is_some()),
            kubeconfig,
            lease_namespace: self.lease_namespace.or(file.lease_namespace),
            labels: either(self.label, file.label),
            pod_volumes: self.pod_volumes.or(file.pod_volumes),
            included: patterns(self.namespaces, file.namespaces)?,
            excluded: patterns(self.exclude_namespaces, file.exclude_namespaces)?,
        };
        if !settings.is_on && settings.pod_volumes.is_some() {
            bail!("--pod-volumes goes by pods' annotations; add --kubernetes");
        }
        Ok(settings)
    }
}

impl Settings {
    pub fn admits(&self, namespace: &str) -> bool {
        let is_in = |patterns: &[Pattern]| patterns.iter().any(|own| own.matches(namespace));
        (self.included.is_empty() || is_in(&self.included)) && !is_in(&self.excluded)
    }
}

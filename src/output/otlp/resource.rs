//! Who the telemetry says it comes from.
//!
//! No two agents may write the same series. Prometheus refuses a whole request for one sample that is
//! older than its series' last, so the agent whose clock is behind would lose all that it sends.

use std::collections::BTreeMap;

use anyhow::Result;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_sdk::resource::{ResourceDetector, TelemetryResourceDetector};

use super::settings::{pairs, variable};
use crate::output::attributes::Labels;
use crate::output::metrics::definitions::Point;
use crate::util::labels::{attribute_name, name as prometheus_name};

/// Prefixes of the attributes that name one agent or its node.
const OF_THE_NODE: [&str; 7] = [
    "host.",
    "k8s.node.",
    "k8s.pod.",
    "k8s.namespace.",
    "container.",
    "process.",
    "service.instance.",
];
/// Prefixes of further attributes that differ between the agents of one cluster. As labels they would
/// start new series whenever another agent takes over a job.
const VARYING: [&str; 7] = [
    "cloud.availability_zone",
    "cloud.resource_id",
    "k8s.container.",
    "k8s.daemonset.",
    "os.",
    "service.version",
    "telemetry.",
];
/// Prometheus makes its `job` label of these two.
const OF_THE_SERVICE: [&str; 2] = ["service.name", "service.namespace"];

/// What tells this agent from the others.
#[derive(Default)]
pub struct AgentIdentity {
    pub node: Option<String>,
    /// Differs between agents on one node, too.
    pub instance: Option<String>,
    /// With an exchange, only one agent exports each sweep.
    pub has_exchange: bool,
}

#[derive(Clone)]
pub struct Resources {
    /// Names no node, so that a series goes on when another agent exports it. It has only the service's
    /// name: of any other attribute, Prometheus and the Collector would make a `target_info` series,
    /// which would be the same for all agents.
    pub of_job_metrics: Resource,
    pub of_spans: Resource,
    pub of_agent: Resource,
    /// The user's resource attributes that `of_job_metrics` cannot have.
    user_labels: Labels,
    /// Set if several agents may each export their own part of one sweep.
    node_of_sweeps: Option<String>,
}

impl Resources {
    pub fn from_env(agent: &AgentIdentity) -> Result<Self> {
        const LIST: &str = "OTEL_RESOURCE_ATTRIBUTES";
        let mut all = BTreeMap::from([("service.name".to_owned(), "goodput".to_owned())]);
        let of_sdk = TelemetryResourceDetector.detect();
        all.extend(of_sdk.iter().map(|(key, value)| (key.to_string(), value.to_string())));
        all.extend(pairs(LIST, &variable(LIST).unwrap_or_default())?);
        all.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)));

        let mut shared = all.clone();
        shared.retain(|key, _| !starts_with_any(key, &OF_THE_NODE));
        let (of_service, mut others): (BTreeMap<_, _>, BTreeMap<_, _>) =
            shared.clone().into_iter().partition(|(key, _)| OF_THE_SERVICE.contains(&key.as_str()));
        others.retain(|key, _| !starts_with_any(key, &VARYING) && attribute_name(key).is_ok());
        for (key, default) in [
            ("host.name", agent.node.as_deref()),
            ("service.instance.id", agent.instance.as_deref()),
            ("service.version", Some(env!("CARGO_PKG_VERSION"))),
        ] {
            if let Some(default) = default {
                all.entry(key.to_owned()).or_insert_with(|| default.to_owned());
            }
        }
        Ok(Self {
            of_job_metrics: resource(&of_service),
            of_spans: resource(&shared),
            of_agent: resource(&all),
            user_labels: others.into_iter().collect(),
            node_of_sweeps: if agent.has_exchange { None } else { agent.node.clone() },
        })
    }

    /// The attributes that a point gets in OTLP beside its own labels.
    pub fn added_labels<'a>(&'a self, point: &Point) -> Vec<(&'a str, &'a str)> {
        // Nodes' totals get the labels of jobs, since the recording rules subtract one from the other.
        const LABELLED: [&str; 4] =
            ["goodput.job.", "goodput.phase.", "goodput.group.", "goodput.node."];
        let mut added = Vec::new();
        if starts_with_any(point.metric.name, &LABELLED) {
            for (key, value) in &self.user_labels {
                let name = prometheus_name(key);
                if point.labels.iter().all(|(label, _)| prometheus_name(label) != name) {
                    added.push((key.as_str(), value.as_str()));
                }
            }
        }
        if point.metric.name.starts_with("goodput.group.") {
            added.extend(self.node_of_sweeps.as_deref().map(|node| ("goodput.node", node)));
        }
        added
    }
}

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn resource(attributes: &BTreeMap<String, String>) -> Resource {
    let attributes = attributes.iter().map(|(key, value)| attribute(key, value)).collect();
    Resource { attributes, ..Resource::default() }
}

pub fn attribute(key: &str, value: &str) -> KeyValue {
    let value = Some(any_value::Value::StringValue(value.to_owned()));
    KeyValue { key: key.to_owned(), value: Some(AnyValue { value }), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::metrics::definitions::{GROUP_TIME, TIME};

    #[test]
    fn only_without_an_exchange_do_a_sweeps_series_name_their_node() {
        let names_node = |metric, has_exchange| {
            let agent = AgentIdentity { node: Some("n1".to_owned()), instance: None, has_exchange };
            let point = Point { metric, labels: Labels::new(), value: 1.0, start: None };
            let resources = Resources::from_env(&agent).unwrap();
            resources.added_labels(&point).contains(&("goodput.node", "n1"))
        };
        assert!(names_node(GROUP_TIME, false));
        assert!(!names_node(GROUP_TIME, true) && !names_node(TIME, false));
    }
}

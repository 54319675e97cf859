//! Builds the OTLP resources, which say where the telemetry comes from.
//!
//! No two agents may write the same series. Prometheus rejects a whole request if one sample is
//! older than the latest of its series, so the agent whose clock is behind would lose all that it
//! sends.

use std::collections::BTreeMap;

use anyhow::Result;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_sdk::resource::{ResourceDetector, TelemetryResourceDetector};

use super::settings::{pairs, variable};
use crate::output::attributes::Labels;
use crate::output::metrics::definitions::Point;
use crate::util::labels::{check_attribute_name, prometheus_name};

/// Prefixes of the attributes that name one agent or its node.
const NODE_PREFIXES: [&str; 7] = [
    "host.",
    "k8s.node.",
    "k8s.pod.",
    "k8s.namespace.",
    "container.",
    "process.",
    "service.instance.",
];
/// Prefixes of further attributes that differ between the agents of one cluster. As labels they
/// would start new series whenever another agent takes over a job.
const PER_AGENT_PREFIXES: [&str; 7] = [
    "cloud.availability_zone",
    "cloud.resource_id",
    "k8s.container.",
    "k8s.daemonset.",
    "os.",
    "service.version",
    "telemetry.",
];
/// The attributes from which Prometheus builds its `job` label.
const SERVICE_KEYS: [&str; 2] = ["service.name", "service.namespace"];

/// The names that distinguish this agent from the others.
#[derive(Default)]
pub struct AgentIdentity {
    pub node: Option<String>,
    /// A name that also differs between two agents on one node.
    pub instance: Option<String>,
    /// With an exchange, only one agent exports each sweep.
    pub has_exchange: bool,
}

/// The resource for each kind of telemetry.
#[derive(Clone)]
pub struct Resources {
    /// Holds only the service's name. It names no node, so that a job's series continues when
    /// another agent exports it. From any other attribute, Prometheus and the Collector would build
    /// a `target_info` series, which all agents would then write.
    pub job_metrics: Resource,
    /// Holds every attribute that does not name the node or the agent.
    pub spans: Resource,
    /// Holds every attribute. It is for the metrics of the agent and of the node's GPUs.
    pub agent_metrics: Resource,
    /// The user's resource attributes that `job_metrics` leaves out. They become labels of points.
    user_labels: Labels,
    /// This node's name, if several agents may each export a part of one sweep.
    sweep_node: Option<String>,
}

impl Resources {
    pub fn from_env(agent: &AgentIdentity) -> Result<Self> {
        const ATTRIBUTES_VARIABLE: &str = "OTEL_RESOURCE_ATTRIBUTES";
        let mut all = BTreeMap::from([("service.name".to_owned(), "goodput".to_owned())]);
        let sdk_attributes = TelemetryResourceDetector.detect();
        all.extend(sdk_attributes.iter().map(|(key, value)| (key.to_string(), value.to_string())));
        all.extend(pairs(ATTRIBUTES_VARIABLE, &variable(ATTRIBUTES_VARIABLE).unwrap_or_default())?);
        all.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)));

        let mut shared = all.clone();
        shared.retain(|key, _| !starts_with_any(key, &NODE_PREFIXES));
        let (service, mut others): (BTreeMap<_, _>, BTreeMap<_, _>) =
            shared.clone().into_iter().partition(|(key, _)| SERVICE_KEYS.contains(&key.as_str()));
        others.retain(|key, _| {
            !starts_with_any(key, &PER_AGENT_PREFIXES) && check_attribute_name(key).is_ok()
        });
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
            job_metrics: resource(&service),
            spans: resource(&shared),
            agent_metrics: resource(&all),
            user_labels: others.into_iter().collect(),
            sweep_node: if agent.has_exchange { None } else { agent.node.clone() },
        })
    }

    /// Returns the attributes that OTLP adds to a point's labels.
    pub fn added_labels<'a>(&'a self, point: &Point) -> Vec<(&'a str, &'a str)> {
        // Node totals get the same labels as jobs, because the recording rules subtract one from
        // the other.
        const LABELLED_METRICS: [&str; 4] =
            ["goodput.job.", "goodput.phase.", "goodput.group.", "goodput.node."];
        let mut added = Vec::new();
        if starts_with_any(point.metric.name, &LABELLED_METRICS) {
            for (key, value) in &self.user_labels {
                let name = prometheus_name(key);
                if point.labels.iter().all(|(label, _)| prometheus_name(label) != name) {
                    added.push((key.as_str(), value.as_str()));
                }
            }
        }
        if point.metric.name.starts_with("goodput.group.") {
            added.extend(self.sweep_node.as_deref().map(|node| ("goodput.node", node)));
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
    fn sweep_series_name_their_node_only_without_an_exchange() {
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

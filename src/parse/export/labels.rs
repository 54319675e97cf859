//! The labels and attributes that say who printed a record, under the names that each shipper uses.

use std::sync::Arc;

use crate::util::text::blank_if_control;

/// A longer value is no name or path, and is ignored.
const MAX_VALUE_BYTES: usize = 4096;
/// No name in `Label::from_name` is longer.
const MAX_NAME_BYTES: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Namespace,
    Pod,
    PodUid,
    Container,
    RestartCount,
    ContainerId,
    /// The path of the file that the shipper read.
    Path,
    FileName,
    /// The pod's node.
    Node,
    /// Outside Kubernetes, the job's machine. For a pod, it may be the shipper's own.
    Host,
    Service,
    /// One process of a service.
    ServiceInstance,
    /// Loki's `job`, which names a shipper's configuration.
    ScrapeJob,
    SystemdUnit,
    /// `stdout` or `stderr`.
    Stream,
}

impl Label {
    pub const ALL: [Self; 15] = [
        Self::Namespace,
        Self::Pod,
        Self::PodUid,
        Self::Container,
        Self::RestartCount,
        Self::ContainerId,
        Self::Path,
        Self::FileName,
        Self::Node,
        Self::Host,
        Self::Service,
        Self::ServiceInstance,
        Self::ScrapeJob,
        Self::SystemdUnit,
        Self::Stream,
    ];

    /// `name` has underscores for dots, as in Loki. A plain word such as `pod` counts only if
    /// `is_from_shipper`, since it may otherwise be a field that the job printed.
    fn from_name(name: &[u8], is_from_shipper: bool) -> Option<Self> {
        let in_kubernetes = name.strip_prefix(b"k8s_").or(name.strip_prefix(b"kubernetes_"));
        Some(match in_kubernetes.unwrap_or(name) {
            b"log_file_path" => Self::Path,
            b"log_file_name" => Self::FileName,
            b"log_iostream" | b"stream" => Self::Stream,
            b"host_name" => Self::Host,
            b"service_name" => Self::Service,
            b"service_instance_id" => Self::ServiceInstance,
            b"host" if in_kubernetes.is_some() => Self::Node,
            _ if in_kubernetes.is_none() && !is_from_shipper => return None,
            b"namespace" | b"namespace_name" | b"pod_namespace" => Self::Namespace,
            b"pod" | b"pod_name" => Self::Pod,
            b"pod_uid" | b"pod_id" => Self::PodUid,
            b"container" | b"container_name" => Self::Container,
            b"container_restart_count" => Self::RestartCount,
            b"container_id" | b"docker_id" => Self::ContainerId,
            b"node" | b"node_name" | b"pod_node_name" => Self::Node,
            b"filename" | b"file" => Self::Path,
            b"host" | b"hostname" | b"_HOSTNAME" => Self::Host,
            b"job" => Self::ScrapeJob,
            b"unit" | b"_SYSTEMD_UNIT" => Self::SystemdUnit,
            _ => return None,
        })
    }
}

/// The values of one record's labels. None is empty or has a control character.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels([Option<Arc<str>>; Label::ALL.len()]);

impl Labels {
    pub fn get(&self, label: Label) -> Option<&str> {
        self.0[label as usize].as_deref()
    }

    pub fn has(&self, label: Label) -> bool {
        self.get(label).is_some()
    }

    /// Gives `label` this value, in place of any other.
    pub fn set(&mut self, label: Label, value: &str) {
        let value = value.trim();
        if value.is_empty() || value.len() > MAX_VALUE_BYTES {
            return;
        }
        self.0[label as usize] = Some(if value.bytes().all(|byte| byte.is_ascii_graphic()) {
            value.into()
        } else {
            value.chars().map(blank_if_control).collect::<String>().into()
        });
    }

    /// Takes from `other` each label that is missing here.
    pub fn fill_from(&mut self, other: &Self) {
        for (own, other) in self.0.iter_mut().zip(&other.0).filter(|(own, _)| own.is_none()) {
            own.clone_from(other);
        }
    }

    /// Keeps `value` if `name` is that of a label that has no value yet. `parent` is the key of the
    /// map that holds it, such as Fluent Bit's `kubernetes`, or is empty.
    pub(super) fn add(&mut self, parent: &[u8], name: &[u8], value: &[u8], is_from_shipper: bool) {
        let separator: &[u8] = if parent.is_empty() { b"" } else { b"_" };
        let mut buffer = [0; MAX_NAME_BYTES];
        let Some(full_name) = buffer.get_mut(..parent.len() + separator.len() + name.len()) else {
            return;
        };
        for (slot, &byte) in full_name.iter_mut().zip(parent.iter().chain(separator).chain(name)) {
            *slot = if byte == b'.' { b'_' } else { byte };
        }
        if full_name == b"instance" && is_from_shipper {
            return self.add_alloy_instance(&String::from_utf8_lossy(value));
        }
        let is_usable = |label: &Label| match label {
            Label::Stream => matches!(value, b"stdout" | b"stderr"),
            Label::Service => !value.starts_with(b"unknown_service"),
            // Loggers call the source file of a message `filename` too.
            Label::Path => !value.ends_with(b".py"),
            _ => true,
        };
        if let Some(label) = Label::from_name(full_name, is_from_shipper).filter(is_usable)
            && !self.has(label)
        {
            self.set(label, &String::from_utf8_lossy(value));
        }
    }

    /// Reads `NAMESPACE/POD:CONTAINER`, the default label of Alloy's `loki.source.kubernetes`.
    fn add_alloy_instance(&mut self, instance: &str) {
        if let Some((namespace, rest)) = instance.split_once('/')
            && let Some((pod, container)) = rest.split_once(':')
            && !rest.contains('/')
        {
            self.set(Label::Namespace, namespace);
            self.set(Label::Pod, pod);
            self.set(Label::Container, container);
        }
    }
}

//! Checks the names of OTLP attributes, and converts OTLP names to those that Prometheus uses.

use anyhow::{Result, bail};

/// Labels that goodput or Prometheus sets, besides those that start with `goodput_`.
const RESERVED_LABELS: [&str; 3] = ["k8s_namespace_name", "job", "instance"];

/// Returns `name` if the operator may use it for an attribute, as in `--tag`.
pub fn check_attribute_name(name: &str) -> Result<String> {
    if !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
    {
        bail!(
            "`{name}` is not a valid attribute name; start with a letter, and use only letters, digits and ._-/"
        );
    }
    // Prometheus would merge an attribute with a reserved label of the same name.
    let label = prometheus_name(name);
    if label.starts_with("goodput_") || RESERVED_LABELS.contains(&label.as_str()) {
        bail!(
            "the name `{name}` clashes with a label that goodput or Prometheus sets; choose another"
        );
    }
    Ok(name.to_owned())
}

/// Returns the name that Prometheus gives an OTLP metric or attribute: `k8s.pod` becomes `k8s_pod`.
pub fn prometheus_name(otlp_name: &str) -> String {
    otlp_name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

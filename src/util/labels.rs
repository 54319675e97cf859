use anyhow::{Result, bail};

pub use self::name as prometheus_name;

/// Checks a name that the operator has chosen for an attribute.
pub fn attribute_name(name: &str) -> Result<String> {
    if !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
    {
        bail!(
            "`{name}` is no name for an attribute; begin with a letter, and use only digits and ._-/ besides"
        );
    }
    // Prometheus would merge it with a label of ours or of its own.
    let label = prometheus_name(name);
    if label.starts_with("goodput_")
        || ["k8s_namespace_name", "job", "instance"].contains(&label.as_str())
    {
        bail!("the key `{name}` is taken; choose another");
    }
    Ok(name.to_owned())
}

pub fn name(otlp_name: &str) -> String {
    otlp_name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

//! The API server, what the agent may do there, and the exchange.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;

use super::check::{Check, counted};
use super::state::try_writing;
use crate::commands::agent::config::Config;
use crate::commands::agent::config::exchange::Exchange;
use crate::platform::exchange::{Backend, DirectoryBackend};
use crate::platform::kubernetes::Cluster;
use crate::util::time;

const API: &str = "API server";
const PERMISSIONS: &str = "permissions";
const EXCHANGE: &str = "exchange";
const ROLES: &str = "bind the chart's roles to the agent's service account";
const WORKLOADS: [&str; 9] = [
    "jobs.batch",
    "jobsets.jobset.x-k8s.io",
    "pytorchjobs.kubeflow.org",
    "mpijobs.kubeflow.org",
    "jobs.batch.volcano.sh",
    "leaderworkersets.leaderworkerset.x-k8s.io",
    "rayclusters.ray.io",
    "rayjobs.ray.io",
    "workloads.kueue.x-k8s.io",
];

pub async fn kubernetes(config: &Config) -> Vec<Check> {
    if !config.kubernetes.is_on {
        return vec![Check::skipped(API, "--kubernetes is off, so jobs go by their pods' names")];
    }
    let mut checks = Vec::new();
    if let Err(error) = ask(config, &mut checks).await {
        let fix =
            "check the network policies and the credentials that lie between the agent and it";
        checks.push(Check::of_error(API, &error, fix));
    }
    checks
}

async fn ask(config: &Config, checks: &mut Vec<Check>) -> Result<()> {
    let (settings, asked) = (&config.kubernetes, time::now());
    let cluster = Cluster::connect(settings.kubeconfig.as_deref()).await?;
    let (version, date) = cluster.greet().await?;
    let date = date.map(|date| (date, [asked, time::now()]));
    checks.push(
        Check::ok(API, format!("Kubernetes {version} answers")).with_date("the API server", date),
    );

    let own = settings.lease_namespace.as_deref().unwrap_or(cluster.namespace());
    let (mut needed, mut wanted) = (vec![("list watch", "pods", None)], Vec::new());
    if config.exchange.storage == Exchange::Kubernetes {
        needed.push(("get list watch create update delete", "goodputs.goodput.dev", None));
        needed.push(("get list create update delete", "leases.coordination.k8s.io", Some(own)));
    }
    if config.exchange.storage != Exchange::None {
        wanted.extend(WORKLOADS.map(|kind| ("list watch", kind, None)));
        wanted.extend([("get", "nodes", None), ("create", "events", None)]);
    }
    needed.extend(settings.pod_volumes.as_ref().map(|_| ("get", "persistentvolumeclaims", None)));
    match [missing(&cluster, &needed).await?, missing(&cluster, &wanted).await?] {
        [Some(needed), _] => {
            checks.push(Check::failed(PERMISSIONS, format!("it may not {needed}"), ROLES));
            return Ok(());
        }
        [None, Some(wanted)] => {
            let seen =
                format!("it may not {wanted}, so some jobs' sizes, ends or Events will be missing");
            checks.push(Check::warning(PERMISSIONS, seen, ROLES));
        }
        [None, None] => checks.push(Check::ok(PERMISSIONS, "it has all that it needs")),
    }

    let node = &config.node.name;
    if !cluster.has_pods_on(node).await? {
        let fix = "set --node-name to the name that `kubectl get nodes` shows";
        checks.push(Check::warning(API, format!("no pod is on a node named {node:?}"), fix));
    }
    if config.exchange.storage == Exchange::Kubernetes {
        checks.push(match cluster.has_custom_resource().await? {
            true => Check::ok(
                EXCHANGE,
                format!("the custom resource is installed, and leases go in {own:?}"),
            ),
            false => Check::failed(
                EXCHANGE,
                "the custom resource is not installed, so no job is exported",
                "kubectl apply -f deploy/chart/crds",
            ),
        });
    }
    Ok(())
}

async fn missing(
    cluster: &Cluster,
    rules: &[(&str, &str, Option<&str>)],
) -> Result<Option<String>> {
    let mut missing = Vec::new();
    for (verbs, resource, namespace) in rules {
        let mut refused = Vec::new();
        for verb in verbs.split(' ') {
            refused.extend((!cluster.may(verb, resource, *namespace).await?).then_some(verb));
        }
        let place = namespace.map(|name| format!(" in {name}")).unwrap_or_default();
        missing.extend(
            (!refused.is_empty()).then(|| format!("{} {resource}{place}", refused.join("/"))),
        );
    }
    Ok((!missing.is_empty()).then(|| missing.join(", ")))
}

pub async fn folder(config: &Config) -> Vec<Check> {
    let root = match &config.exchange.storage {
        Exchange::Directory(root) => root,
        Exchange::Kubernetes => return Vec::new(),
        Exchange::None => {
            return vec![Check::skipped(
                EXCHANGE,
                "there is none, so each node exports what it sees",
            )];
        }
    };
    let fix = "give --exchange-dir a mounted folder that every agent may write";
    vec![examine(root).unwrap_or_else(|error| {
        Check::of_error(EXCHANGE, &error.context(format!("cannot use {root:?}")), fix)
    })]
}

fn examine(root: &Path) -> Result<Check> {
    // The agent makes the folder, but not its parent.
    let existing = root
        .parent()
        .filter(|_| !root.exists())
        .map_or(root, |parent| if parent == Path::new("") { Path::new(".") } else { parent });
    let asked = time::now();
    let date = Some((try_writing(existing)?, [asked, time::now()]));
    if existing != root {
        return Ok(Check::ok(EXCHANGE, format!("{root:?} can be made")));
    }
    let mut folder = DirectoryBackend::new(root, "");
    let (agents, jobs) = (folder.introductions()?.len(), folder.list()?.len());
    let check = match fs::metadata(root)?.mode() & 0o002 {
        0 => Check::ok(
            EXCHANGE,
            format!("{root:?} has {} and {}", counted(agents, "agent"), counted(jobs, "job")),
        ),
        _ => Check::warning(
            EXCHANGE,
            format!("anyone may write in {root:?}, and so alter any job's figures"),
            "let only the agents' user write there",
        ),
    };
    Ok(check.with_date("the exchange's file server", date))
}

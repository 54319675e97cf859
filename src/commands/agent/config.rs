//! The agent's settings. A flag beats its variable, which beats the file.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use clap::builder::BoolishValueParser;
use serde::Deserialize;

use super::cluster::{self, Exchange};
use super::state_dir::{self, StateDir};
use crate::collect::gpu_attribution;
use crate::ledger::DEFAULT_TIMEOUT;
use crate::model::redact::Policy;
use crate::model::settings::{AccountingConfig, Deadlines, Price, Prices};
use crate::output::otlp::AgentIdentity;
use crate::output::server;
use crate::platform::{kubernetes, nvml};
use crate::state::position::Selection;
use crate::util::duration::duration;
use crate::util::host::host_name;
use crate::util::labels::{attribute_name, name as prometheus_name};
use crate::util::time::DAY;
use crate::util::yaml::{self, Texts};

const DEFAULT_PORT: u16 = 9477;

#[derive(Args)]
pub struct Options {
    /// A YAML file whose keys are these flags
    #[arg(long, value_name = "FILE", env = "GOODPUT_CONFIG")]
    pub config: Option<PathBuf>,
    /// A file, folder or glob to follow [default: /var/log/pods, unless there is another input]
    #[arg(long, value_name = "PATH", env = "GOODPUT_LOGS", value_delimiter = ',', num_args = 1..)]
    logs: Vec<PathBuf>,
    /// A systemd unit, or a pattern of them, to follow in the journal
    #[arg(long, value_name = "UNIT", env = "GOODPUT_JOURNAL", value_delimiter = ',', num_args = 1..)]
    journal: Vec<String>,
    /// A folder of journal files to read in place of the system's journal
    #[arg(long, value_name = "DIR", env = "GOODPUT_JOURNAL_DIR")]
    journal_dir: Option<String>,
    /// Follow the Slurm jobs whose batch host this node is
    #[arg(long, env = "GOODPUT_SLURM", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    slurm: Option<bool>,
    #[command(flatten)]
    state: state_dir::Options,
    /// A folder of more profiles to detect among
    #[arg(long, value_name = "DIR", env = "GOODPUT_PROFILES")]
    profiles: Option<PathBuf>,
    /// Where to serve the API, metrics and health [default: 127.0.0.1:9477]
    #[arg(long, value_name = "ADDR", env = "GOODPUT_LISTEN", value_parser = address)]
    listen: Option<SocketAddr>,
    /// This node's name [default: the host name]
    #[arg(long, value_name = "NAME", env = "GOODPUT_NODE_NAME")]
    node_name: Option<String>,
    /// An attribute for every job's metrics and spans
    #[arg(long, value_name = "KEY=VALUE", env = "GOODPUT_TAG", value_delimiter = ',', value_parser = tag)]
    tag: Vec<(String, String)>,
    /// How long a job may be silent before it counts as failed [default: 24h]
    #[arg(long, value_name = "DURATION", env = "GOODPUT_JOB_TIMEOUT", value_parser = duration)]
    job_timeout: Option<f64>,
    /// How long a finished job stays listed [default: 14d]
    #[arg(long, value_name = "DURATION", env = "GOODPUT_KEEP_FINISHED", value_parser = duration)]
    keep_finished: Option<f64>,
    /// How long startup, restore, save or evaluation may take before the job is stalled
    /// [default: startup=1h,restore=1h,save=30m,evaluation=2h]
    #[arg(long, value_name = "WHAT=DURATION", env = "GOODPUT_DEADLINE", value_delimiter = ',')]
    deadline: Vec<String>,
    /// The price of a GPU-hour, for one model or for all
    #[arg(long, value_name = "[MODEL=]PRICE", env = "GOODPUT_GPU_PRICE", value_delimiter = ',')]
    gpu_price: Vec<Price>,
    /// What those prices are in [default: USD]
    #[arg(long, value_name = "NAME", env = "GOODPUT_CURRENCY")]
    currency: Option<String>,
    /// Serve and export no log line as the evidence of an interruption
    #[arg(long, env = "GOODPUT_NO_EVIDENCE", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    no_evidence: Option<bool>,
    #[command(flatten)]
    kubernetes: kubernetes::Options,
    #[command(flatten)]
    exchange: cluster::Options,
    #[command(flatten)]
    access: server::Options,
    #[command(flatten)]
    gpu: nvml::Options,
    #[command(flatten)]
    holders: gpu_attribution::Options,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    logs: Texts,
    journal: Texts,
    #[serde(alias = "journal_dir")]
    journal_dir: Option<String>,
    slurm: bool,
    #[serde(alias = "no_evidence")]
    no_evidence: bool,
    profiles: Option<PathBuf>,
    listen: Option<String>,
    kubernetes: Option<bool>,
    kubeconfig: Option<PathBuf>,
    #[serde(alias = "lease_namespace")]
    lease_namespace: Option<String>,
    namespaces: Texts,
    #[serde(alias = "exclude_namespaces")]
    exclude_namespaces: Texts,
    #[serde(alias = "labels")]
    label: Option<Pairs>,
    #[serde(alias = "pod_volumes")]
    pod_volumes: Option<PathBuf>,
    #[serde(alias = "exchange_dir")]
    exchange_dir: Option<PathBuf>,
    #[serde(alias = "no_exchange")]
    no_exchange: Option<bool>,
    #[serde(alias = "group_sums_only")]
    group_sums_only: Option<bool>,
    #[serde(alias = "token_file")]
    token_file: Option<PathBuf>,
    #[serde(alias = "insecure_no_token")]
    insecure_no_token: Option<bool>,
    #[serde(alias = "tls_cert")]
    tls_cert: Option<PathBuf>,
    #[serde(alias = "tls_key")]
    tls_key: Option<PathBuf>,
    #[serde(alias = "node_name")]
    node_name: Option<String>,
    #[serde(alias = "tags")]
    tag: Option<Pairs>,
    #[serde(alias = "deadlines")]
    deadline: Option<Pairs>,
    #[serde(alias = "gpu_price", alias = "gpu-prices")]
    gpu_price: Option<Pairs>,
    currency: Option<String>,
    #[serde(alias = "job_timeout")]
    job_timeout: Option<String>,
    #[serde(alias = "keep_finished")]
    keep_finished: Option<String>,
    #[serde(alias = "state_dir")]
    state_dir: Option<PathBuf>,
    #[serde(alias = "no_state")]
    no_state: Option<bool>,
    #[serde(alias = "nvml_lib")]
    nvml_lib: Option<PathBuf>,
    #[serde(alias = "gpu_interval")]
    gpu_interval: Option<nvml::Interval>,
    #[serde(alias = "gpu_release_file")]
    gpu_release_file: Option<PathBuf>,
    #[serde(alias = "no_hw_metrics")]
    no_hw_metrics: Option<bool>,
    #[serde(alias = "pod_resources_socket")]
    pod_resources_socket: Option<PathBuf>,
    #[serde(alias = "idle_gpu_after")]
    idle_gpu_after: Option<gpu_attribution::Seconds>,
    #[serde(alias = "proc_root")]
    proc_root: Option<PathBuf>,
    #[serde(alias = "cgroup_root")]
    cgroup_root: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a map, or a list of KEY=VALUE")]
enum Pairs {
    Map(BTreeMap<String, serde_json::Value>),
    Number(f64),
    Texts(Texts),
}

impl Pairs {
    fn as_texts(pairs: Option<Self>) -> Vec<String> {
        let text = |(key, value): (String, serde_json::Value)| {
            format!("{key}={}", value.as_str().map_or(value.to_string(), str::to_owned))
        };
        match pairs {
            Some(Self::Map(map)) => map.into_iter().map(text).collect(),
            Some(Self::Number(number)) => vec![number.to_string()],
            Some(Self::Texts(texts)) => texts.0,
            None => Vec::new(),
        }
    }
}

pub struct Config {
    pub logs: Vec<PathBuf>,
    pub journal: Option<Selection>,
    pub slurm: bool,
    pub setting: AccountingConfig,
    pub profiles: Option<PathBuf>,
    pub listen: SocketAddr,
    pub access: server::Settings,
    pub kubernetes: kubernetes::Settings,
    pub exchange: Exchange,
    pub is_sums_only: bool,
    pub node_name: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub job_timeout: f64,
    pub keep_finished: f64,
    pub state_dir: StateDir,
    pub gpu: nvml::Settings,
    pub holders: gpu_attribution::Settings,
}

impl Options {
    pub fn resolve(self) -> Result<Config> {
        let origin =
            self.config.as_ref().map(|path| path.display().to_string()).unwrap_or_default();
        let text = self.config.as_deref().map(yaml::read).transpose()?.unwrap_or_default();
        let help = "The keys are the flags of `goodput agent --help`, without their dashes.";
        let file = yaml::parse::<Option<File>>(&origin, &text, help)?.unwrap_or_default();
        let at = |key: &'static str| format!("{origin}: `{key}`");

        let mut deadlines = Deadlines::default();
        for text in Pairs::as_texts(file.deadline) {
            set_deadline(&mut deadlines, &text).context(at("deadline"))?;
        }
        for text in &self.deadline {
            set_deadline(&mut deadlines, text).context("--deadline")?;
        }
        let prices = Pairs::as_texts(file.gpu_price)
            .into_iter()
            .map(|text| text.parse().map_err(anyhow::Error::msg));
        let prices = prices.collect::<Result<Vec<Price>>>().context(at("gpu-price"))?;
        let prices =
            Prices::new(prices.into_iter().chain(self.gpu_price), self.currency.or(file.currency));
        let pairs = Pairs::as_texts(file.tag);
        let file_tags =
            pairs.iter().map(|pair| tag(pair)).collect::<Result<Vec<_>>>().context(at("tag"))?;
        let listen = file.listen.as_deref().map(address).transpose().context(at("listen"))?;
        let job_timeout =
            file.job_timeout.as_deref().map(duration).transpose().context(at("job-timeout"))?;
        let keep_finished =
            file.keep_finished.as_deref().map(duration).transpose().context(at("keep-finished"))?;
        let logs = [self.logs, file.logs.0.into_iter().map(PathBuf::from).collect()]
            .into_iter()
            .find(|logs| !logs.is_empty());
        let tags: BTreeMap<String, String> = file_tags.into_iter().chain(self.tag).collect();
        let label = Pairs::as_texts(file.label)
            .iter()
            .map(|text| text.parse())
            .collect::<Result<_>>()
            .context(at("label"))?;
        let kubernetes = self.kubernetes.resolve(kubernetes::Options {
            kubernetes: file.kubernetes,
            kubeconfig: file.kubeconfig,
            lease_namespace: file.lease_namespace,
            namespaces: file.namespaces.0,
            exclude_namespaces: file.exclude_namespaces.0,
            label,
            pod_volumes: file.pod_volumes,
        })?;
        let exchange = cluster::Options {
            exchange_dir: file.exchange_dir,
            no_exchange: file.no_exchange,
            group_sums_only: file.group_sums_only,
        };
        let (exchange, is_sums_only) = self.exchange.resolve(exchange, &kubernetes)?;
        let mut labels = BTreeMap::new();
        let mut names = tags.keys().chain(kubernetes.labels.iter().map(|label| &label.name));
        if let Some((one, other)) =
            names.find_map(|key| Some((labels.insert(prometheus_name(key), key)?, key)))
        {
            bail!(
                "the attributes `{one}` and `{other}` are the same label in Prometheus; rename one"
            );
        }
        let units = if self.journal.is_empty() { file.journal.0 } else { self.journal };
        let (folder, slurm) =
            (self.journal_dir.or(file.journal_dir), self.slurm.unwrap_or(file.slurm));
        if folder.is_some() && units.is_empty() {
            bail!("--journal-dir names no unit to follow; add --journal UNIT");
        }
        let pods = (units.is_empty() && !slurm).then(|| "/var/log/pods".into());
        Ok(Config {
            logs: logs.unwrap_or_else(|| pods.into_iter().collect()),
            journal: (!units.is_empty()).then_some(Selection { units, folder }),
            slurm,
            setting: AccountingConfig {
                deadlines,
                prices,
                redaction: Policy::new(!self.no_evidence.unwrap_or(file.no_evidence)),
                ..AccountingConfig::default()
            },
            kubernetes,
            exchange,
            is_sums_only,
            profiles: self.profiles.or(file.profiles),
            listen: self
                .listen
                .or(listen)
                .unwrap_or(SocketAddr::from(([127, 0, 0, 1], DEFAULT_PORT))),
            access: self.access.resolve(server::Options {
                token_file: file.token_file,
                insecure_no_token: file.insecure_no_token,
                tls_cert: file.tls_cert,
                tls_key: file.tls_key,
            }),
            node_name: self.node_name.or(file.node_name).or_else(|| Some(host_name())),
            tags,
            job_timeout: self.job_timeout.or(job_timeout).unwrap_or(DEFAULT_TIMEOUT),
            keep_finished: self.keep_finished.or(keep_finished).unwrap_or(14.0 * DAY),
            state_dir: self.state.resolve(
                state_dir::Options { state_dir: file.state_dir, no_state: file.no_state },
                &origin,
            )?,
            gpu: self.gpu.resolve(nvml::Options {
                nvml_lib: file.nvml_lib,
                gpu_interval: file.gpu_interval,
                gpu_release_file: file.gpu_release_file,
                no_hw_metrics: file.no_hw_metrics,
            }),
            holders: self.holders.resolve(gpu_attribution::Options {
                pod_resources_socket: file.pod_resources_socket,
                idle_gpu_after: file.idle_gpu_after,
                proc_root: file.proc_root,
                cgroup_root: file.cgroup_root,
            }),
        })
    }
}

impl Config {
    /// What tells this agent's OTLP metrics from those of other agents.
    pub fn identity(&self) -> AgentIdentity {
        // Agents on one host have the same default name, and differ only in their ports. A port that
        // the system picks would start new series at each restart.
        let port = self.listen.port();
        let instance = self.node_name.clone().map(|node| {
            let needs_port = node == host_name() && ![DEFAULT_PORT, 0].contains(&port);
            if needs_port { format!("{node}:{port}") } else { node }
        });
        let has_exchange = self.exchange != Exchange::None;
        AgentIdentity { node: self.node_name.clone(), instance, has_exchange }
    }
}

fn set_deadline(deadlines: &mut Deadlines, text: &str) -> Result<()> {
    let (what, time) = text.split_once('=').unwrap_or((text, ""));
    let deadline = match what {
        "startup" => &mut deadlines.startup,
        "restore" => &mut deadlines.restore,
        "save" => &mut deadlines.save,
        "evaluation" => &mut deadlines.evaluation,
        _ => bail!(
            "`{text}` is no deadline; name startup, restore, save or evaluation, as in save=30m"
        ),
    };
    *deadline = duration(time)?;
    Ok(())
}

fn address(text: &str) -> Result<SocketAddr> {
    let found = text.to_socket_addrs().ok().and_then(|mut all| all.next());
    found.ok_or_else(|| {
        anyhow!("`{text}` is no address; write a host and a port, as in 127.0.0.1:9477")
    })
}

fn tag(text: &str) -> Result<(String, String)> {
    let Some((key, value)) = text.split_once('=').filter(|(key, _)| !key.is_empty()) else {
        bail!("`{text}` is no tag; write KEY=VALUE, as in cluster=east");
    };
    Ok((attribute_name(key)?, value.to_owned()))
}

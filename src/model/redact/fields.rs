//! Lists the fields that hold log text, for each type that leaves the process.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::mask::MASK;
use super::secret_names::{Secrecy, is_secret_value, secrecy};
use super::{Redactor, TextForm};
use crate::model::digest::{
    Digest, EventKind, Failure, PhaseSpan, PhaseTotals, ProfileMatch, Sample,
};
use crate::model::scheduler::SchedulerState;
use crate::model::snapshot::detail::Detail;
use crate::model::snapshot::{AccountedJob, Job, Phase, Straggler, StragglerSource};

/// A type with fields that hold text from a log.
pub trait HoldsLogText {
    /// Replaces each such text with what `redactor` allows of it.
    fn redact(&mut self, redactor: &dyn Redactor);
}

/// Returns the redacted text, or `None` if `text` is unchanged.
fn replacement(redactor: &dyn Redactor, form: TextForm, text: &str) -> Option<String> {
    match redactor.apply(form, text) {
        Cow::Borrowed(_) => None,
        Cow::Owned(replacement) => Some(replacement),
    }
}

fn redact_text(redactor: &dyn Redactor, form: TextForm, text: &mut String) {
    if let Some(replacement) = replacement(redactor, form, text) {
        *text = replacement;
    }
}

/// Redacts an optional text, and sets it to `None` if it is withheld.
pub fn redact_optional(redactor: &dyn Redactor, form: TextForm, text: &mut Option<String>) {
    text.iter_mut().for_each(|text| redact_text(redactor, form, text));
    text.take_if(|text| text.is_empty());
}

/// Redacts a map's keys. If two keys become equal, one gets a number, so that no entry is lost.
fn redact_keys<V>(redactor: &dyn Redactor, map: &mut BTreeMap<String, V>) {
    let renamed =
        |name: &String| Some((name.clone(), replacement(redactor, TextForm::Name, name)?));
    for (old_name, new_name) in Vec::from_iter(map.keys().filter_map(renamed)) {
        let Some(value) = map.remove(&old_name) else { continue };
        let numbered = (2..).map(|number| format!("{new_name}~{number}"));
        let mut candidates = std::iter::once(new_name.clone()).chain(numbered);
        let free_name = candidates.find(|name| !map.contains_key(name)).unwrap_or_default();
        map.insert(free_name, value);
    }
}

/// Returns whether a value of this name may be shown as a metric. A profile with `other_fields`
/// reads any `name=number` in a line, even `password=123456`.
fn is_metric(name: &str) -> bool {
    secrecy(name) != Some(Secrecy::Certain)
}

fn redact_metrics<V>(redactor: &dyn Redactor, metrics: &mut BTreeMap<String, V>) {
    metrics.retain(|name, _| is_metric(name));
    redact_keys(redactor, metrics);
}

fn redact_metric_list<V>(redactor: &dyn Redactor, metrics: &mut Vec<(String, V)>) {
    metrics.retain(|(name, _)| is_metric(name));
    metrics.iter_mut().for_each(|(name, _)| redact_text(redactor, TextForm::Name, name));
}

/// Redacts the value of the hyperparameter `name`. A withheld value becomes `MASK`, because the
/// hyperparameter itself stays listed.
pub fn redact_hyperparameter_value(redactor: &dyn Redactor, name: &str, value: &mut String) {
    redact_text(redactor, TextForm::Value, value);
    if value.is_empty() || secrecy(name).is_some_and(|secrecy| is_secret_value(secrecy, value)) {
        MASK.clone_into(value);
    }
}

impl<T: HoldsLogText + Clone> HoldsLogText for Arc<T> {
    fn redact(&mut self, redactor: &dyn Redactor) {
        Arc::make_mut(self).redact(redactor);
    }
}

impl HoldsLogText for AccountedJob {
    fn redact(&mut self, redactor: &dyn Redactor) {
        self.job.redact(redactor);
        self.phase_spans.iter_mut().for_each(|span| span.redact(redactor));
    }
}

impl HoldsLogText for Job {
    fn redact(&mut self, redactor: &dyn Redactor) {
        for text in [&mut self.model, &mut self.fold, &mut self.description] {
            redact_optional(redactor, TextForm::Value, text);
        }
        redact_metrics(redactor, &mut self.metrics);
        let checkpoints = self.checkpoints.iter_mut().map(|checkpoint| &mut checkpoint.path);
        for path in checkpoints.chain(self.restores.iter_mut().map(|restore| &mut restore.path)) {
            redact_optional(redactor, TextForm::Path, path);
        }
        // A name in `self.nodes` came from an agent and not from the log, so it needs no redaction.
        let redact_node = |node: &mut Option<String>| {
            if node.as_ref().is_some_and(|node| !self.nodes.contains(node)) {
                redact_optional(redactor, TextForm::Name, node);
            }
        };
        for interruption in self.interruptions.iter_mut().chain(&mut self.pending_interruption) {
            redact_optional(redactor, TextForm::Line, &mut interruption.evidence);
            redact_node(&mut interruption.node);
            interruption.missing_ranks.iter_mut().for_each(|rank| redact_node(&mut rank.node));
        }
        self.causes.iter_mut().for_each(|cause| redact_node(&mut cause.node));
        // The nodes of slow GPUs came from agents too.
        let from_logs = |straggler: &&mut Straggler| straggler.source != StragglerSource::Gpus;
        for straggler in self.efficiency.stragglers.iter_mut().filter(from_logs) {
            redact_node(&mut straggler.node);
        }
        // Advice to avoid a node has the node's name in its text, and is useless without it.
        self.advice.retain(|advice| {
            let mut node = advice.node.clone();
            redact_node(&mut node);
            node == advice.node
        });
        for line in self.decisions.iter_mut().flatten().flat_map(|decision| &mut decision.lines) {
            redact_optional(redactor, TextForm::Line, &mut line.text);
        }
        redact_phases(redactor, &mut self.phases);
        self.detail.iter_mut().for_each(|detail| detail.redact(redactor));
    }
}

fn redact_phases(redactor: &dyn Redactor, phases: &mut BTreeMap<String, Phase>) {
    redact_keys(redactor, phases);
    for phase in phases.values_mut() {
        redact_keys(redactor, &mut phase.outcomes);
        phase.at_no_site.iter_mut().for_each(|rest| redact_keys(redactor, &mut rest.outcomes));
        redact_phases(redactor, &mut phase.sites);
    }
}

impl HoldsLogText for Detail {
    fn redact(&mut self, redactor: &dyn Redactor) {
        for sample in self.samples.iter_mut().chain(&mut self.evaluations) {
            redact_metrics(redactor, &mut sample.values);
        }
        for checkpoint in &mut self.checkpoints {
            redact_optional(redactor, TextForm::Path, &mut checkpoint.checkpoint.path);
            redact_optional(redactor, TextForm::Path, &mut checkpoint.id);
            redact_metrics(redactor, &mut checkpoint.values);
        }
        for trial in &mut self.trials {
            redact_optional(redactor, TextForm::Name, &mut trial.id);
            redact_text(redactor, TextForm::Name, &mut trial.state);
            for (name, value) in &mut trial.hyperparameters {
                redact_hyperparameter_value(redactor, name, value);
            }
            redact_keys(redactor, &mut trial.hyperparameters);
        }
    }
}

impl HoldsLogText for Digest {
    fn redact(&mut self, redactor: &dyn Redactor) {
        self.profiles.iter_mut().for_each(|profile| profile.redact(redactor));
        self.ranks.hosts.retain_mut(|host| {
            redact_text(redactor, TextForm::Name, &mut host.name);
            !host.name.is_empty()
        });
        for slow in &mut self.ranks.slow {
            redact_optional(redactor, TextForm::Name, &mut slow.node);
        }
        for event in &mut self.events {
            redact_optional(redactor, TextForm::Path, &mut event.path);
            redact_metric_list(redactor, &mut event.values);
            if let EventKind::Failure(failure) = &mut event.kind {
                failure.redact(redactor);
            }
        }
    }
}

impl HoldsLogText for ProfileMatch {
    fn redact(&mut self, redactor: &dyn Redactor) {
        redact_optional(redactor, TextForm::Value, &mut self.model);
        redact_optional(redactor, TextForm::Value, &mut self.fold);
        self.gpu_models.retain_mut(|printed| {
            redact_text(redactor, TextForm::Value, &mut printed.name);
            !printed.name.is_empty()
        });
        self.output_dirs.retain_mut(|printed| {
            redact_text(redactor, TextForm::Path, &mut printed.path);
            !printed.path.is_empty()
        });
        redact_metrics(redactor, &mut self.values);
        redact_metric_list(redactor, &mut self.earlier_values);
        redact_samples(redactor, &mut self.samples);
        self.phases.totals.iter_mut().for_each(|totals| totals.redact(redactor));
        self.phases.spans_mut().for_each(|span| span.redact(redactor));
    }
}

/// Redacts the names of the samples' values. Hundreds of samples share the same names, so a list
/// that was found clean is not checked again for the next sample.
fn redact_samples(redactor: &dyn Redactor, samples: &mut [Sample]) {
    let mut clean_names: Vec<Arc<str>> = Vec::new();
    for sample in samples {
        let names = || sample.values.iter().map(|(name, _)| name);
        if names().eq(&clean_names) {
            continue;
        }
        if names()
            .all(|name| is_metric(name) && replacement(redactor, TextForm::Name, name).is_none())
        {
            clean_names = names().cloned().collect();
            continue;
        }
        let owned = sample.values.iter().map(|(name, value)| (name.to_string(), *value));
        let mut values: Vec<(String, f64)> = owned.collect();
        redact_metric_list(redactor, &mut values);
        *sample = Sample::new(sample.at, sample.step, &values, None);
    }
}

impl HoldsLogText for Failure {
    fn redact(&mut self, redactor: &dyn Redactor) {
        redact_text(redactor, TextForm::Line, &mut self.evidence);
        redact_optional(redactor, TextForm::Name, &mut self.node);
    }
}

impl HoldsLogText for PhaseTotals {
    fn redact(&mut self, redactor: &dyn Redactor) {
        redact_text(redactor, TextForm::Name, &mut self.name);
        redact_optional(redactor, TextForm::Name, &mut self.site);
        redact_keys(redactor, &mut self.outcomes);
    }
}

impl HoldsLogText for PhaseSpan {
    fn redact(&mut self, redactor: &dyn Redactor) {
        redact_text(redactor, TextForm::Name, &mut self.name);
        for text in [&mut self.key, &mut self.site, &mut self.outcome] {
            redact_optional(redactor, TextForm::Name, text);
        }
        for (name, value) in self.trial.iter_mut().flat_map(|trial| &mut trial.parameters) {
            redact_hyperparameter_value(redactor, name, value);
            redact_text(redactor, TextForm::Name, name);
        }
    }
}

/// A workload's status message may quote its log.
impl HoldsLogText for SchedulerState {
    fn redact(&mut self, redactor: &dyn Redactor) {
        self.incidents.iter_mut().for_each(|incident| incident.failure.redact(redactor));
    }
}

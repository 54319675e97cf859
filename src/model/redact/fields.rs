//! Where log text is, in each type that leaves the process.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::mask::MASK;
use super::secret_names::{Secrecy, hides, secrecy};
use super::{Form, Gate};
use crate::model::digest::{
    Digest, EventKind, Failure, PhaseSpan, PhaseTotals, ProfileMatch, Sample,
};
use crate::model::scheduler::SchedulerState;
use crate::model::snapshot::detail::Detail;
use crate::model::snapshot::{AccountedJob, Job, Phase};

pub trait HoldsLogText {
    /// Replaces each text that came from a log by what the gate lets out of it.
    fn redact(&mut self, gate: &dyn Gate);
}

/// `None` if the gate lets the text out unchanged.
fn replacement(gate: &dyn Gate, form: Form, text: &str) -> Option<String> {
    match gate.pass(form, text) {
        Cow::Borrowed(_) => None,
        Cow::Owned(replacement) => Some(replacement),
    }
}

fn redact_text(gate: &dyn Gate, form: Form, text: &mut String) {
    if let Some(replacement) = replacement(gate, form, text) {
        *text = replacement;
    }
}

/// A text that is withheld becomes `None`.
pub fn redact_optional(gate: &dyn Gate, form: Form, text: &mut Option<String>) {
    text.iter_mut().for_each(|text| redact_text(gate, form, text));
    text.take_if(|text| text.is_empty());
}

/// Two names that are masked alike are numbered, so that neither entry is lost.
fn redact_keys<V>(gate: &dyn Gate, map: &mut BTreeMap<String, V>) {
    let renamed = |name: &String| Some((name.clone(), replacement(gate, Form::Name, name)?));
    for (old_name, new_name) in Vec::from_iter(map.keys().filter_map(renamed)) {
        let Some(value) = map.remove(&old_name) else { continue };
        let numbered = (2..).map(|number| format!("{new_name}~{number}"));
        let mut candidates = std::iter::once(new_name.clone()).chain(numbered);
        let free_name = candidates.find(|name| !map.contains_key(name)).unwrap_or_default();
        map.insert(free_name, value);
    }
}

/// Profiles take any `name=number` on a line for a metric, even `password=123456`.
fn is_metric(name: &str) -> bool {
    secrecy(name) != Some(Secrecy::Certain)
}

fn redact_metrics<V>(gate: &dyn Gate, metrics: &mut BTreeMap<String, V>) {
    metrics.retain(|name, _| is_metric(name));
    redact_keys(gate, metrics);
}

fn redact_metric_list<V>(gate: &dyn Gate, metrics: &mut Vec<(String, V)>) {
    metrics.retain(|(name, _)| is_metric(name));
    metrics.iter_mut().for_each(|(name, _)| redact_text(gate, Form::Name, name));
}

/// A withheld value becomes the mask, since the hyperparameter itself stays listed.
pub fn redact_hyperparameter_value(gate: &dyn Gate, name: &str, value: &mut String) {
    redact_text(gate, Form::Value, value);
    if value.is_empty() || secrecy(name).is_some_and(|secrecy| hides(secrecy, value)) {
        MASK.clone_into(value);
    }
}

impl<T: HoldsLogText + Clone> HoldsLogText for Arc<T> {
    fn redact(&mut self, gate: &dyn Gate) {
        Arc::make_mut(self).redact(gate);
    }
}

impl HoldsLogText for AccountedJob {
    fn redact(&mut self, gate: &dyn Gate) {
        self.job.redact(gate);
        self.phase_spans.iter_mut().for_each(|span| span.redact(gate));
    }
}

impl HoldsLogText for Job {
    fn redact(&mut self, gate: &dyn Gate) {
        for text in [&mut self.model, &mut self.fold, &mut self.description] {
            redact_optional(gate, Form::Value, text);
        }
        redact_metrics(gate, &mut self.metrics);
        let checkpoints = self.checkpoints.iter_mut().map(|checkpoint| &mut checkpoint.path);
        for path in checkpoints.chain(self.restores.iter_mut().map(|restore| &mut restore.path)) {
            redact_optional(gate, Form::Path, path);
        }
        // A node that the job is known to have run on was named by an agent, and not by the log.
        let redact_node = |node: &mut Option<String>| {
            if node.as_ref().is_some_and(|node| !self.nodes.contains(node)) {
                redact_optional(gate, Form::Name, node);
            }
        };
        for interruption in self.interruptions.iter_mut().chain(&mut self.pending_interruption) {
            redact_optional(gate, Form::Line, &mut interruption.evidence);
            redact_node(&mut interruption.node);
        }
        self.causes.iter_mut().for_each(|cause| redact_node(&mut cause.node));
        // Advice to avoid a node has the node's name in its sentences, and is no use without it.
        self.advice.retain(|advice| {
            let mut node = advice.node.clone();
            redact_node(&mut node);
            node == advice.node
        });
        redact_phases(gate, &mut self.phases);
        self.detail.iter_mut().for_each(|detail| detail.redact(gate));
    }
}

fn redact_phases(gate: &dyn Gate, phases: &mut BTreeMap<String, Phase>) {
    redact_keys(gate, phases);
    for phase in phases.values_mut() {
        redact_keys(gate, &mut phase.outcomes);
        phase.at_no_site.iter_mut().for_each(|rest| redact_keys(gate, &mut rest.outcomes));
        redact_phases(gate, &mut phase.sites);
    }
}

impl HoldsLogText for Detail {
    fn redact(&mut self, gate: &dyn Gate) {
        for sample in self.samples.iter_mut().chain(&mut self.evaluations) {
            redact_metrics(gate, &mut sample.values);
        }
        for save in &mut self.checkpoints {
            redact_optional(gate, Form::Path, &mut save.checkpoint.path);
            redact_optional(gate, Form::Path, &mut save.id);
            redact_metrics(gate, &mut save.values);
        }
        for trial in &mut self.trials {
            redact_optional(gate, Form::Name, &mut trial.id);
            redact_text(gate, Form::Name, &mut trial.state);
            for (name, value) in &mut trial.hyperparameters {
                redact_hyperparameter_value(gate, name, value);
            }
            redact_keys(gate, &mut trial.hyperparameters);
        }
    }
}

impl HoldsLogText for Digest {
    fn redact(&mut self, gate: &dyn Gate) {
        self.voices.iter_mut().for_each(|voice| voice.redact(gate));
        for mark in &mut self.marks {
            redact_optional(gate, Form::Path, &mut mark.path);
            redact_metric_list(gate, &mut mark.values);
            if let EventKind::Failure(failure) = &mut mark.what {
                failure.redact(gate);
            }
        }
    }
}

impl HoldsLogText for ProfileMatch {
    fn redact(&mut self, gate: &dyn Gate) {
        redact_optional(gate, Form::Value, &mut self.model);
        redact_optional(gate, Form::Value, &mut self.fold);
        redact_metrics(gate, &mut self.values);
        redact_metric_list(gate, &mut self.earlier_values);
        redact_samples(gate, &mut self.samples);
        self.phases.totals.iter_mut().for_each(|totals| totals.redact(gate));
        self.phases.spans_mut().for_each(|span| span.redact(gate));
    }
}

/// Hundreds of samples share their names, so each name is judged once.
fn redact_samples(gate: &dyn Gate, samples: &mut [Sample]) {
    let mut clean_names: Vec<Arc<str>> = Vec::new();
    for sample in samples {
        let names = || sample.values.iter().map(|(name, _)| name);
        if names().eq(&clean_names) {
            continue;
        }
        if names().all(|name| is_metric(name) && replacement(gate, Form::Name, name).is_none()) {
            clean_names = names().cloned().collect();
            continue;
        }
        let owned = sample.values.iter().map(|(name, value)| (name.to_string(), *value));
        let mut values: Vec<(String, f64)> = owned.collect();
        redact_metric_list(gate, &mut values);
        *sample = Sample::new(sample.at, sample.step, &values, None);
    }
}

impl HoldsLogText for Failure {
    fn redact(&mut self, gate: &dyn Gate) {
        redact_text(gate, Form::Line, &mut self.evidence);
        redact_optional(gate, Form::Name, &mut self.node);
    }
}

impl HoldsLogText for PhaseTotals {
    fn redact(&mut self, gate: &dyn Gate) {
        redact_text(gate, Form::Name, &mut self.name);
        redact_optional(gate, Form::Name, &mut self.site);
        redact_keys(gate, &mut self.outcomes);
    }
}

impl HoldsLogText for PhaseSpan {
    fn redact(&mut self, gate: &dyn Gate) {
        redact_text(gate, Form::Name, &mut self.name);
        for text in [&mut self.key, &mut self.site, &mut self.outcome] {
            redact_optional(gate, Form::Name, text);
        }
        for (name, value) in self.trial.iter_mut().flat_map(|trial| &mut trial.parameters) {
            redact_hyperparameter_value(gate, name, value);
            redact_text(gate, Form::Name, name);
        }
    }
}

/// A workload's status message may quote its log.
impl HoldsLogText for SchedulerState {
    fn redact(&mut self, gate: &dyn Gate) {
        self.incidents.iter_mut().for_each(|incident| incident.failure.redact(gate));
    }
}

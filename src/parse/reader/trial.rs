//! Reads the trials of a hyperparameter sweep: their parameters, results and numbers of steps.

use serde::{Deserialize, Serialize};

use crate::model::digest::TrialResult;
use crate::model::redact::{Policy, TextForm, mask_bytes, redact_hyperparameter_value};
use crate::parse::profile::{Event, Slot, TextSlot};
use crate::util::text::printable;

/// A digest keeps many trials, so these bound the size of each. A longer `name=value` is cut.
const MAX_PARAMETERS: usize = 32;
const MAX_PAIR_BYTES: usize = 128;

/// Counts the steps of the training that runs inside a trial.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct InnerSteps {
    /// The steps before the count last restarted, as it does with an epoch or a fold.
    before: u64,
    /// The highest step since then.
    count: u64,
}

impl InnerSteps {
    /// Takes a printed step. One at half the count or less means that the count has restarted.
    pub fn observe(&mut self, step: u64) {
        if step <= self.count / 2 {
            self.before = self.before.saturating_add(std::mem::take(&mut self.count));
        }
        self.count = self.count.max(step);
    }

    /// Returns the total, if there were any steps, and starts again for the next trial.
    pub fn take(&mut self) -> Option<u64> {
        let Self { before, count } = std::mem::take(self);
        Some(before.saturating_add(count)).filter(|steps| *steps > 0)
    }
}

/// What the start or end line of a trial says about it.
pub fn result(event: &Event, names: &[String], steps: Option<u64>) -> TrialResult {
    let objective = names.iter().position(|name| name == "hyperopt_trial_best_loss");
    TrialResult {
        parameters: event.text(TextSlot::Parameters).map(parameters).unwrap_or_default(),
        value: objective.and_then(|id| event.number(Slot::Value(id))),
        steps,
    }
}

/// Parses `'lr': 0.1, 'layers': [2, 4]`, as Python or JSON writes it, or `lr=0.1, n=2`. Secrets are
/// masked.
fn parameters(text: &[u8]) -> Vec<(String, String)> {
    let (mut depth, mut quote) = (0, None);
    let parts = text.split(|&byte| {
        match byte {
            _ if quote.is_some() => quote = quote.filter(|quote| *quote != byte),
            b'\'' | b'"' => quote = Some(byte),
            b'[' | b'(' | b'{' => depth += 1,
            b']' | b')' | b'}' => depth -= 1,
            _ => {}
        }
        byte == b',' && depth == 0 && quote.is_none()
    });
    let pair = |part: &[u8]| {
        let pair = printable(&part[..part.len().min(MAX_PAIR_BYTES)]);
        let (name, value) = pair.split_once([':', '='])?;
        let [name, value] = [name, value].map(|text| text.trim().trim_matches(['\'', '"']));
        let mut value = value.to_owned();
        redact_hyperparameter_value(&Policy::Masked, name, &mut value);
        Some((mask_bytes(TextForm::Name, name.as_bytes()), value))
    };
    parts.filter_map(pair).take(MAX_PARAMETERS).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn commas_inside_brackets_or_quotes_do_not_separate_parameters() {
        let pairs =
            super::parameters(b"'a': [1, 2], \"b\": \"x, y\", c=1e-3, 'hf_token': 'abc', none");
        let pairs: Vec<_> = pairs.iter().map(|(name, value)| (&**name, &**value)).collect();
        assert_eq!(pairs, [("a", "[1, 2]"), ("b", "x, y"), ("c", "1e-3"), ("hf_token", "***")]);
    }
}

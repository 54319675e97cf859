//! Spaces out the retries of a request that the exchange keeps refusing, as under an admission
//! policy or on a full disk. An exchange that does not answer at all is no refusal.

use anyhow::{Result, bail};

use crate::platform::exchange::Unreachable;
use crate::util::time::Time;

const MAX_DELAY_SECS: f64 = 300.0;

#[derive(Default)]
pub struct Backoff(Option<Refusal>);

struct Refusal {
    /// Every try since then has been refused.
    since: Time,
    retry_at: Time,
    message: String,
}

impl Backoff {
    /// Repeats the last refusal until it is time to try again.
    pub fn check(&self, now: Time) -> Result<()> {
        match &self.0 {
            Some(refusal) if now < refusal.retry_at => bail!("{}", refusal.message),
            _ => Ok(()),
        }
    }

    /// Takes the outcome of a try, and passes it on.
    pub fn note(&mut self, outcome: Result<()>, now: Time) -> Result<()> {
        match &outcome {
            Ok(()) => self.0 = None,
            Err(error) if error.is::<Unreachable>() => {}
            Err(error) => {
                let since = self.0.as_ref().map_or(now, |refusal| refusal.since);
                let retry_at = now + ((now - since) / 2.0).min(MAX_DELAY_SECS);
                self.0 = Some(Refusal { since, retry_at, message: format!("{error:#}") });
            }
        }
        outcome
    }
}

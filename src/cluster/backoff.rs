//! Spaces out the retries of a request that the exchange keeps refusing, as under an admission
//! policy or on a full disk. An unreachable exchange does not count as a refusal.

use anyhow::{Result, bail};

use crate::platform::exchange::Unreachable;
use crate::util::time::Time;

/// The longest wait between tries, which bounds how late a job recovers once the cause is fixed.
const MAX_DELAY_SECS: f64 = 300.0;

/// The retry state of one job. Call [`Self::check`] before each try, and [`Self::record`] after it.
/// The wait is half of the time for which tries have been refused.
#[derive(Default)]
pub struct Backoff(Option<RefusedWrite>);

struct RefusedWrite {
    /// The time of the first refusal in the current series.
    since: Time,
    retry_at: Time,
    message: String,
}

impl Backoff {
    /// Fails with the last refusal's message until it is time to try again.
    pub fn check(&self, now: Time) -> Result<()> {
        match &self.0 {
            Some(refusal) if now < refusal.retry_at => bail!("{}", refusal.message),
            _ => Ok(()),
        }
    }

    /// Records the outcome of a try, and returns it.
    pub fn record(&mut self, outcome: Result<()>, now: Time) -> Result<()> {
        match &outcome {
            Ok(()) => self.0 = None,
            Err(error) if error.is::<Unreachable>() => {}
            Err(error) => {
                let since = self.0.as_ref().map_or(now, |refusal| refusal.since);
                let retry_at = now + ((now - since) / 2.0).min(MAX_DELAY_SECS);
                self.0 = Some(RefusedWrite { since, retry_at, message: format!("{error:#}") });
            }
        }
        outcome
    }
}

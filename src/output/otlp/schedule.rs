//! When to export: at each interval, after a backoff, and as the agent stops.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::warn;

use super::Signal;

/// Kubernetes kills a pod 30 s after asking it to stop.
pub const FLUSH_LIMIT: Duration = Duration::from_secs(15);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// One mistaken reply must not silence the agent for days.
const MAX_THROTTLE: Duration = Duration::from_secs(600);
/// Few, so that a collector that is gone does not slow each stop by the whole limit.
const LAST_RETRIES: u32 = 2;

/// What an export asks for when it ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Regular,
    /// No sooner than the server's delay, which is zero if it gave none.
    Retry(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    Running,
    Last,
}

pub struct Schedule {
    signal: Signal,
    interval: Duration,
    stop: watch::Receiver<()>,
    retries: u32,
    /// Set once the agent is stopping.
    deadline: Option<Instant>,
}

impl Schedule {
    pub fn new(signal: Signal, interval: Duration, stop: watch::Receiver<()>) -> Self {
        Self { signal, interval, stop, retries: 0, deadline: None }
    }

    /// None when no export is left. One under way is never cut short, or spans could go twice.
    pub async fn wait(&mut self, next: Next) -> Option<Turn> {
        let now = Instant::now();
        let (pause, throttle, retries) = match next {
            Next::Regular => (self.interval, Duration::ZERO, 0),
            Next::Retry(asked) => {
                let pause = retry_pause(self.retries, asked);
                (pause, asked.min(pause), self.retries.saturating_add(1))
            }
        };
        self.retries = retries;
        let (at, deadline) = match self.deadline {
            Some(_) if next == Next::Regular => return None,
            Some(deadline) => (now + pause, deadline),
            None if timeout(pause, self.stop.changed()).await.is_err() => {
                return Some(Turn::Running);
            }
            // Stopping ends our own backoff, but not the server's delay.
            None => {
                self.retries = 0;
                (now + throttle, *self.deadline.insert(Instant::now() + FLUSH_LIMIT))
            }
        };
        if at >= deadline || self.retries > LAST_RETRIES {
            warn!(
                "giving up the last export of {}: the collector is not ready",
                self.signal.name()
            );
            return None;
        }
        sleep_until(at).await;
        Some(Turn::Last)
    }
}

/// Jitter keeps a fleet from coming back all at once. It only ever lengthens the server's delay.
fn retry_pause(retries: u32, asked: Duration) -> Duration {
    let backoff = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(retries)).min(MAX_BACKOFF);
    let throttle = asked.min(MAX_THROTTLE).mul_f64(1.0 + fastrand::f64() / 10.0);
    backoff.mul_f64(1.0 - fastrand::f64() / 2.0).max(throttle).min(MAX_THROTTLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_cap_spread_out_and_respect_the_server() {
        for (retries, asked, least, most) in [
            (0, 0, 0.25, 0.5),
            (3, 0, 2.0, 4.0),
            (u32::MAX, 0, 15.0, 30.0),
            (0, 100, 100.0, 110.0),
            (9, 1, 15.0, 30.0),
            (0, u64::MAX, 600.0, 600.0),
        ] {
            let pause = |_| retry_pause(retries, Duration::from_secs(asked)).as_secs_f64();
            let mut pauses: Vec<f64> = (0..200).map(pause).collect();
            pauses.sort_by(f64::total_cmp);
            let (low, high) = (pauses[0], pauses[199]);
            assert!(least <= low && high <= most, "{retries}, {asked}: {low} to {high}");
            assert!(high - low >= (most - least) / 2.0, "{retries}, {asked}: no jitter");
        }
    }
}

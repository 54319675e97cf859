//! The sums that advice needs beyond the categories, above all which failures came by chance.

use serde::{Deserialize, Serialize};

use super::histogram::Histogram;
use super::mean::Mean;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FailureStats {
    /// The time on steps in which a random failure would have been counted.
    pub exposure: f64,
    /// The lives of the attempts that such a failure ended, and the sum of their squares.
    pub lives: Mean,
    pub squared_lives: f64,
    /// The work lost by attempts that ran into their time limit.
    pub limits: Mean,
    /// Other deaths that lost work since a save.
    pub others: f64,
    /// What the saves cost that training waited for.
    pub blocking: Mean,
    pub waits: Histogram,
    pub resumes: Histogram,
    /// The stalls that ended in a death, and the pauses of any kind that steps followed.
    pub hangs: Histogram,
    pub survived: Histogram,
}

impl FailureStats {
    pub fn add_all(&mut self, other: &Self, sign: f64) {
        self.exposure += sign * other.exposure;
        self.squared_lives += sign * other.squared_lives;
        self.others += sign * other.others;
        for (own, theirs) in [
            (&mut self.lives, other.lives),
            (&mut self.limits, other.limits),
            (&mut self.blocking, other.blocking),
        ] {
            own.add(sign * theirs.0, sign * theirs.1);
        }
        self.waits.add_all(&other.waits, sign);
        self.resumes.add_all(&other.resumes, sign);
        self.hangs.add_all(&other.hangs, sign);
        self.survived.add_all(&other.survived, sign);
    }

    /// Whether its failures come like clockwork, as a leak's do, or those of a limit that no line
    /// names. Lives that end at random vary by about as much as they are long.
    pub fn fails_regularly(&self) -> bool {
        self.lives.get().is_some_and(|mean| {
            self.squared_lives / self.lives.1 - mean * mean < (0.1 * mean).powi(2)
        })
    }
}

//! The categories that a job's time is divided into, and one number for each of them.

use std::fmt;
use std::ops::{Add, AddAssign, Index, IndexMut};

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What a second of a job's life was spent on. Every second belongs to exactly one category.
///
/// `PerCategory` is stored by position, so a new category must go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    /// Steps whose result was kept.
    Productive,
    /// Steps that a rollback to an earlier checkpoint discarded.
    LostWork,
    /// From the first attempt's first line to its first step.
    Startup,
    /// From the end of one attempt to the start of the next.
    Reschedule,
    /// From a later attempt's first line to its first step.
    Resume,
    /// Training waited for a checkpoint to be written.
    Checkpoint,
    Evaluation,
    /// A delay between steps that nothing in the log explains.
    Stall,
    /// From the end of training to the last line.
    Shutdown,
}

impl Category {
    pub const COUNT: usize = 9;
    pub const ALL: [Self; Self::COUNT] = [
        Self::Productive,
        Self::LostWork,
        Self::Startup,
        Self::Reschedule,
        Self::Resume,
        Self::Checkpoint,
        Self::Evaluation,
        Self::Stall,
        Self::Shutdown,
    ];

    /// Returns the name used in metric labels, spans and JSON values.
    pub fn name(self) -> &'static str {
        match self {
            Self::Productive => "productive",
            Self::LostWork => "lost_work",
            Self::Startup => "startup",
            Self::Reschedule => "reschedule",
            Self::Resume => "resume",
            Self::Checkpoint => "checkpoint",
            Self::Evaluation => "evaluation",
            Self::Stall => "stall",
            Self::Shutdown => "shutdown",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|category| category.name() == name)
    }

    /// Returns the field of a job's JSON that holds the seconds in this category.
    pub(super) fn json_field(self) -> &'static str {
        match self {
            Self::Productive => "productiveTime",
            Self::LostWork => "lostWorkTime",
            Self::Startup => "startupTime",
            Self::Reschedule => "rescheduleTime",
            Self::Resume => "resumeTime",
            Self::Checkpoint => "checkpointSaveTime",
            Self::Evaluation => "evaluationTime",
            Self::Stall => "stallTime",
            Self::Shutdown => "shutdownTime",
        }
    }
}

impl Serialize for Category {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// One amount for each `Category`: seconds, GPU-seconds or money.
///
/// It is stored as an array in the order of `Category::ALL`. Another version may know fewer or more
/// categories, so missing entries are read as 0 and extra ones are skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct PerCategory([f64; Category::COUNT]);

impl PerCategory {
    pub const ZERO: Self = Self([0.0; Category::COUNT]);

    pub fn from_fn(amount: impl FnMut(Category) -> f64) -> Self {
        Self(Category::ALL.map(amount))
    }

    pub fn map(self, convert: impl FnMut(f64) -> f64) -> Self {
        Self(self.0.map(convert))
    }

    pub fn iter(self) -> impl Iterator<Item = (Category, f64)> {
        Category::ALL.into_iter().zip(self.0)
    }

    pub fn values(self) -> impl Iterator<Item = f64> {
        self.0.into_iter()
    }

    pub fn total(self) -> f64 {
        self.0.iter().sum()
    }
}

impl Index<Category> for PerCategory {
    type Output = f64;

    fn index(&self, category: Category) -> &f64 {
        &self.0[category as usize]
    }
}

impl IndexMut<Category> for PerCategory {
    fn index_mut(&mut self, category: Category) -> &mut f64 {
        &mut self.0[category as usize]
    }
}

impl Add for PerCategory {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_fn(|category| self[category] + other[category])
    }
}

impl AddAssign for PerCategory {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<'de> Deserialize<'de> for PerCategory {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(AnyLength)
    }
}

struct AnyLength;

impl<'de> Visitor<'de> for AnyLength {
    type Value = PerCategory;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array with a number for each category")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<PerCategory, A::Error> {
        let mut amounts = PerCategory::ZERO;
        for category in Category::ALL {
            let Some(amount) = entries.next_element()? else { return Ok(amounts) };
            amounts[category] = amount;
        }
        while entries.next_element::<IgnoredAny>()?.is_some() {}
        Ok(amounts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::codec::{decode_plain, encode_plain};

    #[test]
    fn amounts_are_stored_as_a_plain_array_in_the_released_order() {
        let stored = encode_plain(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]);
        let amounts: PerCategory = decode_plain(&stored).unwrap();
        assert_eq!(amounts[Category::Productive], 1.0);
        assert_eq!(amounts[Category::Checkpoint], 6.0);
        assert_eq!(amounts[Category::Shutdown], 9.0);
        assert_eq!(encode_plain(&amounts), stored);
    }

    #[test]
    fn an_array_with_fewer_or_more_categories_is_read() {
        for (length, total) in [(0, 0.0), (7, 7.0), (12, Category::COUNT as f64)] {
            let stored = encode_plain(&(vec![1.0; length], "next field"));
            let (amounts, next): (PerCategory, String) = decode_plain(&stored).unwrap();
            assert_eq!((amounts.total(), next.as_str()), (total, "next field"));
        }
    }
}

//! A set of ranks that stays small whatever the order in which they are added.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Ranks from this number on are ignored. A set of all lower ones takes about 24 KiB when stored.
pub const MAX_RANKS: u32 = 1 << 17;

/// One bit for each rank. The key of a word is its first rank divided by 64.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RankSet(BTreeMap<u16, u64>);

impl RankSet {
    pub fn insert(&mut self, rank: u32) {
        if rank < MAX_RANKS {
            *self.0.entry((rank / 64) as u16).or_default() |= 1 << (rank % 64);
        }
    }

    pub fn contains(&self, rank: u32) -> bool {
        let word = u16::try_from(rank / 64).ok().and_then(|key| self.0.get(&key));
        word.is_some_and(|word| word & (1 << (rank % 64)) != 0)
    }

    pub fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|(key, word)| *self.0.entry(*key).or_default() |= word);
    }

    pub fn len(&self) -> usize {
        self.0.values().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the ranks in rising order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.0.iter().flat_map(|(&key, &word)| {
            (0..64)
                .filter(move |bit| word & (1 << bit) != 0)
                .map(move |bit| 64 * u32::from(key) + bit)
        })
    }
}

impl FromIterator<u32> for RankSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        let mut set = Self::default();
        ranks.into_iter().for_each(|rank| set.insert(rank));
        set
    }
}

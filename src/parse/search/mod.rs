//! Finds every occurrence of many literals in a buffer, far faster than lines can be split.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod long;
mod short;

use crate::util::text::is_same;
use long::Long;
use short::Short;

/// A literal's index in the list that the search was built from.
pub type LiteralId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub at: usize,
    pub literal: LiteralId,
}

/// A literal that may start `offset` bytes before something was found.
#[derive(Clone, Copy)]
struct Lead {
    offset: u32,
    literal: LiteralId,
    /// Enough of the literal to rule out most places without fetching it.
    length: u32,
    ends: [u8; 2],
}

impl Lead {
    fn new(literal: LiteralId, text: &[u8], offset: usize) -> Self {
        Self {
            offset: offset as u32,
            literal,
            length: text.len() as u32,
            ends: [text[0], text[text.len() - 1]],
        }
    }
}

/// One text's search.
struct Hunt<'a> {
    literals: &'a [Vec<u8>],
    text: &'a [u8],
    hits: &'a mut Vec<Hit>,
}

impl Hunt<'_> {
    #[inline(always)]
    fn follow(&mut self, lead: Lead, found_at: usize) {
        if let Some(at) = found_at.checked_sub(lead.offset as usize)
            && let Some(found @ [first, .., last]) = self.text.get(at..at + lead.length as usize)
            && [*first, *last] == lead.ends
            && is_same(found, &self.literals[lead.literal as usize])
        {
            self.hits.push(Hit { at, literal: lead.literal });
        }
    }
}

pub struct Search {
    literals: Vec<Vec<u8>>,
    long: Long,
    short: Short,
}

impl Default for Search {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl Search {
    pub fn new(literals: Vec<Vec<u8>>) -> Self {
        Self::with(literals, true)
    }

    fn with(literals: Vec<Vec<u8>>, may_use_avx512: bool) -> Self {
        let (short, long): (Vec<_>, Vec<_>) = (0..)
            .zip(literals.iter().map(Vec::as_slice))
            .partition(|(_, text)| text.len() < long::SHORTEST);
        Self { long: Long::new(&long), short: Short::new(short, may_use_avx512), literals }
    }

    /// Replaces `hits` with all occurrences in `text`, in order, overlapping ones included.
    pub fn find_all(&self, text: &[u8], hits: &mut Vec<Hit>) {
        hits.clear();
        let hunt = &mut Hunt { literals: &self.literals, text, hits };
        self.long.find(hunt);
        self.short.find(hunt);
        // Each search gives nearly sorted hits, which this sort merges in one pass.
        hits.sort();
    }
}

/// The places of the bits that are set, from the lowest.
#[inline(always)]
fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then_some(bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(lowest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_naive_search_finds() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let text: Vec<u8> = (0..rng.usize(30..300) * rng.usize(1..4).pow(3))
                .map(|_| rng.u8(b'a'..=b'c'))
                .collect();
            let literals: Vec<Vec<u8>> = (0..rng.usize(1..90))
                .map(|_| {
                    let length = rng.usize(2..25);
                    text[rng.usize(..=text.len() - length)..][..length].to_vec()
                })
                .collect();
            let want: Vec<Hit> = (0..text.len())
                .flat_map(|at| {
                    (0..literals.len() as LiteralId).map(move |literal| Hit { at, literal })
                })
                .filter(|hit| text[hit.at..].starts_with(&literals[hit.literal as usize]))
                .collect();
            for may_use_avx512 in [false, true] {
                let mut got = Vec::new();
                Search::with(literals.clone(), may_use_avx512).find_all(&text, &mut got);
                assert_eq!(got, want);
            }
        }
    }
}

//! Finds every occurrence of many literals in a buffer, far faster than lines can be split.
//!
//! The framer searches each read for the literals of all rules, and cuts out only the lines with a
//! hit. `sampled` finds literals of four bytes or more, and samples less often for long ones.
//! `short` finds the rest with SIMD, for which it uses `avx512` on processors that have it. Both find
//! only a part of a literal, and give a `Candidate` to `Scan::verify`, which compares the whole.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod sampled;
mod short;

use crate::util::text::bytes_equal;
use sampled::SampledSearch;
use short::ShortSearch;

type LongSearch = SampledSearch<6, 8>;
type MediumSearch = SampledSearch<3, 2>;

/// A literal's index in the list that the search was built from.
pub type LiteralId = u32;

/// One occurrence of a literal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    /// The offset of its first byte in the text that was searched.
    pub at: usize,
    pub literal: LiteralId,
}

/// A literal that may start `offset` bytes before the place where a part of it was found.
#[derive(Clone, Copy)]
struct Candidate {
    offset: u32,
    literal: LiteralId,
    /// The literal's length and its first and last byte, which rule out most places without loading
    /// it.
    length: u32,
    ends: [u8; 2],
}

impl Candidate {
    fn new(literal: LiteralId, text: &[u8], offset: usize) -> Self {
        Self {
            offset: offset as u32,
            literal,
            length: text.len() as u32,
            ends: [text[0], text[text.len() - 1]],
        }
    }
}

/// One call of `Search::find_all` in progress.
struct Scan<'a> {
    literals: &'a [Vec<u8>],
    text: &'a [u8],
    hits: &'a mut Vec<Hit>,
}

impl Scan<'_> {
    /// Records a hit if the whole literal of `candidate` is there.
    #[inline(always)]
    fn verify(&mut self, candidate: Candidate, found_at: usize) {
        if let Some(at) = found_at.checked_sub(candidate.offset as usize)
            && let Some(found @ [first, .., last]) =
                self.text.get(at..at + candidate.length as usize)
            && [*first, *last] == candidate.ends
            && bytes_equal(found, &self.literals[candidate.literal as usize])
        {
            self.hits.push(Hit { at, literal: candidate.literal });
        }
    }
}

/// A searcher for a fixed list of literals, each of at least two bytes.
///
/// It is built once for a library of profiles, which takes far longer than a search. It never
/// changes afterwards, so all threads share it without a lock. Every engine gives the same hits, so
/// results do not depend on the processor.
pub struct Search {
    literals: Vec<Vec<u8>>,
    long: LongSearch,
    medium: MediumSearch,
    short: ShortSearch,
}

impl Default for Search {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl Search {
    pub fn new(literals: Vec<Vec<u8>>) -> Self {
        Self::build(literals, true)
    }

    fn build(literals: Vec<Vec<u8>>, may_use_avx512: bool) -> Self {
        let (rest, long): (Vec<_>, Vec<_>) = (0..)
            .zip(literals.iter().map(Vec::as_slice))
            .partition(|(_, text)| text.len() < LongSearch::MIN_LITERAL_BYTES);
        let (short, medium): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(|(_, text)| text.len() < MediumSearch::MIN_LITERAL_BYTES);
        Self {
            long: LongSearch::new(&long),
            medium: MediumSearch::new(&medium),
            short: ShortSearch::new(short, may_use_avx512),
            literals,
        }
    }

    /// Replaces `hits` with all occurrences in `text`, in order, overlapping ones included.
    pub fn find_all(&self, text: &[u8], hits: &mut Vec<Hit>) {
        hits.clear();
        let scan = &mut Scan { literals: &self.literals, text, hits };
        self.long.find(scan);
        self.medium.find(scan);
        self.short.find(scan);
        // Each search gives nearly sorted hits, which this sort merges in one pass.
        hits.sort();
    }
}

/// The positions of the bits that are set, from the lowest.
#[inline(always)]
fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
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
    fn every_engine_finds_what_a_naive_search_finds() {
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
                Search::build(literals.clone(), may_use_avx512).find_all(&text, &mut got);
                assert_eq!(got, want);
            }
        }
    }
}

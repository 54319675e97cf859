//! Finds every occurrence of many literals in a buffer, far faster than lines can be split.
//!
//! Short literals go to Teddy, the SIMD search of `aho-corasick`. It slows down as literals are
//! added and stops at 64, so long ones are found by sampling: a literal of thirteen bytes or more
//! covers one of the six-byte words that start at every eighth offset, and a hash of that word
//! rules out nearly all of them, however many literals there are.

use aho_corasick::{AhoCorasick, Input, MatchKind};

const WORD: usize = 6;
const STRIDE: usize = 8;
const LONG: usize = WORD + STRIDE - 1;
const FILTER_BITS: u32 = 16;
const FILTER_WORDS: usize = (1 << FILTER_BITS) / 64;

/// A literal's index in the list that the search was built from.
pub type LiteralId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub at: usize,
    pub literal: LiteralId,
}

/// A word that a long literal holds, `offset` bytes from its start.
struct Probe {
    word: u64,
    offset: usize,
    literal: LiteralId,
}

pub struct Search {
    literals: Vec<Vec<u8>>,
    /// A bit for each hash of a word, set if some probe has it. It fits the first-level cache.
    filter: Box<[u64; FILTER_WORDS]>,
    /// The probes behind each word of the filter.
    probes: Vec<Vec<Probe>>,
    short: AhoCorasick,
    short_ids: Vec<LiteralId>,
}

impl Search {
    pub fn new(literals: Vec<Vec<u8>>) -> Self {
        let (mut filter, mut short_ids) = (Box::new([0; FILTER_WORDS]), Vec::new());
        let mut probes: Vec<Vec<Probe>> = filter.iter().map(|_| Vec::new()).collect();
        for (literal, text) in (0..).zip(&literals) {
            if text.len() < LONG {
                short_ids.push(literal);
                continue;
            }
            // The middle of a phrase spans two words, and so is rarer than either end.
            let window = (text.len() - LONG) / 2;
            for offset in window..window + STRIDE {
                let word = word(&text[offset..]);
                filter[slot(word) / 64] |= 1 << (slot(word) % 64);
                probes[slot(word) / 64].push(Probe { word, offset, literal });
            }
        }
        let short = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostFirst)
            .build(short_ids.iter().map(|&id| &literals[id as usize]))
            .expect("a few short literals always fit an automaton");
        Self { literals, filter, probes, short, short_ids }
    }

    /// Replaces `hits` with all occurrences in `text`, in order, overlapping ones included.
    pub fn find_all(&self, text: &[u8], hits: &mut Vec<Hit>) {
        hits.clear();
        self.find_long(text, hits);
        self.find_short(text, hits);
        hits.sort_unstable();
    }

    fn find_long(&self, text: &[u8], hits: &mut Vec<Hit>) {
        let passes = |word: u64| {
            let slot = slot(word);
            self.filter[slot / 64] >> (slot % 64) & 1
        };
        let (blocks, _) = text.as_chunks::<STRIDE>().0.as_chunks::<16>();
        for (index, block) in blocks.iter().enumerate() {
            // One branch for sixteen samples.
            let mut passed =
                block.iter().rev().fold(0, |passed, sample| 2 * passed + passes(word(sample)));
            while passed != 0 {
                self.confirm(
                    text,
                    (index * block.len() + passed.trailing_zeros() as usize) * STRIDE,
                    hits,
                );
                passed &= passed - 1;
            }
        }
        for sample in (size_of_val(blocks)..text.len().saturating_sub(WORD - 1)).step_by(STRIDE) {
            if passes(word(&text[sample..])) != 0 {
                self.confirm(text, sample, hits);
            }
        }
    }

    fn confirm(&self, text: &[u8], sample: usize, hits: &mut Vec<Hit>) {
        let word = word(&text[sample..]);
        for probe in self.probes[slot(word) / 64].iter().filter(|probe| probe.word == word) {
            if let Some(at) = sample.checked_sub(probe.offset) {
                self.push_if_present(text, at, probe.literal, hits);
            }
        }
    }

    fn find_short(&self, text: &[u8], hits: &mut Vec<Hit>) {
        let mut from = 0;
        while let Some(found) = self.short.find(Input::new(text).range(from..)) {
            // The automaton names one literal at a place, and another may start there too.
            for &literal in &self.short_ids {
                self.push_if_present(text, found.start(), literal, hits);
            }
            from = found.start() + 1;
        }
    }

    fn push_if_present(&self, text: &[u8], at: usize, literal: LiteralId, hits: &mut Vec<Hit>) {
        let wanted = &self.literals[literal as usize];
        if text[at] == wanted[0]
            && text.get(at + wanted.len() - 1) == wanted.last()
            && text[at..].starts_with(wanted)
        {
            hits.push(Hit { at, literal });
        }
    }
}

/// The first `WORD` bytes.
#[inline(always)]
fn word(text: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|index| text.get(index).copied().unwrap_or(0));
    u64::from_le_bytes(text.first_chunk().copied().unwrap_or_else(padded)) << (8 * (8 - WORD))
}

fn slot(word: u64) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_naive_search_finds() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let text: Vec<u8> = (0..rng.usize(30..300)).map(|_| rng.u8(b'a'..=b'c')).collect();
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
            let mut got = Vec::new();
            Search::new(literals).find_all(&text, &mut got);
            assert_eq!(got, want);
        }
    }
}

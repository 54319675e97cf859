//! Long literals are found by sampling. One of thirteen bytes or more covers one of the six-byte words
//! that start at every eighth offset, and a hash of that word rules out nearly all of them, however
//! many literals there are.

use super::{Hunt, Lead, LiteralId, ones};

const WORD: usize = 6;
const STRIDE: usize = 8;
pub const SHORTEST: usize = WORD + STRIDE - 1;
/// So many blocks of eight samples are marked in one loop with no branch.
const BATCH: usize = 128;
const FILTER_BITS: u32 = 18;
/// Slots of the filter whose probes lie together.
const BUCKET: usize = 32;
const BUCKETS: usize = (1 << FILTER_BITS) / BUCKET;

pub struct Long {
    /// For each hash of a word, whether a literal is probed by it. With bits, `report` takes a tenth longer.
    filter: Box<[bool; 1 << FILTER_BITS]>,
    /// Those words, by their hash, and where those of each bucket start.
    probes: Vec<(u64, Lead)>,
    starts: Vec<u32>,
}

impl Long {
    pub fn new(literals: &[(LiteralId, &[u8])]) -> Self {
        let (mut filter, mut probes) = (vec![false; 1 << FILTER_BITS], Vec::new());
        // What many literals hold, such as "ration", many other lines hold too.
        let mut holders = vec![0_u8; 1 << FILTER_BITS];
        for piece in literals.iter().flat_map(|(_, text)| text.windows(WORD)) {
            holders[slot(word(piece))] = holders[slot(word(piece))].saturating_add(1);
        }
        for &(literal, text) in literals {
            let commonness: Vec<u32> =
                text.windows(WORD).map(|piece| holders[slot(word(piece))].into()).collect();
            let middle = (text.len() - SHORTEST) / 2;
            let cost = |window: &usize| {
                (commonness[*window..][..STRIDE].iter().sum::<u32>(), window.abs_diff(middle))
            };
            let window = (0..=text.len() - SHORTEST).min_by_key(cost).unwrap_or(0);
            for offset in window..window + STRIDE {
                let word = word(&text[offset..]);
                filter[slot(word)] = true;
                probes.push((word, Lead::new(literal, text, offset)));
            }
        }
        probes.sort_unstable_by_key(|(word, _)| slot(*word));
        let mut starts = vec![0; BUCKETS + 1];
        probes.iter().for_each(|(word, _)| starts[slot(*word) / BUCKET + 1] += 1);
        (0..BUCKETS).for_each(|index| starts[index + 1] += starts[index]);
        Self { filter: filter.try_into().expect("it was made that long"), probes, starts }
    }

    pub fn find(&self, hunt: &mut Hunt<'_>) {
        let (text, mut samples) = (hunt.text, [0; BATCH]);
        let (blocks, _) = text.as_chunks::<STRIDE>().0.as_chunks::<8>();
        for (index, batch) in blocks.chunks(BATCH).enumerate() {
            self.mark(batch, &mut samples);
            samples[batch.len()..].fill(0);
            let (words, _) = samples[..batch.len().next_multiple_of(8)].as_chunks();
            for (first, bits) in (8 * BATCH * index..).step_by(64).zip(words) {
                for sample in ones(u64::from_le_bytes(*bits)) {
                    self.confirm((first + sample) * STRIDE, hunt);
                }
            }
        }
        for sample in (size_of_val(blocks)..text.len().saturating_sub(WORD - 1)).step_by(STRIDE) {
            if self.filter[slot(word(&text[sample..]))] {
                self.confirm(sample, hunt);
            }
        }
    }

    /// Sets a bit for each sample that passes the filter.
    #[inline(never)]
    fn mark(&self, blocks: &[[[u8; STRIDE]; 8]], samples: &mut [u8; BATCH]) {
        let passes = |sample: &[u8; STRIDE]| u8::from(self.filter[slot(word(sample))]);
        let two = |low, high| passes(low) + 2 * passes(high);
        for ([a, b, c, d, e, f, g, h], bits) in blocks.iter().zip(samples) {
            *bits = two(a, b) + 4 * two(c, d) + 16 * (two(e, f) + 4 * two(g, h));
        }
    }

    #[inline(always)]
    fn confirm(&self, sample: usize, hunt: &mut Hunt<'_>) {
        let word = word(&hunt.text[sample..]);
        let [from, to] = [self.starts[slot(word) / BUCKET], self.starts[slot(word) / BUCKET + 1]];
        for (_, lead) in
            self.probes[from as usize..to as usize].iter().filter(|(known, _)| *known == word)
        {
            hunt.follow(*lead, sample);
        }
    }
}

/// The first `WORD` bytes.
#[inline(always)]
fn word(text: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|index| text.get(index).copied().unwrap_or(0));
    u64::from_le_bytes(text.first_chunk().copied().unwrap_or_else(padded)) << (8 * (8 - WORD))
}

#[inline(always)]
fn slot(word: u64) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS)) as usize
}

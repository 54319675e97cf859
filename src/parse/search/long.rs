//! Finds long literals by sampling, at nearly the same cost for any number of them.
//!
//! A *sample* is the six-byte word at every eighth offset of the text. Wherever a literal of 13
//! bytes or more occurs, it covers a whole sample. Each literal therefore registers eight
//! consecutive words, its *probes*, one for each alignment. One look-up of its hash then rules out
//! nearly every sample.

use super::{Candidate, LiteralId, Scan, set_bits};

const WORD_BYTES: usize = 6;
const STRIDE_BYTES: usize = 8;
pub const MIN_LITERAL_BYTES: usize = WORD_BYTES + STRIDE_BYTES - 1;
/// How many blocks of eight samples one branch-free loop marks.
const BATCH_BLOCKS: usize = 128;
/// The bits of a word's hash. More would pass fewer false samples, and take more of the cache.
const FILTER_BITS: u32 = 18;
/// How many neighbouring slots of the filter share one list of probes.
const BUCKET_SLOTS: usize = 32;
const BUCKETS: usize = (1 << FILTER_BITS) / BUCKET_SLOTS;

pub struct LongSearch {
    /// For each hash, whether some probe has it. Packed into bits, it makes `report` a tenth
    /// slower.
    filter: Box<[bool; 1 << FILTER_BITS]>,
    /// The probes' words and their literals, sorted by hash.
    probes: Vec<(u64, Candidate)>,
    /// For each bucket, where its probes start in `probes`.
    bucket_starts: Vec<u32>,
}

impl LongSearch {
    pub fn new(literals: &[(LiteralId, &[u8])]) -> Self {
        let (mut filter, mut probes) = (vec![false; 1 << FILTER_BITS], Vec::new());
        // A word that many literals contain, such as "ration", is common in other lines too. Each
        // literal is therefore probed where its words are rarest.
        let mut occurrences = vec![0_u8; 1 << FILTER_BITS];
        for piece in literals.iter().flat_map(|(_, text)| text.windows(WORD_BYTES)) {
            occurrences[slot(word(piece))] = occurrences[slot(word(piece))].saturating_add(1);
        }
        for &(literal, text) in literals {
            let commonness: Vec<u32> = text
                .windows(WORD_BYTES)
                .map(|piece| occurrences[slot(word(piece))].into())
                .collect();
            let middle = (text.len() - MIN_LITERAL_BYTES) / 2;
            let cost = |window: &usize| {
                (commonness[*window..][..STRIDE_BYTES].iter().sum::<u32>(), window.abs_diff(middle))
            };
            let window = (0..=text.len() - MIN_LITERAL_BYTES).min_by_key(cost).unwrap_or(0);
            for offset in window..window + STRIDE_BYTES {
                let word = word(&text[offset..]);
                filter[slot(word)] = true;
                probes.push((word, Candidate::new(literal, text, offset)));
            }
        }
        probes.sort_unstable_by_key(|(word, _)| slot(*word));
        let mut bucket_starts = vec![0; BUCKETS + 1];
        probes.iter().for_each(|(word, _)| bucket_starts[slot(*word) / BUCKET_SLOTS + 1] += 1);
        (0..BUCKETS).for_each(|index| bucket_starts[index + 1] += bucket_starts[index]);
        Self {
            filter: filter.try_into().expect("the filter was made this long"),
            probes,
            bucket_starts,
        }
    }

    /// Adds the hits of the long literals to `scan`.
    pub fn find(&self, scan: &mut Scan<'_>) {
        let (text, mut samples) = (scan.text, [0; BATCH_BLOCKS]);
        let (blocks, _) = text.as_chunks::<STRIDE_BYTES>().0.as_chunks::<8>();
        for (index, batch) in blocks.chunks(BATCH_BLOCKS).enumerate() {
            self.mark(batch, &mut samples);
            samples[batch.len()..].fill(0);
            let (words, _) = samples[..batch.len().next_multiple_of(8)].as_chunks();
            for (first, bits) in (8 * BATCH_BLOCKS * index..).step_by(64).zip(words) {
                for sample in set_bits(u64::from_le_bytes(*bits)) {
                    self.confirm((first + sample) * STRIDE_BYTES, scan);
                }
            }
        }
        for sample in
            (size_of_val(blocks)..text.len().saturating_sub(WORD_BYTES - 1)).step_by(STRIDE_BYTES)
        {
            if self.filter[slot(word(&text[sample..]))] {
                self.confirm(sample, scan);
            }
        }
    }

    /// Sets a bit for each sample that passes the filter.
    #[inline(never)]
    fn mark(&self, blocks: &[[[u8; STRIDE_BYTES]; 8]], samples: &mut [u8; BATCH_BLOCKS]) {
        let passes = |sample: &[u8; STRIDE_BYTES]| u8::from(self.filter[slot(word(sample))]);
        let two = |low, high| passes(low) + 2 * passes(high);
        for ([a, b, c, d, e, f, g, h], bits) in blocks.iter().zip(samples) {
            *bits = two(a, b) + 4 * two(c, d) + 16 * (two(e, f) + 4 * two(g, h));
        }
    }

    /// Verifies each literal that has the word at offset `sample` as a probe.
    #[inline(always)]
    fn confirm(&self, sample: usize, scan: &mut Scan<'_>) {
        let word = word(&scan.text[sample..]);
        let [from, to] = [
            self.bucket_starts[slot(word) / BUCKET_SLOTS],
            self.bucket_starts[slot(word) / BUCKET_SLOTS + 1],
        ];
        for (_, candidate) in
            self.probes[from as usize..to as usize].iter().filter(|(known, _)| *known == word)
        {
            scan.verify(*candidate, sample);
        }
    }
}

/// The first `WORD_BYTES` of `text`, as a number.
#[inline(always)]
fn word(text: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|index| text.get(index).copied().unwrap_or(0));
    u64::from_le_bytes(text.first_chunk().copied().unwrap_or_else(padded)) << (8 * (8 - WORD_BYTES))
}

/// A word's hash, which is its index in the filter.
#[inline(always)]
fn slot(word: u64) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS)) as usize
}

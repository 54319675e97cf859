//! Finds literals by sampling, at nearly the same cost for any number of them.
//!
//! A *sample* is the word of `WORD_BYTES` at every `STRIDE_BYTES` of the text, such as six bytes at
//! every eighth offset. Wherever a literal of 13 bytes or more occurs, it then covers a whole
//! sample. Each literal therefore registers eight consecutive words, its *probes*, one for each
//! alignment. One look-up of its hash rules out nearly every sample.

use super::{Candidate, LiteralId, Scan, set_bits};

/// How many blocks of eight samples one branch-free loop marks.
const BATCH_BLOCKS: usize = 128;
/// The bits of a word's hash. More would pass fewer false samples, and take more of the cache.
const FILTER_BITS: u32 = 18;
/// How many neighbouring slots of the filter share one list of probes.
const BUCKET_SLOTS: usize = 32;
const BUCKETS: usize = (1 << FILTER_BITS) / BUCKET_SLOTS;

pub struct SampledSearch<const WORD_BYTES: usize, const STRIDE_BYTES: usize> {
    /// For each hash, whether some probe has it. Packed into bits, it makes `report` a tenth
    /// slower.
    filter: Box<[bool; 1 << FILTER_BITS]>,
    /// The probes' words and their literals, sorted by hash.
    probes: Vec<(u64, Candidate)>,
    /// For each bucket, where its probes start in `probes`.
    bucket_starts: Vec<u32>,
}

impl<const WORD_BYTES: usize, const STRIDE_BYTES: usize> SampledSearch<WORD_BYTES, STRIDE_BYTES> {
    pub const MIN_LITERAL_BYTES: usize = WORD_BYTES + STRIDE_BYTES - 1;
    /// The distance between two blocks of eight samples.
    const BLOCK_BYTES: usize = 8 * STRIDE_BYTES;
    /// The bytes that are read for a block, since each sample is loaded as eight.
    const WINDOW_BYTES: usize = 7 * STRIDE_BYTES + 8;

    pub fn new(literals: &[(LiteralId, &[u8])]) -> Self {
        let (mut filter, mut probes) = (vec![false; 1 << FILTER_BITS], Vec::new());
        // A word that many literals contain, such as "ration", is common in other lines too. Each
        // literal is therefore probed where its words are rarest.
        let mut occurrences = vec![0_u8; 1 << FILTER_BITS];
        for piece in literals.iter().flat_map(|(_, text)| text.windows(WORD_BYTES)) {
            occurrences[slot(Self::word(piece))] =
                occurrences[slot(Self::word(piece))].saturating_add(1);
        }
        for &(literal, text) in literals {
            let commonness: Vec<u32> = text
                .windows(WORD_BYTES)
                .map(|piece| occurrences[slot(Self::word(piece))].into())
                .collect();
            let middle = (text.len() - Self::MIN_LITERAL_BYTES) / 2;
            let cost = |window: &usize| {
                (commonness[*window..][..STRIDE_BYTES].iter().sum::<u32>(), window.abs_diff(middle))
            };
            let window = (0..=text.len() - Self::MIN_LITERAL_BYTES).min_by_key(cost).unwrap_or(0);
            for offset in window..window + STRIDE_BYTES {
                let word = Self::word(&text[offset..]);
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

    /// Adds the hits of the literals to `scan`.
    pub fn find(&self, scan: &mut Scan<'_>) {
        let (text, mut samples) = (scan.text, [0; BATCH_BLOCKS]);
        let blocks =
            (text.len() + Self::BLOCK_BYTES).saturating_sub(Self::WINDOW_BYTES) / Self::BLOCK_BYTES;
        for first_block in (0..blocks).step_by(BATCH_BLOCKS) {
            let count = BATCH_BLOCKS.min(blocks - first_block);
            self.mark(&text[first_block * Self::BLOCK_BYTES..], &mut samples[..count]);
            samples[count..].fill(0);
            let (words, _) = samples[..count.next_multiple_of(8)].as_chunks();
            for (first, bits) in (8 * first_block..).step_by(64).zip(words) {
                for sample in set_bits(u64::from_le_bytes(*bits)) {
                    self.confirm((first + sample) * STRIDE_BYTES, scan);
                }
            }
        }
        let rest = blocks * Self::BLOCK_BYTES..text.len().saturating_sub(WORD_BYTES - 1);
        for sample in rest.step_by(STRIDE_BYTES) {
            if self.filter[slot(Self::word(&text[sample..]))] {
                self.confirm(sample, scan);
            }
        }
    }

    /// Sets a bit for each sample that passes the filter, in one byte of `samples` for each block.
    #[inline(never)]
    fn mark(&self, mut text: &[u8], samples: &mut [u8]) {
        for bits in samples {
            let Some(window) = text.get(..Self::WINDOW_BYTES) else { return };
            *bits = self.pair(window, 0)
                + 4 * self.pair(window, 2)
                + 16 * (self.pair(window, 4) + 4 * self.pair(window, 6));
            text = &text[Self::BLOCK_BYTES..];
        }
    }

    /// Returns the two bits for the sample with this index in a block, and for the next.
    #[inline(always)]
    fn pair(&self, window: &[u8], index: usize) -> u8 {
        let low = self.filter[slot(Self::word(&window[index * STRIDE_BYTES..]))];
        let high = self.filter[slot(Self::word(&window[(index + 1) * STRIDE_BYTES..]))];
        u8::from(low) + 2 * u8::from(high)
    }

    /// Verifies each literal that has the word at offset `sample` as a probe.
    #[inline(always)]
    fn confirm(&self, sample: usize, scan: &mut Scan<'_>) {
        let word = Self::word(&scan.text[sample..]);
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

    /// The first `WORD_BYTES` of `text`, as a number.
    #[inline(always)]
    fn word(text: &[u8]) -> u64 {
        let padded = || std::array::from_fn(|index| text.get(index).copied().unwrap_or(0));
        u64::from_le_bytes(text.first_chunk().copied().unwrap_or_else(padded))
            << (8 * (8 - WORD_BYTES))
    }
}

/// A word's hash, which is its index in the filter.
#[inline(always)]
fn slot(word: u64) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS)) as usize
}

//! Finds the *heads* of short literals, their first four bytes, at 64 offsets at a time.
//!
//! AVX-512 VBMI looks a byte up in one instruction, where Teddy needs one for each half of the
//! byte, and `aho-corasick` does not use it. The literals are dealt into eight *groups*, one for
//! each bit of a table entry. An offset passes if some group allows all four bytes there.

use std::arch::x86_64::{
    __m512i, _mm512_and_si512, _mm512_permutexvar_epi8, _mm512_setr_epi64, _mm512_test_epi8_mask,
};

use super::set_bits;

const BLOCK_BYTES: usize = 64;
/// How many blocks one branch-free loop marks.
const BATCH_BLOCKS: usize = 64;
const HEAD_BYTES: usize = 4;
/// The bytes needed to test every offset of one block.
const WINDOW_BYTES: usize = BLOCK_BYTES + HEAD_BYTES - 1;
/// With more literals in the eight groups, too many offsets pass.
const MAX_LITERALS: usize = 32;

/// The tables of the search. A value exists only on a processor that has the instructions, and the
/// `unsafe` call in `find` relies on that.
pub struct HeadSearch {
    /// For each place in a head and each byte's low six bits, the groups that allow that byte
    /// there.
    tables: [[u8; BLOCK_BYTES]; HEAD_BYTES],
    /// Each literal's head, and a mask of its bytes, since a literal may be shorter than a head.
    heads: [(u32, u32); MAX_LITERALS],
    count: usize,
}

impl HeadSearch {
    /// Returns `None` if the processor lacks the instructions, or there are too many literals.
    pub fn new(literals: &[&[u8]]) -> Option<Self> {
        let can_run =
            is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vbmi");
        if !can_run || literals.len() > MAX_LITERALS {
            return None;
        }
        let (mut tables, mut heads) = ([[0; BLOCK_BYTES]; HEAD_BYTES], [(0, 0); MAX_LITERALS]);
        for (index, (literal, (head, mask))) in literals.iter().zip(&mut heads).enumerate() {
            let group = 1 << (index % 8);
            for (place, table) in tables.iter_mut().enumerate() {
                let Some(&byte) = literal.get(place) else {
                    table.iter_mut().for_each(|groups| *groups |= group);
                    continue;
                };
                table[usize::from(byte) % BLOCK_BYTES] |= group;
                *head |= u32::from(byte) << (8 * place);
                *mask |= 0xff << (8 * place);
            }
        }
        Some(Self { tables, heads, count: literals.len() })
    }

    /// Calls `found` with the literal's index and the offset, for each head that occurs in `text`.
    #[inline(always)]
    pub fn find(&self, text: &[u8], mut found: impl FnMut(usize, usize)) {
        let (mut start, mut offset_masks) = (0, [0; BATCH_BLOCKS]);
        while start < text.len() {
            let mut rest = &text[start..];
            let mut padded;
            if rest.len() < WINDOW_BYTES {
                padded = [0; WINDOW_BYTES];
                padded[..rest.len()].copy_from_slice(rest);
                rest = &padded;
            }
            let offset_masks = &mut offset_masks
                [..BATCH_BLOCKS.min((rest.len() - (HEAD_BYTES - 1)) / BLOCK_BYTES)];
            #[allow(unsafe_code, reason = "no safe call picks code by the processor")]
            // SAFETY: `new` checked that the processor has the features that `mark` enables.
            let blocks = unsafe { self.mark(rest, offset_masks) };
            for block in set_bits(blocks) {
                for at in set_bits(offset_masks[block]).map(|offset| BLOCK_BYTES * block + offset) {
                    let bytes = *rest[at..].first_chunk().expect("a head is within its window");
                    self.identify(bytes, |literal| found(literal, start + at));
                }
            }
            start += BLOCK_BYTES * offset_masks.len();
        }
    }

    /// Sets a bit in `offset_masks` for each offset that passes, and returns a bit for each block
    /// with any.
    #[target_feature(enable = "avx512bw,avx512vbmi")]
    fn mark(&self, mut text: &[u8], offset_masks: &mut [u64]) -> u64 {
        let [a, b, c, d] = &self.tables;
        let (tables, mut blocks) = ([load(a), load(b), load(c), load(d)], 0);
        for (block, mask) in offset_masks.iter_mut().enumerate() {
            let Some(window) = text.first_chunk::<WINDOW_BYTES>() else { break };
            let groups = |place: usize| {
                let bytes = window[place..].first_chunk().expect("a block is within its window");
                _mm512_permutexvar_epi8(load(bytes), tables[place])
            };
            *mask = _mm512_test_epi8_mask(
                _mm512_and_si512(groups(0), groups(1)),
                _mm512_and_si512(groups(2), groups(3)),
            );
            blocks |= u64::from(*mask != 0) << block;
            text = &text[BLOCK_BYTES..];
        }
        blocks
    }

    /// Calls `found` with each literal whose head is `bytes`.
    #[inline(always)]
    fn identify(&self, bytes: [u8; HEAD_BYTES], mut found: impl FnMut(usize)) {
        let groups_at = |place: usize| self.tables[place][usize::from(bytes[place]) % BLOCK_BYTES];
        let groups = groups_at(0) & groups_at(1) & groups_at(2) & groups_at(3);
        for literal in set_bits((u64::from(groups) * 0x0101_0101) & ((1 << self.count) - 1)) {
            let (head, mask) = self.heads[literal];
            if u32::from_le_bytes(bytes) & mask == head {
                found(literal);
            }
        }
    }
}

/// Loads a block without a raw pointer. This compiles to a single instruction.
#[inline]
#[target_feature(enable = "avx512f")]
fn load(bytes: &[u8; BLOCK_BYTES]) -> __m512i {
    let word = |index: usize| i64::from_le_bytes(bytes.as_chunks().0[index]);
    _mm512_setr_epi64(word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7))
}

//! Finds where short literals may start, 64 places at a time. VBMI looks a byte up in one step, where
//! Teddy needs one for each half, and `aho-corasick` has no code for it.

use std::arch::x86_64::{
    __m512i, _mm512_and_si512, _mm512_permutexvar_epi8, _mm512_setr_epi64, _mm512_test_epi8_mask,
};

use super::ones;

const BLOCK: usize = 64;
/// So many blocks are marked in one loop with no branch.
const BATCH: usize = 64;
/// So many of a literal's first bytes are compared.
const HEAD: usize = 4;
const WINDOW: usize = BLOCK + HEAD - 1;
/// The literals share a byte's eight bits. With more of them, too much passes.
const MOST: usize = 32;

/// There is one only on a processor that can run it.
pub struct Heads {
    /// For each place in a head and each byte's low six bits, the groups that may have it there.
    tables: [[u8; BLOCK]; HEAD],
    /// Each literal's head, and the mask of the bytes that it has.
    heads: [(u32, u32); MOST],
    count: usize,
}

impl Heads {
    pub fn new(literals: &[&[u8]]) -> Option<Self> {
        let can_run =
            is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vbmi");
        if !can_run || literals.len() > MOST {
            return None;
        }
        let (mut tables, mut heads) = ([[0; BLOCK]; HEAD], [(0, 0); MOST]);
        for (index, (literal, (head, mask))) in literals.iter().zip(&mut heads).enumerate() {
            let group = 1 << (index % 8);
            for (place, table) in tables.iter_mut().enumerate() {
                let Some(&byte) = literal.get(place) else {
                    table.iter_mut().for_each(|groups| *groups |= group);
                    continue;
                };
                table[usize::from(byte) % BLOCK] |= group;
                *head |= u32::from(byte) << (8 * place);
                *mask |= 0xff << (8 * place);
            }
        }
        Some(Self { tables, heads, count: literals.len() })
    }

    /// Tells `found` of each literal whose head is in `text`, and where.
    #[inline(always)]
    pub fn find(&self, text: &[u8], mut found: impl FnMut(usize, usize)) {
        let (mut start, mut places) = (0, [0; BATCH]);
        while start < text.len() {
            let mut rest = &text[start..];
            let mut padded;
            if rest.len() < WINDOW {
                padded = [0; WINDOW];
                padded[..rest.len()].copy_from_slice(rest);
                rest = &padded;
            }
            let places = &mut places[..BATCH.min((rest.len() - (HEAD - 1)) / BLOCK)];
            #[allow(unsafe_code, reason = "no safe call picks code by the processor")]
            // SAFETY: `new` has seen that the processor has the features that it needs.
            let blocks = unsafe { self.mark(rest, places) };
            for block in ones(blocks) {
                for at in ones(places[block]).map(|place| BLOCK * block + place) {
                    let bytes = *rest[at..].first_chunk().expect("it is within a window");
                    self.identify(bytes, |literal| found(literal, start + at));
                }
            }
            start += BLOCK * places.len();
        }
    }

    /// Sets a bit for each place in each block that passes, and returns one for each such block.
    #[target_feature(enable = "avx512bw,avx512vbmi")]
    fn mark(&self, mut text: &[u8], places: &mut [u64]) -> u64 {
        let [a, b, c, d] = &self.tables;
        let (tables, mut blocks) = ([load(a), load(b), load(c), load(d)], 0);
        for (block, places) in places.iter_mut().enumerate() {
            let Some(window) = text.first_chunk::<WINDOW>() else { break };
            let groups = |place: usize| {
                let bytes = window[place..].first_chunk().expect("it is within the window");
                _mm512_permutexvar_epi8(load(bytes), tables[place])
            };
            *places = _mm512_test_epi8_mask(
                _mm512_and_si512(groups(0), groups(1)),
                _mm512_and_si512(groups(2), groups(3)),
            );
            blocks |= u64::from(*places != 0) << block;
            text = &text[BLOCK..];
        }
        blocks
    }

    #[inline(always)]
    fn identify(&self, bytes: [u8; HEAD], mut found: impl FnMut(usize)) {
        let groups_at = |place: usize| self.tables[place][usize::from(bytes[place]) % BLOCK];
        let groups = groups_at(0) & groups_at(1) & groups_at(2) & groups_at(3);
        for literal in ones((u64::from(groups) * 0x0101_0101) & ((1 << self.count) - 1)) {
            let (head, mask) = self.heads[literal];
            if u32::from_le_bytes(bytes) & mask == head {
                found(literal);
            }
        }
    }
}

/// It compiles to one load.
#[inline]
#[target_feature(enable = "avx512f")]
fn load(bytes: &[u8; BLOCK]) -> __m512i {
    let word = |index: usize| i64::from_le_bytes(bytes.as_chunks().0[index]);
    _mm512_setr_epi64(word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7))
}

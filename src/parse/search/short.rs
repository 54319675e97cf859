//! Finds short literals with SIMD.
//!
//! The search slows down with each literal, so it looks only for *anchors*: the literals that
//! contain no other. Where an anchor is found, every literal that contains it is verified.

use aho_corasick::{AhoCorasick, Input, MatchKind, Span, packed};

use super::{Candidate, LiteralId, Scan};

pub struct ShortSearch {
    engine: Engine,
    /// For each anchor, the literals that contain it.
    candidates: Vec<Vec<Candidate>>,
}

/// The fastest way to find the anchors that this processor and their number allow.
enum Engine {
    /// There are no short literals.
    None,
    #[cfg(target_arch = "x86_64")]
    Avx512(Box<super::avx512::HeadSearch>),
    /// The SIMD search of `aho-corasick`.
    Teddy(packed::Searcher),
    /// For more literals than Teddy takes, or a processor that it does not run on.
    Automaton(AhoCorasick),
}

impl ShortSearch {
    pub fn new(mut literals: Vec<(LiteralId, &[u8])>, may_use_avx512: bool) -> Self {
        literals.sort_by_key(|(_, text)| text.len());
        let (mut anchors, mut candidates): (Vec<&[u8]>, Vec<Vec<Candidate>>) = Default::default();
        for (literal, text) in literals {
            let contained = anchors
                .iter()
                .enumerate()
                .find_map(|(index, anchor)| Some((index, memchr::memmem::find(text, anchor)?)));
            let (index, offset) = contained.unwrap_or_else(|| {
                anchors.push(text);
                candidates.push(Vec::new());
                (anchors.len() - 1, 0)
            });
            candidates[index].push(Candidate::new(literal, text, offset));
        }
        Self { engine: Engine::new(&anchors, may_use_avx512), candidates }
    }

    /// Adds the hits of the short literals to `scan`.
    pub fn find(&self, scan: &mut Scan<'_>) {
        let (text, mut from) = (scan.text, 0);
        let mut verify = |anchor: usize, at: usize| {
            for candidate in &self.candidates[anchor] {
                scan.verify(*candidate, at);
            }
        };
        while let Some(found) = match &self.engine {
            Engine::None => None,
            #[cfg(target_arch = "x86_64")]
            Engine::Avx512(search) => return search.find(text, verify),
            Engine::Teddy(teddy) => teddy.find_in(text, Span::from(from..text.len())),
            Engine::Automaton(automaton) => automaton.find(Input::new(text).range(from..)),
        } {
            verify(found.pattern().as_usize(), found.start());
            from = found.start() + 1;
        }
    }
}

impl Engine {
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn new(anchors: &[&[u8]], may_use_avx512: bool) -> Self {
        if anchors.is_empty() {
            return Self::None;
        }
        #[cfg(target_arch = "x86_64")]
        if may_use_avx512 && let Some(search) = super::avx512::HeadSearch::new(anchors) {
            return Self::Avx512(search.into());
        }
        let automaton = || {
            let built = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(anchors);
            Self::Automaton(built.expect("short literals always fit an automaton"))
        };
        packed::Searcher::new(anchors).map_or_else(automaton, Self::Teddy)
    }
}

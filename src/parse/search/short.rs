//! Short literals are found by SIMD. That slows down as they are added, so only those that hold no
//! other are searched for, and each leads to all that hold it.

use aho_corasick::{AhoCorasick, Input, MatchKind, Span, packed};

use super::{Hunt, Lead, LiteralId};

pub struct Short {
    engine: Engine,
    leads: Vec<Vec<Lead>>,
}

enum Engine {
    None,
    #[cfg(target_arch = "x86_64")]
    Avx512(Box<super::avx512::Heads>),
    Teddy(packed::Searcher),
    /// For more literals than Teddy takes, or a processor that it does not run on.
    Automaton(AhoCorasick),
}

impl Short {
    pub fn new(mut literals: Vec<(LiteralId, &[u8])>, may_use_avx512: bool) -> Self {
        literals.sort_by_key(|(_, text)| text.len());
        let (mut anchors, mut leads): (Vec<&[u8]>, Vec<Vec<Lead>>) = Default::default();
        for (literal, text) in literals {
            let held = anchors
                .iter()
                .enumerate()
                .find_map(|(index, anchor)| Some((index, memchr::memmem::find(text, anchor)?)));
            let (index, offset) = held.unwrap_or_else(|| {
                anchors.push(text);
                leads.push(Vec::new());
                (anchors.len() - 1, 0)
            });
            leads[index].push(Lead::new(literal, text, offset));
        }
        Self { engine: Engine::new(&anchors, may_use_avx512), leads }
    }

    pub fn find(&self, hunt: &mut Hunt<'_>) {
        let (text, mut from) = (hunt.text, 0);
        let mut follow = |anchor: usize, at: usize| {
            for lead in &self.leads[anchor] {
                hunt.follow(*lead, at);
            }
        };
        while let Some(found) = match &self.engine {
            Engine::None => None,
            #[cfg(target_arch = "x86_64")]
            Engine::Avx512(heads) => return heads.find(text, follow),
            Engine::Teddy(teddy) => teddy.find_in(text, Span::from(from..text.len())),
            Engine::Automaton(automaton) => automaton.find(Input::new(text).range(from..)),
        } {
            follow(found.pattern().as_usize(), found.start());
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
        if let Some(heads) = super::avx512::Heads::new(anchors).filter(|_| may_use_avx512) {
            return Self::Avx512(heads.into());
        }
        let automaton = || {
            let built = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(anchors);
            Self::Automaton(built.expect("short literals always fit an automaton"))
        };
        packed::Searcher::new(anchors).map_or_else(automaton, Self::Teddy)
    }
}

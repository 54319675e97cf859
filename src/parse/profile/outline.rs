//! Finds a pattern's groups and required literals without compiling it.
//!
//! `build.rs` includes this file, so it may import nothing from the crate. The outlines of the
//! built-in patterns are computed there, because parsing them would take most of the start-up time.

use regex_syntax::hir::{Hir, HirKind};

/// Bounds the recursion over a pattern's syntax tree.
const MAX_NESTING: u32 = 50;

/// What compiling a rule needs to know about its pattern.
pub struct Outline {
    /// The number of capture groups, not counting the whole match.
    pub group_count: usize,
    /// The index and name of each named group.
    pub named_groups: Vec<(usize, Box<str>)>,
    /// Every match contains at least one of these literals. Empty if no such set was found.
    pub required_literals: Vec<Vec<u8>>,
}

impl Outline {
    pub fn parse(pattern: &str) -> Result<Self, String> {
        let tree = syntax_tree(pattern)?;
        let group_count = tree.properties().explicit_captures_len();
        Ok(Self {
            group_count,
            named_groups: named_groups(&tree),
            required_literals: required_literals(&tree).unwrap_or_default(),
        })
    }
}

/// Parses a pattern that matches bytes, with ASCII classes.
pub fn syntax_tree(text: &str) -> Result<Hir, String> {
    let mut parser = regex_syntax::ParserBuilder::new()
        .unicode(false)
        .utf8(false)
        .nest_limit(MAX_NESTING)
        .build();
    parser.parse(text).map_err(|error| error.to_string())
}

fn named_groups(tree: &Hir) -> Vec<(usize, Box<str>)> {
    let (mut named, mut unvisited) = (Vec::new(), vec![tree]);
    while let Some(hir) = unvisited.pop() {
        if let HirKind::Capture(group) = hir.kind() {
            named.extend(group.name.clone().map(|name| (group.index as usize, name)));
        }
        unvisited.extend(hir.kind().subs());
    }
    named
}

/// Returns literals of which every match of `hir` contains one. Given a choice, it takes the set
/// whose shortest literal is longest, which should occur in the fewest other lines.
fn required_literals(hir: &Hir) -> Option<Vec<Vec<u8>>> {
    match hir.kind() {
        HirKind::Literal(literal) => Some(vec![literal.0.to_vec()]),
        HirKind::Capture(group) => required_literals(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => required_literals(&repeated.sub),
        HirKind::Concat(parts) => parts
            .iter()
            .filter_map(required_literals)
            .max_by_key(|set| set.iter().map(Vec::len).min()),
        HirKind::Alternation(branches) => {
            Some(branches.iter().map(required_literals).collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

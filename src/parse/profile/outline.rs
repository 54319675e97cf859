//! What must be known of a pattern before any line needs it. `build.rs` uses this too, for the
//! built-in ones, since parsing them would be most of the program's start.

use regex_syntax::hir::{Hir, HirKind};

pub struct Outline {
    pub groups: usize,
    pub names: Vec<(usize, Box<str>)>,
    /// Literals of which every match holds at least one, the longest to be had.
    pub required: Vec<Vec<u8>>,
}

impl Outline {
    pub fn of(pattern: &str) -> Result<Self, String> {
        let tree = to_tree(pattern)?;
        let groups = tree.properties().explicit_captures_len();
        Ok(Self { groups, names: names(&tree), required: required(&tree).unwrap_or_default() })
    }
}

pub fn to_tree(text: &str) -> Result<Hir, String> {
    let mut parser =
        regex_syntax::ParserBuilder::new().unicode(false).utf8(false).nest_limit(50).build();
    parser.parse(text).map_err(|error| error.to_string())
}

fn names(tree: &Hir) -> Vec<(usize, Box<str>)> {
    let (mut named, mut unvisited) = (Vec::new(), vec![tree]);
    while let Some(hir) = unvisited.pop() {
        if let HirKind::Capture(group) = hir.kind() {
            named.extend(group.name.clone().map(|name| (group.index as usize, name)));
        }
        unvisited.extend(hir.kind().subs());
    }
    named
}

fn required(hir: &Hir) -> Option<Vec<Vec<u8>>> {
    match hir.kind() {
        HirKind::Literal(literal) => Some(vec![literal.0.to_vec()]),
        HirKind::Capture(group) => required(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => required(&repeated.sub),
        HirKind::Concat(parts) => {
            parts.iter().filter_map(required).max_by_key(|set| set.iter().map(Vec::len).min())
        }
        HirKind::Alternation(branches) => {
            Some(branches.iter().map(required).collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

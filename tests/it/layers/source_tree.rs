//! Finds the paths that each module of `src/` mentions, and the modules that they lead to.
//!
//! The source is read as tokens and not as syntax, so that paths inside macros are found too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module's path from the crate's root, such as `["ledger", "attempts"]`.
pub type ModulePath = Vec<String>;

/// A path as the code writes it, such as `["super", "track", "Track"]`.
pub type WrittenPath = Vec<String>;

/// Every module but the crate's root and the unit tests, with the paths that its code mentions.
pub struct SourceTree(BTreeMap<ModulePath, Vec<WrittenPath>>);

impl SourceTree {
    pub fn read() -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let pattern = format!("{}/**/*.rs", glob::Pattern::escape(root.to_str().unwrap()));
        let mut files = Vec::new();
        for file in glob::glob(&pattern).unwrap().map(Result::unwrap) {
            let name = file.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
            files.push((name, fs::read_to_string(&file).unwrap()));
        }
        let tree = Self::parse(files.iter().map(|(name, code)| (name.as_str(), code.as_str())));
        assert!(!tree.imports().is_empty(), "found no source in {root:?}");
        tree
    }

    /// Takes each file's name under `src/`, and its code.
    pub fn parse<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut modules = BTreeMap::new();
        for (name, code) in files {
            let name = name.trim_end_matches(".rs").trim_end_matches("/mod");
            let module: ModulePath = name.split('/').map(str::to_owned).collect();
            let is_test = module.iter().any(|segment| segment.ends_with("tests"));
            if !is_test && !["lib", "main"].contains(&name) {
                let mut paths = Vec::new();
                collect_paths(code.parse().unwrap(), &[], &mut paths);
                modules.insert(module, paths);
            }
        }
        Self(modules)
    }

    pub fn modules(&self) -> impl Iterator<Item = (&ModulePath, &Vec<WrittenPath>)> {
        self.0.iter()
    }

    /// Returns each pair of a module and a module that it imports from.
    pub fn imports(&self) -> BTreeSet<(ModulePath, ModulePath)> {
        let mut imports = BTreeSet::new();
        for (module, paths) in &self.0 {
            for imported in paths.iter().filter_map(|path| self.resolve(module, path)) {
                imports.insert((module.clone(), imported));
            }
        }
        imports
    }

    /// Returns the module that a path written in `importer` leads to. Returns `None` for a path
    /// that does not start with `crate` or `super`: it is external, or goes through an import that
    /// is counted itself.
    fn resolve(&self, importer: &ModulePath, path: &WrittenPath) -> Option<ModulePath> {
        let supers = path.iter().take_while(|segment| *segment == "super").count();
        let (start, rest) = match path[0].as_str() {
            "crate" => (&[][..], &path[1..]),
            "super" => (&importer[..importer.len().checked_sub(supers)?], &path[supers..]),
            _ => return None,
        };
        let module = self.descend(start.to_vec(), rest);
        (!module.is_empty()).then_some(module)
    }

    /// Follows `segments` down from `module`. A name that a module takes from one of its children
    /// leads on to that child, so a parent's `use` cannot hide an import between two children.
    fn descend(&self, module: ModulePath, segments: &[String]) -> ModulePath {
        let Some((name, rest)) = segments.split_first() else { return module };
        let child_named = |name: &String| {
            let child = [module.as_slice(), std::slice::from_ref(name)].concat();
            self.0.contains_key(&child).then_some(child)
        };
        if let Some(child) = child_named(name) {
            return self.descend(child, rest);
        }
        let paths = self.0.get(&module).into_iter().flatten();
        let mut imports_of_name = paths.filter(|path| path.len() > 1 && path.last() == Some(name));
        match imports_of_name.find_map(|path| Some((child_named(&path[0])?, &path[1..]))) {
            Some((child, rest)) => self.descend(child, rest),
            None => module,
        }
    }
}

/// Adds every path in `tokens` to `paths`, except in items marked `#[cfg(test)]`. `prefix` is the
/// `a::b` of an enclosing `use a::b::{...}`.
fn collect_paths(tokens: TokenStream, prefix: &[String], paths: &mut Vec<WrittenPath>) {
    let mut path = prefix.to_vec();
    let mut colons = 0;
    let mut tokens = tokens.into_iter();
    while let Some(token) = tokens.next() {
        if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
            colons += 1;
            continue;
        }
        let continues_path = std::mem::take(&mut colons) == 2;
        if !continues_path && path.len() > prefix.len() {
            paths.push(std::mem::replace(&mut path, prefix.to_vec()));
        }
        match token {
            TokenTree::Ident(segment) => path.push(segment.to_string()),
            TokenTree::Group(group) if group.to_string().replace(' ', "") == "[cfg(test)]" => {
                tokens.find(ends_item);
            }
            TokenTree::Group(group) => {
                collect_paths(group.stream(), &path, paths);
                path = prefix.to_vec();
            }
            _ => {}
        }
    }
    if path.len() > prefix.len() {
        paths.push(path);
    }
}

fn ends_item(token: &TokenTree) -> bool {
    match token {
        TokenTree::Punct(punct) => [';', ','].contains(&punct.as_char()),
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        _ => false,
    }
}

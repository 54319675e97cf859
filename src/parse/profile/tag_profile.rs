//! The profiles of TensorBoard's event files, which say what each tag means.
//!
//! Such a profile has `tags` in place of `rules`. It takes no part in reading text, and only one of
//! them reads each event file.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};

use super::Profile;
use super::inheritance::ResolvedProfile;
use super::pattern::Pattern;
use super::spec::{RuleKind, TagRuleSpec};
use crate::model::event::ProfileFlags;

/// One entry under `tags`, checked and compiled. Fields without a comment hold the key of the same
/// name.
pub struct TagRule {
    pub kind: RuleKind,
    /// The name under which the tag's values are reported, if it is not the tag itself.
    pub value: Option<Arc<str>>,
    /// Converts the tag's values to seconds, a ratio or bytes.
    pub scale: f64,
    pub counts_epochs: bool,
    pub keep_tag: bool,
    /// The name of the profile that has the rule, which those that extend it inherit.
    pub profile: Arc<str>,
    /// The rule's index within that profile. Messages show it plus one.
    pub number: usize,
    weak: bool,
    tags: Vec<String>,
    pattern: Option<Pattern>,
}

pub struct TagProfile {
    pub flags: Arc<ProfileFlags>,
    /// The profile's own rules, and then those of the profiles that it extends.
    pub rules: Vec<Arc<TagRule>>,
    /// Matches the names of the directories whose event files are this profile's.
    directory: Option<Pattern>,
}

/// All profiles of event files. They are immutable, and shared by all readers.
#[derive(Default)]
pub struct TagProfiles {
    /// Ordered by descending priority and then by name.
    pub all: Vec<TagProfile>,
    /// The profile that the user chose by name, which then reads every event file.
    chosen: Option<usize>,
}

impl TagProfiles {
    /// Compiles `profiles`, which are in the order of `all` and include each other's bases.
    pub(super) fn new(profiles: Vec<ResolvedProfile>, chosen: Option<&str>) -> Result<Self> {
        let own_rules: Vec<Vec<Arc<TagRule>>> = profiles
            .iter()
            .map(|resolved| compile_rules(&resolved.profile))
            .collect::<Result<_>>()?;
        let index_of =
            |name: &str| profiles.iter().position(|resolved| resolved.profile.name() == name);
        let base_of = |index: &usize| index_of(profiles[*index].profile.spec.extends.as_ref()?);
        let inherited: Vec<Vec<Arc<TagRule>>> = (0..profiles.len())
            .map(|index| {
                let lineage = std::iter::successors(Some(index), base_of);
                lineage.flat_map(|index| own_rules[index].iter().cloned()).collect()
            })
            .collect();
        let chosen = chosen.and_then(index_of);
        let mut all = Vec::new();
        for (ResolvedProfile { profile, flags, .. }, rules) in profiles.into_iter().zip(inherited) {
            let directory = compile_pattern("directory", &profile.spec.directory, &profile)
                .map_err(|cause| anyhow!("{}: {cause}", profile.origin))?;
            all.push(TagProfile { flags: Arc::new(flags), rules, directory });
        }
        Ok(Self { all, chosen })
    }

    pub fn by_name(&self, name: &str) -> Option<&TagProfile> {
        self.all.iter().find(|profile| profile.flags.name == name)
    }

    /// Returns the profile for an event file that has these `tags`, in a directory of this name.
    pub fn identify(&self, tags: &[&str], directory: &str) -> Option<&TagProfile> {
        match self.chosen {
            Some(chosen) => self.all.get(chosen),
            None => self.all.iter().find(|profile| profile.identifies(tags, directory)),
        }
    }

    /// Whether any rule gives the tag a name of its own, or mentions it by name.
    pub fn is_notable(&self, tag: &str) -> bool {
        let own_rules = self.all.iter().flat_map(TagProfile::own_rules);
        own_rules
            .filter(|rule| rule.value.is_some() || rule.pattern.is_none())
            .any(|rule| rule.matches(tag))
    }

    pub(super) fn value_names(&self) -> impl Iterator<Item = String> {
        let rules = self.all.iter().flat_map(TagProfile::own_rules);
        rules.filter_map(|rule| Some(rule.value.as_ref()?.to_string()))
    }
}

impl TagProfile {
    /// Returns the index in `rules` of the first rule that matches the tag.
    pub fn rule_for(&self, tag: &str) -> Option<usize> {
        self.rules.iter().position(|rule| rule.matches(tag))
    }

    fn own_rules(&self) -> impl Iterator<Item = &Arc<TagRule>> {
        self.rules.iter().take_while(|rule| *rule.profile == self.flags.name)
    }

    fn identifies(&self, tags: &[&str], directory: &str) -> bool {
        let is_distinctive =
            |tag: &&&str| self.own_rules().any(|rule| !rule.weak && rule.matches(tag));
        let needed = self.flags.lines_to_identify as usize;
        self.directory.as_ref().is_some_and(|pattern| pattern.is_match(directory.as_bytes()))
            || tags.iter().filter(is_distinctive).take(needed).count() == needed
    }
}

impl TagRule {
    fn matches(&self, tag: &str) -> bool {
        self.tags.iter().any(|known| known == tag)
            || self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(tag.as_bytes()))
    }
}

/// Compiles a profile's own rules, and checks their examples.
fn compile_rules(profile: &Profile) -> Result<Vec<Arc<TagRule>>> {
    let Profile { origin, spec, .. } = profile;
    ensure!(
        spec.rules.is_empty() && !spec.fragment,
        "{origin}: a profile of event files has `tags`, and can neither have `rules` nor be a fragment; put the rules for log lines in a profile of their own"
    );
    let mut rules: Vec<Arc<TagRule>> = Vec::new();
    for (number, rule_spec) in spec.tags.iter().enumerate() {
        let with_location =
            |cause: String| anyhow!("{}: {cause}", rule_spec.location.as_ref().unwrap_or(origin));
        rules.push(compile_rule(rule_spec, number, profile).map_err(with_location)?.into());
        for example in rule_spec.examples.iter().chain(&rule_spec.tag.0) {
            check_example(&rules, example, profile).map_err(with_location)?;
        }
    }
    Ok(rules)
}

fn compile_rule(spec: &TagRuleSpec, number: usize, profile: &Profile) -> Result<TagRule, String> {
    use RuleKind::{End, EvalDone, Ignore, SaveDone, Step, Values};
    let checks = [
        (
            !matches!(spec.event, Step | EvalDone | SaveDone | End | Values | Ignore),
            "a tag cannot show this `event`; use step, eval_done, save_done, end, values or ignore",
        ),
        (
            spec.tag.0.is_empty() && spec.pattern.is_none(),
            "the rule would match no tag; give it `tag` or `match`",
        ),
        (
            spec.counts_epochs && spec.event != Step,
            "`counts_epochs` applies only to `event: step`; remove it or change `event`",
        ),
    ];
    if let Some((_, message)) = checks.into_iter().find(|(is_violated, _)| *is_violated) {
        return Err(message.to_owned());
    }
    Ok(TagRule {
        kind: spec.event,
        value: spec.value.as_deref().map(Arc::from),
        scale: spec.unit.map_or(1.0, |unit| unit.scale()),
        counts_epochs: spec.counts_epochs,
        keep_tag: spec.keep_tag,
        profile: profile.name().into(),
        number,
        weak: spec.weak,
        tags: spec.tag.0.clone(),
        pattern: compile_pattern("match", &spec.pattern, profile)?,
    })
}

fn compile_pattern(
    key: &str,
    text: &Option<String>,
    profile: &Profile,
) -> Result<Option<Pattern>, String> {
    let invalid = |error: &String| format!("`{key}` is not a valid regular expression: {error}");
    let pattern =
        text.as_deref().map(Pattern::parse).transpose().map_err(|error| invalid(&error))?;
    if let Some(pattern) = &pattern
        && !profile.is_built_in
    {
        pattern.compile().map_err(invalid)?;
    }
    Ok(pattern)
}

/// Checks that the last of `rules` is the first that matches the tag.
fn check_example(rules: &[Arc<TagRule>], tag: &str, profile: &Profile) -> Result<(), String> {
    if profile.is_built_in {
        return Ok(());
    }
    match rules.iter().position(|rule| rule.matches(tag)) {
        Some(first) if first + 1 == rules.len() => Ok(()),
        Some(earlier) => Err(format!(
            "rule {} comes first and also matches `{tag}`; swap the two rules, or make the first more specific",
            earlier + 1
        )),
        None => Err(format!(
            "the rule does not match its example `{tag}`; correct the rule or the example"
        )),
    }
}

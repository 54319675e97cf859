//! Resolves how profiles replace, extend and include each other.

use anyhow::{Result, bail};

use super::Profile;
use super::spec::RuleKind;
use crate::model::event::ProfileFlags;

/// Higher than any built-in profile's priority, so that a user's profile wins without setting one.
const DEFAULT_PRIORITY: i32 = 100;
/// The longest chain of `extends`. The limit also catches cycles.
const MAX_EXTENDS_DEPTH: usize = 8;

/// A profile, and what follows from the profiles that it extends. Inherited rules are not copied:
/// each base is a separate profile in the library.
pub struct ResolvedProfile {
    pub profile: Profile,
    pub flags: ProfileFlags,
    /// Whether the profile, or one that it extends, has a `save_done` rule.
    pub has_save_done_rule: bool,
}

/// Returns one profile for each name, sorted by name. A later profile replaces an earlier one of
/// the same name. If it also `extends` that name, the two are merged, with the later rules first.
pub fn merge_by_name(profiles: Vec<Profile>) -> Vec<Profile> {
    let mut kept: Vec<Profile> = Vec::new();
    for mut profile in profiles {
        let earlier = kept.iter().position(|other| other.name() == profile.name());
        if let Some(earlier) = earlier.map(|index| kept.remove(index))
            && profile.spec.extends.as_deref() == Some(earlier.name())
        {
            let (spec, earlier) = (&mut profile.spec, earlier.spec);
            spec.inherit(&earlier);
            spec.fragment = earlier.fragment;
            spec.extends = earlier.extends;
            spec.priority = spec.priority.or(earlier.priority);
            spec.rules.extend(earlier.rules);
            spec.tags.extend(earlier.tags);
            spec.directory = spec.directory.take().or(earlier.directory);
        }
        kept.push(profile);
    }
    kept.sort_by(|a, b| a.name().cmp(b.name()));
    kept
}

/// Merges `profiles` by name. Returns those for logs, and those for event files, which have `tags`
/// or extend a profile that has.
pub fn split_by_input(profiles: Vec<Profile>) -> (Vec<Profile>, Vec<Profile>) {
    let all = merge_by_name(profiles);
    // `resolve` reports an `extends` that leads nowhere.
    let has_tags = |index: usize| {
        let mut lineage = bases(&all, index).into_iter().flatten().chain([index]);
        lineage.any(|other| !all[other].spec.tags.is_empty())
    };
    let mut are_for_event_files = (0..all.len()).map(has_tags).collect::<Vec<_>>().into_iter();
    all.into_iter().partition(|_| are_for_event_files.next() == Some(false))
}

/// Returns the profiles to use, with the bases and fragments that they need. Starts from the
/// profile named `only`, or else from every profile that is not a fragment. `all` has one profile
/// for each name.
pub fn resolve(all: Vec<Profile>, only: Option<&str>) -> Result<Vec<ResolvedProfile>> {
    let mut used: Vec<usize> = (0..all.len())
        .filter(|&index| {
            !all[index].is_fragment() && only.is_none_or(|name| name == all[index].name())
        })
        .collect();
    if let (Some(name), []) = (only, used.as_slice()) {
        bail!(
            "there is no profile `{name}`; give one of {}, or the path of a profile file",
            list_names(&all, false)
        );
    }
    let mut found = Vec::new();
    // `used` is a work list: resolving one profile appends those that it needs.
    while let Some(&index) = used.get(found.len()) {
        let (profile, bases) = (&all[index], bases(&all, index)?);
        let lineage = || std::iter::once(profile).chain(bases.iter().map(|&base| &all[base]));
        let has_rule_for =
            |kinds: &[RuleKind]| lineage().any(|other| other.spec.has_rule_for(kinds));
        let mut needed = bases.clone();
        let included = lineage().find_map(|other| other.spec.include.as_ref());
        let is_default =
            |other: &&Profile| included.is_none() && !profile.is_fragment() && other.is_fragment();
        let defaults = all.iter().filter(is_default).map(Profile::name);
        for name in included.into_iter().flatten().map(String::as_str).chain(defaults) {
            let Some(fragment) =
                all.iter().position(|other| other.is_fragment() && other.name() == name)
            else {
                bail!(
                    "{}: `include` names `{name}`, which is not a fragment; choose from {}",
                    profile.origin,
                    list_names(&all, true)
                );
            };
            needed.push(fragment);
        }
        for index in needed {
            if !used.contains(&index) {
                used.push(index);
            }
        }
        found.push((
            index,
            flags(&lineage().collect::<Vec<_>>()),
            has_rule_for(&[RuleKind::SaveDone]),
        ));
    }
    let mut all: Vec<_> = all.into_iter().map(Some).collect();
    let take = |(index, flags, has_save_done_rule): (usize, ProfileFlags, bool)| {
        Some(ResolvedProfile { profile: all[index].take()?, flags, has_save_done_rule })
    };
    Ok(found.into_iter().filter_map(take).collect())
}

/// Returns the indexes of the profiles that `all[index]` extends, the nearest first.
fn bases(all: &[Profile], mut index: usize) -> Result<Vec<usize>> {
    let mut bases = Vec::new();
    while let Some(name) = &all[index].spec.extends {
        let (origin, is_fragment) = (&all[index].origin, all[index].is_fragment());
        let Some(base) =
            all.iter().position(|other| other.name() == name && other.is_fragment() == is_fragment)
        else {
            bail!(
                "{origin}: `extends` names `{name}`, but there is nothing of that name to extend; choose from {}",
                list_names(all, is_fragment)
            );
        };
        if bases.len() == MAX_EXTENDS_DEPTH {
            bail!(
                "{origin}: `extends` forms a cycle through `{name}`, or a chain of more than {MAX_EXTENDS_DEPTH} profiles; extend another profile"
            );
        }
        bases.push(base);
        index = base;
    }
    Ok(bases)
}

/// Lists the names of the fragments, or of the other profiles, for an error message.
fn list_names(all: &[Profile], fragments: bool) -> String {
    let of_kind = all.iter().filter(|profile| profile.is_fragment() == fragments);
    of_kind.map(Profile::name).collect::<Vec<_>>().join(", ")
}

/// Returns the flags of `lineage[0]`. The rest of `lineage` is its bases, the nearest first.
fn flags(lineage: &[&Profile]) -> ProfileFlags {
    let declared = &lineage[0].spec;
    let mut spec = super::spec::ProfileSpec::default();
    lineage.iter().for_each(|other| spec.inherit(&other.spec));
    let has_rule_for =
        |kinds: &[RuleKind]| lineage.iter().any(|other| other.spec.has_rule_for(kinds));
    let logs_checkpoints = has_rule_for(&[
        RuleKind::SaveStart,
        RuleKind::SaveProgress,
        RuleKind::SaveReturned,
        RuleKind::SaveDone,
    ]);
    ProfileFlags {
        name: declared.name.clone(),
        family: lineage[lineage.len() - 1].name().to_owned(),
        priority: declared.priority.unwrap_or(DEFAULT_PRIORITY),
        fragment: declared.fragment,
        lines_to_identify: spec.lines_to_identify.unwrap_or(1),
        container: spec.container,
        zero_based: spec.zero_based.unwrap_or_default(),
        first_epoch: spec.first_epoch,
        warmup_steps: spec.warmup_steps.unwrap_or_default(),
        late_reports: spec.late_reports.unwrap_or_default(),
        uneven_steps: spec.uneven_steps.unwrap_or_default(),
        wraps: spec.wraps.unwrap_or_default(),
        silent_steps: spec.silent_steps.unwrap_or_default(),
        silent_saves: spec.silent_saves.unwrap_or(!logs_checkpoints),
        periodic_saves: spec.periodic_saves,
        hidden_pauses: spec.hidden_pauses.unwrap_or_default(),
        staged_saves: spec.staged_saves.unwrap_or(false),
        checkpoint_prefix: spec.checkpoint_prefix.filter(|prefix| !prefix.is_empty()),
        silent_end: spec.silent_end.unwrap_or(!has_rule_for(&[RuleKind::End])),
        // `Library::new` sets these two from the compiled rules.
        prints_elapsed: false,
        draws_bars: false,
        reads_event_files: lineage.iter().any(|other| !other.spec.tags.is_empty()),
        caveat: spec.caveat,
        advice: spec.advice,
    }
}

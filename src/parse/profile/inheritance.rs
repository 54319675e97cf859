//! How profiles replace, extend and include each other.

use anyhow::{Result, bail};

use super::Profile;
use super::spec::Kind;
use crate::model::event::ProfileFlags;

/// Above the built-in profiles, so that a user's own wins without a word about it.
const DEFAULT_PRIORITY: i32 = 100;
const MAX_LINEAGE: usize = 8;

/// A profile with all that it inherits.
pub struct Resolved {
    pub profile: Profile,
    pub traits: ProfileFlags,
    pub has_done_rule: bool,
}

/// One profile of each name. A later one replaces an earlier one, or adds to it if it extends it.
pub fn distinct(profiles: Vec<Profile>) -> Vec<Profile> {
    let mut kept: Vec<Profile> = Vec::new();
    for mut profile in profiles {
        let earlier = kept.iter().position(|known| known.name() == profile.name());
        if let Some(earlier) = earlier.map(|index| kept.remove(index))
            && profile.spec.extends.as_deref() == Some(earlier.name())
        {
            let (spec, earlier) = (&mut profile.spec, earlier.spec);
            spec.inherit(&earlier);
            (spec.fragment, spec.extends) = (earlier.fragment, earlier.extends);
            spec.priority = spec.priority.or(earlier.priority);
            spec.rules.extend(earlier.rules);
        }
        kept.push(profile);
    }
    kept.sort_by(|a, b| a.name().cmp(b.name()));
    kept
}

/// The profiles to use, with those that they extend and include. `only` names the one to start from.
pub fn resolve(profiles: Vec<Profile>, only: Option<&str>) -> Result<Vec<Resolved>> {
    let all = distinct(profiles);
    let mut used: Vec<usize> = (0..all.len())
        .filter(|&index| {
            !all[index].is_fragment() && only.is_none_or(|name| name == all[index].name())
        })
        .collect();
    if let (Some(name), []) = (only, used.as_slice()) {
        bail!(
            "there is no profile `{name}`; give one of {}, or the path of a profile file",
            names(&all, false)
        );
    }
    let mut found = Vec::new();
    while let Some(&index) = used.get(found.len()) {
        let (profile, bases) = (&all[index], bases(&all, index)?);
        let lineage = || std::iter::once(profile).chain(bases.iter().map(|&base| &all[base]));
        let has = |kinds: &[Kind]| lineage().any(|each| each.spec.has(kinds));
        let mut needed = bases.clone();
        let included = lineage().find_map(|each| each.spec.include.as_ref());
        let is_default =
            |each: &&Profile| included.is_none() && !profile.is_fragment() && each.is_fragment();
        let defaults = all.iter().filter(is_default).map(Profile::name);
        for name in included.into_iter().flatten().map(String::as_str).chain(defaults) {
            let Some(fragment) =
                all.iter().position(|each| each.is_fragment() && each.name() == name)
            else {
                bail!(
                    "{}: `include` names `{name}`, which is no fragment; choose from {}",
                    profile.origin,
                    names(&all, true)
                );
            };
            needed.push(fragment);
        }
        for index in needed {
            used.extend((!used.contains(&index)).then_some(index));
        }
        found.push((index, traits(&lineage().collect::<Vec<_>>()), has(&[Kind::SaveDone])));
    }
    let mut all: Vec<_> = all.into_iter().map(Some).collect();
    let take = |(index, traits, has_done_rule): (usize, ProfileFlags, bool)| {
        Some(Resolved { profile: all[index].take()?, traits, has_done_rule })
    };
    Ok(found.into_iter().filter_map(take).collect())
}

/// Those that it extends, the nearest first.
fn bases(all: &[Profile], mut index: usize) -> Result<Vec<usize>> {
    let mut bases = Vec::new();
    while let Some(name) = &all[index].spec.extends {
        let (origin, is_fragment) = (&all[index].origin, all[index].is_fragment());
        let Some(base) =
            all.iter().position(|each| each.name() == name && each.is_fragment() == is_fragment)
        else {
            bail!(
                "{origin}: `extends` names `{name}`, which is not there; choose from {}",
                names(all, is_fragment)
            );
        };
        if bases.len() == MAX_LINEAGE {
            bail!("{origin}: `extends` leads in a circle through `{name}`; extend another profile");
        }
        bases.push(base);
        index = base;
    }
    Ok(bases)
}

fn names(all: &[Profile], fragments: bool) -> String {
    let of_kind = all.iter().filter(|profile| profile.is_fragment() == fragments);
    of_kind.map(Profile::name).collect::<Vec<_>>().join(", ")
}

/// `lineage` is the profile, and then those that it extends.
fn traits(lineage: &[&Profile]) -> ProfileFlags {
    let own = &lineage[0].spec;
    let mut spec = super::spec::ProfileSpec::default();
    lineage.iter().for_each(|each| spec.inherit(&each.spec));
    let has = |kinds: &[Kind]| lineage.iter().any(|each| each.spec.has(kinds));
    let logs_saves =
        has(&[Kind::SaveStart, Kind::SaveProgress, Kind::SaveReturned, Kind::SaveDone]);
    ProfileFlags {
        name: own.name.clone(),
        family: lineage[lineage.len() - 1].name().to_owned(),
        priority: own.priority.unwrap_or(DEFAULT_PRIORITY),
        fragment: own.fragment,
        lines_to_identify: spec.lines_to_identify.unwrap_or(1),
        container: spec.container,
        zero_based: spec.zero_based.unwrap_or_default(),
        first_epoch: spec.first_epoch,
        warmup_steps: spec.warmup_steps.unwrap_or_default(),
        late_reports: spec.late_reports.unwrap_or_default(),
        uneven_steps: spec.uneven_steps.unwrap_or_default(),
        wraps: spec.wraps.unwrap_or_default(),
        silent_steps: spec.silent_steps.unwrap_or_default(),
        silent_saves: spec.silent_saves.unwrap_or(!logs_saves),
        staged_saves: spec.staged_saves.unwrap_or(false),
        silent_end: spec.silent_end.unwrap_or(!has(&[Kind::End])),
        tells_elapsed: false,
        draws_bars: false,
        caveat: spec.caveat,
        advice: spec.advice,
    }
}

//! Restores the labels that an export's lines lack, so that each log stays in one piece.
//!
//! `logcli` fetches 1,000 lines at a time, and leaves out the labels that all lines of that batch
//! share. A job whose pod was replaced therefore has a `pod` only in the batch with the change:
//!
//! ```text
//! {"labels":{},"line":"step 2300",…}                      the new pod's
//! {"labels":{"pod":"llama-x7k2p"},"line":"Resuming",…}
//! {"labels":{"pod":"llama-b9w4d"},"line":"step 1500",…}
//! {"labels":{},"line":"step 700",…}                       the old pod's
//! ```

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use super::entries::{Entry, ExportFile, LabelSets};
use super::text_store::TextStore;
use crate::parse::export::{Format, Label, Labels, NANOS_PER_SEC};
use crate::platform::logfile::discover::exported;

/// Fewer lines than this are unlikely to be a whole batch, unless they end the file.
const MIN_BATCH_LINES: usize = 50;

/// `entries` must still be in the order in which they were read.
pub fn restore(
    files: &mut [ExportFile],
    entries: &mut [Entry],
    sets: &mut LabelSets,
    texts: &TextStore,
) -> io::Result<()> {
    for file in files.iter().filter(|file| file.format == Format::Logcli) {
        restore_within_file(&mut entries[file.entries.clone()], sets);
    }
    join_overlapping_files(files, entries, sets, texts)?;
    relabel(entries, sets, exported::with_labels_from_path);
    restore_pod_uids(entries, sets);
    Ok(())
}

/// Replaces each entry's labels with the result of `change`.
fn relabel(entries: &mut [Entry], sets: &mut LabelSets, change: impl Fn(&Labels) -> Labels) {
    let mut changed = HashMap::new();
    for run in entries.chunk_by_mut(|one, next| one.labels == next.labels) {
        let old = run[0].labels;
        let new = *changed.entry(old).or_insert_with(|| sets.add_derived(change(&sets[old])));
        run.iter_mut().for_each(|entry| entry.labels = new);
    }
}

fn fill(entries: &mut [Entry], sets: &mut LabelSets, missing: &Labels) {
    relabel(entries, sets, |labels| {
        let mut all = labels.clone();
        all.fill_from(missing);
        all
    });
}

fn distinct_labels<'a>(entries: &[Entry], sets: &'a LabelSets) -> Vec<&'a Labels> {
    let runs = entries.chunk_by(|one, next| one.labels == next.labels);
    let ids: HashSet<_> = runs.map(|run| run[0].labels).collect();
    ids.into_iter().map(|id| &sets[id]).collect()
}

/// Each batch begins with the last line of the one before, which counts towards its common labels
/// and is not printed again. A label that a batch leaves out therefore has the value that it had on
/// the line before. The first batches take it from the line after them.
fn restore_within_file(entries: &mut [Entry], sets: &mut LabelSets) {
    let distinct = distinct_labels(entries, sets);
    let is_common = |label: Label| {
        distinct
            .iter()
            .all(|labels| labels.has(label) && labels.get(label) == distinct[0].get(label))
    };
    // `--include-common-labels` was given. The stream proves nothing, since the text may give it.
    if Label::ALL.into_iter().any(|label| label != Label::Stream && is_common(label)) {
        return;
    }
    let is_used = |label: &Label| distinct.iter().any(|labels| labels.has(*label));
    let used: Vec<Label> = Label::ALL.into_iter().filter(is_used).collect();
    let mut to_fill = Vec::new();
    for label in used {
        let has_label = |entry: &Entry| sets[entry.labels].has(label);
        let mut end = 0;
        for run in entries.chunk_by(|one, next| has_label(one) == has_label(next)) {
            let start = end;
            end += run.len();
            let may_be_batch = run.len() >= MIN_BATCH_LINES || end == entries.len();
            // A few lines that name their own source, such as Kubernetes events, have no pod.
            let names_source = |entry: &Entry| {
                let names = [Label::ScrapeJob, Label::Service, Label::SystemdUnit, Label::Path];
                names.into_iter().any(|name| sets[entry.labels].has(name))
            };
            if !has_label(&run[0]) && (may_be_batch || !run.iter().any(names_source)) {
                to_fill.push((
                    start..end,
                    label,
                    entries[start.checked_sub(1).unwrap_or(end)].labels,
                ));
            }
        }
    }
    for (range, label, neighbour) in to_fill {
        let mut missing = Labels::default();
        missing.set(label, sets[neighbour].get(label).unwrap_or_default());
        fill(&mut entries[range], sets, &missing);
    }
}

/// Makes one export of the `logcli` files that have a line in common. A label that one of them
/// leaves out on every line has the value that the other gives to that line.
fn join_overlapping_files(
    files: &mut [ExportFile],
    entries: &mut [Entry],
    sets: &mut LabelSets,
    texts: &TextStore,
) -> io::Result<()> {
    let overlaps = shared_lines(files, entries, texts)?;
    // Each pass carries names and labels at least one file further along a chain of overlaps.
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for &(one, other) in &overlaps {
            for (to, from) in [(one, other), (other, one)] {
                let [to_file, from_file] =
                    [to, from].map(|index| entries[index].position.file as usize);
                if files[from_file].export_name < files[to_file].export_name {
                    files[to_file].export_name = files[from_file].export_name.clone();
                    has_changed = true;
                }
                let (known, own) = (&sets[entries[from].labels], &sets[entries[to].labels]);
                let is_lacking = |label: &Label| known.has(*label) && !own.has(*label);
                let mut missing = Labels::default();
                for label in Label::ALL.into_iter().filter(is_lacking) {
                    missing.set(label, known.get(label).unwrap_or_default());
                }
                if missing != Labels::default() {
                    fill(&mut entries[files[to_file].entries.clone()], sets, &missing);
                    has_changed = true;
                }
            }
        }
    }
    Ok(())
}

/// Returns the indexes of one line in both files, for pairs of `logcli` files that overlap. Of two
/// periods that overlap, one has its first or its last line inside the other.
fn shared_lines(
    files: &[ExportFile],
    entries: &[Entry],
    texts: &TextStore,
) -> io::Result<Vec<(usize, usize)>> {
    let from_logcli = files.iter().filter(|file| file.format == Format::Logcli);
    let ranges = from_logcli.map(|file| file.entries.clone());
    let ends = ranges.clone().flat_map(|range| range.clone().take(1).chain(range.rev().take(1)));
    // Two jobs may print the same line in the same second.
    let end_by_time: BTreeMap<_, _> = (ends.map(|index| (entries[index].time, index)))
        .filter(|(time, _)| !time.is_multiple_of(NANOS_PER_SEC))
        .collect();
    let mut shared = BTreeMap::new();
    let (mut text, mut end_text) = (Vec::new(), Vec::new());
    for index in ranges.flatten() {
        let Some(&end) = end_by_time.get(&entries[index].time) else { continue };
        let pair = (entries[index].position.file, entries[end].position.file);
        if pair.0 != pair.1 {
            texts.read(entries[index].text, &mut text)?;
            texts.read(entries[end].text, &mut end_text)?;
            if text == end_text {
                shared.insert(pair, (index, end));
            }
        }
    }
    Ok(shared.into_values().collect())
}

/// A shipper that asks Kubernetes for a pod's UID gets no answer for its first or its last lines.
/// They belong to the pod of that name, if there has been only one.
fn restore_pod_uids(entries: &mut [Entry], sets: &mut LabelSets) {
    let name = |labels: &Labels| {
        let parts = [Label::Namespace, Label::Pod, Label::ContainerId];
        parts.map(|label| labels.get(label).map(str::to_owned))
    };
    let mut sole_uids: HashMap<_, Option<String>> = HashMap::new();
    for labels in sets.iter().filter(|labels| labels.has(Label::Pod)) {
        if let Some(uid) = labels.get(Label::PodUid) {
            let sole = sole_uids.entry(name(labels)).or_insert_with(|| Some(uid.to_owned()));
            sole.take_if(|sole| sole != uid);
        }
    }
    relabel(entries, sets, |labels| {
        let mut all = labels.clone();
        if let Some(Some(uid)) = sole_uids.get(&name(labels)) {
            all.set(Label::PodUid, uid);
        }
        all
    });
}

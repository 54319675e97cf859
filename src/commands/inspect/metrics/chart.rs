//! Sparklines on one time axis and one scale, so that rows can be compared by eye.

use console::{Style, measure_text_width, style};

use super::pods::{Line, Pod, Reading};
use crate::output::terminal::cell::{memory, percent};
use crate::output::terminal::text::truncate;

const HOUR: f64 = 3600.0;
/// A full block would run into the row above.
const BLOCKS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];
const WIDEST: usize = 60;
const NARROWEST: usize = 8;
/// The room for a line below which the nodes' names are left out.
const COMFORTABLE: usize = 20;
/// A reading that is older is not shown as the present one.
const STALE: f64 = 120.0;
const IDLE: f64 = 0.1;

/// The group and the replica are named only where they tell pods apart.
pub fn name(pods: &mut [Pod]) {
    let has_groups = pods.iter().any(|pod| pod.group != pods[0].group);
    let labels: Vec<String> = (pods.iter())
        .map(|pod| {
            let has_replicas =
                pods.iter().any(|other| other.group == pod.group && other.replica != pod.replica);
            let parts = [
                pod.group.as_ref().filter(|_| has_groups).map(|group| format!("group={group}")),
                has_replicas.then(|| format!("replica={}", pod.replica)),
                Some(format!("job={}", pod.job)),
            ];
            parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
        })
        .collect();
    pods.iter_mut().zip(labels).for_each(|(pod, label)| pod.label = label);
}

pub fn draw(pods: &[Pod], width: usize) -> String {
    let lines = || pods.iter().flat_map(|pod| &pod.devices);
    let widest = |texts: &mut dyn Iterator<Item = String>| {
        texts.map(|text| measure_text_width(&text)).max().unwrap_or(0)
    };
    let mut labels = widest(&mut pods.iter().map(|pod| pod.label.clone()));
    let names = widest(&mut lines().map(Line::name));
    // The usual width, so that several jobs' charts line up.
    let usual = if width < 80 { 0 } else { "100/256 GiB".len() };
    let amounts = widest(&mut lines().map(amount)).max(usual);
    let nodes = widest(&mut pods.iter().filter_map(|pod| pod.node.clone()));
    // Two lines, a percentage, and the gaps between them all.
    let room = |beside: usize| width.saturating_sub(beside + names + amounts + 11) / 2;
    let is_stacked = room(labels + 2) < NARROWEST;
    labels = if is_stacked { 0 } else { labels + 2 };
    let has_nodes = nodes > 0 && room(labels + nodes + 2) >= COMFORTABLE;
    let cells = room(labels + if has_nodes { nodes + 2 } else { 0 }).clamp(NARROWEST, WIDEST);
    // With no limit, memory goes up to the most that any pod has used.
    let most = lines().filter(|line| line.gpu.is_none()).flat_map(|line| &line.readings);
    let most = most.filter_map(|own| own.memory_bytes).fold(1.0, f64::max);

    let beside = |left: &str, right: &str, last: &str| {
        let text = format!("{left:<0$}{right:<1$}{last}", cells + 8, cells + amounts + 3);
        format!("{}{}", " ".repeat(labels + names + 2), style(text.trim_end()).dim())
    };
    let title = if cells < 11 { "UTIL" } else { "UTILIZATION" };
    let mut rows = vec![beside(title, "MEMORY", if has_nodes { "NODE" } else { "" })];
    for (number, pod) in pods.iter().enumerate() {
        rows.extend((number > 0 && pod.devices.len() > 1).then(String::new));
        rows.extend(is_stacked.then(|| style(&pod.label).bold().to_string()));
        for (index, line) in pod.devices.iter().enumerate() {
            let label = match index == 0 && !is_stacked {
                true => {
                    style(&pod.label).bold().to_string()
                        + &" ".repeat(labels - measure_text_width(&pod.label))
                }
                false => " ".repeat(labels),
            };
            let busy = present(line, |own| own.utilization);
            let look = |share: f64| match line.gpu {
                Some(_) if share < IDLE => Style::new().red(),
                Some(_) => Style::new().green(),
                None => Style::new().cyan(),
            };
            let limit = line.memory_limit_bytes.filter(|bytes| *bytes > 0.0).unwrap_or(most);
            let mut row = format!(
                "{label}{:names$}  {} {}   {} {:>amounts$}",
                line.name(),
                spark(line, cells, |own| own.utilization, look),
                busy.map_or(Style::new().dim(), look)
                    .apply_to(format!("{:>4}", busy.map_or("-".to_owned(), percent))),
                spark(line, cells, |own| Some(own.memory_bytes? / limit), |_| Style::new().blue()),
                amount(line),
            );
            row.extend(
                pod.node
                    .iter()
                    .filter(|_| has_nodes && index == 0)
                    .map(|node| format!("  {}", style(node).dim())),
            );
            rows.push(row);
        }
    }
    let axis = format!("-1h{:^1$}now", if cells >= COMFORTABLE { "-30m" } else { "" }, cells - 6);
    rows.push(beside(&axis, &axis, ""));
    rows.iter().map(|row| truncate(row, width) + "\n").collect()
}

fn present(line: &Line, value: impl Fn(&Reading) -> Option<f64>) -> Option<f64> {
    line.readings.iter().rev().take_while(|own| own.age < STALE).find_map(value)
}

fn amount(line: &Line) -> String {
    present(line, |own| own.memory_bytes)
        .map_or("-".to_owned(), |used| memory(used, line.memory_limit_bytes))
}

/// Each cell is the mean of its part of the hour, and blank where nothing was read.
fn spark(
    line: &Line,
    cells: usize,
    share: impl Fn(&Reading) -> Option<f64>,
    look: impl Fn(f64) -> Style,
) -> String {
    let mut sums = vec![(0.0, 0.0); cells];
    for reading in line.readings.iter().filter(|own| own.age < HOUR) {
        let back = (reading.age / HOUR * cells as f64) as usize;
        if let Some((share, (sum, count))) = share(reading).zip(sums.get_mut(back)) {
            (*sum, *count) = (*sum + share, *count + 1.0);
        }
    }
    let cell = |&(sum, count): &(f64, f64)| match count > 0.0 {
        true => {
            look(sum / count).apply_to(BLOCKS[((sum / count * 7.0) as usize).min(6)]).to_string()
        }
        false => " ".to_owned(),
    };
    sums.iter().rev().map(cell).collect()
}

//! Draws pods' usage as sparklines. All rows share one time axis, so that they can be compared by
//! eye.
//!
//! ```text
//!               UTILIZATION        MEMORY                    NODE
//! job=3  cpu    ▃▃▃▃▃▃▃▃▃▃▃  40%   ▁▂▂▃▃▄▄▅▅▆▆ 200/256 GiB  gpu-17
//!        gpu=3  ▇▄▇▇▇▆▃▁▁▁▁   0%   ▇▇▇▇▇▇▇▇▇▇▇   71/80 GiB
//!               -1h     now        -1h     now
//! ```

use console::{Style, measure_text_width, style};

use super::pods::{DeviceUsage, PodUsage, UsageSample};
use crate::output::terminal::cell::{memory, percent};
use crate::output::terminal::table::UNKNOWN;
use crate::output::terminal::text::truncate;

const TIME_SPAN_SECS: f64 = 3600.0;
/// The full block is left out, because it would touch the row above.
const BLOCKS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];
/// One character for each minute.
const MAX_SPARKLINE_WIDTH: usize = 60;
/// Enough for the axis labels `-1h` and `now`.
const MIN_SPARKLINE_WIDTH: usize = 8;
/// Node names and the axis label `-30m` are shown only if the sparklines can be this wide.
const ROOMY_SPARKLINE_WIDTH: usize = 20;
/// The utilization figure, and the gaps around it and around the two sparklines.
const FIXED_ROW_WIDTH: usize = 11;
/// An older sample is not shown as the current value.
const MAX_CURRENT_AGE_SECS: f64 = 120.0;
/// A GPU below this utilization is drawn in red.
const IDLE_GPU_UTILIZATION: f64 = 0.1;

/// Labels each pod as in `group=worker replica=1 job=0`. The group and the replica are included
/// only where they tell pods apart.
pub fn assign_labels(pods: &mut [PodUsage]) {
    let has_groups = pods.iter().any(|pod| pod.group != pods[0].group);
    for position in 0..pods.len() {
        let pod = &pods[position];
        let mut parts = Vec::new();
        if has_groups && let Some(group) = &pod.group {
            parts.push(format!("group={group}"));
        }
        if pods.iter().any(|other| other.group == pod.group && other.replica != pod.replica) {
            parts.push(format!("replica={}", pod.replica));
        }
        parts.push(format!("job={}", pod.index));
        pods[position].label = parts.join(" ");
    }
}

/// The widths of a chart's columns.
struct ChartLayout {
    /// Includes the gap after the label. It is 0 if each pod's label has a line to itself.
    label_width: usize,
    device_width: usize,
    sparkline_width: usize,
    memory_width: usize,
    shows_nodes: bool,
}

impl ChartLayout {
    fn new(pods: &[PodUsage], width: usize) -> Self {
        let devices = || pods.iter().flat_map(|pod| &pod.devices);
        let device_width = widest(devices().map(DeviceUsage::name));
        // Where there is room, use a typical width, so that the charts of several jobs line up.
        let min_memory_width = if width < 80 { 0 } else { "100/256 GiB".len() };
        let memory_width = widest(devices().map(current_memory)).max(min_memory_width);
        let sparkline_room = |other_width: usize| {
            width.saturating_sub(other_width + device_width + memory_width + FIXED_ROW_WIDTH) / 2
        };
        let mut label_width = widest(pods.iter().map(|pod| &pod.label)) + 2;
        if sparkline_room(label_width) < MIN_SPARKLINE_WIDTH {
            label_width = 0;
        }
        let node_width = widest(pods.iter().filter_map(|pod| pod.node.as_ref()));
        let room_with_nodes = sparkline_room(label_width + node_width + 2);
        let shows_nodes = node_width > 0 && room_with_nodes >= ROOMY_SPARKLINE_WIDTH;
        let room = if shows_nodes { room_with_nodes } else { sparkline_room(label_width) };
        let sparkline_width = room.clamp(MIN_SPARKLINE_WIDTH, MAX_SPARKLINE_WIDTH);
        Self { label_width, device_width, sparkline_width, memory_width, shows_nodes }
    }

    /// Returns a dim row whose texts are aligned with the two sparklines and the node.
    fn caption(&self, utilization: &str, memory: &str, node: &str) -> String {
        let utilization_width = self.sparkline_width + " 100%   ".len();
        let memory_width = self.sparkline_width + self.memory_width + 3;
        let text = format!("{utilization:<utilization_width$}{memory:<memory_width$}{node}");
        let indent = " ".repeat(self.label_width + self.device_width + 2);
        format!("{indent}{}", style(text.trim_end()).dim())
    }

    /// Returns a device's name, sparklines and current values. Without a memory limit, the top of
    /// the memory sparkline is `default_limit_bytes`.
    fn device_row(&self, device: &DeviceUsage, default_limit_bytes: f64) -> String {
        let Self { device_width, sparkline_width, memory_width, .. } = *self;
        let colour = |utilization: f64| match device.gpu {
            Some(_) if utilization < IDLE_GPU_UTILIZATION => Style::new().red(),
            Some(_) => Style::new().green(),
            None => Style::new().cyan(),
        };
        let utilization = current(device, |sample| sample.utilization);
        let utilization_text = format!("{:>4}", utilization.map_or(UNKNOWN.to_owned(), percent));
        let limit_bytes =
            device.memory_limit_bytes.filter(|bytes| *bytes > 0.0).unwrap_or(default_limit_bytes);
        let memory_share = |sample: &UsageSample| Some(sample.memory_bytes? / limit_bytes);
        format!(
            "{:device_width$}  {} {}   {} {:>memory_width$}",
            device.name(),
            sparkline(device, sparkline_width, |sample| sample.utilization, colour),
            utilization.map_or(Style::new().dim(), colour).apply_to(utilization_text),
            sparkline(device, sparkline_width, memory_share, |_| Style::new().blue()),
            current_memory(device),
        )
    }
}

/// Returns the chart of one job's pods, with no line wider than `width`.
pub fn render(pods: &[PodUsage], width: usize) -> String {
    let layout = ChartLayout::new(pods, width);
    let peak_cpu_memory_bytes = pods
        .iter()
        .flat_map(|pod| &pod.devices)
        .filter(|device| device.gpu.is_none())
        .flat_map(|device| &device.samples)
        .filter_map(|sample| sample.memory_bytes)
        .fold(1.0, f64::max);

    let title = if layout.sparkline_width < "UTILIZATION".len() { "UTIL" } else { "UTILIZATION" };
    let mut rows =
        vec![layout.caption(title, "MEMORY", if layout.shows_nodes { "NODE" } else { "" })];
    for (position, pod) in pods.iter().enumerate() {
        if position > 0 && pod.devices.len() > 1 {
            rows.push(String::new());
        }
        let label = style(&pod.label).bold().to_string();
        if layout.label_width == 0 {
            rows.push(label.clone());
        }
        for (index, device) in pod.devices.iter().enumerate() {
            let is_first = index == 0;
            let mut row =
                if is_first && layout.label_width > 0 { label.clone() } else { String::new() };
            row += &" ".repeat(layout.label_width - measure_text_width(&row));
            row += &layout.device_row(device, peak_cpu_memory_bytes);
            if is_first
                && layout.shows_nodes
                && let Some(node) = &pod.node
            {
                row += &format!("  {}", style(node).dim());
            }
            rows.push(row);
        }
    }
    let middle = if layout.sparkline_width >= ROOMY_SPARKLINE_WIDTH { "-30m" } else { "" };
    let middle_width = layout.sparkline_width - "-1h".len() - "now".len();
    let axis = format!("-1h{middle:^middle_width$}now");
    rows.push(layout.caption(&axis, &axis, ""));
    rows.iter().map(|row| truncate(row, width) + "\n").collect()
}

fn widest(texts: impl Iterator<Item = impl AsRef<str>>) -> usize {
    texts.map(|text| measure_text_width(text.as_ref())).max().unwrap_or(0)
}

/// Returns the latest known `value`, if it is recent.
fn current(device: &DeviceUsage, value: impl Fn(&UsageSample) -> Option<f64>) -> Option<f64> {
    let newest_first = device.samples.iter().rev();
    newest_first.take_while(|sample| sample.age_secs < MAX_CURRENT_AGE_SECS).find_map(value)
}

fn current_memory(device: &DeviceUsage) -> String {
    current(device, |sample| sample.memory_bytes)
        .map_or(UNKNOWN.to_owned(), |used| memory(used, device.memory_limit_bytes))
}

/// Returns `width` characters. Each shows the mean `share` (0 to 1) in its part of the hour, or is
/// blank if there was no sample.
fn sparkline(
    device: &DeviceUsage,
    width: usize,
    share: impl Fn(&UsageSample) -> Option<f64>,
    colour: impl Fn(f64) -> Style,
) -> String {
    let mut buckets_newest_first = vec![Vec::new(); width];
    for sample in device.samples.iter().filter(|sample| sample.age_secs < TIME_SPAN_SECS) {
        let index = (sample.age_secs / TIME_SPAN_SECS * width as f64) as usize;
        if let Some(bucket) = buckets_newest_first.get_mut(index) {
            bucket.extend(share(sample));
        }
    }
    let character = |shares: &Vec<f64>| {
        if shares.is_empty() {
            return " ".to_owned();
        }
        let mean = shares.iter().sum::<f64>() / shares.len() as f64;
        let level = ((mean * BLOCKS.len() as f64) as usize).min(BLOCKS.len() - 1);
        colour(mean).apply_to(BLOCKS[level]).to_string()
    };
    buckets_newest_first.iter().rev().map(character).collect()
}
